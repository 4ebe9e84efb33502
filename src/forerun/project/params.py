"""Params: from the command line, and as SQL."""

from __future__ import annotations

import datetime
import math
import tomllib
from collections.abc import Mapping
from decimal import Decimal

from forerun.errors import ProjectError
from forerun.sql import quoting


def as_sql(value: object) -> str:
    """A constant of the type that the value would have if it were written in the step."""
    match value:
        case None:
            return "NULL"
        case bool() | int() | Decimal():
            return str(value)
        case float():
            return repr(float(value)) if math.isfinite(value) else f"'{value}'::DOUBLE"
        case str():
            return quoting.string(value)
        case datetime.datetime():
            return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value}'"
        case datetime.date() | datetime.time():
            return f"{'DATE' if isinstance(value, datetime.date) else 'TIME'} '{value}'"
        case list() | tuple():
            return f"[{', '.join(map(as_sql, value))}]"
        case dict() if value:
            return "{" + ", ".join(f"{quoting.string(str(key))}: {as_sql(item)}" for key, item in value.items()) + "}"
    raise ProjectError(f"{value!r} cannot be a param", hint="give text, a number, a date, a list or a table of those")


def texts_of(word: str, params: Mapping[str, object]) -> list[str]:
    """`word` itself, or for a `$name` the texts that the param holds."""
    value = params.get(word[1:].lower(), word) if word.startswith("$") else word
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


class Typed(str):
    """A value as it was typed on a command line. The project's own value says how to read it."""

    def like(self, declared: object) -> object:
        text = str(self)
        if isinstance(declared, str):
            return text
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            if text.startswith(("[", "{")):
                raise ProjectError(
                    f"cannot read the value {text}", hint="put quotes around texts: ['a', 'b']"
                ) from None
            value = text
        if isinstance(declared, list) and not isinstance(value, list):
            return [Typed(item.strip()).like(declared[0] if declared else None) for item in text.split(",") if item]
        if isinstance(value, str) and declared is not None:
            raise ProjectError(f'"{text}" is not a value like {as_sql(declared)}', hint="write it as in forerun.toml")
        return value
