"""State that is large and no longer changes, kept as Parquet outside the warehouse."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb

from forerun.plan import types
from forerun.sql import quoting
from forerun.sql.generate import numbered
from forerun.store.ledger import Export, file_version

LEAST_BYTES = 32 << 20
IDLE_RUNS = 3
_KEPT_BY_PARQUET = {
    *types.INTEGERS,
    *types.FLOATS,
    types.BOOLEAN,
    types.VARCHAR,
    types.DATE,
    types.TIMESTAMP,
    types.TIMESTAMPTZ,
}


def is_due(rows: int, column_types: Sequence[str], idle: int) -> bool:
    fits = all(type in _KEPT_BY_PARQUET or types.decimal(type) for type in column_types)
    return fits and idle >= IDLE_RUNS and rows * sum(map(types.width, column_types)) >= LEAST_BYTES


def select(file: Export, column_types: Sequence[str]) -> str:
    columns = zip(numbered(len(column_types)), column_types, strict=True)
    values = ", ".join(f"CAST({name} AS {type}) AS {name}" for name, type in columns)
    return f"(SELECT {values} FROM read_parquet({quoting.string(file.path)}, hive_partitioning = false))"


class ColdFolder:
    """Several warehouses may share the folder: each names its files after its `owner`."""

    def __init__(self, folder: Path, owner: str) -> None:
        self._folder, self._prefix = folder, f"forerun-{owner}-"

    def write(
        self, connection: duckdb.DuckDBPyConnection, table: str, column_types: Sequence[str], name: str
    ) -> Export:
        self._folder.mkdir(parents=True, exist_ok=True)
        path = str(self._folder / f"{self._prefix}{name}.parquet")
        columns = zip(numbered(len(column_types)), column_types, strict=True)
        # DuckDB would round a 128-bit integer to a DOUBLE.
        values = ", ".join(f"{c}::VARCHAR AS {c}" if type.endswith(types.HUGEINT) else c for c, type in columns)
        connection.execute(f"COPY (SELECT {values} FROM {table}) TO {quoting.string(path)}")
        return Export(path, file_version(path))

    def sweep(self, kept: Collection[str]) -> None:
        with suppress(OSError):
            for path in self._folder.iterdir():
                if re.fullmatch(rf"{self._prefix}[0-9a-f]+\.parquet", path.name) and str(path) not in kept:
                    path.unlink()
