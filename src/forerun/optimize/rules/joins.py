"""Gathering inner joins, sending their conditions to the inputs, and weakening other joins."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from forerun.optimize.rule import rule
from forerun.plan import functions, types
from forerun.plan.expressions import (
    FALSE,
    TRUE,
    Call,
    Column,
    Expr,
    Literal,
    all_of,
    any_of,
    column,
    conjuncts,
    partition,
    rejects_nulls,
    shift,
    substitute,
    test,
)
from forerun.plan.measures import COUNT, Measure
from forerun.plan.nodes import Aggregate, Filter, Join, Node, Project, SidedJoin, filtered, projected
from forerun.plan.properties import matches_once, properties


@rule("compose", Filter)
def fuse_filter_into_join(node: Filter) -> Node | None:
    """Make a filter over an inner join one of its conditions."""
    if not isinstance(join := node.input, Join):
        return None
    early, late = partition(node.conditions, lambda condition: not condition.can_raise)
    return filtered(replace(join, conditions=(*join.conditions, *early)), late) if early else None


@rule("compose", Join)
def fuse_joins(node: Join) -> Node | None:
    """Make nested inner joins one, which the engine orders as it likes."""
    if any(c.can_raise for c in node.conditions) or not any(isinstance(part, Join) for part in node.parts):
        return None
    parts: list[Node] = []
    conditions = list(node.conditions)
    for part, start in zip(node.parts, node.offsets, strict=False):
        parts += part.parts if isinstance(part, Join) else [part]
        conditions += [shift(condition, start) for condition in part.conditions] if isinstance(part, Join) else []
    return Join(tuple(parts), tuple(conditions))


def _equals(node: Join) -> dict[int, set[int]]:
    """For each column, those that the join makes equal to it."""
    classes: dict[int, set[int]] = defaultdict(set)
    for condition in node.conditions:
        match condition:
            case Call("=", (Column(a) as first, Column(b))) if types.equal_means_same(first.type):
                merged = classes[a] | classes[b] | {a, b}
                classes.update(dict.fromkeys(merged, merged))
    return classes


@rule("distribute", Join)
def push_conditions_into_join_inputs(node: Join) -> Node | None:
    """Filter each input of an inner join first, and pass a test of a key on to the keys that equal it."""
    offsets = node.offsets
    owner = [position for position, part in enumerate(node.parts) for _ in part.types]
    early, late = partition(node.conditions, lambda c: not c.can_raise and len({owner[i] for i in c.columns}) == 1)
    if not early:
        return None
    equals = _equals(node)
    for condition in list(early):
        if len(condition.columns) == 1:
            (index,) = condition.columns
            early += [substitute(condition, {index: column(i, node.types[i])}) for i in sorted(equals[index])]
    by_part: dict[int, list[Expr]] = defaultdict(list)
    for condition in early:
        position = owner[min(condition.columns)]
        by_part[position].append(shift(condition, -offsets[position]))
    return Join(tuple(filtered(part, by_part[position]) for position, part in enumerate(node.parts)), tuple(late))


def implied(condition: Expr, columns: frozenset[int]) -> Expr:
    """The strongest test of `columns` alone that plainly follows from `condition` and cannot raise."""
    if condition.columns <= columns and not condition.can_raise:
        return condition
    match condition:
        case Call("and", args):
            return all_of(implied(arg, columns) for arg in args)
        case Call("or", args):
            return any_of(implied(arg, columns) for arg in args)
    return TRUE


@rule("swap", SidedJoin)
def push_conditions_into_optional_side(node: SidedJoin) -> Node | None:
    """Filter the right side of a left, semi or anti join by the conditions that name only it."""
    if node.kind not in ("left", "semi", "anti", "mark", "single"):
        return None
    early, late = partition(
        node.conditions, lambda c: c.columns and c.columns <= node.right_columns and not c.can_raise
    )
    right = filtered(node.right, [shift(condition, -node.left.width) for condition in early])
    return replace(node, right=right, conditions=tuple(late)) if early else None


def _strengthened(join: Node, conditions: Sequence[Expr], start: int = 0) -> Node | None:
    """`join` without the padded rows that `conditions` reject. Its columns are numbered from `start` in them."""
    if isinstance(join, Project):
        values = dict(enumerate(join.values, start))
        mine = [implied(condition, frozenset(values)) for condition in conditions]
        mine += [test("is not null", column(i, v.type)) for i, v in values.items() if _rejected(conditions, {i})]
        below = _strengthened(join.input, [substitute(c, values) for c in mine]) if _pads(join.input) else None
        return below and join.over([below])
    if not isinstance(join, SidedJoin) or join.kind == "asof left":
        return None
    on_left, on_right = (_rejected(conditions, {i + start for i in s}) for s in (join.left_columns, join.right_columns))
    if join.kind in ("left", "full") and on_right and (join.kind == "left" or on_left):
        return Join(join.inputs, join.conditions)
    if join.kind == "full" and on_left:
        return replace(join, kind="left")
    if join.kind == "full" and on_right:
        sides = [shift(c, join.right.width) for c in join.left.columns] + list(join.right.columns)
        mirrored = SidedJoin("left", join.right, join.left, tuple(substitute(c, sides) for c in join.conditions))
        return Project(mirrored, tuple(sides))
    if join.kind != "full" and _pads(join.left):
        tested = [test("is not null", c) for i, c in enumerate(join.left.columns, start) if _rejected(conditions, {i})]
        return (left := _strengthened(join.left, tested)) and join.over([left, join.right])
    return None


def _pads(node: Node) -> bool:
    while isinstance(node, Project | SidedJoin) and not (isinstance(node, SidedJoin) and node.kind in ("left", "full")):
        node = node.inputs[0]
    return isinstance(node, SidedJoin)


def _rejected(conditions: Iterable[Expr], nulls: set[int]) -> bool:
    columns = frozenset(nulls)
    return any(not c.columns.isdisjoint(columns) and rejects_nulls(c, columns) for c in conditions)


@rule("compose", Filter, Join)
def outer_join_to_inner(node: Filter | Join) -> Node | None:
    """Drop the padding of an outer join where a later condition rejects it anyway.

    `IS NULL` on the optional side rejects nothing: it finds the unmatched rows.
    """
    for position, (child, start) in enumerate(zip(node.inputs, node.offsets, strict=False)):
        if _pads(child) and (stronger := _strengthened(child, node.conditions, start)):
            return node.over([*node.inputs[:position], stronger, *node.inputs[position + 1 :]])
    return None


@rule("compose", Filter)
def subquery_test_to_semi_join(node: Filter) -> Node | None:
    """Make EXISTS and IN semi joins, and NOT EXISTS an anti join. Not NOT IN: one NULL makes that keep nothing."""
    if not isinstance(join := node.input, SidedJoin) or join.kind != "mark":
        return None
    mark = join.columns[-1]
    for condition, value in ((mark, TRUE), (test("not", mark), FALSE)):
        if condition in node.conditions and (value == TRUE or not join.tests or _never_null(join, join.tests)):
            kept = SidedJoin("semi" if value == TRUE else "anti", join.left, join.right, join.expressions)
            return filtered(Project(kept, (*kept.columns, value)), (c for c in node.conditions if c != condition))
    return None


def _not_null_columns(node: Node) -> Iterator[Expr]:
    for child, start in zip(node.inputs, node.offsets, strict=False):
        yield from (column(start + index, child.types[index]) for index in properties(child).not_null)


def _never_null(join: Node, comparisons: Iterable[Expr]) -> bool:
    known = set(_not_null_columns(join))
    return all(isinstance(c, Call) and known.issuperset(c.args) for c in comparisons)


@rule("compose", Join, SidedJoin)
def plain_equality_where_not_null(node: Join | SidedJoin) -> Node | None:
    """Use `=` for IS NOT DISTINCT FROM where one side is never NULL."""
    null_safe = [c for c in node.conditions if isinstance(c, Call) and c.name == functions.SAME]
    known = set(_not_null_columns(node)) if null_safe else set()
    plain = {c.key: test("=", *c.args) for c in null_safe if not known.isdisjoint(c.args)}
    return replace(node, conditions=conjuncts(plain.get(c.key, c) for c in node.conditions)) if plain else None


@rule("compose", SidedJoin, Aggregate)
def drop_single_row_check(node: SidedJoin | Aggregate) -> Node | None:
    """Do not count the rows of a scalar subquery that cannot have two."""
    match node:
        case SidedJoin("single") if matches_once(node, 1):
            return replace(node, kind="left")
        case Aggregate(Aggregate(keys=()) as row, (), (Measure("only", _, (value,)), count)) if count == COUNT:
            return projected(row, [value, Literal(types.BIGINT, "1")]) if row.is_plain else None
    return None
