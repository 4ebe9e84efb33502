"""One node that covers several similar ones, and each of those as a reader of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from forerun.cost.model import expression_work
from forerun.optimize.readers import either
from forerun.optimize.rule import choice
from forerun.optimize.rules.aggregates import finer_parts, rolled_up
from forerun.optimize.rules.filters import holds_for_equals
from forerun.optimize.rules.grouping_keys import over_keys
from forerun.optimize.rules.joins import implied
from forerun.optimize.sharing.parts import Part
from forerun.plan import types
from forerun.plan.expressions import (
    TRUE,
    Call,
    Column,
    Expr,
    Literal,
    all_of,
    any_of,
    call,
    column,
    conjuncts,
    test,
)
from forerun.plan.measures import COUNT, Measure
from forerun.plan.nodes import Aggregate, Node, filtered, joined, projected

Selective = Callable[[Node, Expr], bool]
"""Whether a condition drops enough of a node's rows to be worth testing."""
_WORTH_STORING = 12
"""An expression of so much work is computed in the cover, where two readers want it."""


class Cover(NamedTuple):
    node: Node
    readers: Callable[[Node], Sequence[Node | None]]
    """Given the node that stores it, what each of the covered nodes becomes."""


def _union(parts: Sequence[Part], selective: Selective) -> tuple[Node, list[tuple[Expr, ...]]]:
    """The join that has the rows of all `parts`, and what each still has to test."""
    leaves, links = parts[0].signature
    common = [condition for condition in parts[0].filters if all(condition in part.filters for part in parts)]
    own = [tuple(condition for condition in part.filters if condition not in common) for part in parts]
    rows, anywhere = joined(leaves, (*links, *common)), any_of(map(all_of, own))
    # Leaf by leaf, as that is what can be tested before the join.
    tests = [implied(anywhere, parts[0].block.span(position)) for position in range(len(leaves))]
    tests = [c for c in either([conjuncts(tests)]) if selective(rows, c)]
    return joined(leaves, (*links, *common, *tests)), own


def _stored(exprs: Sequence[Expr], width: int, costly: set[Expr]) -> Iterator[Expr]:
    """The columns below `width`, and the costly calls, from which `exprs` are computed."""
    for expr in exprs:
        if expr in costly or (isinstance(expr, Column) and expr.index < width):
            yield expr
        elif isinstance(expr, Call):
            yield from _stored(expr.args, width, costly)


def _costly(exprs: Sequence[Expr], width: int) -> Iterator[Expr]:
    for expr in exprs:
        if isinstance(expr, Call) and expr.columns:
            if max(expr.columns) < width and not expr.can_raise and expression_work([expr]) >= _WORTH_STORING:
                yield expr
            yield from _costly(expr.args, width)


@choice("factorize")
def share_similar_parts(parts: Sequence[Part], selective: Selective) -> Cover:
    """Read and join once, under the union of several parts' filters and columns; each then applies its own filter."""
    rows, own = _union(parts, selective)
    wanted = [(*filters, *part.wanted) for part, filters in zip(parts, own, strict=True)]
    counts = Counter(expr for exprs in wanted for expr in set(_costly(exprs, rows.width)))
    costly = {expr for expr, count in counts.items() if count > 1}
    kept = sorted({expr for exprs in wanted for expr in _stored(exprs, rows.width, costly)}, key=lambda expr: expr.key)

    def readers(stored: Node) -> list[Node]:
        places = dict(zip(kept, stored.columns, strict=True))
        return [part.over(stored, places, filters) for part, filters in zip(parts, own, strict=True)]

    return Cover(projected(rows, kept), readers)


def _restricted(measure: Measure, condition: Expr) -> Measure:
    """`measure` over the rows that pass `condition`. DuckDB computes the arguments of the others too."""

    def guarded(expr: Expr) -> Expr:
        return call("case", expr.type, condition, expr, Literal(expr.type, None)) if expr.can_raise else expr

    safe = measure.map(guarded)
    return replace(safe, where=all_of([condition, safe.where]))


class _Member:
    """One of the aggregates that a finer one covers, written over the join that they all read."""

    def __init__(self, node: Aggregate, filters: Sequence[Expr], keys: Sequence[Expr]) -> None:
        self.node = node
        self.is_exact = node.is_plain and set(node.keys) == set(keys)
        known = {key: column(index, key.type) for index, key in enumerate(keys)}
        on_keys = {c: found for c in filters if c.columns and (found := over_keys(c, known))}
        self.after = [c for c in on_keys.values() if holds_for_equals(c, [key.type for key in keys])]
        self.during = all_of(c for c in filters if on_keys.get(c) not in self.after)
        needs = finer_parts(node.measures)
        self.parts = list(node.measures) if self.is_exact else needs[1] if needs else []
        # A group must not appear for this reader only because another reader has rows in it.
        self.guard = [COUNT] if self.during != TRUE and keys else []

    @property
    def measures(self) -> list[Measure]:
        return [_restricted(measure, self.during) for measure in (*self.parts, *self.guard)]

    def reader(self, finer: Aggregate, stored: Node) -> Node | None:
        known = dict(zip(finer.keys, stored.columns, strict=False))
        places = dict(zip(finer.measures, stored.columns[len(known) :], strict=True))
        found = [places[measure] for measure in self.measures]
        has_rows = [test(">", count, Literal(types.BIGINT, "0")) for count in found[len(self.parts) :]]
        rows = filtered(stored, [*self.after, *has_rows])
        if self.is_exact:
            return projected(rows, [*(known[key] for key in self.node.keys), *found[: len(self.parts)]])
        return rolled_up(self.node, rows, known, dict(zip(self.parts, found, strict=False)))


@choice("factorize")
def share_finer_aggregate(nodes: Sequence[Aggregate], parts: Sequence[Part], selective: Selective) -> Iterator[Cover]:
    """Compute aggregates that differ in keys, measures or filters from one finer aggregate."""
    rows, own = _union(parts, selective)
    flat = [node.over([rows], part.lowered) for node, part in zip(nodes, parts, strict=True)]
    named = list(dict.fromkeys(key for node in flat for key in node.keys))
    tested = [key for filters in own for key in _stored(filters, rows.width, set())]
    for extra in ([], tested) if not set(tested) <= set(named) else ([],):
        keys = list(dict.fromkeys([*named, *extra]))
        if not all(node.is_plain and set(node.keys) == set(keys) for node in flat):
            needs = [finer_parts(node.measures) for node in flat]
            keys = list(dict.fromkeys([*keys, *(key for found in needs if found for key in found[0])]))
            if not all(types.equal_means_same(key.type) for key in keys):
                continue
        members = [_Member(node, filters, keys) for node, filters in zip(flat, own, strict=True)]
        measures = tuple(dict.fromkeys(measure for member in members for measure in member.measures))
        if (keys or measures) and not (any(own) and any(key.can_raise for key in keys)):
            yield _finer_cover(Aggregate(rows, tuple(keys), measures), members)


def _finer_cover(finer: Aggregate, members: Sequence[_Member]) -> Cover:
    return Cover(finer, lambda stored: [member.reader(finer, stored) for member in members])
