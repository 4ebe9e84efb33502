"""Jinja can put a secret into SQL. No such text is kept, planned or shown."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

_SECRET_NAME = re.compile("(?i)secret|passw|token|credential|salt|(api|access|private).?key")
_SECRET_SQL = re.compile(
    r"(?i)\bcreate\s+(\w+\s+){0,3}secret\b|\bset\s+(\w+\s+)?\w*(secret|token|_access_key)|password="
)
_SHORTEST = 6


def _values(variables: Iterable[str]) -> list[str]:
    named = (os.environ.get(name, "") for name in variables if _SECRET_NAME.search(name))
    return [value for value in named if len(value) >= _SHORTEST]


def holds_secret(sql: str, variables: Iterable[str]) -> bool:
    """`variables` are the names of the environment variables that dbt has read."""
    return bool(_SECRET_SQL.search(sql)) or any(value in sql for value in _values(variables))


def scrubbed(message: str, variables: Iterable[str]) -> str:
    """DuckDB's errors quote a part of the statement, which may end inside a secret."""
    values = _values(variables)
    for value in values:
        message = message.replace(value, "*****")
    return re.sub(r"(?m)^ *LINE \d+: .*\n *\^*", "", message) if values else message
