"""Files under `.forerun/` that only save time. One that is missing, damaged or from other code reads as nothing."""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


def key_of(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).hexdigest()


@cache
def code_version() -> str:
    """Changes with any change to forerun's own code."""
    package = Path(__file__).parent.parent
    files = [os.path.join(base, n) for base, _, names in os.walk(package) for n in names if n.endswith(".py")]
    return key_of(sorted((path, (status := os.stat(path)).st_size, status.st_mtime_ns) for path in files))


def make_folder(state: Path) -> None:
    """Makes `.forerun/`, which keeps itself out of git."""
    if not state.is_dir():
        state.mkdir(exist_ok=True)
        (state / ".gitignore").write_text("*\n")


class CacheFile(Generic[T]):
    def __init__(self, state: Path, name: str, kind: type[T]) -> None:
        self._state = state
        self.path = state / "cache" / name
        self._kind = kind

    def read(self) -> T | None:
        try:
            version, _, data = self.path.read_bytes().partition(b"\n")
            return msgspec.msgpack.decode(data, type=self._kind) if version == code_version().encode() else None
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, value: T) -> None:
        aside = self.path.with_name(f"{self.path.name}.{os.getpid()}.{threading.get_ident()}")
        with suppress(OSError):
            try:
                make_folder(self._state)
                self.path.parent.mkdir(exist_ok=True)
                aside.write_bytes(code_version().encode() + b"\n" + msgspec.msgpack.encode(value))
                aside.replace(self.path)
            finally:
                aside.unlink(missing_ok=True)
