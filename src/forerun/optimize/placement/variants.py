"""Other forms of a node whose inputs lie on different engines, in which less has to move."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from forerun.optimize.rule import choice
from forerun.optimize.rules.reduction import is_reduced, reduced, reducers
from forerun.plan.blocks import Block, reordered
from forerun.plan.expressions import partition
from forerun.plan.nodes import Aggregate, Filter, Join, Node, SidedJoin, filtered, joined

Where = Callable[[Node], frozenset[str]]
"""The engines that hold what a node reads."""


def _together(node: Join, chosen: Sequence[int]) -> Node:
    """`node` with some of its inputs joined first."""
    order = [*chosen, *(at for at in range(len(node.parts)) if at not in chosen)]
    block = reordered(Block(node.parts, node.conditions, node.columns), order)
    width = block.offsets[len(chosen)]
    inner, outer = partition(block.conditions, lambda c: max(c.columns, default=0) < width and not c.can_raise)
    return Block(
        (joined(block.leaves[: len(chosen)], inner), *block.leaves[len(chosen) :]), tuple(outer), block.values
    ).node()


@choice("decompose")
def join_where_the_tables_are(node: Join, engine: str, where: Where) -> Iterator[Node]:
    """Join the tables of one engine there, maybe with one small table that is sent to them."""
    owner = [position for position, part in enumerate(node.parts) for _ in part.types]
    links = [{owner[index] for index in condition.columns} for condition in node.conditions if not condition.can_raise]
    groups = [{at} for at, part in enumerate(node.parts) if engine in where(part)]
    for link in (link for link in links if len(link) > 1):
        if link <= set[int]().union(*groups):
            groups = [*(g for g in groups if g.isdisjoint(link)), link.union(*(g for g in groups if g & link))]
    for group in groups:
        guests = {at for link in links if len(link) == 2 and link & group for at in link - group}
        for chosen in (group, *(group | {guest} for guest in sorted(guests))):
            if 1 < len(chosen) < len(node.parts):
                yield _together(node, sorted(chosen))


@choice("decompose")
def send_keys_to_large_table(node: Join | SidedJoin, position: int, where: Where) -> Iterator[Node]:
    """Send a join's keys to the engine of its large input, which then returns only the rows that match."""
    child = node.inputs[position]
    for reducer in reducers(node, position):
        if where(reducer.values) != where(child) and not is_reduced(child, reducer) and not _is_key_set(reducer.values):
            keys = reducer._replace(values=Aggregate(reducer.values, reducer.values.columns))
            yield node.over(
                [*node.inputs[:position], reduced(child, keys) or keys.applied(child), *node.inputs[position + 1 :]]
            )


def _is_key_set(node: Node) -> bool:
    return isinstance(node, Aggregate) and not node.measures


@choice("decompose")
def filter_there_as_far_as_possible(node: Filter | Join, supports: Callable[[Node], bool]) -> Iterator[Node]:
    """Leave only the conditions that an engine lacks to DuckDB. One that can raise stays behind its guards."""
    there, here = partition(node.conditions, lambda c: not c.can_raise and supports(replace(node, conditions=(c,))))
    if there and here:
        yield filtered(replace(node, conditions=tuple(there)), here)
