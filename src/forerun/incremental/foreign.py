"""The delta rules of operators and linear algebra."""

from __future__ import annotations

from collections.abc import Sequence

from forerun.incremental.deltas import Change, Delta, Recompute, Touched, pinned
from forerun.incremental.groups import touched_keys
from forerun.incremental.narrowing import Narrower
from forerun.plan.foreign import Apply, Feed, Foreign, Linear
from forerun.plan.nodes import Node, SetOperation
from forerun.plan.terms import Term


def needs_all(node: Foreign) -> str:
    subject = f"operator {node.name}" if isinstance(node, Apply) else "a matrix operation"
    return f"{subject} needs all the rows of an input that changed"


def recomputed_partitions(node: Apply, inputs: Sequence[Change], narrower: Narrower) -> Delta:
    """The partitions that the deltas touch. Their earlier rows must come from a table, not from a second call."""
    keys = [list(node.carried(position).values()) for position in range(len(inputs))]
    if any(change.delta and not own for change, own in zip(inputs, keys, strict=True)):
        raise Recompute(needs_all(node))
    if (values := touched_keys([(c.delta, own) for c, own in zip(inputs, keys, strict=True)], node.step)) is None:
        return Delta()

    def of(snapshots: Sequence[Node]) -> Node:
        return node.over([narrower.restricted(rows, own, values) for rows, own in zip(snapshots, keys, strict=True)])

    touched = Touched(tuple(range(node.start(0))), values)
    return Delta(of([change.new for change in inputs]), of([change.old for change in inputs]), touched, exact=False)


def with_sums_of(node: Linear, stored: Node, delta: Delta) -> Node:
    if delta.minus or not delta.plus:
        raise Recompute("rows were removed, and sums of floats are never subtracted")
    both = SetOperation("union all", (stored, node.over([delta.plus])), step=node.step)
    return pinned(Linear((both,), Term("merged", (), (0,), node.program.shape), (Feed(),), node.types, step=node.step))
