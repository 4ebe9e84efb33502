"""A run: find what is stale, build it, and report. With nothing stale it loads no engine."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from pathlib import Path

from forerun.errors import ForerunError, ProjectError, RunError
from forerun.project.dbt import is_dbt_project
from forerun.project.definition import Definition
from forerun.project.workflows import Workflow, check_overrides
from forerun.run import exports
from forerun.run.context import Context, opened
from forerun.run.options import Options
from forerun.run.past import Ran, note_run
from forerun.run.periods import note_periods
from forerun.run.progress import Progress
from forerun.run.recording import Recorder
from forerun.run.reports import OutputResult, Problem, RunReport
from forerun.run.retrying import retried
from forerun.store.ledger import EARLY
from forerun.store.running import path_of


def run(root: Path, options: Options, progress: Progress | None = None) -> RunReport:
    """Raises where the project is invalid. A workflow that fails is in the report's `errors`."""
    start, recorder = time.perf_counter(), Recorder(progress or Progress())
    if options.full and options.incremental:
        raise ProjectError("--full and --incremental exclude each other")
    try:
        ran = (_of_dbt if is_dbt_project(root) else _of_steps)(root, options, recorder)
    except OSError as error:
        raise RunError.of_system(error) from None
    ran.report.seconds = round(time.perf_counter() - start, 3)
    note_run(ran, options, recorder)
    return ran.report


def _of_dbt(root: Path, options: Options, recorder: Recorder) -> Ran:
    from forerun.run.dbt import running

    return running.run(root, options, recorder)


def _of_steps(root: Path, options: Options, recorder: Recorder) -> Ran:
    def attempt(options: Options, may_retry: bool) -> Ran:
        with opened(root, options, write=True) as context:
            if not context.is_trial:
                context.enter(recorder.telling(path_of(context.project.state, "run")))
            report = _run_once(context, recorder, may_retry)
            return Ran(report, context.history, context.inputs.clock, context.ledger, context.is_trial)

    return retried(options, attempt)


def _run_once(context: Context, progress: Progress, may_retry: bool) -> RunReport:
    check_overrides(context.project, context.options.params)
    report, errors = RunReport(), dict[str, ForerunError]()
    failed: set[tuple[str, str]] = set()
    build = None
    _sweep_exports(context)
    ledger = context.ledger
    stale = dict(_stale(context, errors))
    if any(stale.values()):
        from forerun.run.building import Build

        context.open_warehouse()
        if context.ledger != ledger:  # another program wrote while this one waited for the file
            stale = dict(_stale(context, errors))
        workflows = [workflow for workflow in context.workflows if stale.get(workflow.name)]
        computed = (build := Build(context, stale, progress)).run(workflows, may_retry)
        errors |= computed.errors
        failed = computed.failed
        report.checks = build.publisher.checks
        report.fallbacks = list(build.computer.fallbacks)
        report.rewrites = computed.plans[0][0].rewrite_uses() if computed.plans else []
    note_periods(context, errors)
    _sweep_early(context, errors)
    for workflow in context.workflows:
        report.outputs += _results(context, workflow, stale.get(workflow.name), errors.get(workflow.name), failed)
    for output in (output for output in report.outputs if output.how == "full"):
        if build and (kept := build.maintenance.kept(output.workflow, output.name.lower())):
            output.how = "incremental" if kept.is_incremental else "full"
            why = context.options.recompute or kept.reason
            output.reason += f"; {why}" * bool(why)
    report.failed = {workflow: str(error) for workflow, error in errors.items()}
    report.errors = list({str(error): Problem.of(error) for error in errors.values()}.values())
    return report


def _sweep_exports(context: Context) -> None:
    for workflow in context.all_workflows:
        for path in filter(None, (context.export_path(workflow, key) for key in workflow.outputs)):
            exports.sweep(path)


def _sweep_early(context: Context, failed: Collection[str]) -> None:
    """What was built early for a change that has since been undone, so that nothing was left to publish."""
    left = []
    for workflow in context.workflows:
        if not context.options.early and workflow.name not in failed:
            early = context.ledger.owned_by(EARLY + workflow.name)
            left += [early[key] for key in workflow.outputs if key in early]
    if left:
        context.drop(left)


def _stale(context: Context, errors: dict[str, ForerunError]) -> Iterator[tuple[str, dict[str, str]]]:
    for workflow in context.workflows:
        try:
            reasons = context.reasons(workflow)
        except ForerunError as error:
            errors[workflow.name] = error
            continue
        forced = "--full was given" if context.options.full else ""
        yield workflow.name, {key: why for key in workflow.outputs if (why := reasons.get(key, forced))}


def _reached_by(error: ForerunError | None, project: Definition) -> set[str]:
    """The step or source whose file `error` points into, and all that reads it."""
    if error is None or error.place is None:
        return set()
    paths = {key: step.path for key, step in project.steps.items()}
    paths |= {key: source.path for key, source in project.sources.items()}
    return project.downstream(key for key, path in paths.items() if Path(error.place.path).is_relative_to(path))


def _results(
    context: Context,
    workflow: Workflow,
    stale: dict[str, str] | None,
    error: ForerunError | None,
    failed: set[tuple[str, str]],
) -> Iterator[OutputResult]:
    published = context.published(workflow)
    blamed = {key for name, key in failed if name == workflow.name} or _reached_by(error, context.project)
    blames_one = any(key in blamed for key in workflow.shown if stale is None or key in stale)
    for key in workflow.shown:
        rows = published[key].rows if key in published else None
        result = OutputResult(
            workflow=workflow.name, name=context.project.name_of(key), rows=rows, how="full", reason=""
        )
        if stale is not None and key not in stale:
            result.how, result.reason = "unchanged", "its steps, params and sources are as they were"
        elif error is None:
            result.reason = (stale or {})[key]
        elif key in blamed or not blames_one:
            result.how, result.reason = "failed", error.message
        else:
            result.how, result.reason = "skipped", "another output of its workflow failed"
        yield result
