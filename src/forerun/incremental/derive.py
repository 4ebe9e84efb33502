"""The delta of a stored relation, from the deltas of what its definition reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from forerun.incremental import foreign, groups, joins
from forerun.incremental.deltas import Change, Delta, Recompute, added, applied, over_leaves, picked, pinned, union
from forerun.incremental.narrowing import Narrower
from forerun.incremental.normal import Normalizer
from forerun.plan import functions
from forerun.plan.expressions import TRUE, Column, all_of, shift, test
from forerun.plan.foreign import Apply, Foreign, Linear
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Scan,
    SetOperation,
    SidedJoin,
    Unnest,
    Window,
    filtered,
)
from forerun.plan.properties import leaves_choices, properties

_CLOCK = "the clock changes more than a filter"
_UNREPEATABLE = "an average, a sum of floats or a pick among tied rows may not give the same again"


class Update(NamedTuple):
    """How a stored relation becomes the new one."""

    delta: Delta
    new: Node
    method: str


class Deriver:
    """`change_of` answers for a scan of a definition. Each rule also gets a node as it `was` under an earlier clock."""

    def __init__(
        self,
        change_of: Callable[[Scan], Change],
        narrower: Narrower,
        normalizer: Normalizer,
        rewrite: Callable[[Node], Node],
    ) -> None:
        self._change_of, self._narrower, self._normalizer, self._rewrite = change_of, narrower, normalizer, rewrite
        self._deltas: dict[tuple[Node, Node], Delta] = {}
        self._old: dict[str, Node] = {}
        self._new: dict[str, Node] = {}

    def update(self, node: Node, was: Node, stored: Node) -> Update:
        """`stored` holds the rows of `was`. Raises `Recompute` where no rule does better than that."""
        if isinstance(node, Aggregate) and groups.can_add(node) and _is_same_operator(node, was):
            (rows, of), (earlier, of_earlier) = self._normalizer.linear(node), self._normalizer.linear(was)
            if _is_same_operator(of(rows), of_earlier(earlier)):
                below = self._delta(self._rewrite(rows), self._rewrite(earlier))
                if below.exact and (not below.minus or groups.can_subtract(node)):
                    delta = groups.added_to_totals(node, stored, below, of, self._narrower)
                    return self._keyed(stored, delta, "the delta's totals are added to the stored ones")
        node, was = (self._rewrite(self._normalizer.normal(each)) for each in (node, was))
        if isinstance(node, Linear) and node.is_sum and _is_same_operator(node, was):
            if below := self._delta(node.inputs[0], was.inputs[0]):
                new = foreign.with_sums_of(node, stored, below)
                return Update(Delta(new, stored), new, "the delta's sums are added to the stored ones")
        if isinstance(node, Limit) and not node.offset and _is_same_operator(node, was):
            below = self._delta(node.input, was.inputs[0])
            if below.plus and not below.minus:
                new = pinned(node.over([SetOperation("union all", (stored, below.plus))]))
                return Update(Delta(new, stored), new, "new rows compete with the stored top rows")
        delta = self._delta(node, was)
        if delta.touched:
            rows = self._narrower.restricted(
                stored, [stored.columns[i] for i in delta.touched.columns], delta.touched.keys
            )
            delta = Delta(delta.plus and pinned(delta.plus), rows, delta.touched)
            return self._keyed(stored, delta, "the keys that the delta touches are recomputed")
        if delta and _is_one_group(node):
            raise Recompute("all its rows depend on all the rows that it reads")
        if not delta.exact:
            raise Recompute(_UNREPEATABLE)
        delta = delta.map(pinned)
        return Update(
            delta, applied(stored, delta), "rows are added and retracted" if delta.minus else "rows are added"
        )

    def _keyed(self, stored: Node, delta: Delta, method: str) -> Update:
        if not delta.touched:
            return Update(delta, delta.plus or stored, method)
        columns, keys = delta.touched
        same = [
            test(functions.SAME, stored.columns[i], shift(key, stored.width))
            for i, key in zip(columns, keys.columns, strict=True)
        ]
        others = SidedJoin("anti", stored, keys, tuple(same))
        return Update(delta, union([others, delta.plus]) or others, method)

    def _leaf(self, scan: Scan, version: str) -> Node:
        change = self._change_of(scan)
        return picked(getattr(change, version), change.names, scan)

    def _change(self, node: Node, was: Node) -> Change:
        """For an operator that reads the snapshots of an input too."""
        delta = self._delta(node, was)
        if not properties(node).repeatable:
            raise Recompute(_UNREPEATABLE)
        old = over_leaves(was, lambda scan: self._leaf(scan, "old"), self._old)
        return Change((), old, over_leaves(node, lambda scan: self._leaf(scan, "new"), self._new), delta)

    def _delta(self, node: Node, was: Node) -> Delta:
        if (node, was) not in self._deltas:
            delta = self._derive(node, was)
            self._deltas[node, was] = replace(delta, plus=union([delta.plus]), minus=union([delta.minus]))
        return self._deltas[node, was]

    def _derive(self, node: Node, was: Node) -> Delta:
        if not _is_same_operator(node, was):
            return self._moved_filter(node, was)
        if isinstance(node, Scan):
            change = self._change_of(node)
            return change.delta.map(lambda side: picked(side, change.names, node))
        pairs = list(zip(node.inputs, was.inputs, strict=True))
        below = [self._delta(*pair) for pair in pairs]
        if not any(below):
            return Delta()
        match node:
            case Filter() | Project() | Unnest():
                return _row_by_row(node, below[0])
            case Foreign() if node.is_row_by_row and not any(below[1:]):
                others = [self._change(*pair).new for pair in pairs[1:]]
                return replace(below[0].map(lambda side: node.over([side, *others])), exact=not below[0].minus)
            case Apply(traits=traits) if traits.partition:
                return foreign.recomputed_partitions(node, [self._change(*pair) for pair in pairs], self._narrower)
            case Foreign():
                raise Recompute(foreign.needs_all(node))
            case SetOperation("union all"):
                return replace(added(below), exact=all(delta.exact for delta in below))
            case Aggregate() | Window() if found := groups.within_touched(node, below[0]):
                return found
        return self._from_snapshots(node, [self._change(*pair) for pair in pairs])

    def _from_snapshots(self, node: Node, inputs: Sequence[Change]) -> Delta:
        if isinstance(node, Join):
            return joins.inner_join(node, inputs, self._narrower)
        if not isinstance(node, SidedJoin):
            return groups.recomputed_groups(node, inputs, self._narrower)
        if leaves_choices(node):  # an ASOF join may pick any of the rows that tie
            if inputs[1].delta or inputs[0].delta.minus:
                raise Recompute(_UNREPEATABLE)
            return inputs[0].delta.map(lambda rows: node.over([rows, inputs[1].new]))
        return joins.sided_join(node, inputs[0], inputs[1], self._narrower)

    def _moved_filter(self, node: Node, was: Node) -> Delta:
        """As time passes, old rows come into a filter that reads the clock, and others leave it."""
        if not (isinstance(node, Filter) and isinstance(was, Filter) and node.types == was.types):
            raise Recompute(_CLOCK)
        below = self._change(node.input, was.input)

        def only(passes: Filter, fails: Filter) -> Node:
            lost = [condition for condition in fails.conditions if condition not in passes.conditions]
            return filtered(passes.over([below.old]), [test(functions.DIFFERENT, all_of(lost), TRUE)])

        return added([below.delta.map(lambda side: node.over([side])), Delta(only(node, was), only(was, node))])


def _is_same_operator(node: Node, was: Node) -> bool:
    if node == was:
        return True
    if type(node) is not type(was) or [n.types for n in node.inputs] != [n.types for n in was.inputs]:
        return False
    return bool(node.inputs) and was.over(node.inputs) == node


def _is_one_group(node: Node) -> bool:
    while isinstance(node, Filter | Project):
        node = node.input
    return (
        isinstance(node, Limit)
        or (isinstance(node, Aggregate) and not node.constant_keys)
        or (isinstance(node, Window) and not node.partition)
    )


def _row_by_row(node: Node, delta: Delta) -> Delta:
    result = delta.map(lambda side: node.over([side]))
    if delta.touched and isinstance(node, Project):
        places = {value.index: place for place, value in enumerate(node.values) if isinstance(value, Column)}
        if not places.keys() >= set(delta.touched.columns):
            return result
        return replace(result, touched=delta.touched._replace(columns=tuple(places[i] for i in delta.touched.columns)))
    return replace(result, touched=delta.touched)
