"""Giving Python less to do: functions are called after what discards rows, and operators get only rows that count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from forerun.optimize.rule import choice, rule
from forerun.optimize.rules.filters import holds_for_equals
from forerun.plan import functions
from forerun.plan.expressions import (
    TRUE,
    Call,
    Expr,
    Literal,
    call,
    columns_in,
    partition,
    shift,
    substitute,
    transform,
)
from forerun.plan.foreign import Foreign, python_calls, runs_python
from forerun.plan.nodes import Aggregate, Filter, Join, Limit, Node, Project, SidedJoin, Window, filtered, projected


@rule("swap", Filter)
def push_filter_below_operator(node: Filter) -> Node | None:
    """Drop whole partitions before an operator sees them, and rows before a matrix is made of them."""
    if not isinstance(below := node.input, Foreign) or not below.inputs:
        return None
    carried = [below.carried(position) for position in range(len(below.inputs))]
    early, late = partition(
        node.conditions,
        lambda c: c.columns and c.columns <= carried[0].keys() and not c.can_raise and holds_for_equals(c, below.types),
    )
    inputs = [
        filtered(child, [substitute(condition, columns) for condition in early] if columns else [])
        for child, columns in zip(below.inputs, carried, strict=True)
    ]
    return filtered(below.over(inputs), late) if early else None


def _always_made(expr: Expr) -> Iterator[Expr]:
    """The outermost Python calls that no CASE, AND or COALESCE can skip."""
    if isinstance(expr, Call) and expr.version:
        yield expr
    elif isinstance(expr, Call) and expr.calls_python and expr.name in functions.STRICT:
        for arg in expr.args:
            yield from _always_made(arg)


@rule("decompose", Project, Aggregate)
def call_function_once(node: Project | Aggregate) -> Node | None:
    """Make a Python call that stands in several expressions once a row.

    Not where each is guarded: `CASE WHEN n > 0 THEN inverse(n) END` must not call it on 0.
    """
    if not (counts := Counter[Expr](python_calls(node.expressions))):
        return None
    unguarded = node.expressions
    if isinstance(node, Aggregate):
        unguarded = (*node.keys, *(arg for each in node.measures if each.where == TRUE for arg in each.args))
    repeated = [made for made in dict.fromkeys(m for expr in unguarded for m in _always_made(expr)) if counts[made] > 1]
    if not repeated:
        return None
    below = Project(node.input, (*node.input.columns, *repeated))
    places = dict(zip(repeated, below.columns[node.input.width :], strict=True))
    return node.over([below], lambda expr: transform(expr, places.get))


def _keeps_values(node: Node, position: int) -> bool:
    """Whether each row of `node` holds a row of that input as it is."""
    return not isinstance(node, SidedJoin) or (position == 0 and node.kind != "full")


def _postponed(node: Node, position: int) -> Node | None:
    """`node` with the calls that one input's projection makes, and that `node` does not need, made after it."""
    start, child = node.offsets[position], node.inputs[position]
    if not isinstance(child, Project):
        return None
    read = columns_in(node.expressions)
    late = {i: value for i, value in enumerate(child.values) if value.calls_python and start + i not in read}
    is_optional = isinstance(node, SidedJoin) and node.kind == "left" and position == 1
    if not late or not (is_optional or _keeps_values(node, position)):
        return None
    needed = sorted(columns_in(late.values()))
    early = [Literal(value.type, None) if i in late else value for i, value in enumerate(child.values)]
    added = [*(child.input.columns[index] for index in needed), *[TRUE] * is_optional]
    inputs = [*node.inputs[:position], Project(child.input, (*early, *added)), *node.inputs[position + 1 :]]
    stop = start + child.width

    def moved(columns: tuple[Expr, ...]) -> list[Expr]:
        return [shift(value, len(added)) if index >= stop else value for index, value in enumerate(columns)]

    before = moved(Join(node.inputs).columns)
    wider = node.over(inputs, lambda expr: substitute(expr, before))
    arguments, values = dict(zip(needed, wider.columns[stop:], strict=False)), moved(node.columns)
    for index, value in late.items():
        value = substitute(value, arguments)
        if is_optional:  # a row with no match stays NULL, whatever the function makes of NULLs
            value = call("case", value.type, wider.columns[stop + len(needed)], value, Literal(value.type, None))
        values[start + index] = value
    return projected(wider, values)


def _lifted(node: Node, position: int) -> Node | None:
    """`node` below the calls of one input. Where other nodes lie between, the calls pass those too."""
    child = node.inputs[position]
    if not runs_python(child):
        return None
    if isinstance(child, Filter | Project) and isinstance(node, Join | SidedJoin):
        if passed := _passed(node, position):
            result = _lifted(passed.inputs[0], position)
            if result or any(expr.calls_python for expr in child.expressions):
                return passed.over([result]) if result else passed
    if found := _postponed(node, position):
        return found
    if isinstance(child, Join | SidedJoin | Limit | Filter | Window):
        for raised in filter(None, (_lifted(child, inner) for inner in range(len(child.inputs)))):
            above = node.over([*node.inputs[:position], raised, *node.inputs[position + 1 :]])
            return (isinstance(above, Join | SidedJoin) and _passed(above, position)) or _postponed(above, position)
    return None


def _passed(node: Join | SidedJoin, position: int) -> Node | None:
    """A join below one input's filter or projection, where it needs no value that can raise."""
    start, child = node.offsets[position], node.inputs[position]
    if not _keeps_values(node, position) or any(expr.can_raise for expr in node.expressions):
        return None
    if isinstance(node, SidedJoin) and node.kind == "single":
        return None
    inputs = [*node.inputs[:position], child.inputs[0], *node.inputs[position + 1 :]]
    own = [shift(expr, start) for expr in child.expressions]
    if isinstance(child, Filter):
        return Filter(node.over(inputs), tuple(own))

    def around(columns: tuple[Expr, ...]) -> list[Expr]:
        rest = [shift(value, inputs[position].width - child.width) for value in columns[start + child.width :]]
        return [*columns[:start], *own, *rest]

    values = around(Join(node.inputs).columns)
    below = node.over(inputs, lambda expr: substitute(expr, values))
    return None if any(expr.can_raise for expr in below.expressions) else Project(below, tuple(around(node.columns)))


@choice("swap", Join, SidedJoin, Limit, Filter, Window)
def call_function_after_rows_are_dropped(node: Node) -> Iterator[Node]:
    """Call a Python function after the joins, filters and limits that discard rows.

    The function then sees only rows that it saw before, so it raises no new error.
    """
    if isinstance(node, Join):
        late, early = partition(node.conditions, lambda condition: condition.calls_python)
        if late:
            yield filtered(replace(node, conditions=tuple(early)), late)
    yield from filter(None, (_lifted(node, position) for position in range(len(node.inputs))))
