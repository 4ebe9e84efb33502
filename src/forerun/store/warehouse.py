"""The DuckDB file that holds the outputs and the ledger. They change in one transaction."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import duckdb
import msgspec

from forerun.errors import Place, RunError
from forerun.sql import quoting
from forerun.sql.diagnostics import Complaint
from forerun.store.cache import key_of
from forerun.store.changes import Changes
from forerun.store.glancing import let_go
from forerun.store.hashing import columns_of, row_hash
from forerun.store.ledger import FORMAT, STATES, Checksum, Ledger, Published

_STAGED = "_forerun_next_"
_POLL_SECONDS = 0.1
_REBUILD = "if it is damaged, restore it, or move it away and run again to rebuild every output"
_HELD = re.compile("Conflicting lock|already attached|used by another")
_SUMMED_AT_ONCE = 32


class Busy(RunError):
    """Another process holds the warehouse."""


def table_at(catalog: str, place: tuple[str, str]) -> str:
    return ".".join(map(quoting.name, (catalog, *place)))


def staged(place: tuple[str, str]) -> tuple[str, str]:
    """Where an output is built. It is in the output's own schema, as a table cannot move between schemas."""
    return place[0], _STAGED + place[1]


def checksums(connection: duckdb.DuckDBPyConnection, tables: Sequence[str]) -> Iterator[Checksum]:
    """One statement reads several tables, so that small ones are read side by side."""
    for start in range(0, len(tables), _SUMMED_AT_ONCE):
        some = [(table, columns_of(connection, table)) for table in tables[start : start + _SUMMED_AT_ONCE]]
        sums = (f"SELECT {at}, count(*), sum({row_hash(of[1])}) FROM {table}" for at, (table, of) in enumerate(some))
        for at, rows, hashes in sorted(connection.execute(" UNION ALL ".join(sums)).fetchall()):
            yield Checksum(rows, str(hashes or 0), key_of(*some[at][1]))


def checksum(connection: duckdb.DuckDBPyConnection, table: str) -> Checksum:
    return next(checksums(connection, [table]))


@dataclass
class Commit:
    """What becomes of tables. The `built` ones wait under their staged names."""

    built: list[Published] = field(default_factory=list)
    changed: list[tuple[Published, Changes]] = field(default_factory=list)
    dropped: list[Published] = field(default_factory=list)
    renamed: list[tuple[Published, Published]] = field(default_factory=list)
    """From and to, before anything is built in their place."""
    dropped_views: list[tuple[str, str]] = field(default_factory=list)

    def extend(self, other: Commit) -> None:
        self.built += other.built
        self.changed += other.changed
        self.dropped += other.dropped
        self.renamed += other.renamed


