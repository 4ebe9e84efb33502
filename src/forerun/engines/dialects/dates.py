"""What PostgreSQL and Spark share of dates and times."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from forerun.engines.dialects.allowlist import Entry
from forerun.engines.dialects.expressions import Site
from forerun.plan.expressions import Call, Expr, Literal, call, cast, test
from forerun.plan.types import BIGINT, DATE, INTERVAL, TIMESTAMP, TIMESTAMPTZ, VARCHAR

PERIODS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_FIELDS = {"%Y": "year", "%m": "month", "%d": "day", "%H": "hour", "%M": "minute", "%S": "second"}
_UTC = ("UTC", "Etc/UTC")


def in_utc(names: str, takes: str, sql: str, gives: str) -> Entry:
    """An entry for projects in UTC. For other zones, each engine has its own edition of the rules."""
    return Entry(names, takes, sql, gives, lambda site: site.writer.timezone in _UTC, "in UTC")


def parts(templates: Mapping[str, str]) -> list[Entry]:
    return [
        Entry(names, "DATE|TIMESTAMP" if names == "year" else "moment", template)
        for names, template in templates.items()
    ]


def truncation(sql: Callable[[Site], str]) -> Entry:
    def zoned(site: Site) -> str:
        if site.type != TIMESTAMPTZ:
            return sql(site)
        return site.render(cast(call(site.name, TIMESTAMP, site.args[0], _local(site.args[1])), TIMESTAMPTZ))

    note = f"to {', '.join(PERIODS)}"
    return Entry("date_trunc, datetrunc", "VARCHAR' moment", zoned, when=lambda s: s.constant(0) in PERIODS, note=note)


def _local(moment: Expr) -> Expr:
    return cast(moment, TIMESTAMP) if moment.type == TIMESTAMPTZ else moment


def _shift(site: Site) -> str:
    """DuckDB adds the months, then the days, then the time."""
    position = int(site.args[1].type == INTERVAL)
    months, days, micros = (int(n) * (-1 if site.name == "-" else 1) for n in site.constant(position).split()[::2])
    seconds = f"{'-' * (micros < 0)}{abs(micros) // 10**6}.{abs(micros) % 10**6:06}"
    steps = ((months, months, "MONTH"), (days, days, "DAY"), (micros, seconds, "SECOND"))
    moment = site.render(cast(site.args[1 - position], TIMESTAMP))
    return moment + "".join(f" + INTERVAL '{text}' {unit}" for amount, text, unit in steps if amount)


def _difference(site: Site) -> str:
    def months(moment: Expr) -> Expr:
        years = call("*", BIGINT, call("year", BIGINT, moment), Literal(BIGINT, "12"))
        return call("+", BIGINT, years, call("month", BIGINT, moment))

    measure: Callable[[Expr], Expr] = {
        "day": lambda moment: cast(moment, DATE),
        "month": months,
        "year": lambda moment: call("year", BIGINT, moment),
    }[site.constant(0)]
    return site.render(call("-", BIGINT, measure(site.args[2]), measure(site.args[1])))


def _year_of_era(site: Site) -> str:
    """For an instant, DuckDB counts the years before 1 upwards."""
    year = site.render(call("year", BIGINT, _local(site.args[0])))
    return f"greatest({year}, 1 - {year})"


def _formatted(site: Site, moment: Expr, pattern: str) -> str:
    """Raises outside the years of four digits, which DuckDB writes in ways of its own."""
    pieces: list[Expr] = []
    for piece in filter(None, re.split("(%.)", pattern)):
        if piece in _FIELDS:
            digits = cast(call(_FIELDS[piece], BIGINT, moment), VARCHAR)
            width = Literal("INTEGER", "4" if piece == "%Y" else "2")
            pieces.append(call("lpad", VARCHAR, digits, width, Literal(VARCHAR, "0")))
        else:
            pieces.append(Literal(VARCHAR, piece))
    day = cast(_local(moment), DATE)
    outside = test("or", test("<", day, Literal(DATE, "0001-01-01")), test(">", day, Literal(DATE, "9999-12-31")))
    error = call("error", VARCHAR, Literal(VARCHAR, "a date outside the years 1 to 9999 cannot be written here"))
    text = (outside, error, test("is null", moment), Literal(VARCHAR, None), call("concat", VARCHAR, *pieces))
    return site.render(Call(VARCHAR, "case", text))


DATES = [
    Entry("cast", "DATE", "{0}", gives="TIMESTAMP"),
    Entry("cast", "TIMESTAMP", "{0}", gives="DATE"),
    Entry("cast", "DATE", lambda site: _formatted(site, site.args[0], "%Y-%m-%d"), gives="VARCHAR"),
    Entry("year", "TIMESTAMPTZ", _year_of_era),
    Entry("+, -", "DATE|TIMESTAMP INTERVAL'", _shift),
    Entry("+", "INTERVAL' DATE|TIMESTAMP", _shift),
    Entry(
        "date_diff, datediff",
        "VARCHAR' DATE|TIMESTAMP DATE|TIMESTAMP",
        _difference,
        when=lambda site: site.constant(0) in ("day", "month", "year"),
        note="in day, month, year",
    ),
    Entry(
        "strftime",
        "moment VARCHAR'",
        lambda site: _formatted(site, site.args[0], site.constant(1)),
        when=lambda site: re.fullmatch(f"([^%]|{'|'.join(_FIELDS)})+", site.constant(1)),
        note=f"with {' '.join(_FIELDS)}",
    ),
]
