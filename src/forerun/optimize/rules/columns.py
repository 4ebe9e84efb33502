"""Dropping the columns that nothing reads, and the work that only they needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from forerun.optimize.rule import rule
from forerun.plan.expressions import Expr, column, columns_in, shift, substitute
from forerun.plan.foreign import Apply, Foreign, positions
from forerun.plan.moves import Move
from forerun.plan.nodes import (
    Aggregate,
    Node,
    Opaque,
    Project,
    Scan,
    SetOperation,
    Shared,
    SidedJoin,
    Values,
    Window,
    projected,
)
from forerun.plan.properties import matches_once

Narrowed = tuple[Node, Mapping[int, Expr]]
"""A node, and where in it the needed columns of the node that it replaces are."""


def _packed(node: Node, kept: Iterable[int]) -> Narrowed:
    return node, dict(zip(kept, node.columns, strict=True))


class Pruner:
    """Notes in `used` which columns of each shared node were needed. `can_drop` is asked about an unread left join."""

    def __init__(self, can_drop: Callable[[SidedJoin], bool] = lambda join: False) -> None:
        self._can_drop = can_drop
        self.used: dict[Shared, set[int]] = defaultdict(set)
        self._narrowed: dict[tuple[Node, frozenset[int]], Narrowed] = {}

    def exactly(self, node: Node, needed: Iterable[int]) -> Node:
        """The columns `needed` of `node`, in that order."""
        chosen = list(needed)
        narrow, places = self._narrow(node, frozenset(chosen))
        return projected(narrow, [places[index] for index in chosen])

    def whole(self, node: Node) -> Node:
        return self.exactly(node, range(node.width))

    def _narrow(self, node: Node, needed: frozenset[int]) -> Narrowed:
        if (node, needed) not in self._narrowed:
            narrow, places = self._derive(node, needed)
            self._narrowed[node, needed] = node if narrow == node else narrow, places
        return self._narrowed[node, needed]

    def _derive(self, node: Node, needed: frozenset[int]) -> Narrowed:
        kept = sorted(needed)
        match node:
            case Shared():
                self.used[node] |= needed
                return _packed(node, range(node.width))
            case Scan(schema=schema):
                return _packed(replace(node, schema=tuple(schema[index] for index in kept)), kept)
            case Values(rows, types):
                rows = tuple(tuple(row[index] for index in kept) for row in rows)
                return _packed(replace(node, rows=rows, row_types=tuple(types[index] for index in kept)), kept)
            case SetOperation("union all", parts):
                return _packed(node.over([self.exactly(part, kept) for part in parts]), kept)
            case Apply(traits=traits) if traits.reads is not None and len(node.outputs) == 1:
                return self._narrow_operator(node, needed)
            case Move(input) if not isinstance(input, Foreign):
                return _packed(node.over([self.exactly(input, kept or [0])]), kept or [0])
            case Opaque() | Foreign() | Move() | SetOperation():
                return _packed(node.over([self.whole(child) for child in node.inputs]), range(node.width))
            case Project(_, values):
                return _packed(self._over_narrow_inputs(replace(node, values=tuple(values[i] for i in kept)))[0], kept)
            case Aggregate(_, keys, measures):
                first, last = len(keys), len(keys) + len(measures)
                measured = [index for index in kept if first <= index < last]
                node = replace(node, measures=tuple(measures[index - first] for index in measured))
                kept = [*range(first), *measured, *range(last, last + len(node.groupings))]
                return _packed(self._over_narrow_inputs(node)[0], kept)
            case Window(input) if max(needed, default=-1) < input.width:
                return self._narrow(input, needed)
            case SidedJoin(kind, left) if needed <= node.left_columns and (
                kind in ("mark", "asof left") or (kind == "left" and (matches_once(node, 1) or self._can_drop(node)))
            ):  # a join whose columns are unused still repeats rows, unless it matches once
                return self._narrow(left, needed)
        one_sided = isinstance(node, SidedJoin) and node.kind in ("semi", "anti", "mark")
        passed = node.inputs[0].width if one_sided else node.offsets[-1]
        added = list(range(passed, node.width))
        if isinstance(node, Window):
            added = [index for index in added if index in needed]
            node = replace(node, calls=tuple(node.calls[index - passed] for index in added))
        narrow, places = self._over_narrow_inputs(node, [index for index in kept if index < passed])
        own = {old: column(new, narrow.types[new]) for new, old in enumerate(added, narrow.width - len(added))}
        return narrow, {index: places[index] if index < passed else own[index] for index in kept}

    def _narrow_operator(self, node: Apply, needed: frozenset[int]) -> Narrowed:
        """A column that it does not read goes in only to come out."""
        traits, own = node.traits, dict(enumerate(node.outputs[0], node.start(0)))
        used = [*(traits.reads or ()), *(traits.generates or ()), *traits.partition, *traits.order]
        used += [name for index, (name, _) in own.items() if index in needed]
        kept = [sorted(set(positions(names, used))) or [0] for names in node.names]
        names = tuple(tuple(had[index] for index in some) for had, some in zip(node.names, kept, strict=True))
        gone = {name for had in node.names for name in had}.difference(*names)
        own = {index: column for index, column in own.items() if column[0] not in gone}
        inputs = tuple(map(self.exactly, node.inputs, kept))
        narrow = replace(node, sources=inputs, names=names, outputs=(tuple(own.values()),))
        return _packed(narrow, [*range(node.start(0)), *own])

    def _over_narrow_inputs(self, node: Node, passed: Iterable[int] = ()) -> Narrowed:
        needed = columns_in(node.expressions).union(passed)
        inputs: list[Node] = []
        places: dict[int, Expr] = {}
        for child, start in zip(node.inputs, node.offsets, strict=False):
            narrow, found = self._narrow(child, frozenset(i - start for i in needed if 0 <= i - start < child.width))
            now = sum(earlier.width for earlier in inputs)
            places |= {start + index: shift(value, now) for index, value in found.items()}
            inputs.append(narrow)
        if tuple(inputs) == node.inputs:
            return node, places
        return node.over(inputs, lambda expr: substitute(expr, places)), places


@rule("swap")
def prune_columns(node: Node, pruner: Pruner) -> Node:
    """Read and compute only the columns that something needs."""
    return pruner.whole(node)
