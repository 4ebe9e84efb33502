"""The database of a dbt project: its relations and their checksums. It is opened only where the notes fall short."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from forerun.errors import Place, ProjectError
from forerun.project.config import Settings
from forerun.project.dbt.notes import Entry, Listing, Manners, Notes
from forerun.project.dbt.records import Profile, Statement, key_at
from forerun.sql import quoting
from forerun.store.cache import key_of
from forerun.store.ledger import Checksum, Ledger, file_version
from forerun.store.lock import PATIENCE_SECONDS

if TYPE_CHECKING:
    import duckdb

    from forerun.engines.duckdb import DuckDB
    from forerun.store.warehouse import Warehouse

_AS_USUAL = (
    "SET enable_progress_bar = false; SET SESSION errors_as_json = false; "
    "SET SESSION python_enable_replacements = true; SET SESSION pivot_limit = 100000"
)
"""Undoes what the engine sets for its own statements."""
_VIEW = re.compile(r'(?s)CREATE VIEW (?:"[^"]*"|[^\s"(])+ AS (.*);')


def _version(path: str) -> str:
    return f"{file_version(path)} {file_version(f'{path}.wal')}"


class Catalog:
    """`whole_profile` is asked only if the profile holds secrets, and the database has to be opened.

    `hides` says whether a view's query, or a file's path, is too secret to be noted.
    """

    def __init__(
        self,
        profile: Profile,
        whole_profile: Callable[[], Profile],
        notes: Notes,
        settings: Settings,
        state: Path,
        write: bool,
        hides: Callable[[str, str], bool] = lambda key, select: False,
    ) -> None:
        self.profile, self.write, self._hides = profile, write, hides
        self._whole_profile, self._settings, self._state = whole_profile, settings, state
        self.path, self.notes = Path(profile.path), notes
        self.generation = 0
        """Grows whenever a relation may have changed."""
        self._is_listed = True
        surroundings = key_of(profile, os.environ.get("TZ"), os.path.realpath("/etc/localtime"))
        if notes.surroundings != surroundings:
            self.notes = Notes(surroundings)
        last = structs.replace(self.notes)
        self.is_busy = self._distrust() and not write and self._is_held()
        """Whether another process holds the file. A command that only reads then goes by the last notes."""
        if self.is_busy:
            self.notes, self._is_listed = last, True
            last.listing, last.ledger = last.listing or Listing({}, set(), {}), last.ledger or Ledger()
            last.manners = last.manners or Manners("UTC", [], set(), False, "")

    def _is_held(self) -> bool:
        from forerun.store.warehouse import Busy

        try:
            return not self.warehouse
        except Busy:
            return True

    def expect(self, hooks: str) -> None:
        if self.notes.hooks != hooks and not self.is_busy:
            self.notes.hooks, self.notes.manners, self._is_listed = hooks, None, False

    def _distrust(self) -> bool:
        """Drops what was noted of files that have changed since, and tells whether any has."""
        notes = self.notes
        paths = {self.profile.path, *notes.versions}
        now = {path: _version(path) for path in paths}
        if changed := {path for path in paths if now[path] != notes.versions.get(path)}:
            files = notes.listing.files if notes.listing else {}
            kept = tuple(f"{name}." for name, path in files.items() if path in paths - changed)
            notes.checksums = {key: each for key, each in notes.checksums.items() if key.startswith(kept)}
            notes.manners, notes.ledger, self._is_listed = None, None, False
            self.generation += 1
        notes.versions = now
        return bool(changed)

    @cached_property
    def engine(self) -> DuckDB:
        from forerun.engines.duckdb import DuckDB

        return DuckDB(None, self._settings.memory_limit, self._settings.threads, self._state / "spill")

    @cached_property
    def warehouse(self) -> Warehouse:
        import duckdb

        from forerun.store.warehouse import Warehouse

        connection, profile = self.engine.connection, self.profile
        self._whole = profile if profile.setup is not None else self._whole_profile()
        is_there = self.write or self.path.exists()
        before = _version(profile.path)
        path = self.path if is_there else Path(":memory:")
        warehouse = Warehouse(
            connection,
            path,
            profile.database,
            self.write or not is_there,
            PATIENCE_SECONDS * self.write,
            profile.owner,
        )
        try:
            for statement in ("SET GLOBAL autoinstall_known_extensions = true", *(self._whole.setup or ())):
                connection.execute(statement if self.write else _for_reading(statement))
        except duckdb.Error as error:
            raise self._refusal(error) from None
        if before != _version(profile.path) or before != self.notes.versions[profile.path]:
            self._distrust()  # another program wrote while this one waited for the file
        return warehouse

    @property
    def is_open(self) -> bool:
        return "warehouse" in vars(self)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A connection as dbt makes them."""
        import duckdb

        _ = self.warehouse
        cursor = self.engine.connection.cursor()
        cursor.execute(f"{_AS_USUAL}; USE {quoting.name(self.profile.database)}")
        for statement in self._whole.settings:
            try:
                cursor.execute(statement)
            except duckdb.Error as error:
                if self.write or not isinstance(error, duckdb.CatalogException):  # a schema may be still to come
                    raise self._refusal(error) from None
        return cursor

    def _refusal(self, error: duckdb.Error) -> ProjectError:
        from forerun.sql.diagnostics import Complaint

        cause = type(error).__name__ if self.profile.setup is None else Complaint.of(error).message
        return ProjectError(f"DuckDB refuses a part of the profile: {cause}", Place("profiles.yml"))

    @contextmanager
    def connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        cursor = self.cursor()
        with self.engine.working(cursor):
            yield cursor

    def close(self, error: BaseException | None = None) -> None:
        """After an error the notes must not be kept."""
        if self.is_open and self.write and not error:
            self._list()
        if self.is_open:
            self.warehouse.close()
        if "engine" in vars(self):
            self.engine.close(error)
        if self.is_open and self.write:
            self.notes.versions = {path: _version(path) for path in self.notes.versions}

    def _list(self) -> Listing:
        from forerun.project.dbt.inspecting import listing_of

        notes = self.notes
        with self.connection() as connection:
            old, new = notes.listing, listing_of(connection)
        new.files = {name: path for name, path in new.files.items() if not self._hides("", path)}
        for key, entry in new.relations.items():
            select = found[1] if (found := _VIEW.fullmatch(entry.select or "")) else ""
            select = "" if select and self._hides(key, select) else select
            was = old.relations.get(key) if old else None
            code = was.code if was and was.kind == entry.kind and was.select in (None, select) else ""
            new.relations[key] = Entry(entry.location, entry.kind, select, code)
        kept = tuple(f"{name}." for name, path in new.files.items() if path and old and old.files.get(name) == path)
        notes.checksums = {k: each for k, each in notes.checksums.items() if k in new.relations and k.startswith(kept)}
        notes.versions = {
            path: notes.versions.get(path) or _version(path)
            for path in {*new.files.values(), self.profile.path}
            if path
        }
        notes.listing, self._is_listed = new, True
        return new

    @property
    def listing(self) -> Listing:
        return self.notes.listing if self._is_listed and self.notes.listing else self._list()

    @property
    def relations(self) -> dict[str, Entry]:
        return self.listing.relations

    @property
    def manners(self) -> Manners:
        if self.notes.manners is None:
            from forerun.project.dbt.inspecting import manners_of

            with self.connection() as connection:
                self.notes.manners = manners_of(connection)
        return self.notes.manners

    @property
    def ledger(self) -> Ledger:
        """As it was committed."""
        if self.notes.ledger is None:
            self.notes.ledger = self.warehouse.stored_ledger()
        return self.notes.ledger

    def look(self, key: str) -> str:
        """The kind of a relation, or a hash of all that a schema holds, as they were when they were last listed."""
        listing = self.listing
        if key in listing.schemas:
            return key_of(sorted((k, each.kind) for k, each in listing.relations.items() if k.startswith(f"{key}.")))
        return listing.relations[key].kind if key in listing.relations else ""

    def _is_own_table(self, key: str) -> bool:
        entry = self.relations.get(key)
        return bool(entry and entry.kind == "table" and entry.location[0].lower() in self.listing.files)

    def note_checksums(self, keys: Iterable[str]) -> None:
        missing = [key for key in keys if self._is_own_table(key) and key not in self.notes.checksums]
        if missing and not self.is_busy:
            from forerun.store.warehouse import checksums

            with self.connection() as connection:
                found = checksums(connection, [self.relations[key].table for key in missing])
                self.notes.checksums.update(zip(missing, found, strict=True))
            for key in missing:
                self.notes.orders.pop(key, None)

    def checksum(self, key: str) -> Checksum | None:
        """None for anything but a table of DuckDB's own."""
        self.note_checksums([key])
        return self.notes.checksums.get(key) if self._is_own_table(key) else None

    def columns(self, key: str) -> list[tuple[str, str]]:
        """Of a table that has a checksum. Empty if they were never noted and cannot be read."""
        noted = self.notes.columns.get(key, [])
        if key_of(*map(list, zip(*noted, strict=True))) != self.notes.checksums[key].columns and not self.is_busy:
            from forerun.store.hashing import columns_of

            with self.connection() as connection:
                self.notes.columns[key] = list(zip(*columns_of(connection, self.relations[key].table), strict=True))
        return self.notes.columns.get(key, [])

    def order(self, key: str) -> str:
        """Of a table that has a checksum."""
        if key not in self.notes.orders and not self.is_busy:
            from forerun.store.hashing import columns_of, row_hash

            with self.connection() as connection:
                table = self.relations[key].table
                rows = (
                    f"SELECT {row_hash(columns_of(connection, table)[1])} AS h, row_number() OVER () AS n FROM {table}"
                )
                self.notes.orders[key] = str(connection.execute(f"SELECT sum(hash(h, n)) FROM ({rows})").fetchall())
        return self.notes.orders.get(key, "")

    def put(self, entry: Entry, checksum: Checksum | None = None) -> None:
        """Takes note of a relation that forerun has made."""
        self.listing.relations[key := key_at(*entry.location)] = entry
        self.listing.schemas.add(key_at(*entry.location[:2]))
        self.touched(key)
        self.notes.orders.pop(key, None)
        self.notes.checksums |= {key: checksum} if checksum else {}

    def touched(self, key: str) -> None:
        self.notes.checksums.pop(key, None)
        self.generation += 1

    def remove(self, key: str) -> None:
        self.relations.pop(key, None)
        self.touched(key)

    def ran(self, statements: Iterable[Statement]) -> None:
        """Forgets whatever these may have changed."""
        from forerun.project.dbt.inspecting import effects_of

        effects, notes = effects_of(statements), self.notes
        if effects.changes_manners:
            notes.manners = None
        if effects.names is None or effects.names:
            relations, names = notes.listing.relations if notes.listing else {}, effects.names
            for key in [key for key, each in relations.items() if names is None or each.location[2].lower() in names]:
                notes.checksums.pop(key, None)
                if relations[key].select is None:
                    del relations[key]
            self._is_listed = False
        self.generation += 1


def _for_reading(statement: str) -> str:
    """A command that only reads attaches no file for writing, and makes none."""
    if not statement.startswith("ATTACH") or "READ_ONLY" in statement.upper():
        return statement
    if (file := re.match(r"ATTACH[\w ]*'([^':]+)'", statement)) and not os.path.exists(file[1]):
        alias = re.search(r"\sAS\s+(\S+)", statement)
        return f"ATTACH ':memory:' AS {alias[1] if alias else quoting.name(Path(file[1]).stem)}"
    return f"{statement[:-1]}, READ_ONLY)" if statement.endswith(")") else f"{statement} (READ_ONLY)"
