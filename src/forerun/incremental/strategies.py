"""Two alternatives to retracting eagerly: holding rows back, and views of the other tables of a join."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal as OneOf
from typing import NamedTuple

from forerun.optimize.rules.filters import padded
from forerun.plan.blocks import Block, reordered
from forerun.plan.nodes import Aggregate, Filter, Join, Node, Project, SidedJoin, joined

Strategy = OneOf["eager", "hold back", "views"]


class Moment(NamedTuple):
    """One run to come of an aggregate over a left join, in rows."""

    weight: float
    """What work counts for at that time: less when it is done early, on an idle machine."""
    publishes: bool
    left: float
    right: float
    """The rows that have arrived on each side since the run before."""
    matched: float
    """Of the new left rows, those that have a match."""
    late: float
    """The earlier left rows that get their first match now."""


def weigh(
    moments: Sequence[Moment], stored: float = 0, unmatched: float = 0, can_retract: bool = True
) -> dict[Strategy, float]:
    """The weighted rows that the join and the aggregate read, starting from `stored` left rows, some `unmatched`.

    Eager maintenance retracts a padded row when its match comes, or else recomputes. Holding back aggregates only
    matched rows as they come, and all the others each time it publishes.
    """
    eager = held = 0.0
    for weight, publishes, left, right, matched, late in moments:
        stored, unmatched = stored + left, unmatched + left - matched - late
        eager += weight * (left + right + (left + 2 * late if can_retract or not late else 2 * stored))
        held += weight * (left + right + matched + late + unmatched * publishes)
    return {"eager": eager, "hold back": held}


class HeldBack(NamedTuple):
    join: SidedJoin
    matched: Node
    """The aggregate over the rows that match, which no later arrival retracts."""
    unmatched: Node
    """The left rows that have no match yet."""
    rest: Callable[[Node], Node]
    """The aggregate over those, given where they are."""


def held_back(node: Aggregate) -> HeldBack | None:
    """`node` in two halves, where it reads a left join row by row."""
    chain: list[Node] = [node]
    while isinstance(join := chain[-1].inputs[0], Filter | Project):
        chain.append(join)
    if not (isinstance(join, SidedJoin) and join.kind == "left"):
        return None

    def over(rows: Node) -> Node:
        for above in reversed(chain):
            rows = above.over([rows])
        return rows

    matched = over(Join(join.inputs, join.conditions, step=join.step))
    return HeldBack(join, matched, replace(join, kind="anti"), lambda rows: over(padded(join, rows)))


def views(node: Join, moves: Sequence[bool]) -> Iterator[tuple[Node, Callable[[Node], Node]]]:
    """Each linked set of the inputs that do not move, joined, and `node` given where that join is stored.

    The delta of a moving input then meets one table in place of several.
    """
    owner = [position for position, part in enumerate(node.parts) for _ in part.types]
    sets = [{position} for position, moving in enumerate(moves) if not moving]
    for condition in node.conditions:
        linked = {owner[index] for index in condition.columns}
        if condition.can_raise:
            return
        if len(linked) > 1 and not any(moves[position] for position in linked):
            sets = [*(s for s in sets if s.isdisjoint(linked)), linked.union(*(s for s in sets if s & linked))]
    for chosen in (chosen for chosen in sets if len(chosen) > 1 and any(moves)):
        order = sorted(range(len(moves)), key=lambda position: position not in chosen)
        block = reordered(Block(node.parts, node.conditions, node.columns), order)
        width = block.offsets[len(chosen)]
        inside = [condition for condition in block.conditions if max(condition.columns, default=0) < width]
        others = Block(block.leaves[len(chosen) :], tuple(c for c in block.conditions if c not in inside), block.values)
        yield joined(block.leaves[: len(chosen)], inside), partial(_beside, others)


def _beside(others: Block, view: Node) -> Node:
    return others._replace(leaves=(view, *others.leaves)).node()
