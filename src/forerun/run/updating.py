"""Bringing one stored relation up to date: by its delta, or by recomputing it, whichever is cheaper."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import duckdb

from forerun.incremental.costs import Costs
from forerun.incremental.deltas import Change, Delta, Recompute, netted, over_leaves, picked, pinned
from forerun.incremental.derive import Deriver, Update
from forerun.incremental.narrowing import Narrower
from forerun.incremental.normal import Normalizer
from forerun.plan.nodes import Node, Scan
from forerun.plan.traverse import walk
from forerun.run.source_changes import SourceChanges
from forerun.store.ledger import Basis, Published

_MOST_CHANGED = 0.3


def new_generation() -> str:
    return os.urandom(8).hex()


def leaves_of(node: Node) -> list[Scan]:
    return [each for each in walk([node]) if isinstance(each, Scan)]


def _seconds(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


@dataclass(eq=False)
class Kept:
    """An output or a state, and what this run does to it."""

    label: str
    names: list[str]
    record: Published | None
    stored: Node | None
    """Its rows as they were."""
    new: Node
    action: Literal["keep", "change", "replace"] = "replace"
    update: Update | None = None
    """Where it is maintained, not recomputed."""
    share: float = 1
    reason: str = ""
    is_incremental: bool = False
    basis: Basis | None = None
    generation: str = field(default_factory=new_generation)
    strategy: str = "eager"

    def since(self, basis: Basis) -> Change:
        """Its change, for a reader that was made from `basis`."""
        if not (self.record and self.stored and self.record.generation in basis.generations):
            raise Recompute(f"{self.label} is new, or has changed in a run without this")
        new = pinned(self.new)
        delta = self.update.delta if self.update else netted(Delta(new, self.stored))
        return Change(self.names, self.stored, self.new if self.update else new, delta, self.share)


class Updater:
    """`kept` holds the outputs and states that are settled, by the relation under which definitions read them."""

    def __init__(self, sources: SourceChanges, normalizer: Normalizer, costs: Costs, forced: bool) -> None:
        self.kept: dict[str, Kept] = {}
        self._sources, self._normalizer, self._costs, self._forced = sources, normalizer, costs, forced
        self._narrower = Narrower(sources)
        self._recomputed: dict[str, Node] = {}

    def recomputed(self, definition: Node) -> Node:
        def leaf(scan: Scan) -> Node:
            return picked(kept.new, kept.names, scan) if (kept := self.kept.get(scan.relation)) else scan

        return over_leaves(definition, leaf, self._recomputed)

    def basis(self, plan: str, definition: Node, views: list[Kept], rows: int = 0) -> Basis:
        leaves = leaves_of(definition)
        sources = {data.name: self._sources.version(data) for data in filter(None, map(self._sources.data, leaves))}
        below = [*(self.kept[scan.relation] for scan in leaves if scan.relation in self.kept), *views]
        states = {
            key
            for kept in below
            if kept.basis and kept.label.startswith("state")
            for key in (kept.basis.plan, *kept.basis.states)
        }
        return Basis(plan, sources, sorted({kept.generation for kept in below}), sorted(states), rows)

    def _change_of(self, scan: Scan, basis: Basis) -> Change:
        if kept := self.kept.get(scan.relation):
            return kept.since(basis)
        if data := self._sources.data(scan):
            return self._sources.since(scan, data, basis.sources.get(data.name))
        raise Recompute(f"{scan.label} is computed ahead of the plan in every run")

    def is_current(self, definition: Node, basis: Basis) -> bool:
        def is_as_it_was(scan: Scan) -> bool:
            if data := self._sources.data(scan):
                return basis.sources.get(data.name) == self._sources.version(data)
            return scan.relation in self.kept and self.kept[scan.relation].generation in basis.generations

        return all(map(is_as_it_was, leaves_of(definition)))

    def maintain(self, kept: Kept, definition: Node, was: Node, rewrite: Callable[[Node], Node]) -> None:
        """Changes `kept` from being recomputed to being maintained, or notes why not."""
        assert kept.record and kept.record.basis and kept.stored
        basis = kept.record.basis
        if definition == was and self.is_current(definition, basis):
            return self.leave(kept)
        try:
            changes: Mapping[Scan, Change] = {scan: self._change_of(scan, basis) for scan in leaves_of(definition)}
            share = max((change.share for change in changes.values() if change.delta), default=0)
            if not self._forced and (most := self._most_changed(changes)):
                raise Recompute(f"much of {most} changed")
            deriver = Deriver(lambda scan: self._change_of(scan, basis), self._narrower, self._normalizer, rewrite)
            update = deriver.update(definition, was, kept.stored)
            if not update.delta:
                return self.leave(kept)
            normal = self._normalizer.normal(definition)
            seconds = self._costs.compare(normal, self.recomputed(normal), update.delta.sides, share, kept.record.rows)
            costs = "about {} against {} to recompute".format(*map(_seconds, seconds))
            if not self._forced and seconds[0] >= seconds[1]:
                raise Recompute(f"its delta would take {costs}")
        except (Recompute, duckdb.Error) as reason:  # recomputing will say what is wrong with a damaged file
            kept.reason = str(reason) if isinstance(reason, Recompute) else "its delta could not be read"
            return None
        self._costs.taken(update.delta.sides)
        kept.action, kept.update, kept.new, kept.share = "change", update, update.new, share
        kept.reason, kept.is_incremental = update.method + f" ({costs})" * (not self._forced), True
        return None

    def _most_changed(self, changes: Mapping[Scan, Change]) -> str:
        """The largest input, if no delta plan could win."""
        sizes = {
            scan: kept.record.rows
            if (kept := self.kept.get(scan.relation)) and kept.record
            else self._sources.rows(scan)
            for scan in changes
        }
        largest = max(sizes, key=sizes.__getitem__, default=None)
        return largest.label if largest and changes[largest].share > _MOST_CHANGED else ""

    def leave(self, kept: Kept) -> None:
        assert kept.record and kept.stored
        kept.action, kept.new, kept.share, kept.generation = "keep", kept.stored, 0, kept.record.generation
        kept.update, kept.is_incremental = Update(Delta(), kept.stored, ""), True
        kept.reason = "no row that it reads has changed"
