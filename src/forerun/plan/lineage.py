"""Which scanned columns the values of a node's columns are computed from."""

from __future__ import annotations

from collections.abc import Iterable

from forerun.plan.expressions import Expr, columns_in
from forerun.plan.foreign import Foreign
from forerun.plan.nodes import Aggregate, Node, Opaque, Project, Scan, SetOperation, SidedJoin, Unnest, Values, Window
from forerun.plan.traverse import fold

Origins = frozenset[tuple[str, str]]
"""Pairs of a scan's label and a column's name."""


def _derive(node: Node, inputs: list[list[Origins]]) -> list[Origins]:
    below = [origins for child in inputs for origins in child]

    def of(exprs: Iterable[Expr]) -> Origins:
        return Origins().union(*(below[index] for index in columns_in(exprs)))

    match node:
        case Scan(_, label, schema):
            return [Origins([(label, name)]) for name, _ in schema]
        case Values() | Opaque():
            return [Origins().union(*below)] * node.width
        case Foreign():
            carried, everything = node.carried(0) if inputs else {}, Origins().union(*below)
            return [of([carried[index]]) if index in carried else everything for index in range(node.width)]
        case Project(_, values):
            return [of([value]) for value in values]
        case Aggregate(_, keys, measures, _, groupings):
            flags = [of(keys[index] for index in chosen) for chosen in groupings]
            return [*(of([key]) for key in keys), *(of(measure.expressions) for measure in measures), *flags]
        case Window(_, calls):
            return [*below, *(of(call.expressions) for call in calls)]
        case Unnest(_, lists):
            return [*below, *(of([value]) for value in lists)]
        case SetOperation(kind):
            return [Origins().union(*sides) for sides in zip(*inputs[: 1 if "except" in kind else None], strict=True)]
        case SidedJoin("mark"):
            return [*inputs[0], of(node.expressions)]
    return below[: node.width]


def origins(node: Node) -> list[Origins]:
    """For each column. Those that only decide which rows there are, as in a filter, do not count."""
    return fold(node, _derive, {})
