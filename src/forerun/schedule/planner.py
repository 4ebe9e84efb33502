"""Which workflows to run early now. Those with one schedule share their early runs, as they share their plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from forerun.schedule import forecasts
from forerun.schedule.agenda import Standing
from forerun.schedule.early import MARGIN, SLOTS, EarlyPlan, Outlook, plan_early_runs
from forerun.schedule.forecasts import LOOKBACK, Pace
from forerun.schedule.jobs import Job, Outcome
from forerun.schedule.outline import Watched
from forerun.store.journal import PLANNED, Effort, Journal

FITTED_RUNS = 20
_PLANS_PER_SLOT = 3
_COMPARED_TICKS = 4
_LEAST_SLOT_SECONDS = 30


class Advice(NamedTuple):
    cohort: list[Watched]
    now: list[Watched]
    """Those to run early now."""
    final_seconds: float = 0
    """What the cohort's scheduled run is expected to take, where that is known."""


class Planner:
    def __init__(self, journal: Journal, standings: Mapping[str, Standing]) -> None:
        self._journal, self._standings = journal, standings
        self._paces: dict[str, tuple[Pace | None, bool]] = {}
        self._plan_at: dict[object, float] = {}
        self._planned: dict[str, list[float]] = {}

    def forget(self) -> None:
        """After an edit."""
        self._paces.clear()
        self._plan_at.clear()

    def learn(self, job: Job, outcome: Outcome, workflows: Sequence[Watched], size: Callable[[str], int]) -> None:
        """`size` gives a source's bytes. The workflows that had work in one plan get equal shares of its time."""
        hows = {each.name: {output.how for output in outcome.outputs(each.name)} for each in workflows}
        busy = [each for each in workflows if hows[each.name] - {"unchanged"}]
        efforts = []
        for workflow in (each for each in busy if not outcome.failure(each.name)):
            pending = self._standings[workflow.name].pending_bytes
            share = pending / max(1, sum(map(size, workflow.sources)))
            helped = "incremental" in hows[workflow.name]
            seconds = outcome.seconds / len(busy)
            efforts.append(Effort(job.clock, workflow.name, job.kind, seconds, pending, share, helped, len(busy)))
            self._paces.pop(workflow.name, None)
        self._journal.add_efforts(efforts)
        if job.kind != "continuous":
            self._plan_at.clear()

    def _learned(self, workflow: Watched) -> tuple[Pace | None, bool]:
        """Its pace, and whether early runs leave it less to do."""
        if workflow.name not in self._paces:
            efforts = self._journal.efforts(workflow.name, FITTED_RUNS)
            learned = (forecasts.pace_of(efforts), forecasts.gains_from_early_runs(efforts)) if efforts else None
            self._paces[workflow.name] = learned or (None, False)
        return self._paces[workflow.name]

    def seconds(self, workflow: Watched) -> float | None:
        """What a run of it would take now. None until one has run."""
        pace, _ = self._learned(workflow)
        return pace.seconds(self._standings[workflow.name].pending_bytes) if pace else None

    def _total(self, workflows: Sequence[Watched]) -> float:
        return sum(self.seconds(each) or 0 for each in workflows)

    def endangers(self, early: Sequence[Watched], workflows: Sequence[Watched], now: float) -> bool:
        """Whether an early run that starts now would leave another workflow too little time for its deadline."""
        end, names = now + MARGIN * self._total(early), {each.name for each in early}
        for other in workflows:
            begins, allowed = self._standings[other.name].next_period, other.timing.first_limit
            if other.name not in names and other.timing.cron and allowed is not None and end > begins:
                if end + MARGIN * self._total([other]) > begins + allowed:
                    return True
        return False

    def advise(self, workflows: Sequence[Watched], now: float, load: float) -> Iterator[Advice]:
        """For workflows that have a cron schedule and owe nothing."""
        cohorts: dict[object, list[Watched]] = defaultdict(list)
        for workflow in workflows:
            timing = workflow.timing
            cohorts[timing.cron, timing.early, timing.early_at, timing.threshold].append(workflow)
        for key, cohort in cohorts.items():
            timing = cohort[0].timing
            if timing.threshold:
                yield Advice(cohort, [each for each in cohort if self._standings[each.name].has_enough(each, now)])
            elif timing.early_at:
                last = min(self._standings[each.name].last_run for each in cohort)
                following = next(timing.early_at.after(datetime.fromtimestamp(last, UTC)))
                yield Advice(cohort, cohort if following.timestamp() <= now else [])
            elif now >= self._plan_at.get(key, 0):
                yield self._planned_for(key, cohort, now, load)

    def _planned_for(self, key: object, cohort: list[Watched], now: float, load: float) -> Advice:
        standing = self._standings[cohort[0].name]
        slot = max(_LEAST_SLOT_SECONDS, (standing.next_period - standing.period) / SLOTS)
        gaining = [each for each in cohort if each.timing.early and self._learned(each)[1]]
        plan = plan_early_runs(self._outlook(gaining, now, load, slot)) if gaining else EarlyPlan([], 0)
        planned = self._planned | {each.name: plan.times if each in gaining else [] for each in cohort}
        if planned != self._planned:
            self._planned = planned
            self._journal.set_note(PLANNED, planned)
        self._plan_at[key] = min([now + slot / _PLANS_PER_SLOT, *plan.times])
        others = self._total([each for each in cohort if each not in gaining])
        return Advice(cohort, gaining if now in plan.times else [], plan.final_seconds + others)

    def _outlook(self, workflows: list[Watched], now: float, load: float, slot: float) -> Outlook:
        """Each workflow's pace is by the bytes of its own sources. Together, they are taken to arrive in step."""
        loads = self._journal.loads(now - LOOKBACK)
        # Ticks that come from cron may be far apart, and no run can be planned between them.
        gaps = [later - earlier for (earlier, _), (later, _) in pairwise(loads[-_COMPARED_TICKS:])]
        since = min(now, loads[0][0]) if loads else now
        sources = tuple(sorted({source for each in workflows for source in each.sources}))
        seen = {own: self._journal.arrivals(own, since) for own in {sources, *(each.sources for each in workflows)}}
        volume = {own: 1 + sum(size for _, size in series) for own, series in seen.items()}
        start = per_byte = waiting = 0.0
        for workflow in workflows:
            pace = self._learned(workflow)[0] or Pace()
            start += pace.start
            per_byte += pace.per_byte * volume[workflow.sources] / volume[sources]
            waiting += pace.per_byte * self._standings[workflow.name].pending_bytes
        limits = [each.timing.first_limit for each in workflows if each.timing.first_limit is not None]
        return Outlook(
            now=now,
            end=self._standings[workflows[0].name].next_period,
            slot=max(slot, min(gaps, default=0)),
            pending=waiting / per_byte if per_byte else 0,
            arriving=forecasts.arrival_forecast(seen[sources], since, now),
            load=forecasts.load_forecast(loads, now, load),
            pace=Pace(start, per_byte),
            allowed=min(limits, default=None),
        )
