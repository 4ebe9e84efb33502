"""Cutting a plan into the statements that run it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from forerun.optimize.copies import COPY, reading_copies
from forerun.optimize.forest import shared_in
from forerun.plan.nodes import Node, Query, Scan, Shared
from forerun.plan.traverse import walk
from forerun.sql.generate import numbered


@dataclass(frozen=True, eq=False)
class Fragment:
    """One statement. It gives the result at position `result`, or the rows of `shared`, or both at once."""

    query: Query
    result: int | None = None
    shared: Shared | None = None
    lifted: Node | None = None
    """Where the query is a step's own text, or reads copies: the nodes that it stands for."""
    is_copy: bool = False
    """Whether it decodes a source into memory."""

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
                names = tuple(numbered(node.width))
                own = results[claimed[node]] if node in claimed else Query(node, names)
                fragments.append(Fragment(replace(own, node=node.input), claimed.get(node), node))
        if not (isinstance(query.node, Shared) and claimed.get(query.node) == position):
            fragments.append(Fragment(query, position))
    return fragments


def copying(copy: Scan) -> Fragment:
    return Fragment(Query(copy, tuple(numbered(copy.width))), shared=Shared(copy, COPY, step=copy.step), is_copy=True)


def over_copies(fragment: Fragment, copies: Sequence[Scan]) -> Fragment:
    node = reading_copies(fragment.query.node, copies, fragment.lifted)
    return replace(fragment, query=replace(fragment.query, node=node), lifted=fragment.node)
