"""The embedded engine."""

from __future__ import annotations

import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from forerun.sql import quoting

_ON_EACH_CONNECTION = (
    "SET enable_progress_bar = false; SET errors_as_json = true; SET python_enable_replacements = false"
)


def connect() -> duckdb.DuckDBPyConnection:
    """A new database in memory that downloads nothing."""
    connection = duckdb.connect(":memory:", config={"autoinstall_known_extensions": False})
    connection.execute(_ON_EACH_CONNECTION)
    return connection


class DuckDB:
    """One database for a run. Each fragment gets a connection of its own, and so its own temporary names."""

    def __init__(self, timezone: str, memory_limit: str | None, threads: int | None, spill: Path) -> None:
        self.connection = connect()
        self._spill = spill / uuid.uuid4().hex[:8]
        self._timezone = f"SET TimeZone = {quoting.string(timezone)}"
        self._busy: set[duckdb.DuckDBPyConnection] = set()
        self._guard = threading.Lock()
        with suppress(OSError):
            spill.mkdir(parents=True, exist_ok=True)
        settings = {"temp_directory": str(self._spill), "memory_limit": memory_limit, "threads": threads}
        for name, value in {**settings, "parquet_metadata_cache": True}.items():
            if value is not None:
                self.connection.execute(f"SET GLOBAL {name} = {quoting.string(str(value))}")
        self.connection.execute(self._timezone)
        ((self.threads, memory),) = self.connection.execute(
            "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
        ).fetchall()
        self.memory: int = memory

    def cursor(self) -> duckdb.DuckDBPyConnection:
        with self._guard:
            cursor = self.connection.cursor()
        cursor.execute(f"{_ON_EACH_CONNECTION}; {self._timezone}")
        return cursor

    @contextmanager
    def working(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection that `interrupt` reaches."""
        cursor = self.cursor()
        self._busy.add(cursor)
        try:
            yield cursor
        finally:
            with self._guard:
                self._busy.discard(cursor)
                cursor.close()

    def interrupt(self) -> None:
        with self._guard:
            for cursor in list(self._busy):
                cursor.interrupt()

    def close(self) -> None:
        self.connection.close()
        shutil.rmtree(self._spill, ignore_errors=True)
