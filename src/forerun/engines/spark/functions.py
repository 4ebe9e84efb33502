"""Spark's allowlist. It counts on ANSI mode, in which an overflow raises."""

from __future__ import annotations

from forerun.engines.dialects import dates, functions, measures, text
from forerun.engines.dialects.allowlist import Entry, Unsupported
from forerun.engines.dialects.expressions import Site
from forerun.plan import types
from forerun.plan.expressions import Call, Expr, Literal

_MOST_DIGITS = 38
_NEGATED_DIGITS = 34
"""Spark rounds a decimal to so many when it changes its sign."""
_SURE_PLACES = 6
"""Where a result might need more than 38 digits, Spark rounds it, but never to fewer places than these."""


def _digits(value: Expr) -> tuple[int, int]:
    """The width and scale that `value` needs."""
    places = functions.scale(value.type)
    if isinstance(value, Literal) and value.text:
        return max(1, places + len(value.text.partition(".")[0].lstrip("-0"))), places
    return types.decimal(value.type) or (min(len(str(types.INTEGERS[value.type].stop)), _MOST_DIGITS), 0)


def _decimal_arithmetic(site: Site) -> str:
    """The operands are narrowed until Spark does not round the result. One that does not fit raises."""
    operands = [functions.unwidened(arg) for arg in site.args]
    (left, left_places), (right, right_places) = map(_digits, operands)
    places = functions.scale(site.type)
    if places > _SURE_PLACES and site.name == "*":
        room = _MOST_DIGITS - 1
        left = min(left, max(room - right, room // 2))
        right = min(right, room - left)
    elif places > _SURE_PLACES:
        whole = _MOST_DIGITS - 1 - places
        left, right = min(left, whole + left_places), min(right, whole + right_places)
    if left < max(left_places, 1) or right < max(right_places, 1):
        raise Unsupported("a decimal with so many places")
    a, b = map(site.render, operands)
    return f"CAST({a} AS decimal({left},{left_places})) {site.name} CAST({b} AS decimal({right},{right_places}))"


def _is_long(site: Site) -> bool:
    return _digits(site.args[0])[0] > _NEGATED_DIGITS


def _negate(site: Site) -> str:
    negated = site.render(Call(site.type, "-", (Literal(site.type, "0"), site.args[0])))
    return (
        site.fill("CASE WHEN {0} < 0 THEN {negated} ELSE {0} END", negated=negated) if site.name == "abs" else negated
    )


def _among_floats(site: Site) -> str:
    """Spark's IN tells `0.0` from `-0.0`."""
    value, *others = map(site.render, site.args)
    return " OR ".join(f"{value} = {other}" for other in others)


def _to_integer(site: Site) -> str:
    """Spark would take 2 ** 63 for the largest BIGINT."""
    failure = site.writer.failure("the value is out of range for its type", types.DOUBLE)
    return site.fill("CASE WHEN {0} >= 9223372036854775808D THEN {failure} ELSE rint({0}) END", failure=failure)


def _like(site: Site) -> str:
    return site.fill(f"{{0}} {'NOT ' * site.name.startswith('!')}LIKE replace({{1}}, '!', '!!') ESCAPE '!'")


def _truncate(site: Site) -> str:
    """Spark's own function goes through the session's time zone, in which some times do not exist."""
    period, day = site.constant(0), "CAST({1} AS date)"
    if period in ("year", "quarter", "month", "week"):
        return site.fill(f"trunc({day}, {{0}})")
    fields = dates.PERIODS[dates.PERIODS.index("hour") : dates.PERIODS.index(period) + 1]
    time = "".join(f", {field}(CAST({{1}} AS timestamp_ntz))" for field in fields)
    return site.fill(f"CAST({day} AS timestamp_ntz) + make_dt_interval(0{time})")


_PARTS = {
    "year": "year({local})",
    "quarter, month, day, dayofmonth, dayofyear": "{name}({local})",
    "dayofweek, weekday": "dayofweek({local}) - 1",
    "isodow": "weekday({local}) + 1",
    "week, weekofyear": "weekofyear({local})",
    "isoyear": "extract(yearofweek FROM {local})",
    "hour, minute, second": "{name}(CAST({local} AS timestamp_ntz))",
}

SCALARS = [
    Entry("=, !=, is distinct from, is not distinct from", "any any", "{0} {name} {1}"),
    Entry("in", "real real ...", _among_floats),
    Entry("in", "any any ...", "{0} IN ({rest})"),
    Entry("<, <=, >, >=", "any any", "{0} {name} {1}"),
    *functions.LOGIC,
    Entry("+, -, *", "integer integer", "{0} {name} {1}"),
    Entry("+, -, *", "HUGEINT|DECIMAL HUGEINT|DECIMAL", _decimal_arithmetic),
    Entry("-, abs", "HUGEINT", _negate),
    Entry("-, abs", "DECIMAL", _negate, when=_is_long),
    Entry("//", "integer integer", "{0} div {1}"),
    Entry("%", "exact exact", "{0} % {1}"),
    *functions.NUMBERS,
    *functions.rounding("rint"),
    Entry("exp", "DOUBLE", "exp({0})"),
    *functions.CASTS,
    Entry("cast", "real", _to_integer, gives="SMALLINT|INTEGER|BIGINT"),
    Entry("~~, !~~", "VARCHAR VARCHAR", _like),
    *text.TEXT,
    *dates.DATES,
    dates.in_utc("cast", "TIMESTAMPTZ", "{0}", gives="DATE|TIMESTAMP"),
    dates.in_utc("cast", "DATE|TIMESTAMP", "{0}", gives="TIMESTAMPTZ"),
    Entry("+, -", "DATE INTEGER", "date_from_unix_date(unix_date({0}) {name} {1})"),
    Entry("-", "DATE DATE", "CAST(unix_date({0}) AS bigint) - unix_date({1})"),
    *dates.parts(_PARTS),
    dates.truncation(_truncate),
]

_WIDE_SUM = "sum({distinct}CAST({0} AS decimal(20,0)))"

MEASURES = [
    *measures.MEASURES,
    Entry("sum", "BIGINT", _WIDE_SUM + "{over}"),
    Entry("sum", "HUGEINT", "sum({distinct}{0}){over}"),
    Entry("avg, mean", "BIGINT", measures.average(_WIDE_SUM)),
    Entry("min, max", "BOOLEAN", "{name}({0}){over}"),
    Entry("median", "TINYINT|SMALLINT|INTEGER", "median({0})", when=measures.is_plain, note="without DISTINCT or OVER"),
    Entry("only", "any", "first({0})"),
]
