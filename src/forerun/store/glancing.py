"""Reading a warehouse without locking out a run.

A reader normally holds DuckDB's file lock, for which a run has to wait. One that glances gives the lock up at once,
and throws its answer away if the file has been written meanwhile.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from forerun.errors import Place, RunError
from forerun.store.ledger import file_version

T = TypeVar("T")
_ATTEMPTS = 3
_seen: ContextVar[dict[Path, object] | None] = ContextVar("seen", default=None)


def _version(path: Path) -> object:
    return file_version(path), file_version(path.with_name(f"{path.name}.wal"))


def let_go(path: Path) -> None:
    """Called when `path` has been attached for reading. Closing any descriptor of a file ends the process's lock."""
    if (seen := _seen.get()) is not None:
        seen.setdefault(path, _version(path))
        os.close(os.open(path, os.O_RDONLY))


def glance(read: Callable[[], T]) -> T:
    """Calls `read` again if a run has written to a warehouse that it had open."""
    for _ in range(_ATTEMPTS):
        seen: dict[Path, object] = {}
        before = _seen.set(seen)
        try:
            answer = read()
        except Exception:
            if not _has_moved(seen):
                raise
        else:
            if not _has_moved(seen):
                return answer
        finally:
            _seen.reset(before)
    raise RunError("runs kept changing the warehouse while it was read", Place(next(iter(seen)).name), "try again")


def _has_moved(seen: dict[Path, object]) -> bool:
    return any(_version(path) != version for path, version in seen.items())
