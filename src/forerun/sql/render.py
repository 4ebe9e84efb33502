"""Expressions as SQL."""

from __future__ import annotations

from collections.abc import Sequence

from forerun.plan import functions, types
from forerun.plan.expressions import TRUE, Call, Column, Expr, Literal
from forerun.plan.measures import Bound, Frame, Measure, Order, WindowCall
from forerun.sql import quoting

_INFIX = {
    **{name: name.upper() for name in (*functions.MIRRORED, "and", "or", "+", "-", "*", "/", "//", "%", "||")},
    "~~": "LIKE",
    "!~~": "NOT LIKE",
    "~~*": "ILIKE",
    "!~~*": "NOT ILIKE",
}
# The binder adds casts that, written out, would make it choose a wider result.
_WIDENS_DECIMALS = {"+", "-", "*", "%"}


def literal(value: Literal) -> str:
    if value.text is None:
        return "NULL" if value.type == '"NULL"' else f"CAST(NULL AS {value.type})"
    if value.type == types.VARCHAR:
        return quoting.string(value.text)
    is_small_whole = (
        value.type == types.INTEGER and value.text.isascii() and value.text.isdigit() and len(value.text) < 10
    )
    if is_small_whole or (value.type == types.BOOLEAN and value.text in ("true", "false")):
        return value.text
    return f"CAST({quoting.string(value.text)} AS {value.type})"


def render(expr: Expr, columns: Sequence[str]) -> str:
    """`expr`, with column `i` written as `columns[i]`."""
    if isinstance(expr, Column):
        return columns[expr.index]
    if isinstance(expr, Literal):
        return literal(expr)
    assert isinstance(expr, Call)
    name, args = expr.name, [render(arg, columns) for arg in expr.args]
    if name in _INFIX:
        text = f"({f' {_INFIX[name]} '.join(args)})" if len(args) > 1 else f"({name} {args[0]})"
        return f"CAST({text} AS {expr.type})" if name in _WIDENS_DECIMALS and types.decimal(expr.type) else text
    match name:
        case "cast" | "try_cast":
            return f"{name.upper()}({args[0]} AS {expr.type})"
        case "not":
            return f"(NOT {args[0]})"
        case "is null" | "is not null":
            return f"({args[0]} {name.upper()})"
        case "in":
            return f"({args[0]} IN ({', '.join(args[1:])}))"
        case "case":
            checks = " ".join(f"WHEN {when} THEN {then}" for when, then in zip(args[::2], args[1::2], strict=False))
            return f"CASE {checks} ELSE {args[-1]} END"
        case "coalesce" | "try":
            return f"{name.upper()}({', '.join(args)})"
        case "list_distance" | "list_dot_product":
            # They refuse a NULL anywhere in their vector's memory, also where no row has one. A slice is a fresh copy.
            args = [f"list_slice({text}, 1, -1)" for text in args]
        case "struct_pack":
            args = [f"{quoting.name(label)} := {arg}" for label, arg in zip(expr.labels, args, strict=True)]
    text = f"{quoting.name(name)}({', '.join(args)})"
    return f"CAST({text} AS {expr.type})" if name == "error" or not expr.args else text


def by_value(expr: Expr, columns: Sequence[str]) -> str:
    """`expr` for GROUP BY or ORDER BY, where a bare constant would be a position."""
    return render(expr, columns) if expr.columns else f"CAST({render(expr, columns)} AS {expr.type})"


def render_order(order: Order, columns: Sequence[str]) -> str:
    keys = [by_value(key.expr, columns) + " DESC" * key.descending + " NULLS FIRST" * key.nulls_first for key in order]
    return f" ORDER BY {', '.join(keys)}" if keys else ""


def render_measure(measure: Measure, columns: Sequence[str], modifier: str = "") -> str:
    name = {"only": "first", "count_star": "count"}.get(measure.name, measure.name)
    args = "*" if measure.name == "count_star" else ", ".join(render(arg, columns) for arg in measure.args)
    where = f" FILTER (WHERE {render(measure.where, columns)})" if measure.where != TRUE else ""
    return f"{name}({'DISTINCT ' * measure.distinct}{args}{render_order(measure.order, columns)}{modifier}){where}"


def _bound(bound: Bound) -> str:
    return f"{render(bound.offset, ())} {bound.words}" if bound.offset else bound.words


def render_window(window: WindowCall, columns: Sequence[str]) -> str:
    partition = ", ".join(by_value(expr, columns) for expr in window.partition)
    over = f"PARTITION BY {partition}" * bool(partition) + render_order(window.order, columns)
    if (frame := window.frame) != Frame():
        over += f" {frame.unit} BETWEEN {_bound(frame.start)} AND {_bound(frame.end)}"
        over += f" EXCLUDE {frame.exclude}" * bool(frame.exclude)
    return f"{render_measure(window.function, columns, ' IGNORE NULLS' * window.ignore_nulls)} OVER ({over.strip()})"
