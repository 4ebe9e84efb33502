"""Outputs that also go to a file: written aside, then renamed into place after the commit."""

from __future__ import annotations

import filecmp
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from forerun.errors import Place, RunError
from forerun.plan.types import exchanged
from forerun.project.sources.listing import shown
from forerun.project.workflows import export_format
from forerun.sql import quoting
from forerun.store.ledger import Export

if TYPE_CHECKING:
    import duckdb

_OPTIONS = {
    "parquet": "FORMAT parquet",
    "csv": "FORMAT csv, HEADER",
    "tsv": "FORMAT csv, HEADER, DELIMITER '\t'",
    "json": "FORMAT json",
}
_IN_PARQUET = {
    "HUGEINT": "DECIMAL(38,0)",  # the type of every integer sum
    "UHUGEINT": "DECIMAL(38,0)",
    "INTERVAL": "VARCHAR",
    "TIME WITH TIME ZONE": "VARCHAR",
}
"""DuckDB would write the integers as rounded doubles, cut an interval to milliseconds, and drop a time's offset."""


def aside(path: Path) -> Path:
    """Hidden, and with the same ending, from which DuckDB tells whether to compress."""
    return path.with_name(f".forerun-next.{path.name}")


def sweep(path: Path) -> None:
    """Deletes what a failed or killed run left beside `path`."""
    with suppress(OSError):
        aside(path).unlink()


def prepare(root: Path, path: Path) -> None:
    """Raises before any work is done where `path` cannot be written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        aside(path).touch()
    except OSError as error:
        raise RunError(f"cannot write this file: {error.strerror}", Place(shown(root, str(path)))) from None


def kept_by_parquet(connection: duckdb.DuckDBPyConnection, select: str) -> str:
    """`select` in types that Parquet holds exactly."""
    relation, columns = connection.sql(select), []
    for name, type in zip(map(quoting.name, relation.columns), map(str, relation.types), strict=True):
        exact = exchanged(type, _IN_PARQUET)
        columns.append(name if exact == type else f"CAST({name} AS {exact}) AS {name}")
    return f"SELECT {', '.join(columns)} FROM ({select})"


def write(connection: duckdb.DuckDBPyConnection, table: str, path: Path) -> None:
    format, target = export_format(path) or "", quoting.string(str(aside(path)))
    select = kept_by_parquet(connection, f"FROM {table}") if format == "parquet" else f"FROM {table}"
    connection.execute(f"COPY ({select}) TO {target} ({_OPTIONS[format]}, USE_TMP_FILE false)")


def approve(root: Path, path: Path, written_before: Collection[str]) -> Export:
    """The record of the file that waits beside `path`. Raises where renaming it would destroy someone else's."""
    name = shown(root, str(path))
    ours = name in written_before and not path.is_dir()
    if path.exists() and not ours and not filecmp.cmp(path, aside(path), shallow=False):
        raise RunError(
            "forerun did not write this file, so will not replace it", Place(name), "move or delete it, or change `to`"
        )
    return Export(name, "")
