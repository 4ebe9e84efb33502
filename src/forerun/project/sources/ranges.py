"""The least and greatest value of a column in each row group of a source, from footers that are read once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import duckdb

from forerun.plan import types
from forerun.project.sources import manifest
from forerun.project.sources.data import Part, SourceData
from forerun.project.sources.raw import file_list
from forerun.sql import quoting
from forerun.store.cache import CacheFile, key_of

Groups = list[tuple[int | None, int | None, int]]
"""The least value, the greatest, and the number of rows."""


def as_number(value: str, type: str) -> str | None:
    """SQL for `value` as a whole number in the same order, where its type has one."""
    if type in (types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ):
        return f"CASE WHEN isfinite({value}) THEN epoch_us({value}) END"
    return value if type in types.INTEGERS and "HUGEINT" not in type else None


class Ranges:
    def __init__(self, connection: duckdb.DuckDBPyConnection, state: Path, data: SourceData, column: int) -> None:
        self._connection, self._column, self._type = connection, column, data.columns[column][1]
        self._file = CacheFile(state, f"ranges-{key_of(data.name, data.columns[column])}", dict[str, Groups])
        known = self._file.read() or {}
        keys = {part: manifest.digest(part.file, part.parquet, part.access) for part in data.parts}
        self._groups = {part: known[key] for part, key in keys.items() if key in known}
        if missing := [part for part in data.parts if part.rows and part not in self._groups]:
            self._read(missing)
            self._file.write({keys[part]: groups for part, groups in self._groups.items()})

    def _read(self, parts: Sequence[Part]) -> None:
        """Only a column that is stored as it is read has footers that bound it."""
        by_name: dict[str, dict[str, Part]] = defaultdict(dict)
        for part in parts:
            self._groups[part] = []
            if found := re.fullmatch(r'part\."([^"]+)"', part.access.values[self._column] or ""):
                by_name[found[1]][part.parquet] = part
        low, high = (as_number(f"TRY_CAST(stats_{end}_value AS {self._type})", self._type) for end in ("min", "max"))
        for name, files in by_name.items():
            rows = self._connection.execute(
                f"SELECT file_name, {low}, {high}, row_group_num_rows FROM parquet_metadata({file_list(list(files))}) "
                f"WHERE path_in_schema = {quoting.string(name)} AND type IN ('INT32', 'INT64')"
            )
            for path, *group in rows.fetchall():
                if path in files:
                    self._groups[files[path]].append((group[0], group[1], group[2]))

    def rows_within(self, part: Part, low: int, high: int) -> int:
        """How many rows of `part` lie in row groups that may hold a value in the range."""
        slack = self._type not in types.INTEGERS  # a footer in nanoseconds is rounded
        groups = self._groups.get(part, ())
        outside = (n for a, b, n in groups if a is not None and b is not None and (b + slack < low or a - slack > high))
        return max(0, part.rows - sum(outside))
