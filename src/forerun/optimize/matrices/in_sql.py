"""Terms that work row by row on one table, as SQL expressions with NumPy's meaning.

A NULL number stands for NaN, and a NULL test for false.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from forerun.plan.expressions import FALSE, TRUE, Call, Expr, Literal, all_of, any_of, call, cast, test
from forerun.plan.terms import Origin, Term, terms_in
from forerun.plan.types import BOOLEAN, DOUBLE, FLOATS, INTEGER, is_number

_LARGEST = 4000
_MOST_FACTORS = 256
NAN = Literal(DOUBLE, "nan")
_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "negative": "-", "absolute": "abs"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "="}


class Row(NamedTuple):
    """The cells of each row of a table; with no table, of a constant row."""

    origin: Origin | None
    values: tuple[Expr, ...]


def number(value: Expr) -> Expr:
    return cast(cast(_settled(value), INTEGER), DOUBLE) if value.type == BOOLEAN else value


def _settled(condition: Expr) -> Expr:
    return call("coalesce", BOOLEAN, condition, FALSE)


def _may_be_nan(value: Expr) -> bool:
    if isinstance(value, Literal):
        return value.text == "nan"
    source = value.args[0].type if isinstance(value, Call) and value.name == "cast" else DOUBLE
    return source in FLOATS or not is_number(source)


def _is_nan(value: Expr) -> Expr:
    return call("coalesce", BOOLEAN, test("isnan", value), TRUE) if _may_be_nan(value) else test("is null", value)


def _compared(name: str, *values: Expr) -> Expr:
    """DuckDB takes NaN for the greatest number, and for equal to itself."""
    return all_of([test(name, *values), *(test("not", test("isnan", v)) for v in values if _may_be_nan(v))])


def _not(condition: Expr) -> Expr:
    return test("not", _settled(condition))


def condition_of(value: Expr) -> Expr:
    return value if value.type == BOOLEAN else _not(_compared("=", value, Literal(DOUBLE, "0")))


def _extreme(name: str, values: Sequence[Expr]) -> Expr:
    return call("case", DOUBLE, any_of(map(_is_nan, values)), NAN, call(name, DOUBLE, *values))


def _total(values: Sequence[Expr]) -> Expr:
    if len(values) < 2:
        return values[0] if values else Literal(DOUBLE, "0")
    return call("+", DOUBLE, _total(values[: len(values) // 2]), _total(values[len(values) // 2 :]))


def _cell(name: str, args: Sequence[Expr]) -> Expr | None:
    numbers = [number(arg) for arg in args]
    if name in _ARITHMETIC:
        return call(_ARITHMETIC[name], DOUBLE, *numbers)
    if name in _COMPARISONS:
        return _compared(_COMPARISONS[name], *numbers)
    others: dict[str, Callable[[], Expr]] = {
        "not_equal": lambda: _not(_compared("=", *numbers)),
        "square": lambda: call("*", DOUBLE, *numbers, *numbers),
        "logical_and": lambda: all_of(map(condition_of, args)),
        "logical_or": lambda: any_of(map(condition_of, args)),
        "logical_not": lambda: _not(condition_of(args[0])),
        "isnan": lambda: _is_nan(numbers[0]),
        "fill": lambda: call("case", DOUBLE, _is_nan(numbers[0]), numbers[1], numbers[0]),
        "where": lambda: call("case", DOUBLE, condition_of(args[0]), *numbers[1:]),
        "minimum": lambda: _extreme("least", numbers),
        "maximum": lambda: _extreme("greatest", numbers),
        "ones_like": lambda: Literal(DOUBLE, "1"),
        "zeros_like": lambda: Literal(DOUBLE, "0"),
    }
    return others[name]() if name in others else None


def _literals(values: Sequence[float]) -> tuple[Expr, ...]:
    return tuple(Literal(DOUBLE, repr(float(value))) for value in values)


def _numbers(term: Term) -> Sequence[Sequence[float]] | None:
    """The rows of a small, dense constant."""
    values: Any = term.options[0].values if term.operation == "constant" else None
    return values.tolist() if hasattr(values, "tolist") and 0 < values.size <= _MOST_FACTORS else None


def _product(values: Sequence[Expr], numbers: Sequence[Sequence[float]]) -> tuple[Expr, ...]:
    return tuple(
        _total([call("*", DOUBLE, number(a), b) for a, b in zip(values, _literals(column), strict=True)])
        for column in zip(*numbers, strict=True)
    )


def _values(term: Term, rows: Sequence[Row]) -> Sequence[Expr | None] | None:
    match term.operation, *term.options:
        case "map", name if term.width is not None:
            columns = range(term.width)
            return [_cell(name, [row.values[at % len(row.values)] for row in rows]) for at in columns]
        case "reduce", "sum", 1:
            return [_total([number(value) for value in rows[0].values])]
        case "reduce", "min" | "max" as name, 1 if rows[0].values:
            return [_extreme("least" if name == "min" else "greatest", [number(v) for v in rows[0].values])]
        case "reduce", "any" | "all" as name, 1:
            return [(any_of if name == "any" else all_of)(map(condition_of, rows[0].values))]
        case ("hstack",) if all(row.origin for row in rows):
            return [value for row in rows for value in row.values]
    return None


class InSql:
    """Each term is looked at once."""

    def __init__(self) -> None:
        self._rows: dict[Term, Row | None] = {}

    def row(self, root: Term) -> Row | None:
        """None unless `root` has a table's rows, and SQL can compute it."""
        for term in terms_in([root], lambda term: () if term in self._rows else term.args):
            if term not in self._rows:
                found = self._derive(term)
                self._rows[term] = found if found and sum(v.size for v in found.values) <= _LARGEST else None
        return found if (found := self._rows[root]) and found.origin else None

    def _derive(self, term: Term) -> Row | None:
        if term.operation == "cells":
            return Row(*term.options)
        if (numbers := _numbers(term)) is not None:
            return Row(None, _literals(numbers[0])) if len(numbers) == 1 else None
        first = self._rows[term.args[0]] if term.args else None
        if term.operation in ("matmul", "columns"):
            if not (first and first.origin) or (numbers := _numbers(term.args[1])) is None:
                return None
            if term.operation == "columns":
                return first._replace(values=tuple(first.values[int(index)] for index in numbers[0]))
            return first._replace(values=_product(first.values, numbers))
        rows = [row for arg in term.args if (row := self._rows[arg])]
        origins = {row.origin for row in rows if row.origin}
        if len(rows) < len(term.args) or len(origins) != 1 or (values := _values(term, rows)) is None or None in values:
            return None
        return Row(origins.pop(), tuple(filter(None, values)))
