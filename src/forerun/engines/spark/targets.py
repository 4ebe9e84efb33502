"""Tables that forerun writes on the cluster.

Spark's own catalog can neither swap two tables nor overwrite one in a single step. It can redefine a view in one. So
a target is a view of a Parquet table beside it, its generation, and each write makes a new generation.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from forerun.engines.protocol import Schema
from forerun.engines.spark import catalog, names
from forerun.engines.spark.session import Session
from forerun.engines.versions import digest
from forerun.errors import RunError

_MARK = "forerun.owned"
_MARKED = f"TBLPROPERTIES ('{_MARK}' = 'true')"


class Staged(NamedTuple):
    """Plain values, so that a later run can finish what a killed one had recorded."""

    table: str
    generation: str
    columns: tuple[str, ...]
    rows: int
    version: str
    """The target's, once this is published."""


class _Target(NamedTuple):
    schema: tuple[str, ...]
    name: str

    @property
    def quoted(self) -> str:
        return self.beside(self.name)

    @property
    def prefix(self) -> str:
        return f"forerun_{digest(self.name.lower())[:12]}_"

    def beside(self, name: str) -> str:
        return names.quoted(*self.schema, name)

    def generation(self, details: dict[str, Any] | None) -> str:
        """The one that the target with these details shows."""
        found = re.search(rf"`({self.prefix}\w+)`$", (details or {}).get("view_text", ""))
        return found[1] if found else ""

    def select(self, generation: str, columns: Sequence[str]) -> str:
        renamed = ", ".join(f"c{index} AS {names.quoted(name)}" for index, name in enumerate(columns))
        return f"SELECT {renamed} FROM {self.beside(generation)}"


class Targets:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._staged: set[str] = set()
        self._unfinished: set[str] = set()
        """Those of a `publish` that failed midway. The server may yet apply it, or a later run repeat it."""
        self._touched: set[_Target] = set()

    def _target(self, table: str) -> _Target:
        *schema, name = names.split(table, self._session.name)
        return _Target(tuple(part.lower() for part in schema), name.lower())

    def _owned(self, table: str) -> dict[str, Any] | None:
        """The details of a target that may be replaced; None if it is missing."""
        details = catalog.details(self._session, self._target(table).quoted)
        if details is not None and not _is_marked(details):
            hint = "drop it yourself, or name another table"
            raise self._session.failed(f'"{table}" exists, and forerun did not make it', hint)
        return details

    def stage(self, table: str, schema: Schema, there: Sequence[str], select: str) -> Staged:
        """`there` are Spark's names for the types of `schema`, and `select` gives exactly those."""
        session, target, columns = self._session, self._target(table), tuple(name for name, _ in schema)
        if not re.fullmatch(r"\w+", "".join((*target.schema[-1:], target.name)), re.ASCII):
            raise session.failed(f'Spark allows only letters, digits and _ in the name of a table: "{table}"')
        if len({name.lower() for name in columns}) < len(columns):
            raise session.failed(f'two columns of "{table}" have names that differ only in case')
        with session.working():
            if not session.has_storage:
                hint = "set the option spark.sql.warehouse.dir to a folder that all its machines share"
                raise session.failed(f'the cluster has no place for "{table}"', hint)
            current = self._owned(table)
            if current is None and target.schema and not self._has_schema(target):
                session.rows(f"CREATE SCHEMA IF NOT EXISTS {names.quoted(*target.schema)}")
            if target not in self._touched:
                self._sweep(target, {target.generation(current), *self._staged})
            self._touched.add(target)
            self._staged.add(generation := target.prefix + os.urandom(6).hex())
            # Created first: the folder of an interrupted CREATE TABLE AS would be in no catalog, and never swept.
            typed = ", ".join(f"c{index} {type}" for index, type in enumerate(there))
            session.rows(f"CREATE TABLE {target.beside(generation)} ({typed}) USING parquet {_MARKED}")
            session.rows(f"INSERT INTO {target.beside(generation)} {select}")
            ((rows,),) = session.rows(f"SELECT count(*) FROM {target.beside(generation)}")
            version = self._version(target, generation, target.select(generation, columns))
        return Staged(table, generation, columns, rows, version)

    def publish(self, staged: Sequence[Staged]) -> list[str]:
        session = self._session
        with session.working():
            present = [self._owned(each.table) is not None for each in staged]
            for each in staged:
                target = self._target(each.table)
                if catalog.details(session, target.beside(each.generation)) is None:
                    raise session.failed(f'the rows that were written aside for "{each.table}" are gone')
            self._unfinished |= (generations := {each.generation for each in staged})
            for each, exists in zip(staged, present, strict=True):
                self._touched.add(target := self._target(each.table))
                view = f"ALTER VIEW {target.quoted}" if exists else f"CREATE VIEW {target.quoted} {_MARKED}"
                session.rows(f"{view} AS {target.select(each.generation, each.columns)}")
            self._unfinished -= generations
        return [each.version for each in staged]

    def version(self, table: str) -> str:
        target = self._target(table)
        with self._session.working():
            if (details := catalog.details(self._session, target.quoted)) is None:
                return ""
            if not _is_marked(details) or not (generation := target.generation(details)):
                return "foreign"
            return self._version(target, generation, details["view_text"])

    def _version(self, target: _Target, generation: str, select: str) -> str:
        """Spark gives each file that it writes a new name, so times are not needed."""
        details = catalog.details(self._session, target.beside(generation))
        files = catalog.files_of(self._session, details) if details else {}
        return digest(select, bool(details), [(path, file.size) for path, file in files.items()])

    def drop(self, table: str) -> None:
        target = self._target(table)
        with self._session.working():
            if self._owned(table) is not None:
                self._session.rows(f"DROP VIEW IF EXISTS {target.quoted}")
            if self._has_schema(target):
                self._sweep(target, set())

    def _has_schema(self, target: _Target) -> bool:
        with self._session.working() as spark:
            return not target.schema or spark.catalog.databaseExists(names.quoted(*target.schema))

    def _sweep(self, target: _Target, spared: set[str]) -> None:
        within = f"IN {names.quoted(*target.schema)}" if target.schema else ""
        for _, name, *_ in self._session.rows(f"SHOW TABLES {within} LIKE '{target.prefix}*'"):
            if name not in spared and _is_marked(catalog.details(self._session, target.beside(name)) or {}):
                self._session.rows(f"DROP TABLE IF EXISTS {target.beside(name)} PURGE")

    def close(self) -> None:
        """Generations that were replaced last until now, for this run's reads. What fails here is swept later."""
        touched, self._touched, self._staged = self._touched, set(), set()
        if touched and self._session.is_open:
            with suppress(RunError), self._session.working():
                for target in touched:
                    shown = target.generation(catalog.details(self._session, target.quoted))
                    self._sweep(target, {shown, *self._unfinished})


def _is_marked(details: dict[str, Any]) -> bool:
    return _MARK in details.get("table_properties", {})
