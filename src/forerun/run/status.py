"""What is stale and why, and the tables that have lost their steps."""

from __future__ import annotations

from forerun.errors import ForerunError
from forerun.project.workflows import check_overrides
from forerun.run.context import Context
from forerun.run.reports import OutputStatus, Pruned, StateStatus, Status
from forerun.store.ledger import Ledger, Published

_RUNS_SHOWN = 5


def _orphans(context: Context) -> list[Published]:
    current = {(workflow.name.lower(), key) for workflow in context.all_workflows for key in workflow.outputs}
    return [output for key, output in context.ledger.by_key().items() if key not in current]


def _names(outputs: list[Published]) -> list[str]:
    return [f"{output.workflow}.{output.name}" for output in outputs]


def status(context: Context) -> Status:
    check_overrides(context.project, context.options.params)
    outputs = []
    for workflow in context.workflows:
        try:
            reasons = context.reasons(workflow)
        except ForerunError as error:
            reasons = dict.fromkeys(workflow.outputs, error.message)
        published = context.published(workflow)
        outputs += [
            OutputStatus(
                workflow=workflow.name,
                name=context.project.name_of(key),
                rows=published[key].rows if key in published else None,
                stale=key in reasons,
                reason=reasons.get(key, ""),
                built=published[key].clock if key in published else None,
            )
            for key in workflow.outputs
        ]
    states = [
        StateStatus(label=s.label, rows=s.rows, bytes=s.rows * s.row_bytes, file=s.export.path if s.export else None)
        for s in context.ledger.states
    ]
    return Status(
        outputs=outputs, states=states, orphans=_names(_orphans(context)), runs=context.history.latest(_RUNS_SHOWN)
    )


def prune(context: Context) -> Pruned:
    """Files and tables written by `to` stay: they are the user's once they are written."""
    if orphans := _orphans(context):
        from forerun.store.warehouse import Commit

        context.open_warehouse()
        gone = Ledger(orphans).by_key()
        kept = [output for key, output in context.ledger.by_key().items() if key not in gone]
        ledger = context.ledger.updated(kept, {})
        for table in (state.away for state in context.ledger.states if state not in ledger.states):
            if table and table.engine in context.project.settings.engines:
                _ = context.engines[table.engine]  # the commit drops states only on the engines that are open
        context.commit(ledger, Commit(dropped=[output for output in orphans if not output.away]))
    return Pruned(dropped=_names(orphans))
