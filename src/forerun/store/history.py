"""The runs so far and what their fragments took, in SQLite, so that it can be read while a run holds the warehouse."""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

FORMAT = 2
_KEPT_RUNS = 10_000
_KEPT_ACTUALS = 5_000
_SCHEMA = f"""
DROP TABLE IF EXISTS runs;
CREATE TABLE IF NOT EXISTS runs (
    started TEXT, seconds REAL, summary TEXT, at REAL, outcome TEXT, state_bytes INT, id INTEGER PRIMARY KEY
);
CREATE TABLE IF NOT EXISTS details (id INTEGER PRIMARY KEY, compressed BLOB);
CREATE TABLE IF NOT EXISTS latest (workflow TEXT PRIMARY KEY, id INT);
CREATE TABLE IF NOT EXISTS actuals (id INTEGER PRIMARY KEY, fingerprint TEXT UNIQUE, actual TEXT);
CREATE TABLE IF NOT EXISTS prices (kind TEXT PRIMARY KEY, seconds REAL);
PRAGMA user_version = {FORMAT};
"""


class PastRun(msgspec.Struct, frozen=True):
    started: str
    seconds: float
    summary: str
    at: float
    """When it began, in Unix time. `started` is the time that its steps saw."""
    outcome: Literal["built", "unchanged", "failed"]
    state_bytes: int
    id: int | None = None


class Span(msgspec.Struct, frozen=True, array_like=True):
    """A fragment of a run, or a stage such as planning."""

    label: str
    start: float
    """In seconds from the run's."""
    seconds: float
    rows: int | None = None
    """None for a stage, and for a fragment that failed."""
    is_stage: bool = False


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
        self.path = state / "history.sqlite"

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=2)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            if connection.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
                connection.executescript(_SCHEMA)
            yield connection

    def _rows(self, query: str) -> list[Any]:
        with suppress(sqlite3.Error), self._open() as connection:
            return connection.execute(query).fetchall()
        return []

    def add(self, run: PastRun, details: bytes, workflows: Iterable[str]) -> None:
        """It becomes the latest run of `workflows`. Details stand apart, so that a scan of all runs is short."""
        with suppress(sqlite3.Error), self._open() as connection:
            added = connection.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", msgspec.structs.astuple(run))
            id = added.lastrowid or 0
            connection.execute("INSERT OR REPLACE INTO details VALUES (?, ?)", (id, zlib.compress(details)))
            connection.executemany("INSERT OR REPLACE INTO latest VALUES (?, ?)", [(name, id) for name in workflows])
            for table in ("runs", "details"):
                connection.execute(f"DELETE FROM {table} WHERE id <= ?", (id - _KEPT_RUNS,))

    def latest(self, count: int, skipped: int = 0, only_failed: bool = False) -> list[PastRun]:
        runs = "runs" + " WHERE outcome = 'failed'" * only_failed
        rows = self._rows(f"SELECT * FROM {runs} ORDER BY id DESC LIMIT {count:d} OFFSET {skipped:d}")
        return [PastRun(*row) for row in rows]

    def trend(self, count: int, points: int) -> list[PastRun]:
        """The latest `count` runs, oldest first. Where they are over `points`, the worst stands for its neighbours."""
        rows = self._rows(
            f"WITH shown AS (SELECT * FROM runs ORDER BY id DESC LIMIT {count:d}) "
            "SELECT *, max(seconds + 1e9 * (outcome = 'failed')) FROM shown "
            f"GROUP BY id / (SELECT (count(*) + {points - 1:d}) / {points:d} FROM shown) ORDER BY id"
        )
        return [PastRun(*row[:-1]) for row in rows]

    def run(self, id: int) -> tuple[PastRun, bytes] | None:
        """With its details."""
        for *run, compressed in self._rows(f"SELECT * FROM runs JOIN details USING (id) WHERE id = {id:d}"):
            with suppress(zlib.error):
                return PastRun(*run), zlib.decompress(compressed)
        return None

    def latest_by_workflow(self) -> dict[str, int]:
        return dict(self._rows("SELECT workflow, id FROM latest"))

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
