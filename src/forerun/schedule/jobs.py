"""What the scheduler asks for, and doing it."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from forerun.errors import ForerunError
from forerun.run import runner
from forerun.run.options import Due, Options
from forerun.run.reports import OutputResult, Problem, RunReport
from forerun.schedule.outline import Outline, survey
from forerun.store.lock import Locked

Kind = Literal["survey", "scheduled", "continuous", "early", "requested"]


class Job(msgspec.Struct, frozen=True):
    kind: Kind
    root: str
    clock: float = 0
    workflows: tuple[str, ...] = ()
    due: tuple[Due, ...] = ()
    code: str | None = None
    timeout: float | None = None


class Outcome(msgspec.Struct, frozen=True):
    seconds: float = 0
    report: RunReport | None = None
    outline: Outline | None = None
    problem: Problem | None = None
    """What kept the whole job from being done."""
    is_locked: bool = False
    """Whether that was only another run."""
    is_early: bool = False

    def failure(self, workflow: str) -> str:
        if self.problem:
            return self.problem.text
        return self.report.failed.get(workflow, "") if self.report else ""

    def outputs(self, workflow: str) -> list[OutputResult]:
        return [each for each in self.report.outputs if each.workflow == workflow] if self.report else []

    def was_done(self, workflow: str) -> bool:
        """Whether its period turned out to be published already, by a run whose scheduler did not live to see it."""
        return not self.failure(workflow) and not self.outputs(workflow)

    def summary(self, workflow: str, only_changes: bool) -> str:
        """Empty where there is nothing to tell."""
        outputs = self.outputs(workflow)
        if not outputs or (only_changes and all(each.how == "unchanged" for each in outputs)):
            return ""
        return f"{RunReport(outputs=outputs).summary} in {self.seconds:.2f} s"


Perform = Callable[[Job, Callable[[], None]], Outcome]
"""Does a job, and meanwhile calls the second argument now and then."""


def perform(job: Job, meanwhile: Callable[[], None] = lambda: None) -> Outcome:
    """In this process, with no time-out."""
    start, root = time.perf_counter(), Path(job.root)
    try:
        if job.kind == "survey":
            return Outcome(outline=survey(root))
        options = Options(
            workflow=job.workflows,
            due=job.due,
            early=job.kind == "early",
            clock=datetime.fromtimestamp(job.clock, UTC),
            code=Path(job.code) if job.code else None,
        )
        report = runner.run(root, options)
    except ForerunError as error:
        return Outcome(problem=Problem.of(error), is_locked=isinstance(error, Locked))
    return Outcome(time.perf_counter() - start, report)
