"""Earlier runs, as the history holds them."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

import msgspec

from forerun.run.options import Options
from forerun.run.recording import Recorder
from forerun.run.reports import RunReport
from forerun.store.history import History, PastRun, Span
from forerun.store.ledger import Ledger


class Details(msgspec.Struct):
    report: RunReport
    spans: list[Span]


class Ran(NamedTuple):
    report: RunReport
    history: History
    clock: datetime
    ledger: Ledger
    is_trial: bool = False


def note_run(ran: Ran, options: Options, recorder: Recorder) -> None:
    report = ran.report
    is_idle = all(output.how == "unchanged" for output in report.outputs)
    run = PastRun(
        ran.clock.isoformat(timespec="seconds"),
        report.seconds,
        "early: " * options.early + report.summary,
        recorder.at,
        "failed" if report.errors else "unchanged" if is_idle else "built",
        sum(state.rows * state.row_bytes for state in ran.ledger.states),
    )
    workflows = () if options.early or ran.is_trial else {output.workflow for output in report.outputs}
    ran.history.add(run, msgspec.json.encode(Details(report, recorder.spans())), workflows)


def recalled(history: History, id: int) -> tuple[PastRun, Details] | None:
    found = history.run(id)
    return found and (found[0], msgspec.json.decode(found[1], type=Details))


def latest_reports(history: History) -> dict[str, tuple[PastRun, RunReport]]:
    """For each workflow, the latest run that was to publish it."""
    ids = history.latest_by_workflow()
    runs = {id: recalled(history, id) for id in set(ids.values())}
    return {workflow: (found[0], found[1].report) for workflow, id in ids.items() if (found := runs[id])}