class Warehouse:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        path: Path,
        catalog: str,
        write: bool,
        patience: float,
        owner: str = "",
    ) -> None:
        """Attaches the file, waiting up to `patience` seconds for another process to let go of it.

        Where several projects share the file, each is an `owner` with a ledger of its own.
        """
        self._ledger = STATES, f"ledger {owner}".strip()
        self._connection = connection
        self.path, self._catalog = path, catalog
        deadline = time.monotonic() + patience
        while True:
            try:
                options = "TYPE duckdb" + ", READ_ONLY" * (not write)
                connection.execute(f"ATTACH {quoting.string(str(path))} AS {quoting.name(catalog)} ({options})")
                if not write:
                    let_go(path)
                return
            except duckdb.Error as error:
                cause = Complaint.of(error).message
                if not _HELD.search(cause):
                    raise RunError(f"cannot open the warehouse: {cause}", Place(path.name), _REBUILD) from None
                if time.monotonic() > deadline:
                    found = re.search(r"held in (.*?\(PID \d+\))", cause)
                    here = " in this process" * ("already attached" in cause)
                    message = f"the warehouse is held open by {found[1] if found else 'another connection' + here}"
                    raise Busy(message, Place(path.name), "close it there, then run again") from None
                time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        with suppress(duckdb.Error):  # what was committed is in the log, which the next to open the file replays
            self._connection.execute(f"DETACH {quoting.name(self._catalog)}")

    def _table(self, place: tuple[str, str]) -> str:
        return table_at(self._catalog, place)

    def _renaming(self, old: tuple[str, str], new: tuple[str, str]) -> list[str]:
        return [
            f"DROP TABLE IF EXISTS {self._table(new)}",
            f"ALTER TABLE {self._table(old)} RENAME TO {quoting.name(new[1])}",
        ]

    def tables(self) -> dict[tuple[str, str], tuple[str, str]]:
        """The schema and name of each table and view, keyed by both in lower case."""
        found = self._connection.execute(
            "SELECT table_schema, table_name FROM information_schema.tables "
            f"WHERE table_catalog = {quoting.string(self._catalog)}"
        )
        return {(schema.lower(), name.lower()): (schema, name) for schema, name in found.fetchall()}

    def stored_ledger(self) -> Ledger:
        """The ledger as it was committed."""
        if self._ledger not in self.tables():
            return Ledger()
        for format, document in self._connection.execute(
            f"SELECT format, document FROM {self._table(self._ledger)}"
        ).fetchall():
            if format > FORMAT:
                raise RunError("the warehouse was written by a later forerun", Place(self.path.name), "upgrade forerun")
            try:
                return msgspec.json.decode(document, type=Ledger)
            except msgspec.DecodeError:
                raise RunError("the warehouse's ledger is damaged", Place(self.path.name), _REBUILD) from None
        return Ledger()

    def read_ledger(self) -> Ledger:
        """The ledger, with every output checked against its table, as another program may have written here."""
        tables, ledger = self.tables(), self.stored_ledger()
        places = [
            each.place for each in (*ledger.outputs, *ledger.states) if tuple(map(str.lower, each.place)) in tables
        ]
        try:
            found = dict(zip(places, checksums(self._connection, list(map(self._table, places))), strict=True))
        except duckdb.IOException as error:
            cause = f"cannot read the warehouse: {Complaint.of(error).message}"
            raise RunError(cause, Place(self.path.name), _REBUILD) from None
        return ledger.checked(lambda each: found.get(each.place))

    def prepare(self, workflows: Iterable[str]) -> None:
        for name in (*workflows, STATES):
            self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {quoting.name(self._catalog)}.{quoting.name(name)}")

    def sweep(self) -> None:
        """Drops what a failed or killed run was building."""
        for schema, name in self.tables().values():
            if name.startswith(_STAGED):
                self._connection.execute(f"DROP TABLE {self._table((schema, name))}")

    def commit(self, ledger: Ledger, tables: Commit) -> None:
        """Changes the `tables` and stores `ledger`, all or nothing."""
        document, built = quoting.string(msgspec.json.encode(ledger).decode()), tables.built
        statements = [
            *(f"DROP VIEW {self._table(place)}" for place in tables.dropped_views),
            *(each for old, new in tables.renamed for each in self._renaming(old.place, new.place)),
            *(each for new in built for each in self._renaming(staged(new.place), new.place)),
            *(f"DROP TABLE IF EXISTS {self._table(output.place)}" for output in tables.dropped if not output.away),
            f"CREATE SCHEMA IF NOT EXISTS {quoting.name(self._catalog)}.{STATES}",
            f"CREATE OR REPLACE TABLE {self._table(self._ledger)} AS SELECT {FORMAT} AS format, {document} AS document",
        ]
        try:
            self._connection.execute("BEGIN")
            for record, changes in tables.changed:
                if record not in tables.dropped:
                    changes.apply(self._connection, self._table(record.place))
            for statement in (*statements, "COMMIT"):
                self._connection.execute(statement)
        except BaseException:
            with suppress(duckdb.Error):
                self._connection.execute("ROLLBACK")
            raise
