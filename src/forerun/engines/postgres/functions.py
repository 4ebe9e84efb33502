"""PostgreSQL's allowlist. A TINYINT is a smallint there and would not overflow, so nothing computes one."""

from __future__ import annotations

from forerun.engines.dialects import dates, functions, measures, text
from forerun.engines.dialects.allowlist import Entry
from forerun.engines.dialects.expressions import Site
from forerun.plan import types
from forerun.plan.expressions import Call, Expr


def _as_stored(value: Expr) -> Expr:
    """Without the casts that a comparison does not need, and that would hide the column's index and statistics."""
    match value:
        case Call("cast", (day,)) if (day.type, value.type) == (types.DATE, types.TIMESTAMP):
            return day
    return functions.unwidened(value)


def _compare(site: Site) -> str:
    """A database's default collation finds text equal only if its bytes are, and it is the one that indexes have."""
    is_equality = site.name in ("=", "!=", "in")
    collation = (' COLLATE "default"' if is_equality else ' COLLATE "C"') * (site.args[0].type == types.VARCHAR)
    first, *others = (site.render(_as_stored(arg)) + collation for arg in site.args)
    return f"{first} IN ({', '.join(others)})" if site.name == "in" else f"{first} {site.name} {others[0]}"


def _part(field: str) -> str:
    """DuckDB has no parts of an infinite date, and it has a year 0."""
    value = f"extract({field} FROM {{local}})"
    if field in ("hour", "minute", "second"):
        return f"floor(extract({field} FROM CAST({{local}} AS timestamp)))"
    if field.endswith("year"):
        return f"CASE WHEN {{local}} BETWEEN '0002-01-01' AND '200000-01-01' THEN {value} " + (
            f"WHEN isfinite({{local}}) THEN {value} + CAST({value} < 0 AS integer) END"
        )
    return value


_PARTS = {
    "day, dayofmonth": "day",
    "dayofweek, weekday": "dow",
    "dayofyear": "doy",
    "week, weekofyear": "week",
    **{name: name for name in ("year", "isoyear", "quarter", "month", "isodow", "hour", "minute", "second")},
}
_NARROW = "SMALLINT|INTEGER|BIGINT"

SCALARS = [
    Entry("=, !=, <, <=, >, >=", "any any", _compare),
    Entry("in", "any any ...", _compare),
    Entry("is distinct from, is not distinct from", "any any", "{0} {name} {1}"),
    *functions.LOGIC,
    Entry("+, -, *", f"{_NARROW} {_NARROW}", "{0} {name} {1}"),
    Entry("+, -, *", "HUGEINT HUGEINT", "CAST({0} {name} {1} AS numeric(38,0))"),
    Entry("+, -, *", "HUGEINT|DECIMAL HUGEINT|DECIMAL", "{0} {name} {1}", gives="DECIMAL"),
    Entry("-, abs", "HUGEINT", "{name}({0})"),
    Entry("//", f"{_NARROW} {_NARROW}", "{0} / {1}"),
    Entry("%", "exact exact", "{0} % {1}"),
    *functions.NUMBERS,
    *functions.rounding("round"),
    Entry("trunc", "DECIMAL|DOUBLE", "trunc({0})"),
    Entry(
        "exp",
        "DOUBLE",
        "CASE WHEN {0} < -745.1332191019411 THEN 0 "
        "ELSE exp(CASE WHEN {0} > 709.782712893384 THEN {0} + 'Infinity' ELSE {0} END) END",
    ),
    *functions.CASTS,
    Entry("cast", "real", "{0}", gives=_NARROW),
    Entry("cast", "UUID", "CAST({0} AS text)", gives="VARCHAR"),
    Entry("~~, !~~", "VARCHAR VARCHAR", "{0} {name} like_escape({1}, '')"),
    *text.TEXT,
    *dates.DATES,
    dates.in_utc("cast", "TIMESTAMPTZ", "{0} AT TIME ZONE 'UTC'", gives="DATE|TIMESTAMP"),
    dates.in_utc("cast", "DATE|TIMESTAMP", "CAST({0} AS timestamp) AT TIME ZONE 'UTC'", gives="TIMESTAMPTZ"),
    Entry("+, -", "DATE INTEGER", "{0} {name} {1}"),
    Entry("-", "DATE DATE", "{0} - {1}"),
    *dates.parts({names: _part(field) for names, field in _PARTS.items()}),
    dates.truncation(lambda site: site.fill("date_trunc({0}, CAST({1} AS timestamp))")),
]

MEASURES = [
    *measures.MEASURES,
    Entry("sum", "BIGINT|HUGEINT", "CAST(sum({distinct}{0}){over} AS numeric(38,0))"),
    Entry("avg, mean", "BIGINT", measures.average("sum({distinct}{0})")),
    Entry("min, max", "TIME", "{name}({0}){over}"),
    Entry("min", "BOOLEAN", "bool_and({0}){over}"),
    Entry("max", "BOOLEAN", "bool_or({0}){over}"),
    Entry(
        "median",
        "TINYINT|SMALLINT|INTEGER",
        "percentile_cont(0.5) WITHIN GROUP (ORDER BY {0})",
        when=measures.is_plain,
        note="without DISTINCT or OVER",
    ),
    Entry("only", "any", "(array_agg({0}))[1]"),
]
