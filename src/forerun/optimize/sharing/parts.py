"""Parts of a plan in a form that is blind to their filters, their columns and how they were written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from forerun.plan.blocks import Block, block_of, reordered
from forerun.plan.expressions import Call, Column, Expr, columns_in, conjuncts, partition, shift, substitute, transform
from forerun.plan.nodes import Aggregate, Filter, Join, Node, Project, Scan, SidedJoin, joined, projected

Signature = tuple[tuple[Node, ...], tuple[Expr, ...]]
"""Leaves, and the equalities that join them."""


def _owners(block: Block) -> list[int]:
    return [position for position, leaf in enumerate(block.leaves) for _ in leaf.types]


def _links_and_filters(block: Block, conditions: Iterable[Expr]) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    owners = _owners(block)

    def is_link(condition: Expr) -> bool:
        if not (isinstance(condition, Call) and condition.name in ("=", "is not distinct from")):
            return False
        first, second = ({owners[index] for index in arg.columns} for arg in condition.args)
        return len(first) == len(second) == 1 and first != second

    links, filters = partition(conditions, is_link)
    return conjuncts(links), conjuncts(filters)


@dataclass(frozen=True, eq=False)
class Part:
    """The join of the first `count` leaves of the block that ends in `top`."""

    top: Node
    block: Block
    count: int

    @cached_property
    def width(self) -> int:
        return self.block.offsets[self.count]

    @cached_property
    def _conditions(self) -> tuple[tuple[Expr, ...], tuple[Expr, ...], list[Expr]]:
        inside, outside = partition(self.block.conditions, lambda c: max(c.columns, default=0) < self.width)
        return *_links_and_filters(self.block, inside), outside

    @property
    def signature(self) -> Signature:
        return self.block.leaves[: self.count], self._conditions[0]

    @property
    def filters(self) -> tuple[Expr, ...]:
        return self._conditions[1]

    @property
    def wanted(self) -> tuple[Expr, ...]:
        """What the rest of the block evaluates."""
        return (*self._conditions[2], *self.block.values)

    @cached_property
    def node(self) -> Node:
        """The part by itself, with the columns that the rest of its block reads."""
        rows = joined(self.signature[0], (*self.signature[1], *self.filters))
        return projected(rows, [rows.columns[index] for index in sorted(columns_in(self.wanted)) if index < self.width])

    def lowered(self, expr: Expr) -> Expr:
        """An expression over the block's values, as one over its leaves."""
        return substitute(expr, self.block.values)

    def over(self, rows: Node, rewrite: dict[Expr, Expr], filters: Iterable[Expr]) -> Node:
        """`top`, reading `rows` in place of the part. `rewrite` finds the part's expressions there."""

        def moved(expr: Expr) -> Expr | None:
            if isinstance(expr, Column) and expr.index >= self.width:
                return shift(expr, rows.width - self.width)
            return rewrite.get(expr)

        conditions = [transform(condition, moved) for condition in (*filters, *self._conditions[2])]
        values = [transform(value, moved) for value in self.block.values]
        return projected(joined([rows, *self.block.leaves[self.count :]], conditions), values)


class Parts:
    """Scans are widened to every column that any of `scans` reads, so that a column has one number everywhere."""

    def __init__(self, scans: Iterable[Scan]) -> None:
        columns: dict[str, dict[tuple[str, str], None]] = {}
        for scan in scans:
            columns.setdefault(scan.relation, {}).update(dict.fromkeys(scan.schema))
        self._schemas = {relation: tuple(sorted(schema)) for relation, schema in columns.items()}
        self._blocks: dict[Node, Block] = {}

    def block(self, top: Node) -> Block:
        """The block that ends in `top`, its leaves in their one order."""
        if top not in self._blocks:
            block = block_of(top, self._leaf)
            order = sorted(range(len(block.leaves)), key=lambda position: block.leaves[position].fingerprint)
            self._blocks[top] = reordered(block, order)
        return self._blocks[top]

    def below(self, node: Aggregate) -> Part:
        """All that `node` reads."""
        return Part(node, block := self.block(node.input), len(block.leaves))

    def around(self, top: Node, centre: int) -> Iterator[Part]:
        """The whole block; the leaf `centre` alone; and that leaf with one or two of those joined to it."""
        block = self.block(top)
        owners, everything = _owners(block), range(len(block.leaves))
        pairs = [{owners[index] for index in link.columns} for link in _links_and_filters(block, block.conditions)[0]]
        near = sorted({position for pair in pairs if centre in pair for position in pair} - {centre})
        subsets = [set(everything), {centre}, *({centre, one} for one in near)]
        subsets += [{centre, one, other} for one in near for other in near if one < other] if len(near) < 6 else []
        for subset in dict.fromkeys(map(frozenset, subsets)):
            yield Part(top, reordered(block, sorted(everything, key=lambda i: i not in subset)), len(subset))

    def _leaf(self, node: Node) -> Block:
        match node:
            case Scan(relation, _, schema):
                wide = replace(node, schema=self._schemas[relation])
                columns = dict(zip(wide.schema, wide.columns, strict=True))
                return Block((wide,), (), tuple(columns[column] for column in schema))
            case SidedJoin("left" | "semi" | "anti" | "mark"):
                return self._sided(node) or Block((node,), (), node.columns)
        return Block((node,), (), node.columns)

    def _sided(self, node: SidedJoin) -> Block | None:
        """The join as a leaf over the bare join of its left side, whose filters come out to the block."""
        left, right = self.block(node.left), self.block(node.right)
        links, filters = _links_and_filters(left, left.conditions)
        kept, optional = joined(left.leaves, links), joined(right.leaves, right.conditions)
        values = (*left.values, *(shift(value, kept.width) for value in right.values))
        leaf = node.over([kept, optional], lambda expr: substitute(expr, values))
        if any(expr.can_raise for expr in leaf.expressions) or not all(isinstance(v, Column) for v in right.values):
            return None
        return Block(
            (leaf,), filters, (*left.values, leaf.columns[-1]) if node.kind == "mark" else values[: node.width]
        )


def is_in_block(node: Node) -> bool:
    """Whether `node` is one block with the nodes that it reads."""
    return isinstance(node, Project) or (
        isinstance(node, Filter | Join) and not any(condition.can_raise for condition in node.conditions)
    )
