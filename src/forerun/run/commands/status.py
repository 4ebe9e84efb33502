"""What is stale and why, and the tables that have lost their steps."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime, tzinfo

from forerun.errors import ForerunError, ProjectError, did_you_mean
from forerun.project.timing import CONTINUOUS
from forerun.project.workflows import Workflow, check_overrides
from forerun.run import gating
from forerun.run.context import Context
from forerun.run.reports import CheckResult, Coming, OutputStatus, Pruned, StateStatus, Status
from forerun.store.journal import ALERTS, PLANNED, Event, Journal
from forerun.store.ledger import EARLY, FAILING, LATEST, PREVIOUS, Published, is_hidden

_RUNS_SHOWN = 5
_EVENTS_READ = 200


def _orphans(context: Context, named: Collection[tuple[str, str]] = ()) -> list[Published]:
    """Histories are the user's data, so only those that are `named` count, whether or not a step reads them."""
    current = {(o.lower(), key) for w in context.all_workflows for o in (w.name, EARLY + w.name) for key in w.outputs}
    current -= {(owner, LATEST + step) for owner, step in named}
    spared = _histories(context).keys() - named
    return [
        output
        for (owner, key), output in context.ledger.by_key().items()
        if (owner, key) not in current and not context.is_wanted(output) and (owner, _without_role(key)) not in spared
    ]


def _without_role(key: str) -> str:
    return key.removeprefix(LATEST).removeprefix(PREVIOUS)


def _histories(context: Context) -> dict[tuple[str, str], bool]:
    """By workflow and step, whether it is still read."""
    current = {(workflow.name.lower(), key) for workflow in context.all_workflows for key in workflow.outputs}
    stored = (at for at in context.ledger.by_key() if at[1].startswith(LATEST))
    return {(owner, _without_role(key)): (owner, key) in current for owner, key in stored}


def _coming(context: Context, workflow: Workflow, planned: dict[str, list[float]]) -> Coming:
    timing, clock = workflow.timing, context.inputs.clock

    def shown(time: float) -> str:
        return datetime.fromtimestamp(time, clock.tzinfo).isoformat(timespec="seconds")

    begins = next(timing.cron.after(clock)).timestamp() if timing.cron else None
    return Coming(
        workflow=workflow.name,
        schedule=timing.cron.expression if timing.cron else CONTINUOUS,
        next=shown(begins) if begins else None,
        deadline=shown(begins + timing.deadline) if begins and timing.deadline is not None else None,
        early=[shown(time) for time in planned.get(workflow.name, ()) if time >= clock.timestamp()],
    )


def _alert(event: Event, zone: tzinfo | None) -> str:
    time, headline = datetime.fromtimestamp(event.at, zone), event.message.partition("\n")[0]
    subject = f"{event.workflow}: " if event.workflow else ""
    return f"{time.isoformat(timespec='seconds')}  {subject}{headline}"


def _schedule(context: Context) -> tuple[list[Coming], list[str]]:
    scheduled = [workflow for workflow in context.workflows if workflow.timing.cron or workflow.timing.is_continuous]
    journal, zone = Journal(context.project.state), context.inputs.clock.tzinfo
    has_run = bool(scheduled) and journal.path.exists()
    planned = journal.note(PLANNED, dict[str, list[float]]) if has_run else None
    events = journal.events(_EVENTS_READ) if has_run else []
    alerts = [_alert(event, zone) for event in events if event.kind in ALERTS]
    return [_coming(context, workflow, planned or {}) for workflow in scheduled], alerts[:_RUNS_SHOWN]


def _names(outputs: list[Published]) -> list[str]:
    return [f"{output.workflow}.{output.name}" for output in outputs if not is_hidden(output.workflow, output.name)]


def status(context: Context) -> Status:
    check_overrides(context.project, context.options.params)
    outputs, checks = [], list[CheckResult]()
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
                rows=published[key].rows if key in published else context.rows_of(key),
                stale=key in reasons,
                reason=reasons.get(key, ""),
                built=published[key].clock if key in published else None,
            )
            for key in (*workflow.shown, *workflow.others)
        ]
        checks += context.failing_tests(workflow)
        for key in workflow.outputs:
            if key.startswith(FAILING) and key not in reasons:
                checks += gating.results(context.project, workflow.name, key, published[key].counts)
    states = [
        StateStatus(label=s.label, rows=s.rows, bytes=s.rows * s.row_bytes, file=s.export.path if s.export else None)
        for s in context.ledger.states
    ]
    schedule, alerts = _schedule(context)
    return Status(
        outputs=outputs,
        states=states,
        orphans=_names(_orphans(context)),
        runs=context.history.latest(_RUNS_SHOWN),
        checks=checks,
        histories=[".".join(at) for at, is_read in _histories(context).items() if not is_read],
        schedule=schedule,
        alerts=alerts,
    )


def prune(context: Context, histories: Sequence[str] = ()) -> Pruned:
    """A history goes only if it is named, as `step` or `workflow.step`. Files and tables written by `to` stay."""
    known, named = _histories(context), set[tuple[str, str]]()
    for name in histories:
        if not (found := {at for at in known if name.lower() in (at[1], ".".join(at))}):
            raise ProjectError(f'no history named "{name}"', hint=did_you_mean(name, map(".".join, known)))
        named |= found
    if gone := _orphans(context, named):
        context.drop(gone)
    return Pruned(dropped=[*_names(gone), *(f"the history of {'.'.join(at)}" for at in sorted(named))])
