"""The delta rules of operators that work on groups of rows: aggregates, windows, set operations and limits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from forerun.incremental.deltas import Change, Delta, Touched, keys_in, pinned, union, unless_negative
from forerun.incremental.narrowing import Narrower
from forerun.optimize.rules.aggregates import rolled_up
from forerun.plan import types
from forerun.plan.expressions import Column, Expr, Literal, call, test
from forerun.plan.measures import COUNT, Measure, partials
from forerun.plan.nodes import Aggregate, Node, Project, SetOperation, Window, filtered, projected
from forerun.plan.properties import leaves_choices

_ZERO = Literal(types.BIGINT, "0")


def _groups(node: Node) -> dict[Expr, int | None]:
    """The expressions by which `node` parts its input, and the column of its own that each is, if any."""
    found: dict[Expr, int | None] = {}
    match node:
        case Aggregate(keys=keys):
            found = {keys[index]: index for index in sorted(node.constant_keys)}
        case Window():
            ordered = sorted(node.partition, key=lambda key: key.key)
            found = {key: key.index if isinstance(key, Column) else None for key in ordered}
        case SetOperation():
            found = {value: index for index, value in enumerate(node.columns)}
    return {key: place for key, place in found.items() if key.columns}


def within_touched(node: Node, delta: Delta) -> Delta | None:
    """Where the delta holds whole groups already, the operator runs on it alone."""
    groups, columns = _groups(node), node.inputs[0].columns
    if not delta.touched or len(node.inputs) > 1 or not all(columns[i] in groups for i in delta.touched.columns):
        return None
    places = tuple(place for i in delta.touched.columns if (place := groups[columns[i]]) is not None)
    result = delta.map(lambda side: node.over([side]))
    return replace(
        result, touched=delta.touched._replace(columns=places), exact=delta.exact and not leaves_choices(node)
    )


def touched_keys(deltas: Sequence[tuple[Delta, Sequence[Expr]]], step: str) -> Node | None:
    """The distinct values that some keys have in their deltas."""
    found = keys_in(deltas)
    return found and pinned(Aggregate(found, found.columns, step=step))


def recomputed_groups(node: Node, inputs: Sequence[Change], narrower: Narrower) -> Delta:
    """The groups that the deltas touch, as they were and as they are. With no keys, all rows are one group."""
    groups = _groups(node)
    keys = [key for key in groups if not key.can_raise] or list(groups)
    if (values := touched_keys([(change.delta, keys) for change in inputs], node.step)) is None:
        return Delta()

    def of(snapshots: Sequence[Node]) -> Node:
        return node.over([narrower.restricted(snapshot, keys, values) for snapshot in snapshots])

    places = tuple(place for key in keys if (place := groups[key]) is not None)
    touched = Touched(places, values) if keys and len(places) == len(keys) else None
    return Delta(of([c.new for c in inputs]), of([c.old for c in inputs]), touched, not leaves_choices(node))


def with_counts(parts: Sequence[Measure]) -> list[Measure]:
    """`parts`, and the counts that tell when a retraction has emptied a group or left a sum with only NULLs."""
    return list(dict.fromkeys([*parts, *(_count_for(part) for part in parts if part.name == "sum"), COUNT]))


def _count_for(total: Measure) -> Measure:
    return replace(total, name="count", type=types.BIGINT)


def can_add(node: Aggregate) -> bool:
    return node.is_plain and all(partials(measure) == (measure,) for measure in node.measures)


def can_subtract(node: Aggregate) -> bool:
    """Never floats: 1e16 + 1 - 1e16 is 0, and NaN stays."""
    is_exact = all(m.name in ("count", "count_star", "sum") and m.is_repeatable for m in node.measures)
    return can_add(node) and is_exact and set(with_counts(node.measures)) <= set(node.measures)


def added_to_totals(
    node: Aggregate, stored: Node, below: Delta, of: Callable[[Node], Node], narrower: Narrower
) -> Delta:
    """The stored totals of the touched groups, and those with the totals `of` the delta added and subtracted."""
    keys, measures = stored.columns[: len(node.keys)], stored.columns[len(node.keys) :]
    negated = [*keys, *(call("-", measure.type, measure) for measure in measures)]
    found = union([below.plus and of(below.plus), below.minus and Project(of(below.minus), tuple(negated))])
    if found is None:
        return Delta()
    values = projected(totals := pinned(found), keys)
    before = pinned(narrower.restricted(stored, keys, values))
    known, places = dict(zip(node.keys, keys, strict=True)), dict(zip(node.measures, measures, strict=True))
    after = rolled_up(node, SetOperation("union all", (before, totals)), known, places)
    assert after
    if below.minus:

        def unless_empty(measure: Measure, value: Expr) -> Expr:
            has_values = test(">", places[_count_for(measure)], _ZERO)
            return call("case", value.type, has_values, value, Literal(value.type, None))

        after = filtered(after, [test(">", unless_negative(places[COUNT]), _ZERO)] if keys else [])
        after = projected(after, [*keys, *(unless_empty(m, v) if m.name == "sum" else v for m, v in places.items())])
    return Delta(pinned(after), before, Touched(tuple(range(len(keys))), values) if keys else None)
