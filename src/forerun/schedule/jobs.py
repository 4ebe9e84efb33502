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
from forerun.run.reports import Problem, RunReport
from forerun.schedule.outline import Outline, survey
from forerun.store.lock import Locked


class Job(msgspec.Struct, frozen=True):
    kind: Literal["survey", "scheduled", "continuous", "early"]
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
        return self.problem.text if self.problem else self.report.failed.get(workflow, "") if self.report else ""


Perform = Callable[[Job, Callable[[], None]], Outcome]
"""Does a job, and meanwhile calls the second argument now and then."""


def perform(job: Job, meanwhile: Callable[[], None] = lambda: None) -> Outcome:
    """In this process, with no time-out."""
    start, root = time.perf_counter(), Path(job.root)
    try:
        if job.kind == "survey":
            return Outcome(outline=survey(root))
        clock, code = datetime.fromtimestamp(job.clock, UTC), Path(job.code) if job.code else None
        report = runner.run(
            root, Options(workflow=job.workflows, due=job.due, early=job.kind == "early", clock=clock, code=code)
        )
    except ForerunError as error:
        return Outcome(problem=Problem.of(error), is_locked=isinstance(error, Locked))
    return Outcome(time.perf_counter() - start, report)
