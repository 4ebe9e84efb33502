"""Mark and single joins as left joins. As subqueries, other engines would run them once for each row, or refuse."""

from __future__ import annotations

from collections.abc import Sequence

from forerun.engines.dialects.allowlist import Unsupported
from forerun.plan import functions
from forerun.plan.expressions import FALSE, TRUE, Call, Expr, Literal, call, partition, shift, test
from forerun.plan.measures import COUNT, Measure
from forerun.plan.nodes import Aggregate, Node, Project, SidedJoin, filtered
from forerun.plan.properties import equated
from forerun.plan.types import BIGINT, BOOLEAN, VARCHAR

_EXTREMES = {"<": ["max"], "<=": ["max"], ">": ["min"], ">=": ["min"], "!=": ["min", "max"]}
"""The values that a comparison holds for, if it holds for any."""


def as_left_joins(join: SidedJoin) -> Node:
    """The rows of a mark or single join."""
    if join.kind == "single":
        values = [Measure("only", value.type, (value,)) for value in join.right.columns]
        node, (rows, *found) = _look_up(join.left, join, join.conditions, [COUNT, *values])
        several = test(">", rows, Literal(BIGINT, "1"))
        message = Literal(VARCHAR, "More than one row returned by a subquery used as an expression")
        added = [call("case", v.type, several, call("error", v.type, message), v) for v in found]
    elif join.tests:
        node, mark = _any(join)
        added = [mark]
    else:
        node, (rows,) = _look_up(join.left, join, join.conditions, [COUNT])
        added = [test("is not null", rows)]
    return Project(node, (*join.left.columns, *added))


def _look_up(
    base: Node, join: SidedJoin, conditions: Sequence[Expr], measures: Sequence[Measure]
) -> tuple[Node, Sequence[Expr]]:
    """`base` with `measures` over each row's matches in the right side of `join`, and the columns that hold those.

    They are NULL where nothing matches. `base` starts with the columns of the left side.
    """
    width = join.left.width
    own, others = partition(conditions, lambda condition: condition.columns <= join.right_columns)
    outer, across = partition(others, lambda condition: condition.columns <= join.left_columns)
    pairs = equated(across, join.right_columns)
    if len(pairs) != len(across):
        raise Unsupported("a subquery that is correlated by more than equalities")
    keys = tuple(shift(key, -width) for key, _, _ in pairs)
    groups: Node = Aggregate(filtered(join.right, [shift(c, -width) for c in own]), keys, tuple(measures))
    if not keys:
        groups = filtered(groups, [test(">", groups.columns[0], Literal(BIGINT, "0"))])
    moved = [shift(column, base.width) for column in groups.columns]
    on = [test(equality.name, other, key) for (_, other, equality), key in zip(pairs, moved, strict=False)]
    return SidedJoin("left", base, groups, (*outer, *on)), moved[len(keys) :]


def _any(join: SidedJoin) -> tuple[Node, Expr]:
    """True if the test holds for a match; else NULL if it is NULL for one; else false."""
    comparison, *more = join.tests
    assert isinstance(comparison, Call)
    name, (mine, theirs) = comparison.name, comparison.args
    if not mine.columns <= join.left_columns:
        name, mine, theirs = functions.MIRRORED[name], theirs, mine
    if more or name not in ("=", *_EXTREMES) or not theirs.columns <= join.right_columns:
        raise Unsupported("a subquery test over several columns")
    value = shift(theirs, -join.left.width)
    extremes = [Measure(extreme, value.type, (value,)) for extreme in _EXTREMES.get(name, ())]
    measures = [COUNT, Measure("count", BIGINT, (value,)), *extremes]
    node, (rows, known, *bounds) = _look_up(join.left, join, join.conditions, measures)
    if bounds:
        holds = test("or", *(test(name, mine, bound) for bound in bounds))
    else:
        node, (equal,) = _look_up(node, join, (*join.conditions, comparison), [COUNT])
        holds = test("is not null", equal)
    unknown = test("and", test("is not null", rows), test("or", test("is null", mine), test("<", known, rows)))
    return node, call("case", BOOLEAN, holds, TRUE, unknown, Literal(BOOLEAN, None), FALSE)
