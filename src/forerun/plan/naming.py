"""Nodes and expressions in words, for people."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from forerun.plan import functions, types
from forerun.plan.expressions import TRUE, Call, Column, Expr, Literal
from forerun.plan.foreign import Apply, Linear
from forerun.plan.measures import Measure, Order
from forerun.plan.moves import Move
from forerun.plan.nodes import (
    Aggregate,
    Associative,
    Filter,
    Join,
    Limit,
    Node,
    Opaque,
    Project,
    Scan,
    SetOperation,
    SidedJoin,
    Unnest,
    Values,
    Window,
)
from forerun.plan.terms import Term, shown, terms_in

_LONGEST_NAME = 48
_LONGEST_FORMULA = 90
_UNREMARKABLE = {"constant", "variable", "part", "finite", "stored", "cells", "same", "transpose", "columns", "take"}
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "matmul": "@"}
_INFIX = {*functions.MIRRORED, "and", "or", "+", "-", "*", "/", "//", "%", "||", "~~", "!~~"}
_SPELLED = {"~~": "like", "!~~": "not like"}


def describe(expr: Expr, names: Sequence[str], nested: bool = False) -> str:
    """Casts that only widen a number are left out."""
    if isinstance(expr, Column):
        return names[expr.index]
    if isinstance(expr, Literal):
        bare = types.is_number(expr.type) or expr.type == types.BOOLEAN
        return "null" if expr.text is None else expr.text if bare else f"'{expr.text}'"
    assert isinstance(expr, Call)
    if expr.name == "cast" and types.is_number(expr.type) and types.is_number(expr.args[0].type):
        return describe(expr.args[0], names, nested)
    args = [describe(arg, names, expr.name in _INFIX) for arg in expr.args]
    match expr.name:
        case name if name in _INFIX and len(args) > 1:
            text = f" {_SPELLED.get(name, name)} ".join(args)
            return f"({text})" if nested and name not in functions.MIRRORED else text
        case "cast":
            return f"{args[0]}::{expr.type.lower()}"
        case "is null" | "is not null":
            return f"{args[0]} {expr.name}"
        case "in":
            return f"{args[0]} in ({', '.join(args[1:])})"
    return f"{expr.name}({', '.join(args)})"


def _listed(exprs: Iterable[Expr], names: Sequence[str], between: str = ", ") -> str:
    return between.join(describe(expr, names, between != ", ") for expr in exprs)


def _sorted_by(order: Order, names: Sequence[str]) -> str:
    return ", ".join(describe(key.expr, names) + " desc" * key.descending for key in order)


def _measure(measure: Measure, names: Sequence[str]) -> str:
    if measure.name == "count_star":
        text = "count(*)"
    else:
        text = f"{measure.name}({'distinct ' * measure.distinct}{_listed(measure.args, names)})"
    return text if measure.where == TRUE else f"{text} where {describe(measure.where, names)}"


def column_names(node: Node, inputs: list[list[str]]) -> list[str]:
    """A computed column goes by its expression."""
    below = [name for child in inputs for name in child]
    match node:
        case Scan(schema=schema):
            return [name for name, _ in schema]
        case Apply(traits=traits, outputs=outputs):
            return [*traits.partition, *(name for schema in outputs for name, _ in schema), "output"][: node.width]
        case Linear() if not node.is_packed:
            return ["row", *(f"column {number}" for number in range(1, node.width))]
        case Values() | Opaque() | Linear():
            return [f"column {number}" for number in range(1, node.width + 1)]
        case Project(_, values):
            made = [describe(value, below, nested=True) for value in values]
        case Aggregate(_, keys, measures, _, groupings):
            made = [describe(key, below, True) for key in keys] + [_measure(m, below) for m in measures]
            made += ["grouping"] * len(groupings)
        case Window(_, calls):
            made = below + [_measure(call.function, below) for call in calls]
        case Unnest(_, lists):
            made = below + [f"unnest({describe(value, below)})" for value in lists]
        case SidedJoin("mark"):
            return [*inputs[0], "has a match"]
        case _:
            return below[: node.width]
    return [name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…" for name in made]


def _formula(program: Term) -> str:
    """Much as NumPy would spell it; or where that is long, the operations that it uses."""
    texts, names = dict[Term, str](), dict[str, None]()
    for term in terms_in([program]):
        args, name = [texts[arg] for arg in term.args], term.operation
        if name in ("map", "reduce", "call"):
            name = term.options[0]
        if name in _SIGNS:
            text = f"({f' {_SIGNS[name]} '.join(args)})"
        elif name == "constant" and term.options[0].values.shape == (1, 1):
            text = f"{term.options[0].values[0, 0]:g}"
        elif name in ("part", "finite", "transpose"):
            text = args[0] + ".T" * (name == "transpose")
        else:
            text = f"{name}({', '.join(args)})" if args else name + shown(*term.shape) * (name in ("cells", "sparse"))
        texts[term], names[name] = text[: _LONGEST_FORMULA + 1], None
    used = [name for name in reversed(names) if name not in _UNREMARKABLE]
    return texts[program] if len(texts[program]) <= _LONGEST_FORMULA else ", ".join(used)


def caption(node: Node, below: Sequence[str]) -> tuple[str, str]:
    """The operator, and what it does with its inputs' columns, which are called `below`."""
    match node:
        case Scan(_, label, schema):
            return f"scan {label}", ", ".join(name for name, _ in schema)
        case Values():
            return "values", f"{len(node.rows)} rows"
        case Opaque(text):
            return "as written", " ".join(text.split())
        case Apply(name=name, traits=traits):
            return f"operator {name}", f"per {', '.join(traits.partition)}" * bool(traits.partition)
        case Linear(program=program, feeds=feeds):
            lookups = sum(len(feed.lookups) for feed in feeds)
            return "matrix", _formula(program) + f", with {lookups} of a join's inputs looked up" * bool(lookups)
        case Associative(_, task, detail):
            return task, detail
        case Move(_, source, target):
            return ("keep", f"on {source}") if source == target else ("move", f"from {source} to {target}")
        case Filter(_, conditions):
            return "filter", _listed(conditions, below, " and ")
        case Project(_, values):
            return "project", _listed(values, below)
        case Join(_, conditions):
            return "join", _listed(conditions, below, " and ")
        case SidedJoin(kind):
            return f"{kind} join", _listed(node.expressions, below, " and ")
        case Aggregate(_, keys, measures, sets):
            by = f"by {'sets of ' * bool(sets)}{_listed(keys, below)}" * bool(keys)
            return "aggregate", " ".join(filter(None, [", ".join(_measure(m, below) for m in measures), by]))
        case Window(_, calls):
            return "window", "; ".join(
                _measure(call.function, below)
                + f" per {_listed(call.partition, below)}" * bool(call.partition)
                + f" by {_sorted_by(call.order, below)}" * bool(call.order)
                for call in calls
            )
        case Unnest(_, lists):
            return "unnest", _listed(lists, below)
        case SetOperation(kind):
            return kind, ""
        case Limit(_, order, count, offset):
            rows = f"{'all' if count is None else count}" + f" after {offset}" * bool(offset)
            return "limit", rows + f" by {_sorted_by(order, below)}" * bool(order)
    return "shared", "computed once"
