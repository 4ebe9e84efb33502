"""Earlier runs, as the history holds them."""

from __future__ import annotations

import msgspec

from forerun.run.context import Context
from forerun.run.recording import Recorder
from forerun.run.reports import RunReport
from forerun.store.history import History, PastRun, Span


class Details(msgspec.Struct):
    report: RunReport
    spans: list[Span]


def note_run(context: Context, report: RunReport, recorder: Recorder) -> None:
    is_idle = all(output.how == "unchanged" for output in report.outputs)
    run = PastRun(
        context.inputs.clock.isoformat(timespec="seconds"),
        report.seconds,
        "early: " * context.options.early + report.summary,
        recorder.at,
        "failed" if report.errors else "unchanged" if is_idle else "built",
        sum(state.rows * state.row_bytes for state in context.ledger.states),
    )
    workflows = () if context.options.early or context.is_trial else {output.workflow for output in report.outputs}
    context.history.add(run, msgspec.json.encode(Details(report, recorder.spans())), workflows)


def recalled(history: History, id: int) -> tuple[PastRun, Details] | None:
    found = history.run(id)
    return found and (found[0], msgspec.json.decode(found[1], type=Details))


def latest_reports(history: History) -> dict[str, tuple[PastRun, RunReport]]:
    """For each workflow, the latest run that was to publish it."""
    ids = history.latest_by_workflow()
    runs = {id: recalled(history, id) for id in set(ids.values())}
    return {workflow: (found[0], found[1].report) for workflow, id in ids.items() if (found := runs[id])}
