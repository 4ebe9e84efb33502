"""The targets of a run that computes only what changed: the changes to its outputs, and to the states below them."""

from __future__ import annotations

import glob
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import duckdb
from msgspec import structs

from forerun.engines.protocol import Updatable
from forerun.incremental.costs import Costs
from forerun.incremental.foreign import with_narrow_operators
from forerun.incremental.forms import can_compare
from forerun.incremental.layout import FEW_ROWS, Layout
from forerun.incremental.normal import Normalizer
from forerun.optimize.rules.columns import prune_columns
from forerun.plan.foreign import runs_python
from forerun.plan.moves import LOCAL
from forerun.plan.nodes import Node, Query, Scan
from forerun.plan.traverse import everything, replaced
from forerun.project.sources.data import SourceData
from forerun.project.workflows import Workflow
from forerun.run.context import Context
from forerun.run.increments.source_changes import SourceChanges
from forerun.run.increments.states import StateKeeper, Work
from forerun.run.increments.updating import Kept, Updater, leaves_of
from forerun.run.lifting import Lifter
from forerun.run.planning import Target, cost_model
from forerun.run.relations import Relations
from forerun.sql.references import READS_DATE, READS_TIME
from forerun.store.cache import key_of
from forerun.store.ledger import EARLY, FAILING, LATEST, PREVIOUS, Published, file_version, own_name

Leaves = dict[str, Scan]
"""By key, the scans under which a workflow's outputs are read by its other outputs."""


def up_to_date(context: Context, workflow: Workflow, stale: Collection[str]) -> Iterator[str]:
    """The outputs, selected or not, whose tables can stand in for their steps."""
    upstream = set() if context.options.full else context.project.upstream(stale).difference(stale)
    for key, output in context.published(workflow).items():
        if (
            key in upstream
            and key in context.project.steps
            and not key.startswith(PREVIOUS)
            and not context.inputs.unversioned(workflow, key)
        ):
            if not context.inputs.changes(workflow, key, context.checked(output), context.ledger):
                yield key


def _is_whole(state: Published, context: Context) -> bool:
    """An engine that no source of this run has opened holds no state that the run reads."""
    if state.away and (
        state.away.engine in context.engines.open or state.away.engine not in context.project.settings.engines
    ):
        return not context.checked(state).damage
    return not state.damage and (not state.export or file_version(state.export.path) == state.export.version)


def _obstacle(query: Query) -> str:
    if query.node.width > len(query.names):
        return "it is sorted by a value that it does not hold"
    return "" if can_compare(query.node) else "a column has a collation, or no type"


