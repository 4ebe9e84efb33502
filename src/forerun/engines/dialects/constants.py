"""DuckDB computes the constants, so that no other engine has to read `'2024-1-5'` or add a month as it does."""

from __future__ import annotations

import re
import threading
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from forerun.engines.dialects.allowlist import Unsupported
from forerun.plan import functions, types
from forerun.plan.expressions import Call, Expr, Literal, parts_of
from forerun.sql import quoting
from forerun.sql.render import render

if TYPE_CHECKING:
    import duckdb

_AS_TEXT = {
    types.TIMESTAMPTZ: "CAST(timezone('UTC', v) AS VARCHAR) || '+00:00'",
    types.INTERVAL: "(12 * year(v) + month(v)) || ' months ' || day(v) || ' days ' || "
    "((60 * hour(v) + minute(v)) * 60000000 + microsecond(v)) || ' microseconds'",
}
_one_thread = threading.Lock()
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,38}")


@cache
def _database() -> duckdb.DuckDBPyConnection:
    from forerun.engines.duckdb import connect

    return connect().execute("SET threads = 1")


def _value(select: str, timezone: str = "UTC") -> str | None:
    import duckdb

    try:
        with _one_thread, _database().cursor() as cursor:
            value: str | None = cursor.execute(f"SET TimeZone = {quoting.string(timezone)}; {select}").fetchall()[0][0]
    except (duckdb.Error, UnicodeError) as error:
        raise Unsupported("a constant that DuckDB does not compute") from error
    return value


@lru_cache(maxsize=10_000)
def fold(expr: Expr, timezone: str) -> Literal:
    """The value of an expression that reads no column, as DuckDB prints it.

    An instant is in UTC, and an interval in months, days and microseconds. Folding the result changes nothing.
    """
    if isinstance(expr, Literal) and (
        expr.text is None
        or expr.type == types.VARCHAR
        or (expr.type == types.BOOLEAN and expr.text in ("true", "false"))
        or (expr.type in types.INTEGERS and _WHOLE.fullmatch(expr.text) and int(expr.text) in types.INTEGERS[expr.type])
    ):
        return expr
    for part in parts_of(expr):
        if not isinstance(part, Literal) and not (isinstance(part, Call) and part.name in functions.SCALAR):
            raise Unsupported("an unknown function")
    text = _AS_TEXT.get(expr.type, "CAST(v AS VARCHAR)")
    return Literal(
        expr.type, _value(f"SELECT {text} FROM (SELECT CAST({render(expr, ())} AS {expr.type}) AS v)", timezone)
    )


@cache
def case_mapping(function: str) -> tuple[str, str]:
    """The characters that DuckDB's `upper` or `lower` changes, and what each becomes."""
    letters = "".join(map(chr, (*range(ord("A"), 0xD800), *range(0xE000, 0x20000))))
    mapped = _value(f"SELECT {function}({quoting.string(letters)})") or ""
    changed = [(old, new) for old, new in zip(letters, mapped, strict=True) if old != new]
    return "".join(old for old, _ in changed), "".join(new for _, new in changed)
