"""Writing outputs to tables there: first aside, into temporary tables, then all into place in one transaction.

Rows are replaced by DELETE and INSERT. That blocks no reader and keeps grants, indexes and views; and after TRUNCATE
or a rename, a reader with an older snapshot would find the table empty.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import duckdb

from forerun.engines.postgres import transfer
from forerun.engines.postgres.dialect import MOST_COLUMNS
from forerun.engines.postgres.session import Refused, Session
from forerun.engines.postgres.tables import name_parts
from forerun.engines.protocol import EngineError, QueryFailed, Schema
from forerun.engines.versions import digest
from forerun.plan.types import BOOLEAN
from forerun.sql import quoting

_MARK = "Written by forerun."
_LONGEST_NAME = 63
_LOCK_WAIT = """
SELECT set_config('lock_timeout', '60s', true) WHERE current_setting('lock_timeout') = '0'"""
_COLUMNS = """
SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
_FOUND = """
SELECT oid::int8, relkind = 'r', coalesce(obj_description(oid, 'pg_class'), ''), relnatts FROM pg_class
WHERE oid = to_regclass({})"""


class TargetChanged(QueryFailed):
    """Changes do not fit the table as it now is, so nothing was published. All its rows can still be staged."""


class Staged(NamedTuple):
    """Rows that wait in a temporary table, until they are published or the engine closes."""

    namespace: str
    table: str
    temporary: str
    rows: int
    version: str | None
    """The version that forerun last gave the table."""
    changes: bool
    alters: bool
    """Whether the table's columns are to change, for which its readers must finish."""

    @property
    def name(self) -> str:
        return _qualified(self.namespace, self.table)


class _Found(NamedTuple):
    oid: int
    is_table: bool
    comment: str
    columns_ever: int


def version(session: Session, table: str) -> str:
    """Empty if there is no such table."""
    namespace, name = _located(session, table)
    with _writing(session, table, "read"):
        return _version(session, _qualified(namespace, name))


def stage(
    session: Session,
    table: str,
    schema: Schema,
    select: str,
    source: duckdb.DuckDBPyConnection,
    last: str | None,
    changes: bool,
) -> Staged:
    """Whatever would stop `publish`, and can be known by now, is raised here."""
    namespace, bare = _located(session, table)
    name = _qualified(namespace, bare)
    if long := next((n for n in (namespace, bare, *dict(schema)) if len(n.encode()) > _LONGEST_NAME), None):
        message = f'cannot write {table} on {session.title}: PostgreSQL would cut the name "{long}" short'
        raise EngineError(message, hint=f"keep it within {_LONGEST_NAME} bytes")
    if not session.facts.can_write:
        hint = "a target needs a primary server, and an account that may write and has the TEMPORARY privilege"
        raise EngineError(f"cannot write {table} on {session.title}: the connection is read-only", hint=hint)
    with _writing(session, table):
        found = _ours(session, name, last, changes)
        _check_privileges(session, namespace, name, found)
        loaded = (*schema, (f"adds_{os.urandom(4).hex()}", BOOLEAN)) if changes else schema
        temporary, rows = transfer.load(session, loaded, select, source)
        alters = bool(found) and _columns(session, name) != _columns(session, temporary)[: len(schema)]
        if changes and alters:
            raise TargetChanged(f"{name} on {session.title} has other columns than its changes")
    return Staged(namespace, bare, temporary, rows, last, changes, alters)


def publish(session: Session, staged: Sequence[Staged]) -> list[str]:
    """The new version of each table."""
    names = [each.name for each in staged]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise EngineError(f"two outputs go to {twice} on {session.title}")
    with _writing(session, ", ".join(names)):
        session.run(_LOCK_WAIT)
        for name in sorted(names):  # two runs that lock in one order cannot deadlock
            if (found := _find(session, name)) and found.is_table:
                session.run(f"LOCK TABLE {name} IN SHARE ROW EXCLUSIVE MODE")
        for each in staged:
            found = _ours(session, each.name, each.version, each.changes)
            if each.changes:
                _apply(session, each)
            elif found:
                _replace(session, each, found)
            else:
                _create(session, each)
            if not found or _MARK not in found.comment:
                comment = f"{found.comment if found else ''}\n{_MARK}".lstrip()
                session.run(f"COMMENT ON TABLE {each.name} IS {quoting.string(comment)}")
            session.run(f"DROP TABLE {each.temporary}" + f"; ANALYZE {each.name}" * (not each.changes))
        return [_version(session, name) for name in names]


@contextmanager
def _writing(session: Session, what: str, verb: str = "write") -> Iterator[None]:
    try:
        with session.atomic():
            yield
    except Refused as error:
        hint = {
            "2BP01": "its columns changed: drop what depends on the old ones, then run again",
            "55P03": "another program holds a lock on it: run again when that has finished",
        }.get(error.sqlstate, "")
        raise QueryFailed(f"cannot {verb} {what} on {session.title}: {error.cause}", hint=hint) from None


def _qualified(namespace: str, table: str) -> str:
    return f"{quoting.name(namespace)}.{quoting.name(table)}"


