"""Bringing one stored relation up to date: by its delta, or by recomputing it, whichever is cheaper."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import duckdb

from forerun.incremental.costs import Costs
from forerun.incremental.deltas import Change, Delta, Recompute, netted, over_leaves, picked, pinned
from forerun.incremental.derive import Deriver, Update
from forerun.incremental.layout import FEW_ROWS
from forerun.incremental.narrowing import Narrower
from forerun.incremental.normal import Normalizer
from forerun.plan.foreign import runs_python
from forerun.plan.moves import LOCAL
from forerun.plan.nodes import Node, Opaque, Scan
from forerun.plan.traverse import walk
from forerun.run.increments.source_changes import SourceChanges
from forerun.store.ledger import PREVIOUS, Basis, Published, own_name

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
    is_state: bool = False
    home: str = LOCAL
    """The engine on which its table is to be."""
    strategy: str = "eager"
    why: str = ""
    """Why it is kept, and by that strategy."""

    def since(self, basis: Basis) -> Change:
        """Its change, for a reader that was made from `basis`."""
        if not (self.record and self.stored and self.record.generation in basis.generations):
            raise Recompute(f"{own_name(self.label)} is new, or has changed in a run without this")
        new = pinned(self.new)
        delta = self.update.delta if self.update else netted(Delta(new, self.stored))
        return Change(self.names, self.stored, self.new if self.update else new, delta, self.share)


class Updater:
    """`kept` holds the outputs and states that are settled, by the relation under which definitions read them."""

    def __init__(self, sources: SourceChanges, normalizer: Normalizer, costs: Costs, forced: bool) -> None:
        self.kept: dict[str, Kept] = {}
        self.sources, self.normalizer, self._costs, self._forced = sources, normalizer, costs, forced
        self._narrower = Narrower(sources)
        self._recomputed: dict[str, Node] = {}

    def recomputed(self, definition: Node) -> Node:
        def leaf(scan: Scan) -> Node:
            return picked(kept.new, kept.names, scan) if (kept := self.kept.get(scan.relation)) else scan

        return over_leaves(definition, leaf, self._recomputed)

    def basis(self, plan: str, definition: Node, views: Sequence[Kept | Published]) -> Basis:
        leaves = leaves_of(definition)
        sources = dict(filter(None, map(self.sources.current, leaves)))
        read = [self.kept[scan.relation] for scan in leaves if scan.relation in self.kept]
        bases = filter(None, (each.basis for each in (*views, *(kept for kept in read if kept.is_state))))
        states = {key for basis in bases for key in (basis.plan, *basis.states)}
        return Basis(plan, sources, sorted({each.generation for each in (*read, *views)}), sorted(states))

    def _change_of(self, scan: Scan, basis: Basis) -> Change:
        if kept := self.kept.get(scan.relation):
            return kept.since(basis)
        if source := self.sources.current(scan):
            return self.sources.since(scan, basis.sources.get(source[0]))
        if scan.label.startswith(PREVIOUS):
            raise Recompute(f"it reads {scan.label}")
        raise Recompute(f"{scan.label} is computed ahead of the plan in every run")

    def is_current(self, definition: Node, basis: Basis) -> bool:
        def is_as_it_was(scan: Scan) -> bool:
            if source := self.sources.current(scan):
                return basis.sources.get(source[0]) == source[1]
            return scan.relation in self.kept and self.kept[scan.relation].generation in basis.generations

        return all(map(is_as_it_was, leaves_of(definition)))

    def maintain(self, kept: Kept, definition: Node, was: Node, rewrite: Callable[[Node], Node] | None) -> None:
        """Changes `kept` from being recomputed to being maintained, or notes why not."""
        try:
            self._maintain(kept, definition, was, rewrite or (lambda node: node))
        except Recompute as reason:
            kept.reason = str(reason)
        except duckdb.Error:  # recomputing will say what is wrong with a damaged file
            kept.reason = "its delta could not be read"

    def _maintain(self, kept: Kept, definition: Node, was: Node, rewrite: Callable[[Node], Node]) -> None:
        assert kept.record and kept.record.basis and kept.stored
        basis, change_of = kept.record.basis, partial(self._change_of, basis=kept.record.basis)
        sizes = {scan: self._rows(scan) for scan in leaves_of(definition)}
        is_costly = self._forced or runs_python(definition)
        is_small = not is_costly and sum(max(rows, self.sources.bulk(s)) for s, rows in sizes.items()) < FEW_ROWS
        text = next((node for node in walk([definition]) if isinstance(node, Opaque)), None)
        if (kept.is_state or not is_small) and not text and definition == was and self.is_current(definition, basis):
            self.leave(kept)
            return
        if is_small or text:
            raise Recompute(f"step {text.step} runs as its text" if text and not is_small else "")
        shares = {scan: change.share for scan in sizes if (change := change_of(scan)).delta}
        if not is_costly and shares.get(largest := max(sizes, key=sizes.__getitem__), 0) > _MOST_CHANGED:
            raise Recompute(f"much of {largest.label} changed")
        update = Deriver(change_of, self._narrower, self.normalizer, rewrite).update(definition, was, kept.stored)
        if not update.delta:
            self.leave(kept)
            return
        share, costs = max(shares.values(), default=0), ""
        if not is_costly:
            normal = self.normalizer.normal(definition)
            rows, full = kept.record.rows, self.recomputed(normal)
            spread = self._costs.spread(update.delta, rows, max(sizes.values()))
            seconds = self._costs.compare(normal, full, update.delta.sides, share, spread, rows)
            share = max(share, spread)
            costs = "about {} against {} to recompute".format(*map(_seconds, seconds))
            if seconds[0] >= seconds[1]:
                raise Recompute(f"its delta would take {costs}")
        self._costs.taken(update.delta.sides)
        kept.action, kept.update, kept.new, kept.share = "change", update, update.new, share
        kept.reason, kept.is_incremental = update.method + f" ({costs})" * bool(costs), True

    def _rows(self, scan: Scan) -> int:
        kept = self.kept.get(scan.relation)
        return self.sources.rows(scan) if kept is None else kept.record.rows if kept.record else 0

    def leave(self, kept: Kept) -> None:
        assert kept.record and kept.stored
        kept.action, kept.new, kept.share, kept.generation = "keep", kept.stored, 0, kept.record.generation
        kept.update, kept.is_incremental = Update(Delta(), kept.stored, ""), True
        kept.reason = "no row that it reads has changed"
