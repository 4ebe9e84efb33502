"""The targets of a run that computes only what changed: states, and the changes to outputs."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property

import duckdb
from msgspec import structs

from forerun.incremental.costs import Costs
from forerun.incremental.deltas import netted, signed
from forerun.incremental.derive import Update
from forerun.incremental.layout import FEW_ROWS, Layout, State, can_compare
from forerun.incremental.normal import Normalizer
from forerun.plan.expressions import digest
from forerun.plan.nodes import Node, Opaque, Query, Scan
from forerun.plan.traverse import everything, replaced, walk
from forerun.run.lifting import Lifter, Relations
from forerun.run.planning import STATE, Target, cost_model
from forerun.run.source_changes import SourceChanges
from forerun.run.updating import Kept, Updater, leaves_of
from forerun.sql.generate import numbered
from forerun.sql.references import READS_DATE, READS_TIME
from forerun.store import cold
from forerun.store.cache import key_of
from forerun.store.ledger import STATES, Published, file_version
from forerun.store.warehouse import table_of


class Maintenance:
    """One for a run, so that workflows share their states. A `dry` one runs nothing ahead of the plan."""

    def __init__(self, relations: Relations, dry: bool = False) -> None:
        self._relations, self._context, self._dry = relations, relations.context, dry
        options = self._context.options
        self._forced = options.incremental
        self.sources = SourceChanges(relations, self._forced)
        self.work: dict[str, dict[str, Kept]] = {}
        """What becomes of each output and state, by workflow and the key of its target."""
        self._salt = key_of(self._context.project.settings.timezone, duckdb.__version__)
        self._states = {state.name: state for state in self._context.ledger.states if self._is_whole(state)}
        self._growing: dict[str, int] = {}
        normalizer, strategy = Normalizer(), (options.strategy or "eager") if self._forced else None
        self._layout = Layout(
            cost_model(relations, sampling=True), normalizer, self._salt, self._states, self._growing, strategy
        )
        self._normalizer = normalizer
        self._updater = Updater(self.sources, normalizer, Costs(cost_model(relations, sampling=False)), self._forced)

    @staticmethod
    def _is_whole(state: Published) -> bool:
        return not state.damage and (not state.export or file_version(state.export.path) == state.export.version)

    def targets(self, lifter: Lifter, plain: Sequence[Target]) -> list[Target]:
        """In place of the `plain` ones, which recompute each output from its sources."""
        self.work[lifter.workflow.name] = {}
        if lifter.as_written:
            return list(plain)
        project = self._context.project
        for relation, data in self._relations.by_relation.items():
            path = project.sources[data.name.lower()].path
            if (
                glob.has_magic(path)
                or (project.root / path).is_dir()
                or data.parts[0].parquet != data.parts[0].file.path
            ):
                self._growing[relation] = data.rows  # a lone Parquet file can only be replaced
        stale, leaves = {target.key: target for target in plain}, dict[str, Scan]()
        found: list[Target] = []
        for key in (key for key in project.order if key in lifter.queries):
            if key in stale:
                kept = self._output(stale[key], leaves, found)
            elif key in lifter.stored:
                record, rows = self._context.published(lifter.workflow)[key], lifter.queries[key].rows
                self._updater.leave(kept := Kept(record.name, list(lifter.queries[key].names), record, rows, rows))
            else:
                continue
            query = lifter.queries[key]
            if project.readers.get(key) and (key not in stale or not isinstance(query.node, Scan)):
                leaves[key] = Scan(
                    f"output {lifter.workflow.name}.{key}",
                    project.name_of(key),
                    query.schema,
                    step=project.name_of(key),
                )
                self._updater.kept[leaves[key].relation] = kept
                self._layout.whole[leaves[key].relation] = kept.names, query.rows
        return found

    def _over_outputs(self, lifter: Lifter, key: str, leaves: dict[str, Scan]) -> Node:
        """The plan of an output down to the other outputs that it reads, whether or not those are rebuilt now."""
        read = self._context.project.upstream([key], stop=leaves.keys()) & leaves.keys() if leaves else ()
        return (
            replaced(lifter.queries[key].node, {lifter.queries[k].rows: leaves[k] for k in sorted(read)}, everything)
            if read
            else lifter.queries[key].node
        )

    def _plan_id(self, root: Node, query: Query) -> str:
        return digest(f"{self._salt}{root.fingerprint}{query.names}{query.order}")

    @cached_property
    def _timed(self) -> set[str]:
        project = self._context.project
        return project.downstream(
            key for key, step in project.steps.items() if step.functions & (READS_DATE | READS_TIME)
        )

    def _earlier(self, target: Target, root: Node, record: Published | None, leaves: dict[str, Scan]) -> Node | None:
        """The output's plan as it was when it was stored, if it differs by no more than the clock."""
        if not (record and record.basis) or record.damage or self._context.options.full:
            return None
        if record.basis.plan == self._plan_id(root, target.query):
            return root
        if target.key in self._timed and (lifter := target.lifter.at(datetime.fromisoformat(record.clock), target.key)):
            if record.basis.plan == self._plan_id(
                earlier := self._over_outputs(lifter, target.key, leaves), lifter.queries[target.key]
            ):
                return earlier
        return None

    def _output(self, target: Target, leaves: dict[str, Scan], found: list[Target]) -> Kept:
        lifter, query, name = target.lifter, target.query, self._context.project.name_of(target.key)
        record, root = (
            self._context.published(lifter.workflow).get(target.key),
            self._over_outputs(lifter, target.key, leaves),
        )
        earlier = self._earlier(target, root, record, leaves)
        rows = sum(self._growing.get(scan.relation, 0) for scan in leaves_of(query.node))
        judged = record.basis.rows if earlier and record and record.basis else -1
        may_add = judged < 0 or rows > max(2 * judged, FEW_ROWS)
        definition, was = self._layout.cut(root, earlier or root, may_add)
        self._settle_states(definition, lifter, found)
        whole = self._updater.recomputed(definition)
        kept = Kept(name, list(query.names), record, None, replace(query, node=whole).rows)
        is_plain = query.node.width == len(query.names) and can_compare(query.node)
        if record and earlier:
            kept.stored = (
                self._relations.stored(table_of(record.workflow, record.name), name, record.rows, query.schema)
                if is_plain
                else None
            )
            kept.reason = "it is sorted by a value that it does not hold" if was else "the clock changes its plan"
        views = self._update(kept, definition, was if earlier else None, lifter, found)
        if self._forced and not kept.is_incremental and not may_add:
            judged = -1  # what was not worth keeping then is asked for now
        kept.basis = self._updater.basis(self._plan_id(root, query), definition, views, rows if may_add else judged)
        is_rewritten = bool(query.order or self._context.export_path(lifter.workflow, target.key)) or "rowid" in map(
            str.lower, query.names
        )
        if self._context.export_path(lifter.workflow, target.key) and kept.action == "keep":
            kept.action = "replace"
        self._add_target(
            kept, replace(target, query=replace(query, node=kept.new if kept.update else whole)), is_rewritten, found
        )
        self._judge(kept, definition)
        return kept

    def _judge(self, kept: Kept, definition: Node) -> None:
        """An output that is made anew from maintained states alone is incremental; one over a recomputed state is not."""
        below = [self._updater.kept.get(scan.relation) for scan in leaves_of(definition)]
        states = [each for each in below if each and each.label.startswith("state")]
        if redone := next((state for state in states if not state.is_incremental), None):
            kept.is_incremental = False
            kept.reason = redone.reason if redone.record else ""
        elif states and not kept.update and not self._context.options.full:
            scanned = sum(
                self.sources.rows(s) for s, each in zip(leaves_of(definition), below, strict=True) if not each
            )
            if 4 * scanned <= self._layout.source_rows(definition):
                kept.is_incremental, kept.reason = True, f"made from the {states[0].label}, where {states[0].reason}"

    def _update(
        self, kept: Kept, definition: Node, was: Node | None, lifter: Lifter, found: list[Target]
    ) -> list[Kept]:
        """Maintains `kept` if that is the cheaper, and gives the views that serve its definition."""
        known = kept.record.basis.generations if kept.stored and was and kept.record and kept.record.basis else None
        views: dict[str, Kept] = {}

        def accept(view: State) -> bool:
            exists = view.key in self._states
            if not (
                exists and self._states[view.key].generation in known
                if known
                else exists or self._layout.wants_view(view, definition)
            ):
                return False
            views[view.key] = self._state(view, lifter, found)
            return True

        def over_views(node: Node) -> Node:
            return self._layout.over_views(node, accept) if definition == was and kept.strategy != "views" else node

        if known is not None and was:
            self._updater.maintain(kept, definition, was, over_views)
            if kept.action == "keep" and kept.record and kept.record.basis:  # its views were not looked at
                return [
                    self._unused(key)
                    for key in kept.record.basis.states
                    if key in self._states and self._states[key].generation in known
                ]
        elif kept.strategy != "views" and self._layout.may_have_views(definition):
            self._layout.over_views(self._normalizer.input_of(definition), accept)
        return list(views.values())

    def _unused(self, key: str) -> Kept:
        record = self._states[key]
        return Kept("state", [], record, None, Scan("", "", ()), basis=record.basis, generation=record.generation)

    def _settle_states(self, definition: Node, lifter: Lifter, found: list[Target]) -> None:
        def unsettled(node: Node) -> Sequence[Node]:
            if (
                isinstance(node, Scan)
                and node.relation in self._layout.states
                and node.relation not in self._updater.kept
            ):
                return [self._layout.states[node.relation].definition]
            return node.inputs

        for node in list(walk([definition], unsettled)):
            if isinstance(node, Scan) and node.relation in self._layout.states:
                self._state(self._layout.states[node.relation], lifter, found)

    def _state(self, state: State, lifter: Lifter, found: list[Target]) -> Kept:
        if (leaf := state.leaf).relation in self._updater.kept:
            return self._updater.kept[leaf.relation]
        (key, was), definition = (
            (state.key, state.definition) if state.key in self._states else state.earlier,
            state.definition,
        )
        record = None if self._context.options.full else self._states.get(key)
        kept = Kept(
            leaf.label,
            numbered(leaf.width),
            record,
            None,
            self._updater.recomputed(definition),
            strategy=state.strategy,
        )
        kept.reason, recipe = state.why, self._recipe(definition, lifter)
        if record:
            table = cold.select(record.export, leaf.types) if record.export else table_of(STATES, record.name)
            kept.stored = self._relations.stored(table, leaf.label, record.rows, leaf.schema)
        views: list[Kept] = []
        if isinstance(definition, Opaque):
            self._rerun(kept, definition, recipe, lifter)
        else:
            views = self._update(kept, definition, was, lifter, found)
        kept.basis = structs.replace(self._updater.basis(state.key, definition, views), recipe=recipe)
        if kept.action == "keep" and key != state.key:
            kept.action = "replace"
        self._updater.kept[leaf.relation] = kept
        is_rewritten = key != state.key or bool(record and record.export)
        self._add_target(
            kept, Target(lifter, STATE + state.key, Query(kept.new, tuple(kept.names))), is_rewritten, found
        )
        if not kept.update and not isinstance(definition, Opaque):
            self._judge(kept, definition)
        return kept

    def _recipe(self, definition: Node, lifter: Lifter) -> str:
        """A step that runs as its text may read more than its inputs. Empty where that has no version."""
        inputs, steps = (
            self._context.inputs,
            [node.step.lower() for node in walk([definition]) if isinstance(node, Opaque)],
        )
        if not all(
            key in self._context.project.steps and not inputs.unversioned(lifter.workflow, key) for key in steps
        ):
            return ""
        return key_of([inputs.recipe(lifter.workflow, key) for key in steps])

    def _rerun(self, kept: Kept, definition: Node, recipe: str, lifter: Lifter) -> None:
        """Runs the step now and compares, so that what follows it is planned for its true delta."""
        if not (kept.record and kept.record.basis and kept.stored):
            return
        if recipe and kept.record.basis.recipe == recipe and self._updater.is_current(definition, kept.record.basis):
            return self._updater.leave(kept)
        kept.reason, kept.is_incremental = f"step {definition.step} runs as its text, and is compared", True
        if not self._dry:
            kept.new = lifter.run_now(Query(kept.new, tuple(kept.names)), definition.step).node
            delta = self.sources.compared(kept.new, kept.stored, definition.step)
            kept.update = Update(delta, kept.new, kept.reason)
            kept.share = min(1, sum(map(self.sources.rows, delta.sides)) / max(1, kept.record.rows))
        return None

    def _add_target(self, kept: Kept, target: Target, is_rewritten: bool, found: list[Target]) -> None:
        """A table from which as many rows have been deleted as it holds is written anew, which compacts it."""
        if kept.action == "change" and (
            is_rewritten or (kept.record and kept.record.deleted > max(FEW_ROWS, kept.record.rows))
        ):
            kept.action = "replace"
        self.work[target.lifter.workflow.name][target.key] = kept
        if kept.action == "change" and kept.update:
            changes = signed(netted(kept.update.delta))
            target = replace(target, query=Query(changes, tuple(numbered(changes.width))))
        if kept.action != "keep":
            original = target.lifter.queries.get(target.key)
            found.append(replace(target, is_step=target.query == original, is_delta=kept.update is not None))
