"""The DuckDB file that holds the outputs and the ledger. They change in one transaction."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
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
from forerun.store.ledger import FORMAT, GONE, STATES, Checksum, Ledger, Published, place_of

CATALOG = '"forerun warehouse"'
_LEDGER = f"{CATALOG}._forerun.ledger"
_STAGED = "_forerun_next_"
_POLL_SECONDS = 0.1
_REBUILD = "if it is damaged, restore it, or move it away and run again to rebuild every output"
_HELD = re.compile("Conflicting lock|already attached|used by another")


class Busy(RunError):
    """Another process holds the warehouse."""


def table_of(workflow: str, name: str) -> str:
    return ".".join([CATALOG, *map(quoting.name, place_of(workflow, name))])


def staged_table_of(workflow: str, name: str) -> str:
    """Where an output is built. It is in the output's own schema, as a table cannot move between schemas."""
    schema, name = place_of(workflow, name)
    return table_of(schema, _STAGED + name)


def _renaming(table: str, record: Published) -> list[str]:
    name = quoting.name(place_of(record.workflow, record.name)[1])
    return [f"DROP TABLE IF EXISTS {table_of(record.workflow, record.name)}", f"ALTER TABLE {table} RENAME TO {name}"]


def checksum(connection: duckdb.DuckDBPyConnection, table: str) -> Checksum:
    relation = connection.sql(f"FROM {table}")
    hashed = f"SELECT hash(*COLUMNS(*)) AS row_hash FROM {table}"
    ((rows, hashes),) = connection.execute(f"SELECT count(*), sum(row_hash) FROM ({hashed})").fetchall()
    return Checksum(rows, str(hashes or 0), key_of(relation.columns, [str(type) for type in relation.types]))


@dataclass
class Commit:
    """What becomes of tables. The `built` ones wait under their staged names."""

    built: list[Published] = field(default_factory=list)
    changed: list[tuple[Published, Changes]] = field(default_factory=list)
    dropped: list[Published] = field(default_factory=list)
    renamed: list[tuple[Published, Published]] = field(default_factory=list)
    """From and to, before anything is built in their place."""

    def extend(self, other: Commit) -> None:
        self.built += other.built
        self.changed += other.changed
        self.dropped += other.dropped
        self.renamed += other.renamed


class Warehouse:
    def __init__(self, connection: duckdb.DuckDBPyConnection, path: Path, write: bool, patience: float) -> None:
        """Attaches the file, waiting up to `patience` seconds for another process to let go of it."""
        self._connection = connection
        self.path = path
        deadline = time.monotonic() + patience
        while True:
            try:
                options = "TYPE duckdb" + ", READ_ONLY" * (not write)
                connection.execute(f"ATTACH {quoting.string(str(path))} AS {CATALOG} ({options})")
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
            self._connection.execute(f"DETACH {CATALOG}")

    def tables(self) -> dict[tuple[str, str], tuple[str, str]]:
        """The schema and name of each table and view, keyed by both in lower case."""
        found = self._connection.execute(
            "SELECT table_schema, table_name FROM information_schema.tables "
            f"WHERE table_catalog = {quoting.string(CATALOG[1:-1])}"
        )
        return {(schema.lower(), name.lower()): (schema, name) for schema, name in found.fetchall()}

    def read_ledger(self) -> Ledger:
        """The ledger, with every output checked against its table, as another program may have written here."""
        tables = self.tables()
        if ("_forerun", "ledger") not in tables:
            return Ledger()
        for format, document in self._connection.execute(f"SELECT format, document FROM {_LEDGER}").fetchall():
            if format > FORMAT:
                raise RunError("the warehouse was written by a later forerun", Place(self.path.name), "upgrade forerun")
            try:
                ledger = msgspec.json.decode(document, type=Ledger)
            except msgspec.DecodeError:
                raise RunError("the warehouse's ledger is damaged", Place(self.path.name), _REBUILD) from None

            def checked(each: Published) -> Published:
                if each.away or (each.workflow == STATES and each.export):
                    return each
                is_there = tuple(map(str.lower, place_of(each.workflow, each.name))) in tables
                return msgspec.structs.replace(each, damage=self._damage(each) if is_there else GONE)

            outputs, states = list(map(checked, ledger.outputs)), list(map(checked, ledger.states))
            return msgspec.structs.replace(ledger, outputs=outputs, states=states)
        return Ledger()

    def _damage(self, output: Published) -> str:
        try:
            same = checksum(self._connection, table_of(output.workflow, output.name)) == output.checksum
        except duckdb.IOException as error:
            cause = f"cannot read the warehouse: {Complaint.of(error).message}"
            raise RunError(cause, Place(self.path.name), _REBUILD) from None
        return "" if same else "its table was changed by another program"

    def prepare(self, workflows: Iterable[str]) -> None:
        for name in (*workflows, STATES):
            self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {CATALOG}.{quoting.name(name)}")

    def sweep(self) -> None:
        """Drops what a failed or killed run was building."""
        for schema, name in self.tables().values():
            if name.startswith(_STAGED):
                self._connection.execute(f"DROP TABLE {table_of(schema, name)}")

    def commit(self, ledger: Ledger, tables: Commit) -> None:
        """Changes the `tables` and stores `ledger`, all or nothing."""
        document, built = quoting.string(msgspec.json.encode(ledger).decode()), tables.built
        statements = [
            *(each for old, new in tables.renamed for each in _renaming(table_of(old.workflow, old.name), new)),
            *(each for new in built for each in _renaming(staged_table_of(new.workflow, new.name), new)),
            *(
                f"DROP TABLE IF EXISTS {table_of(output.workflow, output.name)}"
                for output in tables.dropped
                if not output.away
            ),
            f"CREATE SCHEMA IF NOT EXISTS {CATALOG}.{STATES}",
            f"CREATE OR REPLACE TABLE {_LEDGER} AS SELECT {FORMAT} AS format, {document} AS document",
        ]
        try:
            self._connection.execute("BEGIN")
            for record, changes in tables.changed:
                if record not in tables.dropped:
                    changes.apply(self._connection, table_of(record.workflow, record.name))
            for statement in (*statements, "COMMIT"):
                self._connection.execute(statement)
        except BaseException:
            with suppress(duckdb.Error):
                self._connection.execute("ROLLBACK")
            raise
