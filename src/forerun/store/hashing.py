"""A hash of a row that tells apart all values. DuckDB's own is the same for `[]` and NULL, and follows collations."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from forerun.plan.types import FLOATS, VARCHAR, decimal, equal_means_same

if TYPE_CHECKING:
    import duckdb

_NARROW_DIGITS = 18
"""Wider numbers have two halves, whose hashes are the same for n and -n - 1."""


def _parts(column: str, type: str) -> str:
    if type.partition(" ")[0] == VARCHAR and not type.endswith("]"):
        return f"encode({column})"
    if type in FLOATS:
        return f"{column}, signbit({column})"
    if type == "HUGEINT" or (decimal(type) or (0, 0))[0] > _NARROW_DIGITS:
        return f"{column}, {column} < 0"
    return column if equal_means_same(type) else f"{column}, encode({column}::VARCHAR)"


def row_hash(types: Iterable[str]) -> str:
    """SQL over the first columns of the FROM clause, which have these types."""
    return f"hash({', '.join(_parts(f'#{at}', type) for at, type in enumerate(types, 1))})"


def columns_of(connection: duckdb.DuckDBPyConnection, table: str) -> tuple[list[str], list[str]]:
    """Their names and their types."""
    relation = connection.sql(f"FROM {table}")
    return relation.columns, [str(type) for type in relation.types]
