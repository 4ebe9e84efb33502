"""Bringing the states below a definition up to date, and the targets that do so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec import structs

from forerun.incremental.deltas import netted, signed
from forerun.incremental.derive import Update
from forerun.incremental.layout import FEW_ROWS, Layout, State
from forerun.plan.moves import LOCAL
from forerun.plan.nodes import Aggregate, Node, Opaque, Query, Scan, Unnest
from forerun.plan.traverse import stamp, walk
from forerun.run.increments.updating import Kept, Updater, leaves_of
from forerun.run.lifting import Lifter
from forerun.run.planning import STATE, Target
from forerun.sql.generate import numbered
from forerun.store import cold
from forerun.store.cache import key_of
from forerun.store.ledger import Published, own_name

_QUICKER_WHOLE_ROWS = 10_000
"""To write a state of so few rows anew takes less time than the statements that change it in place.

Under --incremental every state is changed in place.
"""


@dataclass
class Work:
    """What one workflow has to compute, and what becomes of each output and state, by the key of its target."""

    lifter: Lifter
    targets: list[Target] = field(default_factory=list)
    kept: dict[str, Kept] = field(default_factory=dict)

    def home_of(self, state: Node) -> str:
        """A state stays on a cluster that holds an output of the workflow and all that the state is made from."""
        context, workflow = self.lifter.relations.context, self.lifter.workflow
        holders = set(map(self.lifter.relations.holder, leaves_of(state))) if self.lifter.relations.remote else set()
        engine = holders.pop() if len(holders) == 1 else LOCAL
        if engine == LOCAL or not all(map(context.engines[engine].dialect.holds, state.types)):
            return LOCAL
        return engine if any(context.home(workflow, key) == engine for key in workflow.outputs) else LOCAL

    def would_leave_home(self, kept: Kept) -> bool:
        """Whether its delta has to be netted or retracted in a way that only DuckDB can run."""
        if kept.home == LOCAL or kept.action != "change":
            return False
        dialect = self.lifter.relations.context.engines[kept.home].dialect
        return any(isinstance(node, Aggregate | Unnest) and not dialect.supports(node) for node in walk([kept.new]))

    def add(self, key: str, kept: Kept, query: Query, is_rewritten: bool) -> None:
        """`query` gives all its new rows. A table that has lost as many rows as it holds is compacted."""
        is_holed = kept.record and kept.record.deleted > max(FEW_ROWS, kept.record.rows)
        is_away = kept.home != LOCAL or bool(kept.record and kept.record.away)
        if kept.action == "change" and (is_rewritten or is_holed or is_away):
            kept.action = "replace"
        self.kept[key] = kept
        if kept.action == "change" and kept.update:
            changes = signed(netted(kept.update.delta))
            query = Query(changes, tuple(numbered(changes.width)))
        if kept.action != "keep":
            is_step = query == self.lifter.queries.get(key)
            stamp(query.node, kept.label.removeprefix("state of "))
            self.targets.append(
                Target(self.lifter, key, query, is_step, kept.is_incremental, kept.label * kept.is_state, kept.home)
            )


@dataclass
class StateKeeper:
    """Each state is settled once in a run, by the first workflow that reads it."""

    layout: Layout
    updater: Updater
    records: dict[str, Published]
    recomputes: bool
    runs_ahead: bool
    """Whether a step that runs as its text may be run now."""

    def update(self, kept: Kept, definition: Node, was: Node | None, work: Work, plan: str) -> None:
        """Maintains `kept` where that is the cheaper, and notes what it is then made from."""
        self._settle_below(definition, work)
        kept.new = self.updater.recomputed(definition)
        basis = kept.record.basis if kept.record and kept.stored and was else None
        views: dict[str, Published | Kept] = {}

        def is_known(key: str) -> bool:
            return bool(basis and key in self.records and self.records[key].generation in basis.generations)

        def use(view: State, may_add: bool) -> bool:
            if is_known(view.key) or (may_add and self.layout.wants_view(view, definition)):
                views[view.key] = self._settle(view, work)
            return view.key in views

        has_views = kept.strategy != "views" and was in (None, definition)
        if basis and was:
            rewrite = (lambda node: self.layout.over_views(node, lambda v: use(v, False))) if has_views else None
            self.updater.maintain(kept, definition, was, rewrite)
        if work.would_leave_home(kept):
            kept.action, kept.update, kept.new = "replace", None, self.updater.recomputed(definition)
            kept.is_incremental, kept.share, kept.reason = False, 1, f"{kept.home} cannot apply its delta"
        if basis and kept.action == "keep":
            for key in basis.states:
                if is_known(key) and self.records[key].strategy == "views":
                    views.setdefault(key, self.records[key])
        elif has_views and not kept.update and self.layout.may_have_views(definition):
            self.layout.over_views(self.updater.normalizer.input_of(definition), lambda view: use(view, True))
        kept.basis = self.updater.basis(plan, definition, list(views.values()))
        self._judge(kept, definition)

    def _judge(self, kept: Kept, definition: Node) -> None:
        """What is made anew from maintained states is incremental, and nothing over a recomputed state is."""
        below = {scan: self.updater.kept.get(scan.relation) for scan in leaves_of(definition)}
        states = [each for each in below.values() if each and each.is_state]
        if redone := next((state for state in states if not state.is_incremental), None):
            kept.is_incremental, kept.reason = False, redone.reason if redone.record else ""
        elif states and not kept.update:
            scanned = sum(self.updater.sources.rows(scan) for scan, each in below.items() if not each)
            kept.is_incremental = 4 * scanned <= self.layout.source_rows(definition)
        if kept.is_incremental and (changed := next((state for state in states if state.action != "keep"), None)):
            kept.reason = (
                changed.reason if changed.reason.startswith("in the") else f"in the {changed.label}, {changed.reason}"
            )
        elif kept.is_incremental and not kept.update:
            kept.reason = f"it is made from the {states[0].label}"

    def _settle_below(self, definition: Node, work: Work) -> None:
        states = self.layout.states

        def unsettled(node: Node) -> Sequence[Node]:
            is_new = isinstance(node, Scan) and node.relation in states and node.relation not in self.updater.kept
            return [states[node.relation].definition] if is_new and isinstance(node, Scan) else node.inputs

        for node in list(walk([definition], unsettled)):
            if isinstance(node, Scan) and node.relation in states:
                self._settle(states[node.relation], work)

    def _settle(self, state: State, work: Work) -> Kept:
        leaf, definition, relations = state.leaf, state.definition, work.lifter.relations
        if leaf.relation in self.updater.kept:
            return self.updater.kept[leaf.relation]
        key, was = (state.key, definition) if state.key in self.records else state.earlier
        record = None if self.recomputes else self.records.get(key)
        label = f"state of {own_name(leaf.step)}"
        kept = Kept(label, numbered(leaf.width), record, None, self.updater.recomputed(definition), is_state=True)
        kept.home = work.home_of(kept.new)
        kept.strategy, kept.why = state.strategy, state.why or (record.why if record else "")
        if record and record.export:
            kept.stored = relations.stored(cold.select(record.export, leaf.types), leaf.label, record.rows, leaf.schema)
        elif record:
            kept.stored = relations.published(record, leaf.label, leaf.schema)
        if isinstance(definition, Opaque):
            self._rerun(kept, definition, work.lifter, state.key)
        else:
            self.update(kept, definition, was, work, state.key)
        if kept.action == "keep" and key != state.key:
            kept.action = "replace"
        self.updater.kept[leaf.relation], kept.home = kept, work.home_of(kept.new)
        is_small = bool(record and record.rows < _QUICKER_WHOLE_ROWS and not relations.context.options.incremental)
        is_rewritten = key != state.key or bool(record and record.export) or is_small
        work.add(STATE + state.key, kept, Query(kept.new, tuple(kept.names)), is_rewritten)
        return kept

    def _rerun(self, kept: Kept, definition: Node, lifter: Lifter, plan: str) -> None:
        """Runs the step now and compares, so that what follows it is planned for its true delta."""
        recipe, sources = _recipe(definition, lifter), self.updater.sources
        kept.basis = structs.replace(self.updater.basis(plan, definition, []), recipe=recipe)
        if not (kept.record and kept.record.basis and kept.stored):
            return
        if recipe and kept.record.basis.recipe == recipe and self.updater.is_current(definition, kept.record.basis):
            self.updater.leave(kept)
            return
        kept.reason, kept.is_incremental = "the step runs as its text, and its rows are compared", True
        if self.runs_ahead:
            kept.new = lifter.sample_now(Query(kept.new, tuple(kept.names)), definition.step).node
            delta = sources.compared(kept.new, kept.stored, definition.step)
            kept.update = Update(delta, kept.new, kept.reason)
            kept.share = min(1, sum(map(sources.rows, delta.sides)) / max(1, kept.record.rows))


def _recipe(definition: Node, lifter: Lifter) -> str:
    """A step that runs as its text may read more than its inputs. Empty where that has no version."""
    context, workflow = lifter.relations.context, lifter.workflow
    steps = [node.step.lower() for node in walk([definition]) if isinstance(node, Opaque)]
    if any(key not in context.project.steps or context.inputs.unversioned(workflow, key) for key in steps):
        return ""
    return key_of([context.inputs.recipe(workflow, key) for key in steps])
