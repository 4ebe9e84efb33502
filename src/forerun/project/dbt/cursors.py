"""Running the statements of dbt, whether dbt gives them or they are repeated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from forerun.store.cache import key_of

if TYPE_CHECKING:
    import duckdb


T = TypeVar("T")


def answer_of(cursor: duckdb.DuckDBPyConnection, rows: Sequence[Any]) -> str:
    return key_of([(name, str(type)) for name, type, *_ in cursor.description or ()], rows)


def heeding_ctrl_c(cursor: duckdb.DuckDBPyConnection, work: Callable[[], T]) -> T:
    """On a thread of its own. On the main one DuckDB sees the signal late, and makes an error that dbt goes on from."""
    from concurrent.futures import ThreadPoolExecutor, wait

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        try:
            return future.result()
        finally:
            while not future.done():
                cursor.interrupt()
                wait([future], 0.02)
