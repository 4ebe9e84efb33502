"""Building the stale outputs aside, and publishing them in one commit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb

from forerun.errors import ForerunError, Place, ProjectError, RunError
from forerun.plan.nodes import Limit, Node, Window
from forerun.plan.traverse import walk
from forerun.project.sources import load
from forerun.project.workflows import Workflow
from forerun.run import exports
from forerun.run.computing import Computed, Computer, engine_error, step_targets
from forerun.run.context import Context
from forerun.run.lifting import Lifter
from forerun.run.planning import Target
from forerun.run.progress import Progress
from forerun.run.staleness import SourceMoved
from forerun.sql.diagnostics import Complaint
from forerun.store.ledger import Published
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
        self._files: dict[tuple[str, str], Path] = {}

    def run(self, workflows: Sequence[Workflow]) -> tuple[Computer, Computed]:
        warehouse = self._context.warehouse
        try:
            self._refuse_foreign_tables(workflows)
            self._progress.stage("reading sources")
            computer = Computer(self._context, self._progress)
            lifters = [computer.lifter(workflow, list(self._up_to_date(workflow))) for workflow in workflows]
            warehouse.prepare(workflow.name for workflow in workflows)
            computed = computer.compute(lifters, self._targets, self._table, self._finish)
            if path := self._context.inputs.moved():
                raise SourceMoved("a file keeps changing while it is read", Place(path), "run again once it is whole")
            self._publish(workflows, computed)
            load.sweep(
                self._project.state / "sources",
                [s.name for s in self._project.sources.values()],
                computer.relations.loaded.values(),
            )
            return computer, computed
        except duckdb.Error as error:
            cause = f"cannot write the warehouse: {Complaint.of(error).message}"
            raise engine_error(error) or RunError(cause, Place(warehouse.path.name)) from None
        finally:
            with suppress(duckdb.Error, OSError):
                for path_ in self._files.values():
                    exports.aside(path_).unlink(missing_ok=True)
                warehouse.sweep()

    def _refuse_foreign_tables(self, workflows: Sequence[Workflow]) -> None:
        foreign = self._context.warehouse.tables().keys() - self._context.ledger.by_key().keys()
        for workflow in workflows:
            for step in (self._project.steps[key] for key in self._stale[workflow.name]):
                if (workflow.name.lower(), step.name.lower()) in foreign:
                    message = f"the warehouse has a table {workflow.name}.{step.name} that forerun did not make"
                    raise ProjectError(message, Place(step.path), "rename the step, or rename or drop the table")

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
                return targets
            stale |= along
            lifter.forget_tables(along)

    def _table(self, target: Target) -> str:
        return staged_table_of(target.lifter.workflow.name, self._project.name_of(target.key))

    def _finish(self, connection: duckdb.DuckDBPyConnection, target: Target) -> None:
        workflow, table = target.lifter.workflow, self._table(target)
        self._checksums[workflow.name, target.key] = checksum(connection, table)
        if path := self._context.export_path(workflow, target.key):
            self._files[workflow.name, target.key] = path
            path.parent.mkdir(parents=True, exist_ok=True)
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
        outputs = context.ledger.by_key() | {(output.workflow.lower(), output.name.lower()): output for output in built}
        ledger = context.ledger.updated(list(outputs.values()), context.inputs.recipes)
        context.warehouse.commit(ledger, built)
        context.ledger = ledger
        for (name, _), path in self._files.items():
            if name not in computed.errors:
                exports.aside(path).replace(path)
