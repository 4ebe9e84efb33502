"""What holds for a node's rows whatever the data. Rules are written against these."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from forerun.plan import functions
from forerun.plan.expressions import Call, Column, Expr, Literal, rejects_nulls, test
from forerun.plan.foreign import Apply, Foreign
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Opaque,
    Project,
    SetOperation,
    Shared,
    SidedJoin,
    Unnest,
    Values,
    Window,
)
from forerun.plan.traverse import walk

Key = frozenset[int]
_MOST_KEYS = 4


class Properties(NamedTuple):
    keys: tuple[Key, ...]
    """Sets of columns in which no two rows agree, NULLs counting as equal. The empty set means at most one row."""
    not_null: frozenset[int]
    repeatable: bool
    """Whether computing the node twice in one run gives the very same rows. A shared node is computed once."""


def properties(node: Node) -> Properties:
    if "properties" not in vars(node):
        for below in walk([node], lambda n: [child for child in n.inputs if "properties" not in vars(child)]):
            repeatable = isinstance(below, Shared) or (
                not leaves_choices(below) and all(properties(child).repeatable for child in below.inputs)
            )
            vars(below)["properties"] = Properties(tuple(_keys(below))[:_MOST_KEYS], _not_null(below), repeatable)
    found: Properties = vars(node)["properties"]
    return found


def is_unique(node: Node, exprs: Iterable[Expr]) -> bool:
    """Whether no two rows of `node` agree in all of `exprs`."""
    columns = {expr.index for expr in exprs if isinstance(expr, Column)}
    return any(key <= columns for key in properties(node).keys)


def is_blocking(node: Node) -> bool:
    """Whether the node needs all its input before it gives a row."""
    return isinstance(node, Aggregate | Window | Limit | Opaque | Foreign) or (
        isinstance(node, SetOperation) and node.kind != "union all"
    )


def is_restrictive(node: Node) -> bool:
    """Whether the node can give fewer rows than it reads."""
    return isinstance(node, Filter | Aggregate | Limit | Join) or (
        isinstance(node, SidedJoin) and node.kind in ("semi", "anti", "asof")
    )


def depends_on_order(node: Node) -> bool:
    """Whether the order in which rows arrive can change which values the node gives, rounding apart."""
    match node:
        case Aggregate(measures=measures):
            return any(measure.name in functions.ORDERED_AGGREGATES for measure in measures)
        case Window(input, calls):
            return any(
                c.depends_on_ties and not is_unique(input, [*c.partition, *(key.expr for key in c.order)])
                for c in calls
            ) or any(c.function.name in functions.ORDERED_AGGREGATES for c in calls)
        case Limit(input):
            return not is_unique(input, node.expressions)
        case SidedJoin("asof" | "asof left"):
            return True
    return isinstance(node, Opaque | Apply)


def leaves_choices(node: Node) -> bool:
    """Whether the node may give other rows from the same input: by the order of its rows, or by rounding."""
    match node:
        case Aggregate(measures=measures):
            return not all(measure.is_repeatable for measure in measures)
        case Window(_, calls) if any(
            c.function.name not in functions.WINDOW and not c.function.ignores_order for c in calls
        ):
            return True
    return isinstance(node, Foreign) or depends_on_order(node)


def equated(conditions: Iterable[Expr], side: frozenset[int]) -> list[tuple[Expr, Expr, Call]]:
    """Each equality of an expression over `side` with one over other columns: those two, then the equality."""
    found = []
    for condition in conditions:
        if isinstance(condition, Call) and condition.name in (functions.EQUAL, functions.SAME):
            for mine, other in (condition.args, condition.args[::-1]):
                if mine.columns and mine.columns <= side and other.columns.isdisjoint(side):
                    found.append((mine, other, condition))
    return found


def matches_once(join: Node, position: int) -> bool:
    """Whether any rows of the other inputs of `join` match at most one row of the input at `position`."""
    assert isinstance(join, Join | SidedJoin)
    start, stop = join.offsets[position : position + 2]
    pairs = equated(join.conditions, frozenset(range(start, stop)))
    fixed = {mine.index - start for mine, _, _ in pairs if isinstance(mine, Column)}
    return any(key <= fixed for key in properties(join.inputs[position]).keys)


def _keys(node: Node) -> Sequence[Key]:
    below = properties(node.inputs[0]).keys if node.inputs else ()
    match node:
        case Values(rows) if len(rows) <= 1:
            return [Key()]
        case Limit(count=0 | 1):
            return [Key()]
        case Filter(Window() as window, conditions):
            return [*_keys_of_first_rows(window, conditions), *below]
        case Shared() | Filter() | Window() | Limit() | SidedJoin("semi" | "anti" | "mark" | "single"):
            return below
        case Project(_, values):
            position = {value.index: i for i, value in enumerate(values) if isinstance(value, Column)}
            return [Key(position[i] for i in key) for key in below if key <= position.keys()]
        case Aggregate(keys=keys) if node.is_plain:
            return [Key(range(len(keys)))]
        case SetOperation("except" | "intersect"):
            return [Key(range(node.width))]
        case SidedJoin("left") if matches_once(node, 1):
            return below
        case Join((left, right)):
            moved = [Key(i + left.width for i in key) for key in properties(right).keys]
            return [*(below if matches_once(node, 1) else ()), *(moved if matches_once(node, 0) else ())]
    return ()


def _keys_of_first_rows(window: Window, conditions: Sequence[Expr]) -> Iterator[Key]:
    """`row_number() = 1` leaves one row of each partition."""
    for number, call in zip(window.columns[window.input.width :], window.calls, strict=True):
        columns = [key.index for key in call.partition if isinstance(key, Column)]
        if call.function.name == "row_number" and len(columns) == len(call.partition):
            if test("=", number, Literal(number.type, "1")) in conditions:
                yield Key(columns)


def _tested(conditions: Iterable[Expr]) -> frozenset[int]:
    return frozenset(i for c in conditions for i in c.columns if rejects_nulls(c, frozenset([i])))


def _not_null(node: Node) -> frozenset[int]:
    below = properties(node.inputs[0]).not_null if node.inputs else frozenset()

    def known(value: Expr) -> bool:
        return (isinstance(value, Column) and value.index in below) or (
            isinstance(value, Literal) and value.text is not None
        )

    match node:
        case SidedJoin("full") | Opaque():
            return frozenset()
        case Shared() | Window() | Limit() | Unnest() | SidedJoin():
            return below
        case Filter(_, conditions):
            return below | _tested(conditions)
        case Project(_, values):
            return frozenset(i for i, value in enumerate(values) if known(value))
        case Aggregate(_, keys, measures):
            counts = [i for i, measure in enumerate(measures, len(keys)) if measure.name in ("count", "count_star")]
            return frozenset([*(i for i in node.constant_keys if known(keys[i])), *counts])
        case Join(parts, conditions):
            starts = zip(parts, node.offsets, strict=False)
            return _tested(conditions).union(i + start for part, start in starts for i in properties(part).not_null)
        case SetOperation(_, parts):
            return below.intersection(*(properties(part).not_null for part in parts))
    return frozenset()
