"""A project at a glance: its sources and steps as the user wrote them, and how each workflow is doing."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from forerun.project.definition import Definition
from forerun.project.members import Step
from forerun.project.timing import CONTINUOUS
from forerun.project.workflows import Workflow
from forerun.run.commands.status import status
from forerun.run.context import Context, opened
from forerun.run.options import Options
from forerun.run.past import latest_reports
from forerun.run.reports import CheckResult, OutputStatus, Problem, Report, RunReport, StateStatus, Status
from forerun.run.staleness import NEVER_BUILT
from forerun.store.ledger import FAILING, KEPT, PREVIOUS, ROLES, UNCHECKED, own_name

State = Literal["failed", "never run", "stale", "up to date"]


class Part(msgspec.Struct, kw_only=True):
    """A source or a step."""

    name: str
    kind: Literal["source", "step", "output"]
    is_python: bool = False
    has_plan: bool = False
    path: str
    inputs: list[str] = []
    earlier: list[str] = []
    """The steps whose earlier rows it reads."""
    workflows: list[str]
    state: State | None = None
    """Of an output, the worst in any workflow."""
    reason: str = ""
    """Why an output is stale."""
    rows: int | None = None


class WorkflowStatus(Report):
    name: str
    state: State
    schedule: str
    outputs: list[OutputStatus]
    planned: list[str]
    """The outputs that the plan builds: all, but in a dbt project."""
    built: float | None
    """When its outputs were last published, in Unix time."""
    checks: list[CheckResult]
    errors: list[Problem]
    """Of its latest run, while that leaves it stale."""
    run: int | None


class Description(Report):
    parts: list[Part]
    workflows: list[WorkflowStatus]
    states: list[StateStatus]
    orphans: list[str]
    asks_outside: bool = False
    """Whether finding out what is stale takes questions to a database or another system."""


def as_written(project: Definition, key: str) -> Step:
    """The user's own step, where forerun has put stages after it."""
    return project.steps.get(UNCHECKED + key) or project.steps.get(KEPT + key) or project.steps[key]


def _state(outputs: list[OutputStatus], has_failed: bool) -> State:
    if not any(output.stale for output in outputs):
        return "up to date"
    return "failed" if has_failed else "never run" if all(each.reason == NEVER_BUILT for each in outputs) else "stale"


def _workflow(workflow: Workflow, found: Status, run: int | None, report: RunReport) -> WorkflowStatus:
    name, timing, planned = workflow.name, workflow.timing, set(workflow.shown)
    outputs = [output for output in found.outputs if output.workflow == name]
    state = _state(outputs, name in report.failed)
    checks = report.checks if state == "failed" else found.checks
    return WorkflowStatus(
        name=name,
        state=state,
        schedule=timing.cron.expression if timing.cron else CONTINUOUS * timing.is_continuous,
        outputs=outputs,
        planned=[each.name for each in outputs if each.name.lower() in planned],
        built=max((datetime.fromisoformat(each.built).timestamp() for each in outputs if each.built), default=None),
        checks=[check for check in checks if check.workflow == name],
        errors=[each for each in report.errors if state == "failed" and each.text == report.failed[name]],
        run=run,
    )


def _parts(context: Context, outputs: list[OutputStatus], failed: set[tuple[str, str]]) -> Iterator[Part]:
    project, by_step = context.project, dict[str, list[OutputStatus]]()
    reached = {each.name: project.upstream([*each.outputs, *each.others]) for each in context.workflows}
    planned = {key for workflow in context.workflows for key in workflow.shown}
    for output in outputs:
        by_step.setdefault(output.name.lower(), []).append(output)
    for key in (*project.sources, *(key for key in project.order if not key.startswith(ROLES))):
        workflows = [name for name, keys in reached.items() if key in keys]
        if source := project.sources.get(key):
            there = source.spec.engine and source.spec.table and f"{source.spec.table} on {source.spec.engine}"
            yield Part(name=source.name, kind="source", path=there or source.path, workflows=workflows)
            continue
        step, own = as_written(project, key), by_step.get(key, [])
        reads = [project.name_of(read) for read in project.inputs.get(step.name.lower(), ())]
        yield Part(
            name=project.name_of(key),
            kind="output" if own else "step",
            is_python=bool(step.use) or step.path.endswith(".py"),
            has_plan=key in planned,
            path=step.path,
            inputs=sorted({own_name(read.removeprefix(FAILING)) for read in reads if not read.startswith(PREVIOUS)}),
            earlier=[read.removeprefix(PREVIOUS) for read in reads if read.startswith(PREVIOUS)],
            workflows=workflows,
            state=_state(own, any((each.workflow, each.name) in failed for each in own)) if own else None,
            reason=next((each.reason for each in own if each.stale), ""),
            rows=own[0].rows if len(own) == 1 else None,
        )


def describe(root: Path) -> Description:
    with opened(root, Options()) as context:
        found, latest = status(context), latest_reports(context.history)
        workflows, failed = [], set[tuple[str, str]]()
        for workflow in context.workflows:
            run, report = latest.get(workflow.name, (None, RunReport()))
            workflows.append(_workflow(workflow, found, run.id if run else None, report))
            failed |= {(o.workflow, o.name) for o in report.outputs if (o.workflow, o.how) == (workflow.name, "failed")}
        parts = list(_parts(context, found.outputs, failed))
        asks = any(source.is_outside and not source.table for source in context.project.sources.values())
    return Description(parts=parts, workflows=workflows, states=found.states, orphans=found.orphans, asks_outside=asks)
