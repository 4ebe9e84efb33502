"""Opening a warehouse as another program would. Starting DuckDB takes longer than most checks, so one is reused."""

from contextlib import contextmanager

import duckdb

_READER = duckdb.connect()


@contextmanager
def opened(warehouse, read_only=True):
    path = str(warehouse).replace("'", "''")
    _READER.execute(f"ATTACH '{path}' AS warehouse (READ_ONLY {read_only})")
    try:
        with _READER.cursor() as connection:
            yield connection.execute("USE warehouse; SET TimeZone = 'UTC'")
    finally:
        _READER.execute("DETACH warehouse")
