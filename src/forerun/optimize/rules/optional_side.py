"""Totals for each row of a left join's kept side, such as each customer's orders, summed before the join."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from forerun.optimize.rule import choice
from forerun.optimize.rules.aggregates import over_leaves_of, rolled_up
from forerun.plan import types
from forerun.plan.blocks import block_of
from forerun.plan.expressions import (
    Expr,
    Literal,
    all_of,
    call,
    cast,
    columns_in,
    partition,
    shift,
    substitute,
    test,
)
from forerun.plan.measures import COUNT, Measure, partials
from forerun.plan.nodes import Aggregate, Node, SidedJoin, filtered
from forerun.plan.properties import is_unique

_OF_ONE_VALUE = ("sum", "min", "max", "bool_and", "bool_or")


class Split(NamedTuple):
    early: Aggregate
    rest: Callable[[Node], Node | None]
    """The whole aggregate, given a node that starts with the columns of `early`."""


def _of_one_row(part: Measure) -> Expr:
    if part.name in _OF_ONE_VALUE:
        return call("case", part.type, part.where, cast(part.args[0], part.type), Literal(part.type, None))
    counts = all_of([part.where, *(test("is not null", arg) for arg in part.args)])
    return call("case", part.type, counts, Literal(part.type, "1"), Literal(part.type, "0"))


def split_at_optional_side(node: Aggregate) -> Split | None:
    """A row with no match still counts once, as a row of NULLs: `count(*)` is 1 for it, and `count(id)` 0."""
    block = block_of(node.input)
    if not (len(block.leaves) == 1 and isinstance(join := block.leaves[0], SidedJoin) and join.kind == "left"):
        return None
    flat, width, optional = over_leaves_of(block, node), join.left.width, join.right_columns
    mine = [m for m in flat.measures if columns_in(m.expressions) <= optional and partials(m)]
    others = [measure for measure in flat.measures if measure not in mine]
    parts = list(dict.fromkeys([COUNT, *(part for measure in mine for part in partials(measure) or ())]))
    if not all(m.ignores_duplicates for m in others) or any(
        part.name not in (*_OF_ONE_VALUE, "count", "count_star") for part in parts
    ):
        return None
    if any(expr.can_raise for expr in (*join.conditions, *(expr for part in parts for expr in part.expressions))):
        return None
    own, on = partition(join.conditions, lambda condition: condition.columns <= optional)
    read = sorted(
        columns_in([*flat.keys, *block.conditions, *on, *(e for m in others for e in m.expressions)]) & optional
    )
    keys = tuple(join.right.columns[index - width] for index in read)
    if not keys or is_unique(join.right, keys) or not all(types.equal_means_same(key.type) for key in keys):
        return None
    rows = filtered(join.right, [shift(condition, -width) for condition in own])
    early = Aggregate(rows, keys, tuple(part.map(lambda e: shift(e, -width)) for part in parts), step=node.step)
    moved = [shift(value, width) for value in early.columns]
    places = dict(enumerate(join.left.columns)) | dict(zip(read, moved, strict=False))
    nulls = {index: Literal(join.types[index], None) for index in optional}
    is_padded = test("is null", moved[len(keys)])
    totals = {
        part: call("case", part.type, is_padded, _of_one_row(part.map(lambda e: substitute(e, nulls))), total)
        for part, total in zip(parts, moved[len(keys) :], strict=True)
    }

    def rest(stored: Node) -> Node | None:
        joined = SidedJoin("left", join.left, stored, tuple(substitute(c, places) for c in on), step=join.step)
        kept = filtered(joined, [substitute(condition, places) for condition in block.conditions])
        return rolled_up(flat, kept, {join.columns[index]: place for index, place in places.items()}, totals)

    return Split(early, rest)


@choice("swap", Aggregate)
def aggregate_optional_side_first(node: Aggregate) -> Iterator[Node]:
    """Aggregate the right side of a left join by its keys, so that each left row meets one row of totals."""
    if (split := split_at_optional_side(node)) and (result := split.rest(split.early)):
        yield result
