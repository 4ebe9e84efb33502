"""The operators, casts and functions of numbers that PostgreSQL and Spark spell alike."""

from __future__ import annotations

from forerun.engines.dialects.allowlist import Entry, counts
from forerun.engines.dialects.expressions import Site
from forerun.plan import types
from forerun.plan.expressions import Call, Expr, Literal


def scale(type: str) -> int:
    return (types.decimal(type) or (0, 0))[1]


def unwidened(expr: Expr) -> Expr:
    """`expr` without the casts that only give an integer or a decimal more room."""
    while (
        isinstance(expr, Call)
        and expr.name == "cast"
        and all(types.is_number(type) and type not in types.FLOATS for type in (expr.type, expr.args[0].type))
        and types.always_casts(expr.args[0].type, expr.type)
    ):
        expr = expr.args[0]
    return expr


def _connect(site: Site) -> str:
    return f" {site.name.upper()} ".join(map(site.render, site.args))


def _case(site: Site) -> str:
    *checks, default = map(site.render, site.args)
    branches = " ".join(f"WHEN {when} THEN {then}" for when, then in zip(checks[::2], checks[1::2], strict=True))
    return f"CASE {branches} ELSE {default} END"


def _divides_by_a_number(site: Site) -> bool:
    return float(site.constant(1)) != 0


def rounding(nearest: str) -> list[Entry]:
    """`nearest` is the engine's function that rounds a double to a whole one, halves to the even side."""

    def away(x: str) -> str:
        return f"CASE WHEN abs({x} - {nearest}({x})) = 0.5 THEN {x} + sign({x}) * 0.5 ELSE {nearest}({x}) END"

    def floor(x: str) -> str:
        return f"CASE WHEN {nearest}({x}) > {x} THEN {nearest}({x}) - 1 ELSE {nearest}({x}) END"

    def to_places(site: Site) -> str:
        """A product that was rounded onto a half goes to the side it came from. Dekker's split finds that exactly."""
        scaled, high = "({0} * {unit})", "({0} * 134217729 - ({0} * 134217729 - {0}))"
        lost = f"(({high} * {{unit}} - {scaled}) + ({{0}} - {high}) * {{unit}})"
        half = f"sign({{0}}) * (abs({scaled}) + CASE WHEN {lost} * sign({{0}}) < 0 THEN -0.5 ELSE 0.5 END)"
        return site.fill(
            f"CASE WHEN abs({{0}}) >= 1e290 THEN {{0}} WHEN abs({scaled} - {nearest}({scaled})) = 0.5 "
            f"THEN {half} / {{unit}} ELSE {nearest}({scaled}) / {{unit}} END",
            unit=site.render(Literal(types.DOUBLE, f"1e{site.constant(1)}")),
        )

    ceiling = f"-({floor('(-{0})')})"
    return [
        Entry("round", "DOUBLE", away("{0}")),
        Entry("round", "DOUBLE INTEGER'", to_places, when=counts(0, 1, most=11), note="0 to 11 places"),
        Entry("floor", "DOUBLE", floor("{0}")),
        Entry("ceil, ceiling", "DOUBLE", ceiling),
    ]


def _logarithm(name: str) -> str:
    return (
        f"CASE WHEN {{0}} > 0 THEN {name}(NULLIF(abs({{0}}), 0)) WHEN {{0}} = 0 THEN CAST('-Infinity' AS {{double}}) "
        "WHEN {0} < 0 THEN CAST('NaN' AS {double}) END"
    )


LOGIC = [
    Entry("and, or", "BOOLEAN ...", _connect),
    Entry("not", "BOOLEAN", "NOT {0}"),
    Entry("is null, is not null", "any", "{0} {name}"),
    Entry("case", "any ...", _case),
    Entry("coalesce", "any ...", "coalesce({all})"),
    Entry("least, greatest", "BOOLEAN|exact|DOUBLE|VARCHAR|moment any ...", "{name}({0}{ordered}, {rest})"),
    Entry("error", "VARCHAR'", lambda site: site.writer.failure(site.constant(0), site.type)),
]

NUMBERS = [
    Entry("+, -, *", "real real", "{0} {name} {1}"),
    Entry("-, abs", "SMALLINT|INTEGER|BIGINT|DECIMAL|real", "{name}({0})"),
    Entry("/", "DOUBLE DOUBLE'", "{0} / {1}", when=_divides_by_a_number),
    Entry(
        "/",
        "DOUBLE DOUBLE",
        "CASE WHEN {1} = 0 THEN {0} * CAST(replace(replace(CAST({1} AS {text}), '.0', ''), '0', 'Infinity') "
        "AS {double}) ELSE {0} / NULLIF({1}, 0) END",
    ),
    Entry("&, |", "integer integer", "{0} {name} {1}"),
    Entry("sign", "integer|DOUBLE", "CASE WHEN {0} = CAST('NaN' AS {double}) THEN 0 ELSE sign({0}) END"),
    Entry("round", "DECIMAL", "round({0})"),
    Entry("round", "DECIMAL INTEGER'", "round({0}, {1})", when=counts(0, 1, most=18), note="0 to 18 places"),
    Entry("floor, ceil, ceiling", "DECIMAL", "{name}({0})"),
    Entry("sqrt", "DOUBLE", "sqrt(CASE WHEN {0} < 0 THEN CAST('NaN' AS {double}) ELSE {0} END)"),
    Entry("ln", "DOUBLE", _logarithm("ln")),
    Entry("log, log10", "DOUBLE", _logarithm("log10")),
    Entry(
        "pow, power, **, ^",
        "DOUBLE DOUBLE'",
        "power({0}, {1})",
        when=lambda site: float(site.constant(1)) in range(1, 100),
        note="a whole exponent from 1 to 99",
    ),
    Entry("isnan", "real", "{0} = CAST('NaN' AS {double})"),
    Entry("isinf", "real", "abs({0}) = CAST('Infinity' AS {double})"),
    Entry("isfinite", "real", "abs({0}) < CAST('Infinity' AS {double})"),
]

CASTS = [
    Entry("cast", "exact", "{0}", gives="DECIMAL|DOUBLE"),
    Entry("cast", "integer", "{0}", gives="HUGEINT|FLOAT"),
    Entry("cast", "integer|HUGEINT", "{0}", gives="SMALLINT|INTEGER|BIGINT"),
    Entry("cast", "DECIMAL", "round({0})", gives="SMALLINT|INTEGER|BIGINT|HUGEINT"),
    Entry("cast", "FLOAT", "{0}", gives="DOUBLE"),
    Entry("cast", "BOOLEAN", "CAST({0} AS integer)", gives="integer"),
    Entry("cast", "exact", "{0} <> 0", gives="BOOLEAN"),
    Entry("cast", "BOOLEAN|integer|HUGEINT", "CAST({0} AS {text})", gives="VARCHAR"),
    Entry(
        "cast",
        "DECIMAL",
        "CAST({0} AS {text})",
        gives="VARCHAR",
        when=lambda site: len(set(types.decimal(site.args[0].type) or ())) == 2,
        note="with a digit before the point",
    ),
]
