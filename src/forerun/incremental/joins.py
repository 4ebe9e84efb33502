"""The delta rules of joins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from forerun.incremental.deltas import Change, Delta, Recompute, added, gives_nothing, keys_in, netted, pinned, signed
from forerun.incremental.narrowing import Narrower
from forerun.optimize.rules.filters import padded
from forerun.plan.expressions import Expr, shift, substitute, test
from forerun.plan.nodes import Filter, Join, Node, SidedJoin, projected
from forerun.plan.properties import equated
from forerun.plan.types import equal_means_same


def inner_join(node: Join, inputs: Sequence[Change], narrower: Narrower) -> Delta:
    """Each delta meets the new rows of the inputs before it and the old rows of those after: a pair counts once."""
    return added([_term(node, inputs, at, narrower) for at, change in enumerate(inputs) if change.delta])


def _term(node: Join, inputs: Sequence[Change], at: int, narrower: Narrower) -> Delta:
    delta = inputs[at].delta
    both = len(delta.sides) == 2
    rows = pinned(signed(delta) if both else delta.sides[0])  # with a sign, so that the others are read once
    parts = [
        rows if i == at else narrower.near(change.new if i < at else change.old, node, i, rows, at)
        for i, change in enumerate(inputs)
    ]
    if any(map(gives_nothing, parts)):
        return Delta()
    if not both:
        return delta.map(lambda _: node.over(parts))
    end = node.offsets[at + 1]
    places = [shift(value, 1) if index >= end else value for index, value in enumerate(node.columns)]
    join = pinned(node.over(parts, lambda condition: substitute(condition, places)))
    sign = join.columns[end]
    plus, minus = (projected(Filter(join, (side,), step=node.step), places) for side in (sign, test("not", sign)))
    return Delta(plus, minus)


def _keys(node: SidedJoin) -> tuple[list[Expr], list[Expr], list[str]]:
    """The two sides of each equality of the join, and its name."""
    pairs = [pair for pair in equated(node.conditions, node.left_columns) if pair[1].columns and not pair[2].can_raise]
    return [a for a, _, _ in pairs], [shift(b, -node.left.width) for _, b, _ in pairs], [c.name for _, _, c in pairs]


def _values(sides: Sequence[tuple[Delta, Sequence[Expr]]]) -> Node:
    found = keys_in(sides)
    assert found
    return found


def sided_join(node: SidedJoin, left: Change, right: Change, narrower: Narrower) -> Delta:
    """Changed left rows meet the new right side. Old left rows whose keys it changed are computed before and after.

    The tests of a mark are no keys: one NULL on the right changes `NOT IN` for every row.
    """
    mine, theirs, names = _keys(node)
    if node.kind == "full":
        return _full_join(node, left, right, narrower)

    def of_left(rows: Node) -> Node:
        return node.over([rows := pinned(rows), narrower.near(right.new, node, 1, rows, 0)])

    if not right.delta:
        return left.delta.map(of_left)
    if node.kind in ("semi", "anti") and node.right.width and all(map(equal_means_same, node.right.types)):
        right = replace(right, delta=netted(right.delta))  # a key whose totals changed goes and comes back
    keys = _values([(right.delta, theirs)])
    rows = pinned(narrower.restricted(left.old, mine, keys, names))
    before, after = (narrower.restricted(side, theirs, keys, names, exactly=False) for side in (right.old, right.new))
    own = _by_matches(node, rows, right.delta.map(pinned), before, after)
    return added([left.delta.map(of_left), *([] if gives_nothing(rows) else [own])])


def _by_matches(node: SidedJoin, rows: Node, right: Delta, before: Node, after: Node) -> Delta:
    """What the delta of the right side does to the left `rows`. A side with no deletions is read once, not twice."""
    if node.kind not in ("left", "semi", "anti"):
        return Delta(node.over([rows, after]), node.over([rows, before]))

    def only_match(changed: Node | None, others: Node) -> Node | None:
        return changed and replace(
            node, kind="anti", left=replace(node, kind="semi", left=rows, right=changed), right=others
        )

    gained, lost = only_match(right.plus, before), only_match(right.minus, after)
    if node.kind != "left":
        return Delta(gained, lost) if node.kind == "semi" else Delta(lost, gained)
    matched = right.map(lambda changed: Join((rows, changed), node.conditions, step=node.step))
    return added([matched, Delta(lost, gained).map(partial(padded, node))])


def _full_join(node: SidedJoin, left: Change, right: Change, narrower: Narrower) -> Delta:
    """Rows with a NULL key match nothing and still appear, so NULLs count as keys here."""
    mine, theirs, _ = _keys(node)
    if not mine:
        raise Recompute("a full join has no keys")
    keys = _values([(left.delta, mine), (right.delta, theirs)])

    def joined(first: Node, second: Node) -> Node:
        return node.over([narrower.restricted(first, mine, keys), narrower.restricted(second, theirs, keys)])

    return Delta(joined(left.new, right.new), joined(left.old, right.old))
