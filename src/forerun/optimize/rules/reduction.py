"""Joining before aggregating: rows that a later join would drop are dropped before the costly work."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from forerun.optimize.rule import choice
from forerun.plan import types
from forerun.plan.expressions import Expr, call, columns_in, in_terms_of, shift, substitute
from forerun.plan.foreign import Foreign
from forerun.plan.nodes import Aggregate, Filter, Join, Node, Project, Scan, SetOperation, SidedJoin, Window, projected
from forerun.plan.properties import depends_on_order, equated, properties
from forerun.plan.traverse import until_shared, walk


class Reducer(NamedTuple):
    """Keeps the rows whose `keys` are, by the equalities `names`, among the rows of `values`."""

    keys: tuple[Expr, ...]
    names: tuple[str, ...]
    values: Node

    def applied(self, node: Node) -> Node:
        sides = zip(self.names, self.keys, self.values.columns, strict=True)
        conditions = [call(name, types.BOOLEAN, key, shift(value, node.width)) for name, key, value in sides]
        return SidedJoin("semi", node, self.values, tuple(conditions))


def reducers(join: Node, position: int) -> Iterator[Reducer]:
    """What the other inputs of `join` ask of the rows of one. They are computed again, so must give the same again."""
    if isinstance(join, SidedJoin):
        if join.kind in ("full", "asof", "asof left") or (position == 0 and join.kind != "semi"):
            return
    elif not isinstance(join, Join):
        return
    offsets = join.offsets
    pairs = equated(join.conditions, frozenset(range(offsets[position], offsets[position + 1])))
    for other, node in enumerate(join.inputs):
        span = frozenset(range(offsets[other], offsets[other + 1]))
        links = [(a, b, c) for a, b, c in pairs if b.columns and b.columns <= span and not c.can_raise]
        if links and all(types.equal_means_same(key.type) for key, _, _ in links) and properties(node).repeatable:
            values = projected(node, [shift(value, -offsets[other]) for _, value, _ in links])
            keys = tuple(shift(key, -offsets[position]) for key, _, _ in links)
            yield Reducer(keys, tuple(condition.name for _, _, condition in links), values)


def reduced(node: Node, reducer: Reducer) -> Node | None:
    """`node` with `reducer` applied below the deepest aggregate or window that it can pass, if there is one."""
    columns = columns_in(reducer.keys)
    exact = all(types.equal_means_same(node.types[index]) for index in columns)
    position, keys = 0, reducer.keys
    match node:
        case Project(_, values):
            keys = tuple(substitute(key, values) for key in keys)
        case Aggregate(_, grouping) if exact and columns <= node.constant_keys:
            keys = tuple(substitute(key, grouping) for key in keys)
        case Window() if exact and all(in_terms_of(key, {by: by for by in node.partition}) for key in keys):
            pass
        case Filter() | SidedJoin("left" | "semi" | "anti" | "mark" | "single") if max(columns) < node.inputs[0].width:
            pass
        case Join():
            position = bisect_right(node.offsets, min(columns)) - 1
            if max(columns) >= node.offsets[position + 1]:
                return None
            keys = tuple(shift(key, -node.offsets[position]) for key in keys)
        case Foreign() if exact:
            return _reduced_foreign(node, reducer)
        case SetOperation("union all", parts):
            found = [reduced(part, reducer) for part in parts]
            return node.over([new or old for new, old in zip(found, parts, strict=True)]) if any(found) else None
        case _:
            return None
    if any(key.can_raise or not key.columns for key in keys) or _takes_order(node):
        return None
    child, moved = node.inputs[position], reducer._replace(keys=keys)
    below = reduced(child, moved) or (moved.applied(child) if isinstance(node, Aggregate | Window) else None)
    return below and node.over([*node.inputs[:position], below, *node.inputs[position + 1 :]])


def _reduced_foreign(node: Foreign, reducer: Reducer) -> Node | None:
    inputs = list(node.inputs)
    for position, child in enumerate(node.inputs):
        if columns_in(reducer.keys) <= (carried := node.carried(position)).keys():
            moved = reducer._replace(keys=tuple(substitute(key, carried) for key in reducer.keys))
            inputs[position] = reduced(child, moved) or moved.applied(child)
    return node.over(inputs) if tuple(inputs) != node.inputs else None


def is_reduced(node: Node, reducer: Reducer) -> bool:
    """Whether a semi join in `node` already reads the relations that `reducer` does."""

    def relations(top: Node) -> set[object]:
        leaves = (leaf for leaf in walk([top], until_shared) if not until_shared(leaf))
        return {leaf.relation if isinstance(leaf, Scan) else leaf for leaf in leaves}

    joins = (join for join in walk([node], until_shared) if isinstance(join, SidedJoin) and join.kind == "semi")
    return any(relations(join.right) >= relations(reducer.values) for join in joins)


def _takes_order(node: Node) -> bool:
    """A join may shuffle the rows that an unordered `list()` or `row_number()` takes as they come."""
    if isinstance(node, Window):
        return depends_on_order(node) and not all(call.order for call in node.calls)
    return depends_on_order(node)


@choice("swap", Join, SidedJoin)
def join_before_aggregate(node: Join | SidedJoin) -> Iterator[Node]:
    """Drop the rows that a join would drop before they are aggregated, ranked or handed to an operator."""
    for position, child in enumerate(node.inputs):
        if child.depth and _holds_blocking(child):
            for reducer in reducers(node, position):
                if not is_reduced(child, reducer) and (smaller := reduced(child, reducer)):
                    yield node.over([*node.inputs[:position], smaller, *node.inputs[position + 1 :]])


def _holds_blocking(node: Node) -> bool:
    return isinstance(node, Aggregate | Window | Foreign) or any(_holds_blocking(c) for c in node.inputs if c.depth)
