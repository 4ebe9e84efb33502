"""One tick: look at the project and its sources, run what is due, then what is worth running early."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from math import inf
from pathlib import Path

import msgspec

from forerun.project.definition import STATE_FOLDER
from forerun.run.options import Due
from forerun.schedule.agenda import Standing, Task, next_batch, owed
from forerun.schedule.alerts import Announcer, Listener
from forerun.schedule.arrivals import Arrivals
from forerun.schedule.deadlines import Lookout
from forerun.schedule.jobs import Job, Kind, Outcome, Perform
from forerun.schedule.outline import Outline, Watched
from forerun.schedule.planner import Planner
from forerun.schedule.reloading import Reloader
from forerun.store.journal import Journal

_LOAD_SECONDS = 60
_LONGEST_PAUSE = 10
_TRIM_SECONDS = 3600


def machine_load() -> float:
    """The share of the cores that were busy in the last minute."""
    import psutil

    return min(1.0, psutil.getloadavg()[0] / (psutil.cpu_count() or 1))


class Scheduler:
    """`clock` gives Unix time, and `load` the share of the machine that is in use."""

    def __init__(
        self,
        root: Path,
        perform: Perform,
        clock: Callable[[], float] = time.time,
        load: Callable[[], float] = machine_load,
        listener: Listener = lambda event: None,
    ) -> None:
        self._root, self._perform, self._clock, self._load = root.absolute(), perform, clock, load
        self._journal = journal = Journal(self._root / STATE_FOLDER)
        self.announcer = Announcer(self._root, journal, clock, listener)
        self.reloader = Reloader(self._root, journal, perform, self.announcer)
        self.standings = journal.note("standings", dict[str, Standing]) or {}
        self._arrivals = Arrivals(self._root, journal)
        self._planner = Planner(journal, self.standings)
        self._lookout = Lookout(self.standings, self.announcer)
        self._saved = b""
        self._looked = self._sampled = self._trimmed = self._paused_until = -inf
        self._pause = 0.0

    @property
    def workflows(self) -> list[Watched]:
        """Those with a schedule."""
        return self.reloader.outline.workflows if self.reloader.outline else []

    def tick(self) -> list[Outcome]:
        """Gives the runs that it made. Raises where the project is invalid and has never been valid."""
        outcomes: list[Outcome] = []
        tried: set[tuple[str, tuple[str, ...]]] = set()
        self.look()
        while tasks := [task for task in self._ready() if (task.workflow.name, task.outputs) not in tried]:
            batch = next_batch(tasks, self._clock(), self._planner.seconds, self.standings)
            tried.update((task.workflow.name, task.outputs) for task in batch)
            outcomes.append(self._publish(batch))
            self.look()  # something more urgent than the rest may have come up meanwhile
        outcomes += self._work_ahead()
        self._watch()
        self._save()
        return outcomes

    def look(self) -> None:
        """Takes note of edits, arrivals, new periods and the load, and runs nothing."""
        outline = self.reloader.current(self._clock())
        self._follow(outline)
        self._looked = now = self._clock()
        for arrival in self._arrivals.poll(outline, now):
            for workflow in outline.workflows:
                if arrival.source in workflow.sources:
                    self.standings[workflow.name].receive(arrival, now)
        for workflow in outline.workflows:
            standing = self.standings[workflow.name]
            if workflow.timing.cron and now >= standing.next_period:
                self._lookout.waiting(owed(workflow, standing, now), now)
                standing.advance(workflow.timing.cron, now)
        self._save()
        self._arrivals.save()
        self._keep_journal(now)

    def _follow(self, outline: Outline) -> None:
        for name in self.standings.keys() - {workflow.name for workflow in outline.workflows}:
            del self.standings[name]
        for workflow in outline.workflows:
            standing = self.standings.setdefault(workflow.name, Standing())
            if standing.signature != outline.signature:
                standing.follow_edit(outline.signature, workflow.timing.cron)
                self._planner.forget()

    def _keep_journal(self, now: float) -> None:
        if now - self._sampled >= _LOAD_SECONDS:
            self._journal.add_load(now, self._load())
            self._sampled = now
        if now - self._trimmed >= _TRIM_SECONDS:
            self._journal.trim(now)
            self._trimmed = now

    def _save(self) -> None:
        if (state := msgspec.msgpack.encode(self.standings)) != self._saved:
            self._journal.set_note("standings", self.standings)
            self._saved = state

    def _owed(self) -> list[Task]:
        now = self._clock()
        return [task for workflow in self.workflows for task in owed(workflow, self.standings[workflow.name], now)]

    def _ready(self) -> list[Task]:
        if (now := self._clock()) < self._paused_until:
            return []
        return [task for task in self._owed() if now >= self.standings[task.workflow.name].retry_at]

    def _watch(self) -> None:
        self._lookout.waiting(self._owed(), self._clock())
        self._save()

    def _run(self, kind: Kind, workflows: Sequence[Watched], due: tuple[Due, ...] = ()) -> Outcome:
        """The run's clock is that of the last look, so that it lies within the period that the run is for."""
        good = self.reloader.outline
        job = Job(
            kind,
            str(self._root),
            clock=self._looked,
            workflows=tuple(workflow.name for workflow in workflows),
            due=due,
            code=good.copy if good and self.reloader.is_broken else None,
            timeout=min(filter(None, (workflow.timing.timeout for workflow in workflows)), default=None),
        )
        outcome = msgspec.structs.replace(self._perform(job, self._watch), is_early=kind == "early")
        if outcome.is_locked:
            if not self._pause:
                self.announcer.tell("", "waiting", "another run of this project is going on")
            self._pause = min(_LONGEST_PAUSE, 2 * self._pause or 1)
            self._paused_until = self._clock() + self._pause
        else:
            self._pause = 0
            self._planner.learn(job, outcome, workflows, self._arrivals.size)
        return outcome

    def _publish(self, batch: Sequence[Task]) -> Outcome:
        workflows = list({task.workflow.name: task.workflow for task in batch}.values())
        self._lookout.starting(batch, self._clock(), sum(self._planner.seconds(each) or 0 for each in workflows))
        if workflows[0].timing.is_continuous:
            outcome = self._run("continuous", workflows)
        else:
            due = (Due(task.workflow.name, task.outputs, self.standings[task.workflow.name].period) for task in batch)
            outcome = self._run("scheduled", workflows, tuple(due))
        if outcome.is_locked:
            return outcome
        self._lookout.waiting((task for task in batch if not outcome.was_done(task.workflow.name)), self._clock())
        for workflow in workflows:
            if failure := outcome.failure(workflow.name):
                self._fail(workflow, failure)
            else:
                outputs = [key for task in batch if task.workflow is workflow for key in task.outputs]
                self.standings[workflow.name].succeed(workflow, outputs, self._clock())
                if summary := outcome.summary(workflow.name, only_changes=workflow.timing.is_continuous):
                    self.announcer.tell(workflow.name, "published", summary)
        self._watch()
        return outcome

    def _fail(self, workflow: Watched, failure: str) -> None:
        """The hook hears of the first failure and of the one that uses up the retries."""
        standing, retries, now = self.standings[workflow.name], workflow.timing.retries, self._clock()
        standing.fail(workflow, now)
        then = "no retry is left" if standing.retry_at == inf else f"it is tried again in {standing.retry_at - now:g} s"
        is_urgent = standing.attempts in (1, retries + 1)
        self.announcer.tell(workflow.name, "failed", f"{failure}\n  {then}", is_urgent)

    def _work_ahead(self) -> Iterator[Outcome]:
        if (now := self._clock()) < self._paused_until:
            return
        owing = {task.workflow.name for task in self._owed()}
        free = [each for each in self.workflows if each.timing.cron and each.name not in owing]
        for advice in list(self._planner.advise(free, now, self._load())):
            for workflow in advice.cohort:
                self._lookout.ahead(workflow, advice.final_seconds)
            if advice.now and not self._planner.endangers(advice.now, self.workflows, self._clock()):
                yield self._run_early(advice.now)

    def _run_early(self, workflows: Sequence[Watched]) -> Outcome:
        """A failure is the scheduled run's to report, if it lasts: the data is not complete yet."""
        outcome = self._run("early", workflows)
        if outcome.is_locked:
            return outcome
        for workflow in workflows:
            self.standings[workflow.name].take_in(self._clock())
            failure = outcome.failure(workflow.name)
            message = f"did not succeed: {failure}" if failure else outcome.summary(workflow.name, only_changes=True)
            self.announcer.tell(workflow.name, "early", message or "nothing to do")
        return outcome
