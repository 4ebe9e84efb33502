"""`previous.x` and `failing.x` are each bound as one table's name, not as a schema's and a table's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forerun.sql import quoting
from forerun.sql.references import Mention

_DOTTED = re.compile(r'(?i)("?)(?:previous|failing)\1\s*\.\s*(?P<step>(?:"[^"]*")+|\w+)')


class Edit(NamedTuple):
    start: int
    stop: int
    text: str

    @property
    def growth(self) -> int:
        return len(self.text) - (self.stop - self.start)


def edits_of(sql: str, tables: Sequence[Mention]) -> Iterator[Edit]:
    """In the order of `tables`. A table with no alias gets its step's name, as DuckDB would give it."""
    for mention in tables:
        if found := _DOTTED.match(sql, mention.offset):
            alias = "" if mention.has_alias else f" AS {found['step']}"
            yield Edit(found.start(), found.end(), quoting.name(mention.name) + alias)


def edited(sql: str, edits: Sequence[Edit]) -> str:
    for start, stop, text in reversed(edits):
        sql = sql[:start] + text + sql[stop:]
    return sql


def offset_after(offset: int, edits: Sequence[Edit]) -> int:
    """Where a character of the written text is in the edited one."""
    return offset + sum(edit.growth for edit in edits if edit.stop <= offset)


def offset_before(offset: int, edits: Sequence[Edit]) -> int:
    """Where a character of the edited text is in the written one."""
    for edit in edits:
        if offset > edit.start:
            offset = max(edit.start, offset - edit.growth)
    return offset
