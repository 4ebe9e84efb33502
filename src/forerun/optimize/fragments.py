"""Cutting a plan into the statements that run it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from forerun.optimize.forest import shared_in
from forerun.plan.nodes import Node, Query, Shared
from forerun.plan.traverse import walk


@dataclass(frozen=True, eq=False)
class Fragment:
    """One statement. It gives the result at position `result`, or the rows of `shared`, or both at once."""

    query: Query
    result: int | None = None
    shared: Shared | None = None
    lifted: Node | None = None
    """Where the query is a step's own text: the nodes that it stands for."""

    @property
    def node(self) -> Node:
        return self.lifted or self.query.node

    @cached_property
    def needs(self) -> frozenset[Shared]:
        return frozenset(shared_in(self.query.node))

    @property
    def step(self) -> str:
        return (self.shared or self.query.node).step


def cut(results: Sequence[Query]) -> list[Fragment]:
    """The fragments of `results`, each after those that it needs. A result that others read is stored only once."""
    claimed: dict[Shared, int] = {}
    for position, query in enumerate(results):
        if isinstance(query.node, Shared) and len(query.names) == query.node.width:
            claimed.setdefault(query.node, position)
    fragments: list[Fragment] = []
    done: set[Shared] = set()
    for position, query in enumerate(results):
        for node in walk([query.node], lambda node: () if node in done else node.inputs):
            if isinstance(node, Shared) and node not in done:
                done.add(node)
                names = tuple(f"c{index}" for index in range(node.width))
                own = results[claimed[node]] if node in claimed else Query(node, names)
                fragments.append(Fragment(replace(own, node=node.input), claimed.get(node), node))
        if not (isinstance(query.node, Shared) and claimed.get(query.node) == position):
            fragments.append(Fragment(query, position))
    return fragments
