"""Building the stale outputs aside, and publishing them in one commit."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import duckdb

from forerun.engines.duckdb import disk_full
from forerun.errors import Place, ProjectError, RunError
from forerun.plan.nodes import Limit, Node, Window
from forerun.plan.traverse import walk
from forerun.project.sources import load
from forerun.project.workflows import Workflow
from forerun.run import exports
from forerun.run.computing import Computed, Computer, step_targets
from forerun.run.context import Context
from forerun.run.elsewhere.engines import blaming
from forerun.run.increments.maintaining import Maintenance, up_to_date
from forerun.run.lifting import Lifter
from forerun.run.planning import Target
from forerun.run.progress import Progress
from forerun.run.publishing import Publisher
from forerun.run.staleness import SourceMoved
from forerun.sql.diagnostics import Complaint
from forerun.store.ledger import ROLES, own_name


def _picks_freely(node: Node) -> bool:
    return (isinstance(node, Limit) and not node.order) or (
        isinstance(node, Window) and any(call.depends_on_ties and not call.order for call in node.calls)
    )


class Build:
    """`stale` holds the reason for each output to build, by workflow. It grows where outputs must move together."""

    def __init__(self, context: Context, stale: dict[str, dict[str, str]], progress: Progress) -> None:
        self._context, self._stale, self._progress = context, stale, progress
        self._project = context.project
        self._foreign: set[tuple[str, str]] = set()
        self.computer = Computer(context, progress)
        self.maintenance = Maintenance(self.computer.relations)
        self.publisher = Publisher(context, self.maintenance)

    def run(self, workflows: Sequence[Workflow], may_retry: bool) -> Computed:
        """Where a file changes meanwhile, raises `SourceMoved` if the caller `may_retry`, else fails its readers."""
        warehouse, publisher = self._context.warehouse, self.publisher
        try:
            self._foreign = warehouse.tables().keys() - {
                key for key, each in self._context.ledger.by_key().items() if not each.away
            }
            self._progress.stage("reading sources")
            lifters = [self._lifter(workflow) for workflow in workflows]
            warehouse.prepare(workflow.name for workflow in workflows)
            computed = self.computer.compute(lifters, self._targets, publisher.table, publisher.finish)
            self.maintenance.sources.remember()
            if self._project.code:
                self._project.code.remember()
            for workflow in workflows:
                if path := self._context.inputs.moved(workflow, self._stale[workflow.name]):
                    hint = "run again once it is whole"
                    computed.errors[workflow.name] = SourceMoved(
                        "a file keeps changing as it is read", Place(path), hint
                    )
                    if may_retry:
                        raise computed.errors[workflow.name]
            self._progress.stage("committing")
            publisher.publish([(workflow, list(self._stale[workflow.name])) for workflow in workflows], computed)
            self._sweep_copies()
            return computed
        except duckdb.Error as error:
            cause = f"cannot write the warehouse: {Complaint.of(error).message}"
            raise disk_full(error) or RunError(cause, Place(warehouse.path.name)) from None
        finally:
            for file in publisher.files.values():
                exports.sweep(file)
            with suppress(duckdb.Error):
                warehouse.sweep()

    def _lifter(self, workflow: Workflow) -> Lifter:
        return self.computer.lifter(workflow, list(up_to_date(self._context, workflow, self._stale[workflow.name])))

    def _sweep_copies(self) -> None:
        """A trial leaves them, as the project's own warehouse may need them."""
        if not self._context.is_trial:
            needed = self.maintenance.sources.versions.sweep(self._context.ledger.versions())
            names = [source.name for source in self._project.sources.values()]
            load.sweep(self._project.state / "sources", names, self.computer.relations.loaded.values(), needed)

    def _prepare(self, workflow: Workflow, key: str) -> None:
        """Makes sure that the output has somewhere to go."""
        step = self._project.steps[key]
        if (workflow.name.lower(), key) in self._foreign and not key.startswith(ROLES):
            message = f"the warehouse has a table {workflow.name}.{step.name} that forerun did not make"
            raise ProjectError(message, Place(step.path), "rename the step, or rename or drop the table")
        if target := self._context.target(workflow, key):
            with blaming(self._project, "steps", step.name, "to"):
                self._context.engines.version(target.engine, target.table)
        if path := self._context.export_path(workflow, key):
            self.publisher.files[workflow.name, key] = path
            exports.prepare(self._project.root, path)

    def _targets(self, lifter: Lifter) -> list[Target]:
        """Outputs that read the same arbitrary choice of rows, such as `row_number() over ()`, are built together."""
        stale, workflow = self._stale[lifter.workflow.name], lifter.workflow
        while True:
            targets = step_targets(lifter, list(stale))
            free = [key for key, lifted in lifter.lifted.items() if any(map(_picks_freely, walk([lifted.query.node])))]
            along = {
                output: f"step {own_name(self._project.name_of(key))} is rerun, and may pick other rows"
                for key in free
                for output in self._project.downstream([key]).intersection(workflow.outputs) - stale.keys()
            }
            if not along:
                for key in stale:
                    self._prepare(workflow, key)
                return self.maintenance.targets(lifter, targets)
            stale |= along
            lifter.forget_tables(along)
