"""One tick: look at the project and its sources, run what is due, then what is worth running early."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from math import inf
from pathlib import Path

import msgspec

from forerun.errors import ProjectError, RunError
from forerun.project.definition import STATE_FOLDER
from forerun.run.options import Due
from forerun.schedule.agenda import Standing, Task, next_batch, owed
from forerun.schedule.alerts import Announcer
from forerun.schedule.arrivals import Arrivals
from forerun.schedule.jobs import Job, Outcome, Perform
from forerun.schedule.outline import Outline, Watched, signature_of, sweep_copies
from forerun.schedule.planner import Planner, allowed_seconds
from forerun.store.journal import Effort, Event, Journal

_LOAD_SECONDS = 60
_LOCKED_SECONDS = 1
_RESURVEY_SECONDS = 60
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
        listener: Callable[[Event], None] = lambda event: None,
    ) -> None:
        self._root, self._perform, self._clock, self._load = root.absolute(), perform, clock, load
        self._journal = journal = Journal(self._root / STATE_FOLDER)
        self.announcer = Announcer(self._root, journal, listener)
        self.outline = journal.note("outline", Outline)
        self.standings = defaultdict(Standing, journal.note("standings", dict[str, Standing]) or {})
        self._saved = b""
        self._arrivals, self._planner = Arrivals(self._root, journal), Planner(journal, self.standings)
        self._broken = journal.note("broken", tuple[str, float]) or ("", 0)
        """The signature of an edit that does not pass `check`, and when that was found."""
        self._sampled = self._trimmed = self._paused_until = -inf

    def tick(self) -> list[Outcome]:
        """Raises where the project is invalid and has never been valid. Else it gives the runs that it made."""
        outcomes: list[Outcome] = []
        tried: set[tuple[str, tuple[str, ...]]] = set()
        outline = self.look()
        while tasks := [task for task in self._ready(outline) if (task.workflow.name, task.outputs) not in tried]:
            batch = next_batch(
                tasks, self._clock(), self._planner.seconds, lambda w: self.standings[w.name].attempts > 0
            )
            tried.update((task.workflow.name, task.outputs) for task in batch)
            outcomes.append(self._publish(outline, batch))
        outcomes += self._work_ahead(outline)
        self._watch(outline)
        self._save()
        return outcomes

    @property
    def is_broken(self) -> bool:
        return bool(self._broken[0])

    def _save(self) -> None:
        if (state := msgspec.msgpack.encode(self.standings)) != self._saved:
            self._journal.set_note("standings", self.standings)
            self._saved = state

    def _tell(self, workflow: str, kind: str, message: str, is_urgent: bool = True) -> None:
        self.announcer.tell(Event(self._clock(), workflow, kind, message), is_urgent)

    def _alert_once(self, workflow: Watched, kind: str, subject: str, message: str) -> None:
        if (key := f"{kind} {subject}") not in (alerts := self.standings[workflow.name].alerts):
            alerts.add(key)
            self._tell(workflow.name, kind, message)

    def _reload(self, now: float) -> Outline:
        known = self.outline if self.outline and Path(self.outline.copy).is_dir() else None
        signature = signature_of(self._root, known.modules if known else ())
        if known and signature == known.signature:
            self._broken = ("", 0)
            return known
        if known and signature == self._broken[0] and now - self._broken[1] < _RESURVEY_SECONDS:
            return known
        outcome = self._perform(Job("survey", str(self._root)), lambda: None)
        if outcome.outline:
            self._journal.set_note("outline", outcome.outline)
            sweep_copies(outcome.outline)
            self._broken, self.outline = ("", 0), outcome.outline
            for standing in self.standings.values():
                standing.attempts = standing.retry_at = 0
                standing.is_edited = True
                standing.next_period = min(standing.next_period, now)  # its schedule may be another
            self._planner.forget()
            if known:
                self._tell("", "reloaded", "the project was edited, and is loaded again")
            return outcome.outline
        assert outcome.problem
        if not known:
            raise (ProjectError if outcome.problem.exit_status == ProjectError.exit_status else RunError)(
                outcome.problem.text
            )
        self.announcer.hook = known.hook
        if signature != self._broken[0]:
            self._tell(
                "", "broken", f"an edit broke the project, so its last good version runs: {outcome.problem.text}"
            )
        self._journal.set_note("broken", (signature, now))
        self._broken = signature, now
        return known

    def look(self) -> Outline:
        """Takes note of edits, arrivals, new periods and the load, and runs nothing."""
        outline = self._reload(self._clock())
        now, self.announcer.hook = self._clock(), outline.hook
        for arrival in self._arrivals.poll(outline, now):
            for workflow in (each for each in outline.workflows if arrival.source in each.sources):
                self.standings[workflow.name].receive(arrival, now)
        for workflow in outline.workflows:
            standing, cron, moment = (
                self.standings[workflow.name],
                workflow.timing.cron,
                datetime.fromtimestamp(now, UTC),
            )
            if cron and now >= standing.next_period:  # after downtime, only the latest period is run
                period, following = cron.latest(moment), next(cron.after(moment)).timestamp()
                if period and period.timestamp() > standing.period:
                    standing.begin(period.timestamp(), following)
                standing.next_period = following
        self._save()
        self._arrivals.save()
        if now - self._sampled >= _LOAD_SECONDS:
            self._journal.add_load(now, self._load())
            self._sampled = now
        if now - self._trimmed >= _TRIM_SECONDS:
            self._journal.trim(now)
            self._trimmed = now
        return outline

    def _owed(self, outline: Outline) -> list[Task]:
        return [task for each in outline.workflows for task in owed(each, self.standings[each.name], self._clock())]

    def _ready(self, outline: Outline) -> list[Task]:
        now = self._clock()
        return [
            t for t in self._owed(outline) if now >= max(self._paused_until, self.standings[t.workflow.name].retry_at)
        ]

    def _watch(self, outline: Outline) -> None:
        for task in (task for task in self._owed(outline) if task.deadline < inf):
            workflow, standing, now = task.workflow, self.standings[task.workflow.name], self._clock()
            if now > task.deadline and (standing.is_owed or workflow.timing.is_continuous):
                self._alert_once(
                    workflow, "missed", task.label, f"{task.label} has passed, and its outputs are not published"
                )
            elif now <= task.deadline < standing.retry_at:
                self._alert_once(
                    workflow, "at_risk", task.label, f"{task.label} cannot be kept: no further try comes before it"
                )

    def _job(self, outline: Outline, job: Job, workflows: Sequence[Watched]) -> Outcome:
        timeouts = [each.timing.timeout for each in workflows]
        job = msgspec.structs.replace(
            job,
            clock=self._clock(),
            workflows=tuple(each.name for each in workflows),
            code=outline.copy if self.is_broken else None,
            timeout=min(filter(None, timeouts), default=None),
        )
        outcome = msgspec.structs.replace(
            self._perform(job, lambda: self._watch(outline)), is_early=job.kind == "early"
        )
        self._watch(outline)
        if outcome.is_locked:
            self._paused_until = self._clock() + _LOCKED_SECONDS
        elif outcome.report:
            self._learn(job, outcome, [each for each in workflows if not outcome.failure(each.name)])
        return outcome

    def _learn(self, job: Job, outcome: Outcome, workflows: Sequence[Watched]) -> None:
        """Workflows that ran as one plan each get an equal share of its time."""
        efforts = []
        for workflow in workflows:
            hows = {
                each.how
                for each in (outcome.report.outputs if outcome.report else ())
                if each.workflow == workflow.name
            }
            pending, size = self.standings[workflow.name].pending_bytes, sum(map(self._arrivals.size, workflow.sources))
            if hows - {"unchanged"}:
                seconds, helped = outcome.seconds / len(job.workflows), "incremental" in hows
                efforts.append(
                    Effort(job.clock, workflow.name, job.kind, seconds, pending, pending / max(1, size), helped)
                )
        self._journal.add_efforts(efforts)
        self._planner.forget()

    def _publish(self, outline: Outline, batch: Sequence[Task]) -> Outcome:
        workflows, start = list({task.workflow.name: task.workflow for task in batch}.values()), self._clock()
        expected = sum(self._planner.seconds(each) or 0 for each in workflows)
        for task in (task for task in batch if start <= task.deadline < start + expected):
            self._alert_once(
                task.workflow,
                "at_risk",
                task.label,
                f"{task.label} is likely to be missed: the run takes about {expected:.3g} s",
            )
        if workflows[0].timing.is_continuous:
            job = Job("continuous", str(self._root))
        else:
            due = (Due(task.workflow.name, task.outputs, self.standings[task.workflow.name].period) for task in batch)
            job = Job("scheduled", str(self._root), due=tuple(due))
        outcome = self._job(outline, job, workflows)
        for workflow in () if outcome.is_locked else workflows:
            self._settle(
                workflow, [key for task in batch if task.workflow is workflow for key in task.outputs], outcome
            )
        self._save()
        return outcome

    def _settle(self, workflow: Watched, outputs: Sequence[str], outcome: Outcome) -> None:
        standing, now = self.standings[workflow.name], self._clock()
        if failure := outcome.failure(workflow.name):
            standing.fail(workflow, now)
            is_last = standing.attempts == workflow.timing.retries + 1
            then = (
                "no retry is left"
                if standing.attempts > workflow.timing.retries
                else f"it is tried again in {standing.retry_at - now:g} s"
            )
            self._tell(workflow.name, "failed", f"{failure}\n  {then}", is_urgent=standing.attempts == 1 or is_last)
            return
        standing.attempts, standing.retry_at, standing.last_success = 0, 0, now
        if workflow.timing.is_continuous:
            standing.alerts.clear()
        else:
            standing.published.update(outputs)
        if workflow.timing.is_continuous or standing.published.issuperset(workflow.outputs):
            standing.take_in(now)
        if summary := _summary(workflow, outcome, only_changes=workflow.timing.is_continuous):
            self._tell(workflow.name, "published", summary)

    def _work_ahead(self, outline: Outline) -> list[Outcome]:
        now, owing = self._clock(), {task.workflow.name for task in self._owed(outline)}
        free = [each for each in outline.workflows if each.timing.cron and each.name not in owing]
        outcomes = []
        for workflows, runs_now, final_seconds in list(
            self._planner.advise(free, now, self._load()) if now >= self._paused_until else ()
        ):
            for workflow in workflows:
                if final_seconds > (allowed := allowed_seconds(workflow) or inf):
                    message = f"the next deadline is likely to be missed: the run needs about {final_seconds:.3g} s, and has {allowed:g} s"
                    self._alert_once(workflow, "at_risk", "ahead", message)
            if runs_now and not self._ready(outline):
                outcomes.append(outcome := self._job(outline, Job("early", str(self._root)), workflows))
                for workflow in () if outcome.is_locked else workflows:
                    # A failure is the scheduled run's to report, if it lasts: the data is not complete yet.
                    self.standings[workflow.name].take_in(self._clock())
                    failure = outcome.failure(workflow.name)
                    self._tell(
                        workflow.name,
                        "early",
                        f"did not succeed: {failure}" if failure else _summary(workflow, outcome) or "nothing to do",
                    )
        return outcomes


def _summary(workflow: Watched, outcome: Outcome, only_changes: bool = False) -> str:
    """Empty where the job turned out to be done already."""
    if outcome.report is None:
        return ""
    own = msgspec.structs.replace(
        outcome.report, outputs=[o for o in outcome.report.outputs if o.workflow == workflow.name]
    )
    is_news = any(each.how != "unchanged" or not only_changes for each in own.outputs)
    return f"{own.summary} in {outcome.seconds:.2f} s" * is_news
