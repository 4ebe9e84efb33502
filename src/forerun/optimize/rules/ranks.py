"""Keeping the first ranks of each partition without sorting the rest."""

from __future__ import annotations

from collections.abc import Iterator

from forerun.optimize.rule import choice
from forerun.plan import functions, types
from forerun.plan.expressions import TRUE, Call, Column, Expr, Literal, call, shift, test, whole_number
from forerun.plan.measures import Measure
from forerun.plan.nodes import Aggregate, Filter, Join, Node, Window, projected
from forerun.plan.properties import properties

_MOST_RANKS = 1000
"""An aggregate reserves room for so many values in each group."""


def _last_rank(condition: Expr, window: Window) -> int | None:
    """How many rows of a partition, ties apart, `condition` can keep. A dense rank tells that only for the first."""
    match condition:
        case Call("<" | "<=" | "=" as name, (Column(index), bound)) if index >= window.input.width:
            if (number := whole_number(bound)) is not None:
                last = number - (name == "<")
                is_dense = window.calls[index - window.input.width].function.name == "dense_rank"
                return last if 1 <= last <= (1 if is_dense else _MOST_RANKS) else None
    return None


def _ranks_alike(window: Window) -> bool:
    """Whether a row's values follow from the rows up to it in one order. DuckDB sees to a lone `row_number`."""
    names = [each.function.name for each in window.calls]
    return (
        len({(frozenset(each.partition), each.order[:1]) for each in window.calls}) == 1
        and all(each.order and not each.function.order for each in window.calls)
        and set(names) <= {"rank", "dense_rank", "row_number"}
        and names != ["row_number"]
    )


@choice("decompose", Filter)
def drop_rows_below_top_ranks(node: Filter) -> Iterator[Node]:
    """Find the value at the last rank that a filter keeps, and rank only the rows that reach it.

    A partition with too few values has no such value and keeps all its rows. So do NULLs, wherever they sort.
    """
    if not (isinstance(window := node.input, Window) and _ranks_alike(window)):
        return
    rows, partition, (value, descending, _) = window.input, window.calls[0].partition, window.calls[0].order[0]
    last = min(filter(None, (_last_rank(condition, window) for condition in node.conditions)), default=0)
    if not (last and value.columns and properties(rows).repeatable) or _is_cut(rows):
        return
    if any(expr.can_raise or not types.equal_means_same(expr.type) for expr in partition):
        return
    if value.can_raise or not (types.equal_means_same(value.type) or value.type in types.FLOATS):
        return
    name, count = "max" if descending else "min", Literal(types.BIGINT, str(last))
    best = Measure(name, value.type, (value,)) if last == 1 else Measure(name, f"{value.type}[]", (value, count))
    tops = Aggregate(rows, partition, (best,))
    *keys, least = (shift(each, rows.width) for each in tops.columns)
    least = least if last == 1 else call("try", value.type, call("list_extract", value.type, least, count))
    same = [test(functions.SAME, mine, theirs) for mine, theirs in zip(partition, keys, strict=True)]
    reaches = test(functions.DIFFERENT, test("<" if descending else ">", value, least), TRUE)
    yield node.over([window.over([projected(Join((rows, tops), (*same, reaches)), rows.columns)])])


def _is_cut(rows: Node) -> bool:
    """Whether the rule has been here."""
    while len(rows.inputs) == 1 and rows.depth and not isinstance(rows, Aggregate | Window):
        rows = rows.inputs[0]
    return isinstance(rows, Join) and any(
        isinstance(c, Call) and c.name == functions.DIFFERENT and TRUE in c.args for c in rows.conditions
    )
