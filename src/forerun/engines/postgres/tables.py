"""What the catalog says about a source, as of the session's snapshot."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

from forerun.engines.postgres.columns import Attribute, Column, column
from forerun.engines.postgres.session import Refused, Session
from forerun.engines.protocol import EngineError, Remote
from forerun.engines.versions import digest
from forerun.errors import did_you_mean
from forerun.plan.names import folded
from forerun.sql import quoting

_SAMPLED_PAGES = 300
_PAGES_PER_NEEDED = 10
_NO_PRIVILEGE = "42501"
_ATTRIBUTES = """
WITH RECURSIVE walk(number, type, modifier, dimensions, domain, depth) AS (
    SELECT attnum, atttypid, atttypmod, 0, false, 0 FROM pg_attribute
    WHERE attrelid = {oid} AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT number, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod),
        dimensions + (typtype <> 'd')::int, domain OR typtype = 'd', depth + 1
    FROM walk JOIN pg_type t ON t.oid = type WHERE typtype = 'd' OR typinput = 'array_in'::regproc)
SELECT DISTINCT ON (number) attname::text, number,
    CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE '' END, modifier,
    CASE dimensions WHEN 0 THEN 0 ELSE greatest(dimensions, attndims) END, domain,
    coalesce(NOT collisdeterministic, false)
FROM walk JOIN pg_type t ON t.oid = type JOIN pg_attribute ON attrelid = {oid} AND attnum = number
    LEFT JOIN pg_collation c ON c.oid = attcollation
