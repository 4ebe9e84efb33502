"""Plans and lifted steps, kept between runs."""

from __future__ import annotations

import pickle
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from forerun.store.cache import CacheFile


class Shelf:
    """The latest `room` objects by key. Only the forerun that wrote the file reads it, so pickling is safe."""

    def __init__(self, state: Path, name: str, room: int) -> None:
        self._file = CacheFile(state, name, dict[str, bytes])
        self._room = room
        self._changed = False
        self.is_read_only = False

    @cached_property
    def _entries(self) -> dict[str, bytes]:
        return self._file.read() or {}

    def get(self, key: str) -> Any:
        if key not in self._entries:
            return None
        self._entries[key] = self._entries.pop(key)
        return pickle.loads(self._entries[key])[1]

    def put(self, key: str, value: object, parts: Iterable[object] = ()) -> None:
        """`parts` are the objects in `value`, each after those that it holds, which keeps the pickler shallow."""
        with suppress(RecursionError):
            self._entries[key], self._changed = pickle.dumps((list(parts), value)), True

    def drop(self, key: str) -> None:
        self._changed |= self._entries.pop(key, None) is not None

    def clear(self) -> None:
        self._entries.clear()
        self._file.write({})

    def save(self) -> None:
        if self._changed and not self.is_read_only:
            self._file.write(dict(list(self._entries.items())[-self._room :]))
            self._changed = False
