"""Moving filters toward the scans.

A condition that can raise never passes a node that drops rows: `text::int > 3` may be safe only for the rows that a
join or an earlier filter has left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from forerun.optimize.rule import rule
from forerun.optimize.rules.projections import can_inline
from forerun.plan import functions, types
from forerun.plan.expressions import FALSE, Call, Column, Expr, Literal, in_terms_of, partition, substitute
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    SetOperation,
    SidedJoin,
    Unnest,
    Values,
    Window,
    filtered,
    projected,
)
from forerun.plan.properties import equated


def _pushed(node: Filter, passes: Callable[[Expr], object], values: Sequence[Expr] | None = None) -> Node | None:
    """`node` with the conditions that pass moved below its input, where column `i` is `values[i]`.

    One that can raise moves only with all before it, which may be its guards.
    """
    early: list[Expr] = []
    late: list[Expr] = []
    for condition in node.conditions:
        (early if passes(condition) and not (late and condition.can_raise) else late).append(condition)
    if not early:
        return None
    first, *others = node.input.inputs
    moved = filtered(first, [substitute(condition, values) for condition in early] if values else early)
    return filtered(node.input.over([moved, *others]), late)


def holds_for_equals(condition: Expr, column_types: Sequence[str]) -> bool:
    """Whether `condition` is the same for all rows that are equal in its columns: `1 / x > 0` parts 0.0 from -0.0."""
    match condition:
        case Call("and" | "or" | "not", args):
            return all(holds_for_equals(arg, column_types) for arg in args)
        case Call(name, args) if name in functions.MIRRORED or name in ("in", "is null", "is not null"):
            if all(isinstance(arg, Column | Literal) for arg in args):
                return True
    return all(types.equal_means_same(column_types[index]) for index in condition.columns)


def padded(join: SidedJoin, unmatched: Node) -> Node:
    return projected(unmatched, [*unmatched.columns, *(Literal(type, None) for type in join.types[join.left.width :])])


def is_empty(node: Node) -> bool:
    return isinstance(node, Values) and not node.rows


@rule("compose", Filter, Project, Join, SidedJoin, Aggregate, Window, Unnest, SetOperation, Limit)
def drop_empty_parts(node: Node) -> Node | None:
    """Do not compute what can have no rows. An aggregate with no keys has one all the same."""
    empty = [is_empty(child) for child in node.inputs]
    match node:
        case Filter(_, conditions) if FALSE in conditions:
            pass
        case SetOperation("union all", parts) if any(empty) and not all(empty):
            kept = [part for part in parts if not is_empty(part)]
            return node.over(kept) if len(kept) > 1 else kept[0]
        case Join() | SidedJoin("semi") if any(empty):
            pass
        case SidedJoin("left" | "anti") if empty[1] and not empty[0]:
            return padded(node, node.left)
        case SidedJoin("full") if not all(empty):
            return None
        case Aggregate() if not all(node.sets or [node.keys]):
            return None
        case SetOperation("union all") if not all(empty):
            return None
        case _ if not empty[0]:
            return None
    return Values((), node.types)


@rule("compose", Filter)
def fuse_filters(node: Filter) -> Node | None:
    """Test stacked filters together."""
    if not node.conditions:
        return node.input
    if isinstance(below := node.input, Filter):
        early, late = partition(node.conditions, lambda condition: not condition.can_raise)
        if early:
            return filtered(filtered(below.input, [*early, *below.conditions]), late)
    return None


def _calls_python(node: Project) -> bool:
    return any(value.calls_python for value in node.values)


@rule("swap", Filter)
def push_filter_below_projection(node: Filter) -> Node | None:
    """Filter before computing columns."""
    if not isinstance(below := node.input, Project):
        return None
    if not can_inline([*node.conditions, *below.columns] if _calls_python(below) else node.conditions, below):
        return _pushed(node, lambda c: all(isinstance(below.values[i], Column) for i in c.columns), below.values)
    # Substituted, a harmless guard may become one that can raise: it must still come before those that it guards.
    return below.over([Filter(below.input, tuple(substitute(c, below.values) for c in node.conditions))])


@rule("swap", Filter)
def push_filter_below_aggregate(node: Filter) -> Node | None:
    """Test grouping keys before grouping.

    Not without keys: `SELECT count(*) FROM t HAVING false` has no row, but a count of no rows has one. Nor on a key
    that some grouping set leaves out: the grand total of a ROLLUP counts every row.
    """
    match node.input:
        case Aggregate(keys=keys) as aggregate if constant := aggregate.constant_keys:
            return _pushed(node, lambda c: c.columns <= constant and holds_for_equals(c, aggregate.types), keys)
    return None


@rule("swap", Filter)
def push_filter_below_window(node: Filter) -> Node | None:
    """Drop whole partitions before a window is computed. Any other filter would change what the window sees."""
    if not isinstance(window := node.input, Window):
        return None
    keys = {key: key for key in window.partition}
    return _pushed(node, lambda c: in_terms_of(c, keys) is not None and holds_for_equals(c, window.types))


@rule("swap", Filter)
def push_filter_below_unnest(node: Filter) -> Node | None:
    """Filter rows before their lists are opened."""
    if not isinstance(unnest := node.input, Unnest):
        return None
    return _pushed(node, lambda c: not c.can_raise and max(c.columns, default=0) < unnest.input.width)


@rule("distribute", Filter)
def push_filter_into_set_operation(node: Filter) -> Node | None:
    """Filter each input of a UNION, INTERSECT or EXCEPT."""
    if not isinstance(below := node.input, SetOperation):
        return None
    early, late = partition(
        node.conditions, lambda c: below.kind == "union all" or (not c.can_raise and holds_for_equals(c, below.types))
    )
    return filtered(below.over([filtered(part, early) for part in below.parts]), late) if early else None


@rule("swap", Filter)
def push_filter_into_preserved_side(node: Filter) -> Node | None:
    """Filter the side of an outer, semi or anti join whose rows are kept. A full join has no such side."""
    match node.input:
        case SidedJoin(kind) as join if kind != "full":
            keeps_all = kind in ("left", "mark", "single", "asof left")
            tested = replace(join, conditions=(*join.conditions, *_passed_on(node.conditions, join)))
            return _pushed(
                node.over([tested]), lambda c: c.columns <= join.left_columns and (keeps_all or not c.can_raise)
            )
    return None


def _passed_on(conditions: Sequence[Expr], join: SidedJoin) -> Iterator[Expr]:
    """A test of the left side's keys holds for the keys of any row that matches."""
    pairs = equated(join.conditions, join.left_columns) if not join.kind.startswith("asof") else []
    theirs = {a.index: b for a, b, _ in pairs if isinstance(a, Column) and types.equal_means_same(a.type) and b.columns}
    for condition in conditions:
        if condition.columns and condition.columns <= theirs.keys():
            if not (passed := substitute(condition, theirs)).can_raise:
                yield passed
