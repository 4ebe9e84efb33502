"""The runs so far and what their fragments took, in SQLite, so that it can be read while a run holds the warehouse."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

FORMAT = 1
_KEPT_RUNS = 10_000
_KEPT_ACTUALS = 5_000
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY, started TEXT, seconds REAL, summary TEXT, report TEXT);
CREATE TABLE IF NOT EXISTS actuals (id INTEGER PRIMARY KEY, fingerprint TEXT UNIQUE, actual TEXT);
CREATE TABLE IF NOT EXISTS prices (kind TEXT PRIMARY KEY, seconds REAL);
PRAGMA user_version = {FORMAT};
"""


class PastRun(msgspec.Struct, frozen=True):
    started: str
    seconds: float
    summary: str


class Actual(msgspec.Struct, frozen=True):
    """What the latest fragment with some fingerprint gave and took."""

    fingerprint: str
    rows: int
    seconds: float
    """As if it had had the machine to itself."""
    source_rows: float
    """How many rows the relations below it had."""
    threads: int
    work: dict[str, float] = {}
    """Its estimated work, where that can teach something about prices."""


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

    def _rows(self, query: str) -> list[Any]:
        with suppress(sqlite3.Error), self._open() as connection:
            return connection.execute(query).fetchall()
        return []

    def add(self, run: PastRun, report: bytes) -> None:
        with suppress(sqlite3.Error), self._open() as connection:
            row = (run.started, run.seconds, run.summary, report.decode())
            added = connection.execute("INSERT INTO runs (started, seconds, summary, report) VALUES (?, ?, ?, ?)", row)
            connection.execute("DELETE FROM runs WHERE id <= ?", ((added.lastrowid or 0) - _KEPT_RUNS,))

    def latest(self, count: int) -> list[PastRun]:
        return [
            PastRun(*row)
            for row in self._rows(f"SELECT started, seconds, summary FROM runs ORDER BY id DESC LIMIT {count:d}")
        ]

    def record(self, actuals: Iterable[Actual]) -> None:
        with suppress(sqlite3.Error), self._open() as connection:
            rows = [(actual.fingerprint, msgspec.json.encode(actual).decode()) for actual in actuals]
            connection.executemany("INSERT OR REPLACE INTO actuals (fingerprint, actual) VALUES (?, ?)", rows)
            connection.execute("DELETE FROM actuals WHERE id <= (SELECT max(id) FROM actuals) - ?", (_KEPT_ACTUALS,))

    def actuals(self) -> list[Actual]:
        """The latest last."""
        return [
            msgspec.json.decode(row[0], type=Actual) for row in self._rows("SELECT actual FROM actuals ORDER BY id")
        ]

    def prices(self) -> dict[str, float]:
        return dict(self._rows("SELECT kind, seconds FROM prices"))

    def set_prices(self, prices: Mapping[str, float]) -> None:
        with suppress(sqlite3.Error), self._open() as connection:
            connection.executemany("INSERT OR REPLACE INTO prices VALUES (?, ?)", prices.items())
