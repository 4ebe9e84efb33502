"""Asking DuckDB what a database holds, and what statements may have done to it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import duckdb

from forerun.project.dbt.notes import Entry, Listing, Manners
from forerun.project.dbt.records import Statement, key_at
from forerun.sql import quoting
from forerun.sql.tokens import tokens
from forerun.store.cache import key_of

_HARMLESS = re.compile(
    r"(?i)timezone|search_path|schema|.*(memory|thread|temp_dir|progress|profil|cache|checkpoint|extension|logging).*"
    r"|preserve_insertion_order|disabled_optimizers|.*prefetch.*|(s3|http|azure)_.*|.*(user_agent|directory|_api)"
)
_BEFORE_TARGET = {"into", "update", "table", "view", "truncate", "copy", "to", "exists", "delete from", "schema"}
_NAME_THEIR_TARGETS = {
    *("SELECT", "INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "ALTER", "DROP", "COPY", "MULTI"),
    *("SET", "LOAD", "ANALYZE", "VACUUM", "TRANSACTION", "EXPORT", "ATTACH", "DETACH"),
}
_TAKES_SESSION = re.compile(r"def model\(\s*\w+[^,]*,\s*(\w+)")


def listing_of(connection: duckdb.DuckDBPyConnection) -> Listing:
    """Without forerun's own scratch tables."""
    own = "database_name NOT IN ('memory', 'system', 'temp')"
    relations = connection.execute(
        f"""SELECT database_name, schema_name, table_name, 'table', '' FROM duckdb_tables() WHERE {own} UNION ALL
        SELECT database_name, schema_name, view_name, 'view', sql FROM duckdb_views() WHERE {own} AND NOT internal"""
    ).fetchall()
    schemas = connection.execute(f"SELECT database_name, schema_name FROM duckdb_schemas() WHERE {own}").fetchall()
    files = connection.execute(f"SELECT database_name, path FROM duckdb_databases() WHERE {own} AND type = 'duckdb'")
    return Listing(
        {key_at(*row[:3]): Entry(row[:3], *row[3:]) for row in relations},
        {key_at(*row) for row in schemas},
        {name.lower(): path or "" for name, path in files.fetchall() if "://" not in (path or "")},
    )


def manners_of(connection: duckdb.DuckDBPyConnection) -> Manners:
    settings = "SELECT name, value FROM duckdb_settings()"
    now = dict(connection.execute(settings).fetchall())
    with closing(duckdb.connect(":memory:")) as fresh:
        usual = dict(fresh.execute(settings).fetchall())
    macros = connection.execute("SELECT lower(function_name) FROM duckdb_functions() WHERE NOT internal").fetchall()
    changed = [name for name, value in usual.items() if now.get(name) != value and not _HARMLESS.fullmatch(name)]
    ((has_search_path,),) = connection.execute("SELECT current_schemas(false) != ['main']").fetchall()
    return Manners(now["TimeZone"], changed, {name for (name,) in macros}, has_search_path, key_of(*_types(connection)))


def _types(connection: duckdb.DuckDBPyConnection) -> Iterator[object]:
    own = "SELECT database_name, schema_name, type_name FROM duckdb_types() WHERE NOT internal ORDER BY ALL"
    for location in connection.execute(own).fetchall():
        yield location, str(connection.sql(f"SELECT NULL::{'.'.join(map(quoting.name, location))}").types[0])


class Effects(NamedTuple):
    names: set[str] | None
    """In lower case, of the relations that may have been written. None where any may."""
    changes_manners: bool


def _targets(words: list[str]) -> Iterator[str]:
    for at, word in enumerate(words[:-1]):
        if word in _BEFORE_TARGET or " ".join(words[max(0, at - 1) : at + 1]) in _BEFORE_TARGET:
            yield from words[at + 1 : at + 6]  # a name has up to three parts


def effects_of(statements: Iterable[Statement]) -> Effects:
    names, is_known, changes_manners = set[str](), True, False
    for statement in statements:
        if statement.is_python:
            session = _TAKES_SESSION.search(statement.sql)
            is_known &= bool(session and len(re.findall(rf"\b{session[1]}\b", statement.sql)) == 1)
            continue
        try:
            kinds = {each.type.name for each in duckdb.extract_statements(statement.sql)}
        except duckdb.Error:
            continue  # so it did not run
        words = [token.word.lower() for token in tokens(statement.sql)]
        if kinds != {"SELECT"} or not {"insert", "update", "delete", "merge"}.isdisjoint(words):
            names.update(["", *_targets(words)])
            is_known &= kinds <= _NAME_THEIR_TARGETS and "trigger" not in words
            changes_manners |= not kinds.isdisjoint({"SET", "LOAD", "ATTACH"}) or not {
                "macro",
                "function",
                "type",
            }.isdisjoint(words)
    return Effects(names if is_known else None, changes_manners or not is_known)
