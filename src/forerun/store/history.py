"""The runs so far, in SQLite, so that they can be read while a run holds the warehouse."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

FORMAT = 1
_KEPT_RUNS = 10_000
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY, started TEXT, seconds REAL, summary TEXT, report TEXT);
PRAGMA user_version = {FORMAT};
"""


class PastRun(msgspec.Struct, frozen=True):
    started: str
    seconds: float
    summary: str


class History:
    """No run fails for want of its history: where that cannot be read or written, it is empty."""

    def __init__(self, state: Path) -> None:
        self._path = state / "history.sqlite"

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=2)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            if connection.execute("PRAGMA user_version").fetchone()[0] == 0:
                connection.executescript(_SCHEMA)
            yield connection

    def add(self, run: PastRun, report: bytes) -> None:
        with suppress(sqlite3.Error), self._open() as connection:
            row = (run.started, run.seconds, run.summary, report.decode())
            added = connection.execute("INSERT INTO runs (started, seconds, summary, report) VALUES (?, ?, ?, ?)", row)
            connection.execute("DELETE FROM runs WHERE id <= ?", ((added.lastrowid or 0) - _KEPT_RUNS,))

    def latest(self, count: int) -> list[PastRun]:
        with suppress(sqlite3.Error), self._open() as connection:
            rows = connection.execute("SELECT started, seconds, summary FROM runs ORDER BY id DESC LIMIT ?", (count,))
            return [PastRun(*row) for row in rows]
        return []
