"""The real scheduler on a clock that the test moves."""

from datetime import datetime
from unittest import mock
from zoneinfo import ZoneInfo

import pytest

from forerun.errors import RunError
from forerun.run.reports import OutputResult, Problem, RunReport
from forerun.schedule import jobs
from forerun.schedule.scheduler import Scheduler


class Simulation:
    """It starts on Monday 5 January 2026 at 3:00 UTC.

    Unless `is_real`, steps are not bound, and a run only takes time: a second, and one more for each new MB.
    """

    def __init__(self, folder):
        self.folder = folder.steps(
            total="select sum(amount)::int as total from orders", count="select count(*) from orders"
        )
        (folder.root / "data/orders").mkdir()
        (folder.root / "data/orders.csv").rename(folder.root / "data/orders/0.csv")
        self.now = self.time("01-05 03:00")
        self.is_real, self.is_incremental, self.start_seconds = False, True, 1
        self.load = lambda hour: 0.1
        self.megabytes = lambda hour: 0
        """What arrives at half past each hour."""
        self.failing = set()
        self.jobs, self.events = [], []
        self._files, self._arrived, self._taken = 0, 0, {}

    @staticmethod
    def time(text):
        return datetime.fromisoformat(f"2026-{text}+00:00").timestamp()

    def start(self, settings="", **workflows):
        """With no workflows, `main` has the output total and these settings."""
        if not workflows:
            settings, workflows = "", {"main": f'outputs = ["total"]\n{settings}'}
        self.folder.toml("\n".join([settings, *(f"[workflows.{name}]\n{text}" for name, text in workflows.items())]))
        return self.restart()

    def restart(self):
        self.scheduler = Scheduler(
            self.folder.root, self._perform, lambda: self.now, lambda: self.load(self._hour), self.events.append
        )
        return self.tick()

    @property
    def _hour(self):
        return int(self.now % 86400 // 3600)

    def _perform(self, job, meanwhile):
        if job.kind != "survey":
            self.jobs.append(job)
        if self.is_real:
            return jobs.perform(job)
        if job.kind == "survey":
            with mock.patch("forerun.run.commands.checking.check"):
                return jobs.perform(job)
        taken = min(self._taken.get(name, 0) for name in job.workflows) if self.is_incremental else 0
        seconds = self.start_seconds + self._arrived - taken
        for _ in range(4):
            self.now += seconds / 4
            meanwhile()
        if self.failing.intersection(job.workflows):
            return jobs.Outcome(seconds, problem=Problem.of(RunError("it broke")))
        self._taken |= dict.fromkeys(job.workflows, self._arrived)
        how = "incremental" if self.is_incremental else "full"
        outputs = [OutputResult(workflow=name, name="total", rows=1, how=how, reason="") for name in job.workflows]
        return jobs.Outcome(seconds, RunReport(outputs=outputs))

    def arrive(self, *amounts, megabytes=0):
        """A large file is one of holes, which only a pretended run can take in."""
        self._files += 1
        rows = "".join(f"9,east,{amount}\n" for amount in amounts)
        path = self.folder.write(f"data/orders/{self._files}.csv", f"id,region,amount\n{rows}")
        if megabytes:
            with path.open("r+b") as stream:
                stream.truncate(int(megabytes * 1e6))
            self._arrived += megabytes

    def tick(self, at=None, after=0):
        self.now = (self.time(at) if at else self.now) + after
        self.outcomes = self.scheduler.tick()
        return self

    def until(self, end, step=1800):
        """Ticks at each multiple of `step`, up to and with `end`."""
        while (following := self.now - self.now % step + step) <= self.time(end):
            self.now = following
            if following % 3600 == 1800 and (megabytes := self.megabytes(self._hour)):
                self.arrive(megabytes=megabytes)
            self.tick()
        return self

    def forget(self):
        self.jobs.clear()
        self.events.clear()
        return self

    def runs(self, kind="scheduled", zone="UTC", format="%H:%M"):
        times = (datetime.fromtimestamp(job.clock, ZoneInfo(zone)) for job in self.jobs if job.kind == kind)
        return [time.strftime(format) for time in times]

    def told(self, *kinds):
        return [event for event in self.events if event.kind in kinds]

    def alerts(self):
        return [event.kind for event in self.told("at_risk", "missed")]


@pytest.fixture
def day(folder):
    return Simulation(folder)


@pytest.fixture
def real(day):
    day.is_real = True
    return day
