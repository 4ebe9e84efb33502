"""Fusing projections into one another and into the nodes that read them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from forerun.optimize.rule import rule
from forerun.plan.blocks import LARGEST_EXPRESSION
from forerun.plan.expressions import Call, Column, Expr, parts_of, shift, substitute
from forerun.plan.nodes import Aggregate, Join, Limit, Node, Project, SetOperation, SidedJoin, Window, projected

_MOST_COPIED = 10 * LARGEST_EXPRESSION


def can_inline(exprs: Sequence[Expr], project: Project) -> bool:
    """Whether `exprs` may be written over the input of `project`.

    Not where they would grow without bound or call a Python function twice, nor where a TRY would swallow an error
    that was raised below it.
    """
    if project.only_picks:
        return True
    reads = Counter(part.index for expr in exprs for part in parts_of(expr) if isinstance(part, Column))
    copied = [(project.values[index], count - 1) for index, count in reads.items() if count > 1]
    if any(value.calls_python for value, _ in copied):
        return False
    if sum(copies * (value.size - 1) for value, copies in copied) > _MOST_COPIED:
        return False
    for expr in exprs:
        uses = Counter(part.index for part in parts_of(expr) if isinstance(part, Column))
        grown = sum(count * (project.values[index].size - 1) for index, count in uses.items())
        if grown and expr.size > 1 and expr.size + grown > LARGEST_EXPRESSION:
            return False
        if any(project.values[index].can_raise for index in uses) and any(
            isinstance(part, Call) and part.name == "try" for part in parts_of(expr)
        ):
            return False
    return True


@rule("compose", Project)
def fuse_projections(node: Project) -> Node | None:
    """Compute stacked projections as one."""
    if node.values == node.input.columns:
        return node.input
    if isinstance(below := node.input, Project) and can_inline(node.values, below):
        return projected(below.input, [substitute(value, below.values) for value in node.values])
    return None


@rule("compose", Aggregate)
def fuse_projection_into_aggregate(node: Aggregate) -> Node | None:
    """Group by expressions directly."""
    if isinstance(below := node.input, Project) and can_inline(node.expressions, below):
        return node.over([below.input], lambda expr: substitute(expr, below.values))
    return None


@rule("swap", Join, SidedJoin, Window, Limit)
def lift_column_choice(node: Node) -> Node | None:
    """Pick columns last, so that the nodes on either side meet.

    Only plain columns: a constant computed on the optional side of a left join is NULL for unmatched rows.
    """
    if not any(isinstance(child, Project) and child.only_picks for child in node.inputs):
        return None
    inputs: list[Node] = []
    values: list[Expr] = []
    for child in node.inputs:
        source, picked = (
            (child.input, child.values) if isinstance(child, Project) and child.only_picks else (child, child.columns)
        )
        start = sum(earlier.width for earlier in inputs)
        inputs.append(source)
        values += [shift(value, start) for value in picked]
    lifted = node.over(inputs, lambda expr: substitute(expr, values))
    one_sided = isinstance(node, SidedJoin) and node.kind in ("semi", "anti", "mark")
    passed = node.inputs[0].width if one_sided else len(values)
    return projected(lifted, [*values[:passed], *lifted.columns[lifted.width - (node.width - passed) :]])


@rule("compose", SetOperation)
def fuse_unions(node: SetOperation) -> Node | None:
    """Make nested UNION ALLs one."""

    def is_union(part: Node) -> bool:
        return isinstance(part, SetOperation) and part.kind == "union all"

    if is_union(node) and any(map(is_union, node.parts)):
        return node.over([leaf for part in node.parts for leaf in (part.inputs if is_union(part) else [part])])
    return None
