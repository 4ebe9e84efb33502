"""A region of inner joins, filters and projections, seen as one SELECT."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from forerun.plan.expressions import Expr, shift, substitute
from forerun.plan.nodes import Filter, Join, Node, Project, joined, projected

LARGEST_EXPRESSION = 200
"""Expressions are merged across nodes only up to this size, or a chain of `x + x` would double at each step."""


class Block(NamedTuple):
    """`values` of the rows of the product of `leaves` for which `conditions` hold. No condition can raise."""

    leaves: tuple[Node, ...]
    conditions: tuple[Expr, ...]
    values: tuple[Expr, ...]

    @property
    def offsets(self) -> tuple[int, ...]:
        return (0, *accumulate(leaf.width for leaf in self.leaves))

    def span(self, position: int) -> frozenset[int]:
        """The columns of one leaf."""
        return frozenset(range(*self.offsets[position : position + 2]))

    def node(self) -> Node:
        return projected(joined(self.leaves, self.conditions), self.values)


def _alone(node: Node) -> Block:
    return Block((node,), (), node.columns)


def block_of(node: Node, leaf: Callable[[Node], Block] = _alone) -> Block:
    """The largest block that ends in `node`. `leaf` gives the block that stands for a node outside it."""
    if isinstance(node, Filter | Project | Join):
        below = side_by_side([block_of(child, leaf) for child in node.inputs])
        own = tuple(substitute(expr, below.values) for expr in node.expressions)
        if all(expr.size <= LARGEST_EXPRESSION for expr in own):
            if isinstance(node, Project):
                return below._replace(values=own)
            if not any(condition.can_raise for condition in own):
                return below._replace(conditions=below.conditions + own)
    return leaf(node)


def side_by_side(blocks: Sequence[Block]) -> Block:
    """The product of `blocks`."""
    if len(blocks) == 1:
        return blocks[0]
    starts = list(zip(blocks, accumulate((block.offsets[-1] for block in blocks), initial=0), strict=False))
    return Block(
        tuple(leaf for block in blocks for leaf in block.leaves),
        tuple(shift(condition, start) for block, start in starts for condition in block.conditions),
        tuple(shift(value, start) for block, start in starts for value in block.values),
    )


def reordered(block: Block, order: Sequence[int]) -> Block:
    """`block` with its leaves in another order."""
    if list(order) == sorted(order):
        return block
    values: dict[int, Expr] = {}
    for position in order:
        moved = [shift(column, len(values)) for column in block.leaves[position].columns]
        values |= zip(sorted(block.span(position)), moved, strict=True)
    return Block(
        tuple(block.leaves[position] for position in order),
        tuple(substitute(condition, values) for condition in block.conditions),
        tuple(substitute(value, values) for value in block.values),
    )
