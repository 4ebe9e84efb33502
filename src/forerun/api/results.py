"""Rows in the form that a caller asks for."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import duckdb

T = TypeVar("T")


def _require(package: str) -> None:
    if find_spec(package) is None:
        raise ImportError(f"this needs {package}: pip install {package}")


class Fetchable:
    """The rows are computed when they are asked for."""

    def _fetch(self, convert: Callable[[duckdb.DuckDBPyRelation], T]) -> T:
        raise NotImplementedError

    def to_pandas(self) -> Any:
        _require("pandas")
        return self._fetch(lambda relation: relation.df())

    def to_polars(self) -> Any:
        _require("polars")
        return self._fetch(lambda relation: relation.pl())

    def to_arrow(self) -> Any:
        return self._fetch(lambda relation: relation.to_arrow_table())

    def to_list(self) -> list[tuple[Any, ...]]:
        """The rows as tuples."""
        return self._fetch(lambda relation: relation.fetchall())
