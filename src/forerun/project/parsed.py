"""What each text names, kept between runs so that an unchanged project is not parsed again."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from forerun.sql.references import MacroDefinition, References
from forerun.store.cache import CacheFile, key_of

if TYPE_CHECKING:
    import duckdb


class _Entries(msgspec.Struct):
    steps: dict[str, References] = {}
    macros: dict[str, list[MacroDefinition]] = {}


class Parsed:
    def __init__(self, state: Path) -> None:
        self._file = CacheFile(state, "parsed", _Entries)
        self._old = self._file.read() or _Entries()
        self._used = _Entries()

    @cached_property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        from forerun.engines.duckdb import connect

        return connect().execute("SET threads = 1")  # handing a parse to another thread only adds to it

    def step(self, path: str, text: str) -> References:
        if (found := self._old.steps.get(key := key_of(text))) is None:
            from forerun.sql.parse import parse_step

            found = parse_step(self._connection, path, text)
        return self._used.steps.setdefault(key, found)

    def macros(self, path: str, text: str) -> list[MacroDefinition]:
        if (found := self._old.macros.get(key := key_of(text))) is None:
            from forerun.sql.parse import parse_macros

            found = parse_macros(self._connection, path, text)
        return self._used.macros.setdefault(key, found)

    def save(self) -> None:
        if self._used != self._old:
            self._file.write(self._used)
