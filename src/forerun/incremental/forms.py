"""The forms in which a node can be stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from forerun.incremental import groups
from forerun.optimize.rules.aggregates import finer_parts, rolled_up
from forerun.optimize.rules.optional_side import split_at_optional_side
from forerun.plan.expressions import cast
from forerun.plan.measures import combine, partials
from forerun.plan.nodes import (
    Aggregate,
    Node,
    projected,
)
from forerun.plan.traverse import stamp
from forerun.plan.types import equal_means_same

OPTIONAL_SIDE = "optional side"


class Form(NamedTuple):
    """One way to keep a node: what is stored, and the node given where that is."""

    name: str
    stored: Node
    read: Callable[[Node], Node]


def totals_of(node: Aggregate, counted: bool) -> Form | None:
    """Sums and counts, to which a delta's own can be added."""
    if (needs := finer_parts(node.measures)) is None or (node.groupings and not node.sets):
        return None
    keys = tuple(dict.fromkeys([*node.keys, *needs[0]]))
    finer = Aggregate(node.input, keys, tuple(groups.with_counts(needs[1]) if counted else needs[1]), step=node.step)
    known, parts = (
        dict(zip(keys, finer.columns, strict=False)),
        dict(zip(finer.measures, finer.columns[len(keys) :], strict=True)),
    )
    if node.is_plain and all(map(partials, node.measures)):
        measures = [
            combine(m, [parts[p] for p in partials(m) or ()], lambda one: cast(one.args[0], one.type))
            for m in node.measures
        ]
        values = [*(known[key] for key in node.keys), *measures]
        return Form(f"totals {counted}", finer, lambda leaf: projected(leaf, values)) if finer.width else None
    if (
        not finer.width
        or not all(equal_means_same(key.type) for key in needs[0])
        or not rolled_up(node, finer, known, parts)
    ):
        return None
    return Form(f"totals {counted}", finer, lambda leaf: rolled_up(node, leaf, known, parts) or leaf)


def _optional_side_of(node: Aggregate) -> Form | None:
    """Totals by the key of a left join. They tell which rows had a match, which would take a scan of all the rows."""
    if not (split := split_at_optional_side(node)) or not split.rest(early := split.early):
        return None
    counted = replace(early, measures=tuple(groups.with_counts(early.measures)))
    return Form(OPTIONAL_SIDE, counted, lambda leaf: stamp(split.rest(leaf) or leaf, node.step))


def forms_of(node: Node) -> dict[str, Form]:
    found = []
    if isinstance(node, Aggregate):
        found = [_optional_side_of(node), totals_of(node, counted=False), totals_of(node, counted=True)]
    return {form.name: form for form in (*found, Form("rows", node, lambda leaf: leaf)) if form}


def can_compare(node: Node) -> bool:
    """Whether a table would hold the rows of `node` as they are, and tell any two apart."""
    return bool(node.width) and not any("COLLATE" in type or "NULL" in type for type in node.types)
