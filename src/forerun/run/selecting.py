"""Which of the chosen outputs a scheduled or an early run builds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from forerun.project.elsewhere import LOCAL
from forerun.project.workflows import Workflow, narrowed
from forerun.store.ledger import LATEST, PREVIOUS

if TYPE_CHECKING:
    from forerun.run.context import Context


def still_due(context: Context, workflows: Sequence[Workflow]) -> list[Workflow]:
    """With the outputs that the scheduler asks for, except those that are published for their period."""
    by_name, wanted = {workflow.name: workflow for workflow in workflows}, dict[str, set[str]]()
    for name, outputs, period in (due for due in context.options.due if due.workflow in by_name):
        done = context.ledger.periods.get(name.lower(), {})
        keys = (key for key in outputs if key in by_name[name].outputs and done.get(key, 0) < period)
        wanted.setdefault(name, set()).update(keys)
    return [narrowed(context.project, by_name[name], keys) for name, keys in wanted.items() if keys]


def ahead_of_time(context: Context, workflow: Workflow) -> Workflow:
    """Without what an early run cannot do: advance a history, write on a cluster, or save what runs every time."""
    later = [key for key in context.project.steps if key.startswith((PREVIOUS, LATEST))]
    # Asking about a history may read its source, by a plan that needs this very selection.
    for key in sorted(set(workflow.outputs) - context.project.downstream(later)):
        if context.home(workflow, key) != LOCAL or context.inputs.unversioned(workflow, key):
            later.append(key)
    waiting = context.project.downstream(later)
    return replace(workflow, outputs=tuple(key for key in workflow.outputs if key not in waiting))
