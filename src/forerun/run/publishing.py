"""Putting what a run built in place: outputs, states and the ledger in one commit, then files and targets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import add
from pathlib import Path

import duckdb
from msgspec import structs

from forerun.engines.duckdb import scratch_table
from forerun.errors import ForerunError
from forerun.plan.moves import LOCAL
from forerun.plan.types import width
from forerun.project.workflows import Workflow
from forerun.run import exports, gating
from forerun.run.computing import Computed
from forerun.run.context import Context
from forerun.run.elsewhere.targets import Targets
from forerun.run.generations import previous_of
from forerun.run.increments.maintaining import Maintenance
from forerun.run.increments.updating import new_generation
from forerun.run.periods import with_periods
from forerun.run.planning import STATE, Target
from forerun.run.reports import CheckResult
from forerun.store import cold
from forerun.store.changes import Changes
from forerun.store.ledger import EARLY, FAILING, LATEST, STATES, Checksum, Export, Published, file_version, place_of
from forerun.store.warehouse import Commit, checksum, staged


class Publisher:
    def __init__(self, context: Context, maintenance: Maintenance) -> None:
        self._context, self._work, self._kept = context, maintenance.work, maintenance.kept
        self.files: dict[tuple[str, str], Path] = {}
        self._tables: dict[tuple[str, str], str] = {}
        self._targets = Targets(context)
        self._counts: dict[tuple[str, str], list[int]] = {}
        self.checks: list[CheckResult] = []
        self._results: dict[tuple[str, str], Checksum | Changes] = {}

    def _place(self, workflow: str, key: str) -> tuple[str, str]:
        """The owner and the name of a target's table."""
        if key.startswith(STATE):
            return STATES, key.removeprefix(STATE)
        return EARLY * self._context.options.early + workflow, self._context.project.name_of(key)

    def table(self, target: Target) -> str:
        """Where the target is built."""
        at = target.lifter.workflow.name, target.key
        self._targets.expect(target)
        if target.home != LOCAL:
            return self._targets.tables[at].table
        is_change = (kept := self._kept(*at)) and kept.action == "change"
        place = self._context.alias_of(target.key) or place_of(*self._place(*at))
        self._tables[at] = scratch_table() if is_change else self._context.table_at(staged(place))
        return self._tables[at]

    def finish(self, connection: duckdb.DuckDBPyConnection, target: Target) -> None:
        table = self._tables[at := (target.lifter.workflow.name, target.key)]
        if (kept := self._kept(*at)) and kept.action == "change":
            self._results[at] = Changes.of(connection, table, kept.new.types)
        else:
            self._results[at] = checksum(connection, table)
        if target.key.startswith(FAILING):
            is_change = isinstance(result := self._results[at], Changes)
            rows = result.added + result.removed if isinstance(result, Changes) else result.rows
            counts = gating.counted(connection, self._context.project, target.key, table, rows, is_change)
            before = kept.record.counts if is_change and kept and kept.record else [0] * len(counts)
            self._counts[at] = list(map(add, before, counts))
        if path := self.files.get(at):
            exports.write(connection, table, path)
        self._targets.stage(connection, target, table, is_change=isinstance(self._results[at], Changes))

    def _record(self, workflow: Workflow, key: str, commit: Commit, computed: Computed) -> Published:
        context, kept, path = self._context, self._kept(workflow.name, key), self.files.get((workflow.name, key))
        schema, name = self._place(workflow.name, key)
        recipe = "" if schema == STATES else context.inputs.recipe(workflow, key)
        facts: dict[str, object] = {
            "recipe": recipe,
            "clock": context.inputs.clock.isoformat(),
            "basis": kept.basis if kept else None,
        }
        if (workflow.name, key) in self._counts:
            facts["counts"] = self._counts[workflow.name, key]
        if kept and kept.record and kept.action == "keep":
            idle = kept.record.idle + 1
            record = structs.replace(kept.record, idle=idle, **facts)
            return self._cooled(record, kept.new.types, commit) if schema == STATES and not record.away else record
        facts["elsewhere"] = elsewhere = self._targets.tables.get((workflow.name, key))
        is_away = bool(elsewhere and elsewhere.columns)
        result = Checksum(computed.rows[workflow.name, key], "", "") if is_away else self._results[workflow.name, key]
        if isinstance(result, Changes):
            assert kept and kept.record
            rows, hashes, columns = kept.record.checksum
            total = Checksum(rows + result.added - result.removed, str(int(hashes) + result.hashes), columns)
            record = structs.replace(
                kept.record,
                checksum=total,
                generation=kept.generation,
                idle=0,
                export=None,
                deleted=kept.record.deleted + result.removed,
                **facts,
            )
            commit.changed.append((record, result))
            return record
        export = exports.approve(context.project.root, path, context.earlier_exports) if path else None
        record = Published(
            schema,
            name,
            recipe,
            result,
            context.inputs.clock.isoformat(),
            export,
            basis=kept.basis if kept else None,
            generation=kept.generation if kept else new_generation(),
            elsewhere=elsewhere,
            alias=context.alias_of(key),
            counts=self._counts.get((workflow.name, key), []),
            turn=context.generations.completed(workflow, previous_of(key)) if key.startswith(LATEST) else None,
        )
        if kept and kept.is_state:
            row_bytes = sum(map(width, kept.new.types))
            record = structs.replace(
                record, label=kept.label, strategy=kept.strategy, why=kept.why, row_bytes=row_bytes
            )
        if not is_away:
            commit.built.append(record)
        else:
            earlier = (*context.ledger.outputs, *context.ledger.states)
            commit.dropped += [
                e for e in earlier if (e.workflow, e.name.lower()) == (schema, name.lower()) and not e.away
            ]
        return record

    def _cooled(self, state: Published, types: Sequence[str], commit: Commit) -> Published:
        if not state.export and cold.is_due(state.rows, types, state.idle):
            with suppress(OSError, duckdb.IOException):  # it can stay where it is
                table, connection = self._context.table_at(state.place), self._context.engine.connection
                file = self._context.cold_folder.write(connection, table, types, state.name + state.generation)
                commit.dropped.append(state)
                return structs.replace(state, export=file)
        return state

    def _keys(self, workflow: Workflow, outputs: Sequence[str]) -> Iterator[str]:
        yield from outputs
        yield from (key for key in self._work[workflow.name].kept if key.startswith(STATE))

    def _records(
        self, workflow: Workflow, outputs: Sequence[str], commit: Commit, computed: Computed
    ) -> dict[tuple[str, str], Published]:
        """Raises where a check fails. An early run sees only part of the data, so its checks stop nothing."""
        records = {key: self._record(workflow, key, commit, computed) for key in self._keys(workflow, outputs)}
        if not self._context.options.early:
            self._gate(workflow, records, computed)
            early = self._context.ledger.owned_by(EARLY + workflow.name)
            commit.dropped += [early[key] for key in outputs if key in early]
            records |= self._advance(workflow, outputs, commit)
        return {(workflow.name, key): record for key, record in records.items()}

    def _gate(self, workflow: Workflow, records: dict[str, Published], computed: Computed) -> None:
        project, found = self._context.project, list[CheckResult]()
        for key in (key for key in records if key.startswith(FAILING)):
            found += gating.results(project, workflow.name, key, records[key].counts)
        self.checks += found
        if failed := [each for each in found if each.on_fail == "fail"]:
            computed.failed.update((workflow.name, key) for key in project.downstream(f.step.lower() for f in failed))
            raise gating.failure(project, failed[0])

    def _advance(self, workflow: Workflow, outputs: Sequence[str], commit: Commit) -> dict[str, Published]:
        """Where a history advances, its latest rows become its previous ones. Gives the records of those."""
        context, records = self._context, {}
        for key in (key for key in outputs if key.startswith(LATEST)):
            if context.generations.advances(workflow, earlier := previous_of(key)):
                latest = context.published(workflow)[key]
                records[earlier] = structs.replace(latest, name=context.project.name_of(earlier), basis=None)
                commit.renamed.append((latest, records[earlier]))
        return records

    def publish(self, stale: Sequence[tuple[Workflow, Sequence[str]]], computed: Computed) -> None:
        context, records, whole = self._context, dict[tuple[str, str], Published](), Commit()
        for workflow, outputs in stale:
            if workflow.name not in computed.errors:
                try:
                    records |= self._records(workflow, outputs, commit := Commit(), computed)
                    whole.extend(commit)
                except ForerunError as error:
                    computed.errors[workflow.name] = error
        if not records:
            return
        ledger = context.ledger.with_outputs(list(records.values()), context.inputs.recipes, whole.dropped)
        # A period whose files or targets are still to be put in place is noted only once they are.
        waiting = {name for (name, _), record in records.items() if record.export or record.elsewhere}
        context.commit(with_periods(context, ledger, computed.errors.keys() | waiting), whole)
        # Putting a file or a table in place changes its version. Until that is stored, it counts as stale.
        placed = [self._renamed(output, output.export) for output in whole.built if output.export]
        if placed := [*placed, *self._targets.publish(records, computed)]:
            context.commit(context.ledger.with_outputs(placed, {}), Commit())

    def _renamed(self, output: Published, export: Export) -> Published:
        path = self.files[output.workflow, output.name.lower()]
        exports.aside(path).replace(path)
        return structs.replace(output, export=Export(export.path, file_version(path)))
