"""The form of a definition that the delta rules work on. It depends on no estimate, so it is the same in every run."""

from __future__ import annotations

from collections.abc import Callable

from forerun.incremental.deltas import Recompute
from forerun.incremental.groups import can_add
from forerun.optimize.driver import Driver
from forerun.optimize.rules.aggregates import merge_stacked_aggregates
from forerun.optimize.rules.columns import Pruner
from forerun.plan.nodes import Aggregate, Node, Project
from forerun.plan.traverse import fold, rebuilt, until_shared

_DEEPEST = 150
_MOST_NODES = 3000
"""Counting a node once for each of its readers."""


class Normalizer:
    def __init__(self) -> None:
        self._driver = Driver()
        self._sizes: dict[str, int] = {}
        self._merged: dict[str, Node] = {}

    def fits(self, node: Node) -> bool:
        size = fold(node, lambda _, below: 1 + sum(below), self._sizes, until_shared)
        return node.depth <= _DEEPEST and size <= _MOST_NODES

    def simplified(self, node: Node) -> Node:
        if not self.fits(node):
            raise Recompute("too many steps lie between it and anything stored")
        return self._driver.simplify(node).node

    def normal(self, node: Node) -> Node:
        """Filters are pushed down and stacked aggregates merged, as a sum of sums needs no inner groups recomputed."""

        def merged(each: Node, inputs: list[Node]) -> Node:
            each = rebuilt(each, inputs)
            return next(merge_stacked_aggregates(each), each) if isinstance(each, Aggregate) else each

        return self.simplified(fold(self.simplified(node), merged, self._merged, until_shared))

    def linear(self, node: Node) -> tuple[Node, Callable[[Node], Node]]:
        """The rows that an aggregate sums up in the end, and what gives its columns for any part of those rows."""
        assert isinstance(node, Aggregate)
        top: Node = node.over([self.normal(node.input)])
        top = next(merge_stacked_aggregates(top), top)  # type: ignore[arg-type]
        above, inner = (top, top.input) if isinstance(top, Project) else (None, top)
        narrow = Pruner().whole(inner)

        def of(rows: Node) -> Node:
            return above.over([narrow.over([rows])]) if above else narrow.over([rows])

        return self.normal(narrow.inputs[0]), of

    def input_of(self, node: Node) -> Node:
        """The normal form in which the rules will look for the joins of `node`."""
        return self.linear(node)[0] if isinstance(node, Aggregate) and can_add(node) else self.normal(node)

    def merges(self, node: Aggregate) -> bool:
        """Whether `node` sums up the totals of another aggregate."""
        return any(merge_stacked_aggregates(node.over([self.normal(node.input)])))
