"""A matrix of a join, read from the join's inputs: only the numbers of the matching rows are joined."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from forerun.cost.model import CostModel
from forerun.optimize.rule import choice
from forerun.optimize.rules.columns import Pruner
from forerun.plan.expressions import Expr, rejects_nulls, shift, substitute, test
from forerun.plan.foreign import Linear, Lookup
from forerun.plan.measures import Measure, WindowCall
from forerun.plan.nodes import Filter, Join, Node, Project, Scan, Shared, SidedJoin, Window
from forerun.plan.properties import properties
from forerun.plan.traverse import stamp, until_shared, walk
from forerun.plan.types import BIGINT

_LEAST_COLUMNS = 2
_LEAST_REPEATS = 3
_LEAST_CELLS = 1_000_000
_COPIES_IN_MEMORY = 8
_DEEPEST = 100


class _Found(NamedTuple):
    node: Node
    """With a last column more: the number of the row of `table` that each row holds."""
    table: Node
    columns: list[int]


def _widened(node: Node, position: int, child: Node) -> Node:
    """`node` over an input that has a last column more, which it passes on as its own last."""
    stop, inputs = node.offsets[position + 1], list(node.inputs)
    inputs[position] = child

    def moved(columns: tuple[Expr, ...]) -> list[Expr]:
        return [shift(value, index >= stop) for index, value in enumerate(columns)]

    before = moved(Join(node.inputs).columns)
    wider = node.over(inputs, lambda expr: substitute(expr, before))
    return Project(wider, (*moved(node.columns), wider.columns[stop]))


def _is_plain_join(node: Node) -> bool:
    """Whether to run it once more, for row numbers alone, gives the same rows at little cost."""
    return properties(node).repeatable and all(
        isinstance(each, Scan | Shared | Project | Filter | Join | SidedJoin)
        and not any(expr.calls_python for expr in each.expressions)
        for each in walk([node], until_shared)
    )


def _given_by(node: Node, position: int, values: Mapping[int, Expr]) -> dict[int, Expr]:
    """Those of `values` that one input gives alone, over its own columns.

    They are computed for rows that the join drops too, so they must not raise; and for no match they must be NULL.
    """
    span, is_padded = frozenset(range(*node.offsets[position : position + 2])), isinstance(node, SidedJoin) and position
    return {
        at: shift(value, -node.offsets[position])
        for at, value in values.items()
        if value.columns and value.columns <= span and not value.can_raise
        if not is_padded or rejects_nulls(test("is not null", value), span)
    }


class _Search(NamedTuple):
    model: CostModel
    memory: float
    rows: float

    def pays(self, child: Node, width: int) -> bool:
        if self.model.noise is not None:
            return child.depth < 2
        rows = self.model.rows(child)
        is_large = width >= _LEAST_COLUMNS and self.rows * width >= _LEAST_CELLS
        return is_large and rows * _LEAST_REPEATS <= self.rows and 8 * rows * width * _COPIES_IN_MEMORY < self.memory

    def within(self, node: Node, values: Mapping[int, Expr], depth: int = 0) -> _Found | None:
        """The first input of a join below `node` that gives some of `values` alone, and is worth looking up."""
        if not values or depth > _DEEPEST:
            return None
        if isinstance(node, Shared):
            return self.within(node.input, values, depth + 1) if _is_plain_join(node.input) else None
        if isinstance(node, Project):
            below = {at: substitute(value, node.values) for at, value in values.items()}
            found = self.within(node.input, below, depth + 1)
            return found and found._replace(node=Project(found.node, (*node.values, found.node.columns[-1])))
        kind = node.kind if isinstance(node, SidedJoin) else ""
        if not isinstance(node, Filter | Window | Join | SidedJoin) or kind == "full":
            return None
        for position, child in enumerate(node.inputs[: 1 if kind not in ("", "left") else None]):
            mine = _given_by(node, position, values)
            if mine and len(node.inputs) > 1 and self.pays(child, len(mine)):
                numbered = Shared(Window(child, (WindowCall(Measure("row_number", BIGINT)),)))
                found = _Found(numbered, Project(numbered, (numbered.columns[-1], *mine.values())), list(mine))
            elif not (found := self.within(child, mine, depth + 1)):
                continue
            return found._replace(node=_widened(node, position, found.node))
        return None


@choice("distribute")
def multiply_on_join_inputs(node: Linear, model: CostModel, memory: float) -> Linear:
    """Compute products and sums on the tables that a join repeats, without building the join."""
    inputs, feeds = list(node.inputs), list(node.feeds)
    for position, feed in enumerate(feeds):
        if feed.lookups or feed.sparse_width is not None:
            continue
        search, rows = _Search(model, memory, model.rows(inputs[position])), inputs[position]
        own, width, tables = list(feed.columns), rows.width, list[_Found]()
        while found := search.within(rows, {at: rows.columns[at] for at in own}):
            rows, own = found.node, [at for at in own if at not in found.columns]
            tables.append(found)
        if tables:
            kept = [*own, *range(len(feed.columns), rows.width)]
            lookups = [Lookup(len(inputs) + n, kept.index(width + n), tuple(t.columns)) for n, t in enumerate(tables)]
            key, order = (None if at is None else kept.index(at) for at in (feed.key, feed.position))
            feeds[position] = feed._replace(columns=tuple(own), key=key, position=order, lookups=tuple(lookups))
            inputs[position] = Pruner().exactly(rows, kept)
            inputs += [table.table for table in tables]
    result = replace(node, sources=tuple(inputs), feeds=tuple(feeds))
    stamp(result, node.step)
    return result
