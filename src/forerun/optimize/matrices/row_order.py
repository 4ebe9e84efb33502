"""A table has no order of its own, and fixing one is costly. So rows are numbered only where a program can tell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from forerun.plan.algebra import origin_of
from forerun.plan.expressions import Expr, Literal, call
from forerun.plan.measures import Measure, SortKey, WindowCall
from forerun.plan.nodes import Window
from forerun.plan.terms import LEAVES, ONE, Axis, Origin, Term, rewritten, terms_in
from forerun.plan.types import BIGINT


def _positional(term: Term) -> Iterator[Axis]:
    """The axes whose entries `term` tells apart, or pairs with others, by their positions."""
    shapes = [arg.shape for arg in term.args]
    together: list[list[Axis]] = []
    spelled: tuple[Any, ...] = term.operation, *term.options
    match spelled:
        case "map", _:
            together = [[shape[at] for shape in shapes if shape[at].size != 1] for at in (0, 1)]
        case ("hstack" | "mask",):
            together = [[shape[0] for shape in shapes]]
            yield from (shape[1] for shape in shapes)
        case ("matmul",):
            together = [[shapes[0][1], shapes[1][0]]]
        case "reduce", "argmin" | "argmax", axis:
            yield shapes[0][axis]
        case ("take" | "columns",):
            yield from (shapes[0][term.operation == "columns"], *shapes[1])
        case "among", _:
            yield term.shape[0]
        case "call", *_:
            yield from (axis for shape in shapes for axis in shape)
        case "iterate", _, count, *_:
            yield from (axis for shape in shapes[: 2 * count] for axis in shape)
    for axes in together:
        yield from axes if len({axis.rows for axis in axes}) > 1 else ()


def _numbered(origin: Origin, key: Expr | None, as_written: bool) -> Origin:
    """With each row's position as a last column: by the table's order, else by its key, else as the rows come."""
    by_key = (SortKey(key),) if key and not origin.order else ()
    rows, order = (origin.written, by_key) if as_written else (origin.node, (*origin.order, *by_key))
    node = Window(rows, (WindowCall(Measure("row_number", BIGINT), order=order),))
    return Origin(node, node, (SortKey(node.columns[-1]),))


def _observed(term: Term) -> set[Origin]:
    """The tables whose order decides the result, or the numbers that its rows get as they are written."""
    axes = [term.shape[1], *(axis for each in terms_in([term]) for axis in _positional(each))]
    along = term.shape[0]
    if not along.key and (along.size is not None or (along.rows and along.rows.args)):
        axes.append(along)
    return {origin_of(axis.rows) for axis in axes if axis.rows}


def with_order_fixed(term: Term, as_written: bool) -> tuple[Term, Expr | None]:
    """Over tables that have an order only if they must be read in it, and what labels the result's rows, if anything.

    The term is `several`: the result, and where it has a label, the rows that the label is read from.
    """
    along, terms, observed = term.shape[0], list(terms_in([term])), _observed(term)
    keys = {origin_of(axis.rows): axis.key for each in terms for axis in each.shape if axis.rows and axis.key}
    label, origins = along.key, dict[Origin, Origin]()
    for origin in {each.options[0] for each in terms if each.operation in LEAVES}:
        numbered = _numbered(origin, keys.get(origin), as_written)
        if origin in observed:
            origins[origin] = numbered
        elif not along.key and along.rows and origin == origin_of(along.rows):
            origins[origin] = replace(numbered, order=())
            label = call("-", BIGINT, numbered.order[0].expr, Literal(BIGINT, "1"))
        else:
            origins[origin] = Origin(origin.written if as_written else origin.node, origin.written)

    def moved(leaf: Term) -> Term | None:
        return (
            replace(leaf, options=(origins[leaf.options[0]], *leaf.options[1:])) if leaf.operation in LEAVES else None
        )

    return rewritten(
        Term("several", (term, along.rows) if label and along.rows else (term,), (), (ONE, ONE)), moved
    ), label
