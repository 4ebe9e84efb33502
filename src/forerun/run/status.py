"""What is stale and why, and the tables that have lost their steps."""

from __future__ import annotations

from forerun.run.context import Context
from forerun.run.reports import OutputStatus, Pruned, Status
from forerun.run.staleness import SourceFailure
from forerun.store.ledger import Published

_RUNS_SHOWN = 5


def _orphans(context: Context) -> list[Published]:
    current = {(workflow.name.lower(), key) for workflow in context.all_workflows for key in workflow.outputs}
    return [output for key, output in context.ledger.by_key().items() if key not in current]


def _names(outputs: list[Published]) -> list[str]:
    return [f"{output.workflow}.{output.name}" for output in outputs]


def status(context: Context) -> Status:
    outputs = []
    for workflow in context.workflows:
        try:
            reasons = context.reasons(workflow)
        except SourceFailure as failure:
            reasons = dict.fromkeys(workflow.outputs, failure.error.message)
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
    return Status(outputs=outputs, orphans=_names(_orphans(context)), runs=context.history.latest(_RUNS_SHOWN))


def prune(context: Context) -> Pruned:
    """Files written by `to` stay: they are the user's once they are written."""
    if orphans := _orphans(context):
        warehouse = context.warehouse
        ledger = context.ledger.updated([o for o in context.ledger.outputs if o not in orphans], {})
        warehouse.commit(ledger, dropped=orphans)
        context.ledger = ledger
    return Pruned(dropped=_names(orphans))
