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


def is_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable)) and len(os.environ.get(variable, "")) >= _SHORTEST


def _values(variables: Iterable[str]) -> list[str]:
    return [os.environ[name] for name in variables if is_secret(name)]


def holds_value(text: str, variables: Iterable[str]) -> bool:
    """`variables` are the names of the environment variables that dbt has read."""
    return any(value in text for value in _values(variables))


def holds_secret(sql: str, variables: Iterable[str]) -> bool:
    return bool(_SECRET_SQL.search(sql)) or holds_value(sql, variables)


def scrubbed(message: str, variables: Iterable[str]) -> str:
    """DuckDB's errors quote a part of the statement, which may end inside a secret."""
    values = _values(variables)
    for value in values:
        message = message.replace(value, "*****")
    return re.sub(r"(?m)^ *LINE \d+: .*\n *\^*", "", message) if values else message