class Maintenance:
    """One for a run, so that workflows share their states. A `dry` one runs nothing ahead of the plan."""

    def __init__(self, relations: Relations, dry: bool = False) -> None:
        self._relations, self._context, self._project = relations, relations.context, relations.context.project
        options = self._context.options
        self.sources = SourceChanges(relations, options.incremental)
        self._recomputes = options.full or bool(options.recompute)
        self.work: dict[str, Work] = {}
        self._salt = key_of(self._project.settings.timezone, duckdb.__version__)
        self._growing: dict[str, int] = {}
        timed = (key for key, step in self._project.steps.items() if step.functions & (READS_DATE | READS_TIME))
        self._timed = self._project.downstream(timed)
        records = {state.name: state for state in self._context.ledger.states if _is_whole(state, self._context)}
        normalizer, costs = Normalizer(), Costs(model := cost_model(relations, sampling=True))
        strategy = (options.strategy or "eager") if options.incremental else None
        sizes = {name: state.rows for name, state in records.items()}
        self._layout = Layout(model, normalizer, self._salt, sizes, self._growing, strategy)
        self._updater = Updater(self.sources, normalizer, costs, options.incremental)
        self._keeper = StateKeeper(self._layout, self._updater, records, self._recomputes, runs_ahead=not dry)

    def kept(self, workflow: str, key: str) -> Kept | None:
        """None for an output that runs as written."""
        return self.work[workflow].kept.get(key) if workflow in self.work else None

    def _can_grow(self, data: SourceData) -> bool:
        """A lone Parquet file can only be replaced."""
        path, first = self._project.sources[data.name.lower()].path, data.parts[0]
        return (
            self._project.sources[data.name.lower()].is_outside
            or glob.has_magic(path)
            or first.parquet != first.file.path
            or (self._project.root / path).is_dir()
        )

    def targets(self, lifter: Lifter, plain: Sequence[Target]) -> list[Target]:
        """In place of the `plain` ones, which recompute each output from its sources."""
        work = self.work[lifter.workflow.name] = Work(lifter)
        if lifter.as_written:
            return [replace(target, home=self._context.home(lifter.workflow, target.key)) for target in plain]
        self._growing |= {
            name: r.rows for name, (_, r) in self._relations.remote.items() if self.sources.remote.files(name)
        }
        self._growing |= {name: data.bulk for name, data in self._relations.by_relation.items() if self._can_grow(data)}
        self._growing |= {name: checksum.rows for name, checksum in self._relations.tables.items()}
        stale, leaves, published = {target.key for target in plain}, Leaves(), self._context.published(lifter.workflow)
        newest = self._context.newest(lifter.workflow)
        for key in (
            key for key in self._project.order if key in lifter.queries and (key in stale or key in lifter.stored)
        ):
            query, name = lifter.queries[key], self._project.name_of(key)
            record = (newest if key in stale else published).get(key)
            record = record and self._context.checked(record)
            kept = Kept(
                name, list(query.names), record, None, query.rows, home=self._context.home(lifter.workflow, key)
            )
            if key in stale:
                self._output(key, kept, leaves, work)
            else:
                kept.stored = query.rows
                self._updater.leave(kept)
            if self._project.readers.get(key) and (key not in stale or not isinstance(query.node, Scan)):
                name = own_name(name)
                leaves[key] = Scan(f"output {lifter.workflow.name}.{key}", name, query.schema, step=name)
                self._updater.kept[leaves[key].relation] = kept
                self._layout.whole[leaves[key].relation] = kept.names, query.rows
        return work.targets

    def _over_outputs(self, lifter: Lifter, key: str, leaves: Leaves) -> Node:
        """The plan of an output down to the other outputs that it reads, whether or not those are rebuilt now."""
        read = sorted(self._project.upstream([key], stop=leaves.keys()) & leaves.keys()) if leaves else []
        root = lifter.queries[key].node
        root = replaced(root, {lifter.queries[k].rows: leaves[k] for k in read}, everything) if read else root
        if not runs_python(root) or prune_columns.__name__ in self._context.options.disable:
            return root
        return with_narrow_operators(root, lambda node: self._outputs_over(node.step, lifter.workflow) == 1)

    def _outputs_over(self, step: str, workflow: Workflow) -> int:
        return len(self._project.downstream([step.lower()]).intersection(workflow.outputs))

    def _plan_id(self, root: Node, query: Query) -> str:
        return key_of(self._salt, root.fingerprint, query.names, [(k.expr.key, *k[1:]) for k in query.order])

    def _earlier(self, lifter: Lifter, key: str, root: Node, record: Published | None, leaves: Leaves) -> Node | None:
        """The output's plan as it was when it was stored, if that differs by no more than the clock."""
        if not (record and record.basis) or record.damage or self._recomputes:
            return None
        if record.basis.plan == self._plan_id(root, lifter.queries[key]):
            return root
        if key in self._timed and (then := lifter.at(datetime.fromisoformat(record.clock), key)):
            earlier = self._over_outputs(then, key, leaves)
            return earlier if record.basis.plan == self._plan_id(earlier, then.queries[key]) else None
        return None

    def _is_written_whole(self, key: str, kept: Kept) -> bool:
        """An early run leaves the published table alone, and the scheduled run copies what the early ones built."""
        is_early = bool(kept.record and kept.record.workflow.startswith(EARLY))
        if not self._context.options.early:
            return is_early or key.startswith(LATEST)  # a generation's table lives on as the previous one
        # Failing rows that counted as published would never meet the run that their check is to stop.
        return not is_early and (kept.action == "change" or key.startswith(FAILING))

    def _output(self, key: str, kept: Kept, leaves: Leaves, work: Work) -> None:
        lifter, record = work.lifter, kept.record
        query, root = lifter.queries[key], self._over_outputs(lifter, key, leaves)
        earlier = self._earlier(lifter, key, root, record, leaves)
        # What to keep is chosen when the output is new or a state is lost, and each time that its sources double.
        rows = sum(self._growing.get(scan.relation, 0) for scan in leaves_of(query.node)) if self._growing else 0
        chosen_at = record.basis.rows if earlier and record and record.basis else -1
        is_lost = bool(record and record.basis and not self._keeper.records.keys() >= set(record.basis.states))
        may_add = is_lost or chosen_at < 0 or rows > max(2 * chosen_at, FEW_ROWS)
        definition, was = self._layout.cut(root, earlier or root, may_add)
        if record and earlier:
            if query.node.width == len(query.names) and can_compare(query.node):
                kept.stored = self._relations.published(record, kept.label, query.schema)
            if rows >= FEW_ROWS or self._context.options.incremental:
                kept.reason = _obstacle(query) if was else "the clock changes its plan"
        self._keeper.update(kept, definition, was if earlier else None, work, self._plan_id(root, query))
        if self._context.options.incremental and not kept.is_incremental and not may_add:
            chosen_at = -1  # what was not worth keeping then is asked for now
        assert kept.basis
        kept.basis = structs.replace(kept.basis, rows=rows if may_add else chosen_at)
        whole = replace(query, node=kept.new if kept.update else self._updater.recomputed(definition))
        kept.new = whole.rows
        is_due = bool(self._context.export_path(lifter.workflow, key) or (record and record.name != kept.label))
        if target := self._context.target(lifter.workflow, key):
            is_due |= bool(self._context.target_changes(lifter.workflow, key))
            is_due |= kept.action == "change" and not isinstance(self._context.engines[target.engine], Updatable)
        is_due |= bool(record and (record.away.engine if record.away else LOCAL) != kept.home)
        is_due |= self._is_written_whole(key, kept)
        if is_due and kept.action == "keep":
            kept.action = "replace"
        work.add(key, kept, whole, is_due or bool(query.order) or "rowid" in map(str.lower, query.names))
