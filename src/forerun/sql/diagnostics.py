"""DuckDB's errors, taken apart so that they can be shown at their place in a user's file."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

from forerun.errors import Place
from forerun.limits import MOST_COLUMNS, MOST_NESTING
from forerun.sql.tokens import tokens

_UNKNOWN_COLUMN = re.compile(
    r'Referenced column "(.*?)" (?:was )?not found|does not have a column named "(.*?)"'
    r'|^Column "(.*?)" referenced that exists in the SELECT clause'  # as in `sum(gone) AS gone`
)
_MOST_HINT_LINES = 6
_LIMITS = {
    "Max expression depth limit": (
        f"this SQL is nested deeper than the limit of {MOST_NESTING:,}",
        "each operator, call, subquery and CTE that holds another counts: split it into steps",
    ),
    "Pivot column limit": (
        f"this PIVOT has more columns than the limit of {MOST_COLUMNS:,}",
        "name the values that you need with IN, or keep them as rows",
    ),
}
"""DuckDB's own words advise a SET, which a step cannot hold."""


def characters(text: str, position: int) -> int:
    """The number of characters in the first `position` bytes of `text`."""
    return min(position, len(text)) if text.isascii() else len(text.encode()[:position].decode(errors="ignore"))


class Complaint(NamedTuple):
    message: str
    hint: str = ""
    start: int | None = None
    length: int = 1

    @staticmethod
    def of(error: Exception) -> Complaint:
        """The parts of an error that DuckDB raised, as JSON or as plain text."""
        text, start, length = str(error), None, 1
        try:
            fields = json.loads(text[text.index('{"') :])
            text = fields["exception_message"]
            start, length = json.loads(fields.get("location") or f"[{fields.get('position', 'null')}, 1]")
        except (ValueError, KeyError):
            pass
        message, *rest = text.partition("\n\nLINE ")[0].strip().splitlines() or [type(error).__name__]
        for pattern, words in _LIMITS.items():
            if pattern in message:
                return Complaint(*words, start, length)
        hint = [line.strip() for line in rest if line.strip()]
        return Complaint(message, "\n".join(hint[:_MOST_HINT_LINES]), start, length)

    @property
    def unknown_column(self) -> str | None:
        match = _UNKNOWN_COLUMN.search(self.message)
        return (match[1] or match[2] or match[3]) if match else None

    def place(self, path: str, text: str, prefix: str = "") -> Place | None:
        """Where the error stands in `text`, given that DuckDB ran `prefix + text`."""
        if self.start is None and (column := self.unknown_column):
            named = (each for each in tokens(text) if each.kind != "string_const" and each.word == column)
            return next((Place.within(path, text, each.offset, len(each.text)) for each in named), None)
        if self.start is None or not 0 <= (start := self.start - len(prefix.encode())) <= len(text.encode()):
            return None
        offset = min(characters(text, start), len(text.rstrip()))
        return Place.within(path, text, offset, characters(text, start + self.length) - offset)
