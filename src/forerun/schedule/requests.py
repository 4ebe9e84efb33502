"""Runs that someone asks for by hand: one at a time, each in a process that can be stopped."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path

from forerun.errors import RunError
from forerun.run.reports import Problem
from forerun.schedule.jobs import Job
from forerun.schedule.processes import Processes


class _Cancelled(Exception):
    pass


class Requests:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._thread: threading.Thread | None = None
        self.is_cancelled = False
        self.problem: Problem | None = None
        """What kept the latest from being a run that the history holds."""
        self.ended = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def start(self, workflow: str = "") -> None:
        """Of all workflows, if none is named. While one is going on, this does nothing."""
        if not self.is_busy:
            self.is_cancelled, self.problem = False, None
            job = Job("requested", str(self._root), time.time(), (workflow,) if workflow else ())
            self._thread = threading.Thread(target=self._perform, args=(job,))
            self._thread.start()

    def cancel(self) -> None:
        self.is_cancelled = self.is_busy

    def close(self) -> None:
        self.cancel()
        if self._thread:
            self._thread.join()

    def _perform(self, job: Job) -> None:
        def meanwhile() -> None:
            if self.is_cancelled:
                raise _Cancelled

        problem: Problem | None = Problem.of(
            RunError("the run was cancelled", hint="the outputs are those of the last run that committed")
        )
        with suppress(_Cancelled):
            problem = Processes()(job, meanwhile).problem
        self.problem, self.ended = problem, time.time()
