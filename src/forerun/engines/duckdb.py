"""The embedded engine."""

from __future__ import annotations

import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import duckdb

from forerun.engines.scratch import own_folder, sweep
from forerun.errors import Place, ProjectError, RunError
from forerun.limits import MOST_COLUMNS
from forerun.sql import quoting
from forerun.sql.diagnostics import Complaint

_ON_EACH_CONNECTION = "SET enable_progress_bar = false"
_ON_EACH_DATABASE = "SET GLOBAL errors_as_json = true; SET GLOBAL python_enable_replacements = false"
_SETTINGS = {
    "parquet_metadata_cache": True,
    "pivot_limit": MOST_COLUMNS + 1,
    "disable_parquet_prefetching": True,  # for local files it only adds a copy: a scan takes a fifth longer
    # A checkpoint rewrites the tables in memory too. The warehouse gets one when it is closed.
    "checkpoint_threshold": "1TB",
    # The first can be 30 times slower over tables, whose statistics it misreads; `aggregate_before_join` does its job.
    # The second loses rows above a UNION ALL of left joins whose right side it finds empty, as in a delta.
    "disabled_optimizers": "partial_aggregate_pushdown, projection_pullup",
}
_PROCESS_BYTES = 100_000_000
_THREAD_BYTES = 8_000_000
_WORKING_BYTES = 125_000_000
"""What a thread needs for its buffers and the row group that it writes."""
_UNCOUNTED_SHARE = 0.12
"""Of its limit, what DuckDB takes beyond it, mostly as memory that it has freed and not given back."""
_LEAST_BYTES = 128_000_000
"""With less it can hardly spill, so a limit that leaves less is exceeded instead."""
_scratch_numbers = count()
_NO_ROOM = re.compile("(?i)No space left|File too large|quota exceeded|not enough space|max_temp_directory_size")


def scratch_table() -> str:
    """A new name for a table that lives in memory, and spills from there, until the engine closes."""
    return f'memory.main."kept {next(_scratch_numbers)}"'


def create_table(connection: duckdb.DuckDBPyConnection, table: str, column_types: Sequence[str]) -> None:
    """An empty one, with numbered columns."""
    columns = ", ".join(f"c{index} {type}" for index, type in enumerate(column_types))
    connection.execute(f"CREATE OR REPLACE TABLE {table} ({columns})")


def disk_full(error: Exception) -> RunError | None:
    """The message for a failure that no other form of the steps would avoid."""
    hint = f"{Complaint.of(error).message}\nfree some space, then run again"
    is_full = not isinstance(error, RunError) and _NO_ROOM.search(str(error))
    return RunError("the disk is full", hint=hint) if is_full else None


def connect() -> duckdb.DuckDBPyConnection:
    """A new database in memory that downloads nothing."""
    connection = duckdb.connect(":memory:", config={"autoinstall_known_extensions": False})
    connection.execute(f"{_ON_EACH_DATABASE}; {_ON_EACH_CONNECTION}")
    return connection


class DuckDB:
    """One database for a run. Each fragment gets a connection of its own, and so its own temporary names."""

    def __init__(self, timezone: str | None, memory_limit: str | None, threads: int | None, spill: Path) -> None:
        """With no `timezone` it keeps the machine's."""
        self.connection = connect()
        self.spill = own_folder(spill)
        self._busy: set[duckdb.DuckDBPyConnection] = set()
        self._guard = threading.Lock()
        self.on_interrupt: list[Callable[[], None]] = []
        self.on_close: list[Callable[[], None]] = []
        with suppress(OSError):
            spill.mkdir(parents=True, exist_ok=True)
            sweep(spill)
        settings = {"temp_directory": str(self.spill), "memory_limit": memory_limit, "threads": threads}
        try:
            for name, value in {**settings, "TimeZone": timezone, **_SETTINGS}.items():
                if value is not None:
                    self.connection.execute(f"SET GLOBAL {name} = {quoting.string(str(value))}")
            ((cores, memory),) = self.connection.execute(
                "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
            ).fetchall()
        except duckdb.Error as error:
            raise ProjectError(
                f"DuckDB refuses a setting: {Complaint.of(error).message}", Place("forerun.toml")
            ) from None
        affordable = max(1, (memory - _PROCESS_BYTES) // _WORKING_BYTES)
        self.threads: int = threads or min(cores, affordable)
        self._least_threads = threads or 1
        self.memory: int = memory
        """What DuckDB may hold."""
        self._limit = memory if memory_limit else None
        self._beside = 0
        self.leave_room(_PROCESS_BYTES + _THREAD_BYTES * self.threads + int(_UNCOUNTED_SHARE * memory))

    def _set(self, name: str, value: str) -> None:
        """On a connection of its own: a fragment's thread may ask, and a busy connection refuses a second call."""
        with self.working() as connection:
            connection.execute(f"SET GLOBAL {name} = {quoting.string(value)}")

    def leave_room(self, size: int) -> None:
        """Takes so many bytes from DuckDB, as the project's limit is for the whole process."""
        self._beside += size
        if self._limit:
            self.memory = max(self._limit - self._beside, min(self._limit, _LEAST_BYTES))
            self._set("memory_limit", f"{self.memory}B")
            for setting in ("allocator_flush_threshold", "allocator_bulk_deallocation_flush_threshold"):
                self._set(setting, f"{self.memory // 16}B")  # gives back what is freed
        self.threads = max(self._least_threads, min(self.threads, self.memory // _WORKING_BYTES))
        self.use_threads(self.threads)

    def use_zone(self, timezone: str) -> None:
        self._set("TimeZone", timezone)

    def clear(self) -> None:
        """Drops all scratch tables and views."""
        found = "SELECT table_type, table_name FROM information_schema.tables WHERE table_catalog = 'memory'"
        with suppress(duckdb.Error):
            for kind, name in self.connection.execute(found).fetchall():
                self.connection.execute(f"DROP {kind.removeprefix('BASE ')} memory.main.{quoting.name(name)}")

    def use_threads(self, count: int) -> None:
        self._set("threads", str(count))

    def cursor(self) -> duckdb.DuckDBPyConnection:
        with self._guard:
            cursor = self.connection.cursor()
        cursor.execute(_ON_EACH_CONNECTION)
        return cursor

    @contextmanager
    def working(self, cursor: duckdb.DuckDBPyConnection | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection that `interrupt` reaches."""
        cursor = cursor or self.cursor()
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
        for stop in self.on_interrupt:
            stop()

    def close(self, error: BaseException | None = None) -> None:
        """`error` is what ended the work. One of DuckDB's own leaves as a message."""
        while self._busy:  # Ctrl-C can land as a thread starts, before anything else knows of its work
            self.interrupt()
            time.sleep(0.01)
        for close in self.on_close:
            close()
        self.connection.close()
        shutil.rmtree(self.spill, ignore_errors=True)
        if isinstance(error, duckdb.Error):
            hint = "raise memory_limit in forerun.toml" * isinstance(error, duckdb.OutOfMemoryException)
            raise disk_full(error) or RunError(Complaint.of(error).message, hint=hint) from error
