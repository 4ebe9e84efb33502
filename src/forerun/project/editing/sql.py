"""Edits to a step's SQL that leave the rest of its text alone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache

import duckdb

from forerun.engines.duckdb import connect
from forerun.errors import Place, ProjectError
from forerun.project import dotted
from forerun.sql import quoting
from forerun.sql.parse import parse_step
from forerun.sql.references import Mention
from forerun.sql.tokens import Token, cte_starts, tokens
from forerun.store.ledger import FAILING, PREVIOUS

_AFTER_FROM = {
    *("select", "where", "group", "having", "window", "qualify", "order", "limit", "offset"),
    *("union", "except", "intersect", "using sample", ";"),
}


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return connect()


@cache
def _keywords() -> frozenset[str]:
    listed = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
    return frozenset(word for (word,) in _database().cursor().execute(listed).fetchall())


def name(text: str) -> str:
    """In quotes only where it needs them."""
    return text if re.fullmatch(r"[A-Za-z_]\w*", text) and text.lower() not in _keywords() else quoting.name(text)


def is_type(text: str) -> bool:
    try:
        _database().cursor().sqltype(text)
    except duckdb.Error:
        return False
    return True


@lru_cache(maxsize=8192)
def tables_of(path: str, text: str) -> tuple[Mention, ...]:
    return parse_step(_database().cursor(), path, text).tables


def parts_of(table: str) -> tuple[str, str]:
    """`previous.` or `failing.` or nothing, and the lower-case name of the source or step."""
    role = next((role for role in (PREVIOUS, FAILING) if table.lower().startswith(role)), "")
    return role, table.lower().removeprefix(role)


def outermost(text: str) -> Iterator[Token]:
    """The tokens that no bracket encloses, with the outermost brackets."""
    depth = 0
    for token in tokens(text):
        depth -= token.text in (")", "]", "}")
        if depth == 0:
            yield token
        depth += token.text in ("(", "[", "{")


def joined(path: str, text: str, table: str, columns: Sequence[str]) -> str:
    """With a join to `table` at the end of its first FROM clause, or a first FROM clause."""
    tables_of(path, text)
    stream = list(outermost(text))
    words = [token.text.lower() for token in stream]
    words = ["using sample" if words[at : at + 2] == ["using", "sample"] else word for at, word in enumerate(words)]
    starts = [at for at, word in enumerate(words) if word == "from" and words[at - 1 : at] != ["distinct"]]
    if not starts and "select" not in words:
        raise ProjectError("this step has no FROM clause to add to", Place(path), f"name {table} in its SQL")
    start = starts[0] if starts else words.index("select")
    last = stream[next((at for at in range(start + 1, len(words)) if words[at] in _AFTER_FROM), len(words)) - 1]
    end = last.offset + len(last.text)
    if comment := re.match(r"[ \t]*--.*", text[end:]):
        end += comment.end()
    keys = ", ".join(map(name, columns)) or "shared_column"
    clause = f"join {name(table)} using ({keys})" if starts else f"from {name(table)}"
    rest = text[end:]
    return f"{text[:end]}\n{clause}" + (f"\n{rest.lstrip(' ')}" if re.match(r" +\w", rest) else rest)


def renamed(path: str, text: str, names: Mapping[str, str]) -> str:
    """Reading the tables under their new `names`. An old name that the text uses otherwise stays as an alias."""
    mentions = [each for each in tables_of(path, text) if parts_of(each.name)[1] in names]
    stream, edits = tokens(text) if mentions else [], []
    rest = [t for t in stream if t.is_word and not any(0 <= t.offset - m.offset < m.width for m in mentions)]
    for mention in mentions:
        role, old = parts_of(mention.name)
        if names[old].lower() in cte_starts(stream):
            raise ProjectError(f'this step has a CTE named "{names[old]}"', Place(path), "choose another name")
        is_used = not mention.has_alias and any(token.word.lower() == old for token in rest)
        spelling = role + name(names[old]) + f" as {name(old)}" * is_used
        edits.append(dotted.Edit(mention.offset, mention.offset + mention.width, spelling))
    return dotted.edited(text, edits)
