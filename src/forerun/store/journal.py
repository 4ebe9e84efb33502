"""What the scheduler has seen and done, in SQLite. Which periods are published is in the warehouse, not here."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from forerun.errors import Place, RunError
from forerun.store.cache import make_folder

T = TypeVar("T")
FORMAT = 1
ALERTS = ("failed", "at_risk", "missed", "broken")
PLANNED = "planned"
"""The note that holds the times of each workflow's coming early runs."""
KEPT_SECONDS = 28 * 86400
_KEPT_ROWS = 20_000
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS arrivals (at REAL, source TEXT, bytes REAL, PRIMARY KEY (source, at));
CREATE TABLE IF NOT EXISTS loads (at REAL PRIMARY KEY, load REAL);
CREATE TABLE IF NOT EXISTS jobs (
    at REAL, workflow TEXT, kind TEXT, seconds REAL, pending REAL, share REAL, helped INT, sharers INT
);
CREATE INDEX IF NOT EXISTS jobs_by_workflow ON jobs (workflow, at);
CREATE TABLE IF NOT EXISTS events (at REAL, workflow TEXT, kind TEXT, message TEXT);
PRAGMA user_version = {FORMAT};
"""
_GRAIN_SECONDS = 10


class Event(msgspec.Struct, frozen=True):
    at: float
    workflow: str
    kind: str
    """published, early, reloaded, waiting, or one of `ALERTS`."""
    message: str


class Effort(NamedTuple):
    """One workflow's share of a run."""

    at: float
    workflow: str
    kind: str
    seconds: float
    pending: float
    """The bytes that had arrived for it."""
    share: float
    """What part of its sources those were."""
    helped: bool
    """Whether any output was maintained and not recomputed."""
    sharers: int
    """How many workflows had work in the run."""


class Journal:
    def __init__(self, state: Path) -> None:
        self._state, self.path = state, state / "schedule.sqlite"

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            make_folder(self._state)
            with closing(sqlite3.connect(self.path, timeout=10)) as connection, connection:
                connection.execute("PRAGMA synchronous = OFF")
                (format,) = connection.execute("PRAGMA user_version").fetchone()
                if format == 0:
                    connection.executescript(_SCHEMA)
                elif format != FORMAT:
                    raise sqlite3.DatabaseError("another version of forerun wrote it")
                yield connection
        except (sqlite3.Error, OSError) as error:
            hint = "deleting it loses only the forecasts"
            raise RunError(f"cannot use the scheduler's journal: {error}", Place(str(self.path)), hint) from None

    def _run(self, sql: str, *values: object) -> list[Any]:
        with self._open() as connection:
            return connection.execute(sql, values).fetchall()

    def note(self, name: str, kind: type[T]) -> T | None:
        for (value,) in self._run("SELECT value FROM notes WHERE name = ?", name):
            try:
                return msgspec.msgpack.decode(value, type=kind)
            except msgspec.DecodeError:
                break
        return None

    def set_note(self, name: str, value: object) -> None:
        self._run("INSERT OR REPLACE INTO notes VALUES (?, ?)", name, msgspec.msgpack.encode(value))

    def add_arrival(self, at: float, source: str, size: float) -> None:
        merge = "ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes"
        self._run(f"INSERT INTO arrivals VALUES (?, ?, ?) {merge}", at - at % _GRAIN_SECONDS, source, size)

    def arrivals(self, sources: Sequence[str], since: float, until: float = inf) -> list[tuple[float, float]]:
        wanted = f"source IN ({', '.join('?' * len(sources))}) AND at >= ? AND at < ?"
        return self._run(f"SELECT at, sum(bytes) FROM arrivals WHERE {wanted} GROUP BY at", *sources, since, until)

    def add_load(self, at: float, load: float) -> None:
        self._run("INSERT OR REPLACE INTO loads VALUES (?, ?)", at, load)

    def loads(self, since: float) -> list[tuple[float, float]]:
        return self._run("SELECT at, load FROM loads WHERE at >= ? ORDER BY at", since)

    def add_efforts(self, efforts: list[Effort]) -> None:
        with self._open() as connection:
            connection.executemany("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?)", efforts)

    def efforts(self, workflow: str, count: int, before: float = inf) -> list[Effort]:
        """The latest first."""
        latest = "SELECT * FROM jobs WHERE workflow = ? AND at < ? ORDER BY at DESC, rowid DESC LIMIT ?"
        return [Effort(*row) for row in self._run(latest, workflow, before, count)]

    def efforts_between(self, workflow: str, start: float, end: float) -> list[Effort]:
        between = "SELECT * FROM jobs WHERE workflow = ? AND at >= ? AND at < ? ORDER BY at, rowid"
        return [Effort(*row) for row in self._run(between, workflow, start, end)]

    def add_event(self, event: Event) -> None:
        self._run("INSERT INTO events VALUES (?, ?, ?, ?)", *msgspec.structs.astuple(event))

    def events(self, count: int) -> list[Event]:
        """The latest first."""
        return [Event(*row) for row in self._run("SELECT * FROM events ORDER BY rowid DESC LIMIT ?", count)]

    def events_between(self, start: float, end: float, kinds: Sequence[str] = (), count: int = -1) -> list[Event]:
        """The latest first. With no `kinds`, of all."""
        among = f"AND kind IN ({', '.join('?' * len(kinds))})" * bool(kinds)
        between = f"SELECT * FROM events WHERE at >= ? AND at < ? {among} ORDER BY rowid DESC LIMIT ?"
        return [Event(*row) for row in self._run(between, start, end, *kinds, count)]

    def trim(self, now: float) -> None:
        with self._open() as connection:
            for table in ("arrivals", "loads"):
                connection.execute(f"DELETE FROM {table} WHERE at < ?", (now - KEPT_SECONDS,))
            for table in ("jobs", "events"):
                connection.execute(
                    f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - {_KEPT_ROWS}"
                )
