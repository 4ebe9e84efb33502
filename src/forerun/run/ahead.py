"""Copies of sources that start while the search still runs, on the cores that it leaves idle."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import duckdb

from forerun.engines.duckdb import DuckDB, scratch_table
from forerun.plan.nodes import Node, Query, Scan
from forerun.sql.generate import standalone


class Ahead:
    """On leaving it, what nobody has claimed is stopped and dropped."""

    def __init__(self, engine: DuckDB) -> None:
        self._engine = engine
        self._pool = ThreadPoolExecutor(1)
        self._started: dict[Node, tuple[str, Future[int], duckdb.DuckDBPyConnection]] = {}

    def start(self, copy: Scan) -> None:
        table, connection = scratch_table(), self._engine.cursor()
        statement = f"CREATE TABLE {table} AS {standalone(Query(copy, ()))}"
        self._started[copy] = table, self._pool.submit(self._run, connection, statement), connection

    def _run(self, connection: duckdb.DuckDBPyConnection, statement: str) -> int:
        with self._engine.working(connection):
            rows: int = connection.execute(statement).fetchall()[0][0]
            return rows

    def claim(self, node: Node) -> tuple[str, Future[int]] | None:
        """The table that `node` is going into, and its rows to come."""
        return found[:2] if (found := self._started.pop(node, None)) else None

    def keep_only(self, wanted: tuple[Scan, ...] = ()) -> None:
        for copy in [copy for copy in reversed(self._started) if copy not in wanted]:
            table, future, connection = self._started.pop(copy)
            while not future.cancel() and wait([future], timeout=0.005).not_done:
                with suppress(duckdb.Error):  # it has just closed
                    connection.interrupt()
            self._engine.connection.execute(f"DROP TABLE IF EXISTS {table}")

    def __enter__(self) -> Ahead:
        return self

    def __exit__(self, *_: object) -> None:
        self.keep_only()
        self._pool.shutdown(wait=False)