def _located(session: Session, table: str) -> tuple[str, str]:
    """A name without a schema is in the one where CREATE TABLE would put it."""
    *namespace, name = name_parts(session, table)
    if not namespace:
        with session.atomic():
            namespace = [session.rows("SELECT coalesce(current_schema(), 'public')::text")[0][0]]
    return namespace[0], name


def _find(session: Session, name: str) -> _Found | None:
    return next((_Found(*row) for row in session.rows(_FOUND.format(quoting.string(name)))), None)


def _columns(session: Session, name: str) -> list[tuple[str, ...]]:
    return session.rows(_COLUMNS.format(quoting.string(name)))


def _version(session: Session, name: str) -> str:
    """A row that is added or updated bears its transaction's number, and a deleted one lowers the count."""
    found = _find(session, name)
    if not found or not found.is_table:
        return digest(found.oid) if found else ""
    rows = session.rows(f'SELECT count(*), sum(hashtextextended(xmin::text COLLATE "C", 0))::text FROM {name}')
    return digest(found.oid, found.columns_ever, _columns(session, name), rows)


def _ours(session: Session, name: str, last: str | None, changes: bool) -> _Found | None:
    """The table, if it is there. Its version vouches for it where someone has replaced its comment."""
    found = _find(session, name)
    if found and not (found.is_table and (_MARK in found.comment or (last and last == _version(session, name)))):
        hint = f'drop it, or choose another name; a table whose comment holds "{_MARK}" is replaced'
        kind = "table" if found.is_table else "view or other object"
        raise EngineError(f"{name} on {session.title} is a {kind} that forerun did not make", hint=hint)
    if changes and (not found or last != _version(session, name)):
        raise TargetChanged(f"another program changed {name} on {session.title}")
    return found


def _has_namespace(session: Session, namespace: str) -> bool:
    return bool(session.rows(f"SELECT 1 FROM pg_namespace WHERE nspname = {quoting.string(namespace)}"))


def _check_privileges(session: Session, namespace: str, name: str, found: _Found | None) -> None:
    if found:
        needed = f"the ownership of {name}"
        allowed = f"pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = {found.oid}"
    elif _has_namespace(session, namespace):
        needed = f"CREATE on the schema {quoting.name(namespace)}"
        allowed = f"has_schema_privilege({quoting.string(namespace)}, 'CREATE')"
    else:
        needed = f"CREATE on the database, to make the schema {quoting.name(namespace)}"
        allowed = "has_database_privilege(current_database(), 'CREATE')"
    if not session.rows(f"SELECT {allowed}")[0][0]:
        raise EngineError(
            f"cannot write {name} on {session.title}: permission denied", hint=f"the account needs {needed}"
        )


def _create(session: Session, staged: Staged) -> None:
    if not _has_namespace(session, staged.namespace):
        session.run(f"CREATE SCHEMA {quoting.name(staged.namespace)}")
    session.run(f"CREATE TABLE {staged.name} AS TABLE {staged.temporary}")


def _replace(session: Session, staged: Staged, found: _Found) -> None:
    """The columns up to the first that differs stay, with whatever depends on them."""
    old, new = _columns(session, staged.name), _columns(session, staged.temporary)
    same = next((at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), None)
    same = min(len(old), len(new)) if same is None else same
    if found.columns_ever + len(new) - same > MOST_COLUMNS:  # dropped columns count too
        session.run(f"DROP TABLE {staged.name}")
        _create(session, staged)
        session.run(f"COMMENT ON TABLE {staged.name} IS {quoting.string(found.comment)}")
        return
    steps = [f"DROP {quoting.name(name)}" for name, _ in old[same:]]
    steps += [f"ADD {quoting.name(name)} {type}" for name, type in new[same:]]
    if steps:
        session.run(f"ALTER TABLE {staged.name} {', '.join(steps)}")
    session.run(f"DELETE FROM {staged.name}; INSERT INTO {staged.name} TABLE {staged.temporary}")


def _apply(session: Session, staged: Staged) -> None:
    """Rows are matched as text, which can be hashed whatever the types, and tells NULL from '' and 0 from -0."""
    *names, adds = (quoting.name(name) for name, _ in _columns(session, staged.temporary))
    columns = ", ".join(names)
    row = f'ROW({columns})::text COLLATE "C"'
    ((removed,),) = session.rows(f"SELECT count(*) FROM {staged.temporary} WHERE NOT {adds}")
    if removed:
        session.run(f"ANALYZE {staged.temporary}")
        deleted = session.run(
            f"""DELETE FROM {staged.name} WHERE ctid = ANY (ARRAY(
                SELECT place FROM (
                    SELECT place, copies, row_number() OVER (PARTITION BY whole) AS nth
                    FROM (SELECT ctid, {row} FROM {staged.name}) AS stored(place, whole)
                    JOIN (SELECT {row}, count(*) FROM {staged.temporary} WHERE NOT {adds} GROUP BY 1)
                        AS gone(whole, copies) USING (whole)) AS matched
                WHERE nth <= copies))"""
        )
        if deleted != removed:
            raise TargetChanged(f"{staged.name} on {session.title} lacks rows that were to be removed")
    session.run(f"INSERT INTO {staged.name} SELECT {columns} FROM {staged.temporary} WHERE {adds}")
