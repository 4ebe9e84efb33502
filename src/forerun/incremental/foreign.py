"""The delta rules of operators and linear algebra."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forerun.incremental.deltas import Change, Delta, Recompute, Touched, pinned
from forerun.incremental.groups import touched_keys
from forerun.incremental.narrowing import Narrower
from forerun.optimize.rules.columns import Pruner
from forerun.plan.expressions import Literal
from forerun.plan.foreign import Apply, Feed, Foreign, Linear
from forerun.plan.nodes import Node, SetOperation, Shared, projected
from forerun.plan.terms import Term
from forerun.plan.traverse import everything, replaced, stamp, walk


def needs_all(node: Foreign) -> str:
    subject = f"operator {node.name}" if isinstance(node, Apply) else "a matrix operation"
    return f"{subject} needs all the rows of an input that changed"


def with_narrow_operators(root: Node, may_narrow: Callable[[Apply], bool]) -> Node:
    """A state holds all the columns of its node, so an operator loses those that `root` does not need beforehand."""
    operators = [node for node in walk([root]) if isinstance(node, Apply) and node.traits.reads is not None]
    for node in filter(may_narrow, reversed(operators)):
        pruner, marked = Pruner(), Shared(node)
        pruner.whole(replaced(root, {node: marked}, everything))
        needed = sorted(pruner.used[marked].union(range(node.start(0))))
        if needed and len(needed) < node.width:
            narrow = pruner.exactly(node.over([Shared(child) for child in node.inputs]), needed)
            narrow = replaced(narrow, {Shared(child): child for child in node.inputs})
            places = dict(zip(needed, narrow.columns, strict=True))
            padded = projected(narrow, [places.get(at, Literal(type, None)) for at, type in enumerate(node.types)])
            root = replaced(root, {node: stamp(padded, node.step)}, everything)
    return root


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
