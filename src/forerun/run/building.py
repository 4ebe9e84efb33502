"""Building the stale outputs aside, and publishing them in one commit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb
from msgspec import structs

from forerun.engines.duckdb import disk_full
from forerun.errors import ForerunError, Place, ProjectError, RunError
from forerun.plan.nodes import Limit, Node, Window
from forerun.plan.traverse import walk
from forerun.project.sources import load
from forerun.project.workflows import Workflow
from forerun.run import exports
from forerun.run.computing import Computed, Computer, step_targets
from forerun.run.context import Context
from forerun.run.lifting import Lifter
from forerun.run.planning import Target
from forerun.run.progress import Progress
from forerun.run.staleness import SourceMoved
from forerun.sql.diagnostics import Complaint
from forerun.store.ledger import Export, Published, file_version
from forerun.store.warehouse import checksum, staged_table_of


def _picks_freely(node: Node) -> bool:
    return (isinstance(node, Limit) and not node.order) or (
        isinstance(node, Window) and any(call.depends_on_ties and not call.order for call in node.calls)
    )


class Build:
    """`stale` holds the reason for each output to build, by workflow. It grows where outputs must move together."""

    def __init__(self, context: Context, stale: dict[str, dict[str, str]], progress: Progress) -> None:
        self._context, self._stale, self._progress = context, stale, progress
        self._project = context.project
        self._checksums: dict[tuple[str, str], str] = {}
        self._foreign: set[tuple[str, str]] = set()
        self._files: dict[tuple[str, str], Path] = {}

    def run(self, workflows: Sequence[Workflow], may_retry: bool) -> tuple[Computer, Computed]:
        """Where a file changes meanwhile, raises `SourceMoved` if the caller `may_retry`, else fails its readers."""
        warehouse = self._context.warehouse
        try:
            self._foreign = warehouse.tables().keys() - self._context.ledger.by_key().keys()
            self._progress.stage("reading sources")
            computer = Computer(self._context, self._progress)
            lifters = [computer.lifter(workflow, list(self._up_to_date(workflow))) for workflow in workflows]
            warehouse.prepare(workflow.name for workflow in workflows)
            computed = computer.compute(lifters, self._targets, self._table, self._finish)
            for workflow in workflows:
                if path := self._context.inputs.moved(workflow, self._stale[workflow.name]):
                    hint = "run again once it is whole"
                    computed.errors[workflow.name] = SourceMoved(
                        "a file keeps changing as it is read", Place(path), hint
                    )
                    if may_retry:
                        raise computed.errors[workflow.name]
            self._publish(workflows, computed)
            load.sweep(
                self._project.state / "sources",
                [s.name for s in self._project.sources.values()],
                computer.relations.loaded.values(),
            )
            return computer, computed
        except duckdb.Error as error:
            cause = f"cannot write the warehouse: {Complaint.of(error).message}"
            raise disk_full(error) or RunError(cause, Place(warehouse.path.name)) from None
        finally:
            for file in self._files.values():
                exports.sweep(file)
            with suppress(duckdb.Error):
                warehouse.sweep()

    def _prepare(self, workflow: Workflow, key: str) -> None:
        """Makes sure that the output has somewhere to go."""
        step = self._project.steps[key]
        if (workflow.name.lower(), key) in self._foreign:
            message = f"the warehouse has a table {workflow.name}.{step.name} that forerun did not make"
            raise ProjectError(message, Place(step.path), "rename the step, or rename or drop the table")
        if path := self._context.export_path(workflow, key):
            self._files[workflow.name, key] = path
            exports.prepare(self._project.root, path)

    def _up_to_date(self, workflow: Workflow) -> Iterator[str]:
        """The outputs, selected or not, whose tables can stand in for their steps."""
        context, stale = self._context, self._stale[workflow.name]
        upstream = set() if context.options.full else self._project.upstream(stale) - stale.keys()
        for key, output in context.published(workflow).items():
            if key in upstream and key in self._project.steps and not context.inputs.unversioned(workflow, key):
                if not context.inputs.changes(workflow, key, output, context.ledger):
                    yield key

    def _targets(self, lifter: Lifter) -> list[Target]:
        """Outputs that read the same arbitrary choice of rows, such as `row_number() over ()`, are built together."""
        stale, workflow = self._stale[lifter.workflow.name], lifter.workflow
        while True:
            targets = step_targets(lifter, list(stale))
            free = [key for key, lifted in lifter.lifted.items() if any(map(_picks_freely, walk([lifted.query.node])))]
            along = {
                output: f"step {self._project.name_of(key)} is rerun, and may pick other rows"
                for key in free
                for output in self._project.downstream([key]).intersection(workflow.outputs) - stale.keys()
            }
            if not along:
                for key in stale:
                    self._prepare(workflow, key)
                return targets
            stale |= along
            lifter.forget_tables(along)

    def _table(self, target: Target) -> str:
        return staged_table_of(target.lifter.workflow.name, self._project.name_of(target.key))

    def _finish(self, connection: duckdb.DuckDBPyConnection, target: Target) -> None:
        workflow, table = target.lifter.workflow, self._table(target)
        self._checksums[workflow.name, target.key] = checksum(connection, table)
        if path := self._files.get((workflow.name, target.key)):
            exports.write(connection, table, path)

    def _record(self, workflow: Workflow, key: str, rows: int) -> Published:
        context, path = self._context, self._files.get((workflow.name, key))
        return Published(
            workflow.name,
            self._project.name_of(key),
            context.inputs.recipe(workflow, key),
            rows,
            self._checksums[workflow.name, key],
            context.inputs.clock.isoformat(),
            exports.approve(self._project.root, path, context.earlier_exports) if path else None,
        )

    def _publish(self, workflows: Sequence[Workflow], computed: Computed) -> None:
        built: list[Published] = []
        for workflow in (workflow for workflow in workflows if workflow.name not in computed.errors):
            try:
                built += [
                    self._record(workflow, key, computed.rows[workflow.name, key]) for key in self._stale[workflow.name]
                ]
            except ForerunError as error:
                computed.errors[workflow.name] = error
        if not built:
            return
        self._progress.stage("committing")
        context = self._context
        context.commit(context.ledger.with_outputs(built, context.inputs.recipes), built)
        # A rename changes a file's version, so that is known only now. Until it is stored, the file counts as stale.
        if placed := [self._place(output, output.export) for output in built if output.export]:
            context.commit(context.ledger.with_outputs(placed, {}))

    def _place(self, output: Published, export: Export) -> Published:
        path = self._files[output.workflow, output.name.lower()]
        exports.aside(path).replace(path)
        return structs.replace(output, export=Export(export.path, file_version(path)))