ORDER BY number, depth DESC"""
_MEMBERS = """
WITH RECURSIVE tree(oid) AS (SELECT {oid}::oid UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = oid)
SELECT oid::int8, relfilenode::int8, coalesce(pg_relation_size(oid), 0) / current_setting('block_size')::int,
    relkind = 'p' OR (relkind IN ('r', 'm') AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap')),
    relpersistence = 'p' AND NOT relrowsecurity AND oid >= 16384, relkind = 'p' OR reltuples > 0
FROM tree JOIN pg_class USING (oid) WHERE relpersistence <> 't' ORDER BY oid"""
# pg_class is read as of the snapshot; the functions see the catalog as it is now.
_LOCKED = """
SELECT relation::int8, CASE WHEN c.oid IS NULL THEN pg_get_indexdef(relation) IS NULL
    ELSE relkind IN ('r', 'm') AND relfilenode NOT IN (0, pg_relation_filenode(relation)) END
FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation
WHERE pid = pg_backend_pid() AND locktype = 'relation' AND pg_relation_size(relation) IS NOT NULL"""
_LABELS = "SELECT md5(coalesce(string_agg(oid || ' ' || enumlabel, ',' ORDER BY oid), '')) FROM pg_enum"
_READABLE = """
SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
    AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace) LIMIT 5000"""


class Rewritten(EngineError):
    """A table was truncated, rewritten or swapped after the snapshot, in which it would look empty. A new one helps."""


class Member(NamedTuple):
    """A table, or one of its partitions or heirs."""

    oid: int
    file: int
    pages: int
    heap: bool
    """Whether its rows have a place and the number of the transaction that wrote them."""
    transactional: bool
    """Whether what it shows changes only by a transaction. A crash empties an unlogged table."""
    analysed: bool


class Table(NamedTuple):
    remote: Remote
    name: str
    columns: tuple[Column, ...]
    members: tuple[Member, ...]
    """Empty for a view, a foreign table and the like."""
    meaning: str
    """The same only while a stored row reads the same."""


class Snapshot(NamedTuple):
    text: str
    oldest_running: int
    next: int

    @staticmethod
    def of(session: Session) -> Snapshot:
        ((text,),) = session.rows("SELECT pg_current_snapshot()::text")
        oldest, following, _ = text.split(":")
        return Snapshot(text, int(oldest), int(following))


def name_parts(session: Session, table: str) -> list[str]:
    """The schema, if given, and the name, read as PostgreSQL reads them."""
    try:
        with session.atomic():
            parts: list[str] = session.rows(f"SELECT parse_ident({quoting.string(table)})")[0][0]
    except Refused:
        parts = []
    if not 1 <= len(parts) <= 2:
        hint = 'write it as in SQL: sales, public.sales or public."Sales 2024"'
        raise EngineError(f"{table!r} is not the name of a table on {session.title}", hint=hint)
    return parts


def describe(session: Session, table: str, declared: Mapping[str, str]) -> Table:
    """It locks the table against TRUNCATE and ALTER until the session ends, but not against changes of rows."""
    written = ".".join(map(quoting.name, name_parts(session, table)))
    try:
        with session.atomic():
            return _describe(session, table, written, declared)
    except Refused as error:
        hint = "grant the account USAGE on its schema and SELECT on it" * (error.sqlstate == _NO_PRIVILEGE)
        raise EngineError(f"cannot read {table} on {session.title}: {error.cause}", hint=hint) from None


def _describe(session: Session, table: str, written: str, declared: Mapping[str, str]) -> Table:
    found = f"to_regclass({quoting.string(written)})"
    if session.rows(f"SELECT {found} IS NULL")[0][0]:
        names = [name for (name,) in session.rows(_READABLE)]
        hint = did_you_mean(table, names) or did_you_mean(table.rpartition(".")[2], names)
        raise EngineError(f"{session.title} has no table or view named {table}", hint=hint)
    ((plan,),) = session.rows(f"EXPLAIN (FORMAT JSON) SELECT * FROM {written}")
    ((oid, name),) = session.rows(f"SELECT {found}::oid::int8, (pg_identify_object(1259, {found}, 0)).identity")
    members = tuple(Member(*row) for row in session.rows(_MEMBERS.format(oid=oid)))
    locked = dict(session.rows(_LOCKED))
    if not members or any(locked.values()) or any(member.oid not in locked for member in members):
        message = f"{table} on {session.title} was truncated, altered or replaced as the run began"
        raise Rewritten(message, hint="run again")

    attributes = [Attribute(*row) for row in session.rows(_ATTRIBUTES.format(oid=oid))]
    columns = _columns(attributes, f"{table} on {session.title}", name, declared)
    labels = session.rows(_LABELS) if any(not attribute.base for attribute in attributes) else ()
    meaning = digest(attributes, columns, labels)
    members = members if all(member.heap for member in members) else ()
    relation = name
    if any(each.value != quoting.name(each.name) for each in columns):
        relation = f"(SELECT {', '.join(f'{c.value} AS {quoting.name(c.name)}' for c in columns)} FROM {name})"
    rows = _counted(session, name, members)
    remote = Remote(
        relation,
        tuple((each.name, each.type) for each in columns),
        int(json.loads(plan)[0]["Plan"]["Plan Rows"]) if rows is None else rows,
        _version(session, members, meaning),
    )
    return Table(remote, name, columns, members, meaning)


def _columns(attributes: list[Attribute], what: str, name: str, declared: Mapping[str, str]) -> tuple[Column, ...]:
    names = [folded(attribute.name) for attribute in attributes]
    wanted = {folded(key): type for key, type in declared.items()}
    if not names:
        raise EngineError(f"{what} has no columns")
    if twice := next((each for each in names if names.count(each) > 1), None):
        hint = "DuckDB ignores case: read it through a view that renames one"
        raise EngineError(f'{what} has two columns named "{twice}" but for their case', hint=hint)
    if unknown := next((key for key in declared if folded(key) not in names), None):
        hint = f"it has: {', '.join(attribute.name for attribute in attributes)}"
        raise EngineError(f'{what} has no column named "{unknown}"', hint=hint)
    columns = []
    for attribute in attributes:
        type = wanted.get(folded(attribute.name))
        if not (read := column(attribute, name, type)):
            hint = "any column can be varchar, and an exact number a double, a decimal or an integer; or cast in a step"
            raise EngineError(f'column "{attribute.name}" of {what} cannot be read as {type}', hint=hint)
        columns.append(read)
    return tuple(columns)


def _counted(session: Session, name: str, members: tuple[Member, ...]) -> int | None:
    """None where the planner's estimate will do. Without statistics it guesses the rows' width, and ten pages."""
    pages = sum(member.pages for member in members)
    if not members or (pages > _SAMPLED_PAGES and all(member.analysed for member in members)):
        return None
    share = min(1.0, _SAMPLED_PAGES / max(pages, 1))
    ((rows,),) = session.rows(f"SELECT count(*) FROM {name} TABLESAMPLE SYSTEM ({100 * share}) REPEATABLE (0)")
    return round(float(rows) / share)


def _version(session: Session, members: tuple[Member, ...], meaning: str) -> str:
    """Any commit on the server changes the snapshot's text. A standby leaves the running transactions out of it."""
    if not members or not all(member.transactional for member in members):
        return ""
    snapshot = Snapshot.of(session)
    if session.facts.standby and snapshot.oldest_running != snapshot.next:
        return ""
    return digest(session.facts.history, snapshot.text, meaning, [(member.oid, member.file) for member in members])


def sample(table: Table, rows: int) -> str:
    """Neighbours resemble each other, so it takes a few rows from each of many pages. A view gives its first rows."""
    select = f"SELECT {', '.join(f'{each.value} AS c{at}' for at, each in enumerate(table.columns))} FROM {table.name}"
    share = rows / max(table.remote.rows, 1)
    if not table.members or share >= 1:
        return f"{select} LIMIT {rows}"
    pages = sum(member.pages for member in table.members)
    read = min(1.0, max(share * _PAGES_PER_NEEDED, _SAMPLED_PAGES / max(pages, 1)))
    chosen = f"hashtid(ctid) & 1048575 < {round(2**20 * share / read)}"
    return f"{select} TABLESAMPLE SYSTEM ({100 * read}) REPEATABLE (0) WHERE {chosen} LIMIT {2 * rows}"
