"""Which workflows to run early now. Those with one schedule share their early runs, as they share their plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from forerun.schedule import forecasts
from forerun.schedule.agenda import Standing
from forerun.schedule.early import SLOTS, EarlyPlan, Outlook, plan_early_runs
from forerun.schedule.forecasts import LOOKBACK, Pace
from forerun.schedule.outline import Watched
from forerun.store.journal import PLANNED, Journal

_FITTED_RUNS = 20
_PLANS_PER_SLOT = 3
_LEAST_SLOT_SECONDS = 1


class Advice(NamedTuple):
    workflows: list[Watched]
    runs_now: bool
    final_seconds: float = 0
    """What the scheduled run is then expected to take."""


def allowed_seconds(workflow: Watched) -> float | None:
    limits = (workflow.timing.deadline, *workflow.timing.milestones.values())
    return min((limit for limit in limits if limit is not None), default=None)


class Planner:
    def __init__(self, journal: Journal, standings: Mapping[str, Standing]) -> None:
        self._journal, self._standings = journal, standings
        self._paces: dict[str, tuple[Pace | None, bool]] = {}
        self._plan_at: dict[object, float] = {}
        self._planned: dict[str, list[float]] = {}

    def forget(self) -> None:
        """After a run or an edit."""
        self._paces.clear()
        self._plan_at.clear()

    def _learned(self, workflow: Watched, sharers: int = 1) -> tuple[Pace | None, bool]:
        if workflow.name not in self._paces:
            efforts = self._journal.efforts(workflow.name, _FITTED_RUNS)
            pace = forecasts.pace_of(efforts, sharers) if efforts else None
            self._paces[workflow.name] = pace, forecasts.gains_from_early_runs(efforts)
        return self._paces[workflow.name]

    def seconds(self, workflow: Watched) -> float | None:
        """What a run of it would take now. None until one has run."""
        pace = self._learned(workflow)[0]
        return pace.seconds(self._standings[workflow.name].pending_bytes) if pace else None

    def advise(self, workflows: Sequence[Watched], now: float, load: float) -> Iterator[Advice]:
        """For workflows that have a cron schedule and owe nothing."""
        cohorts: dict[object, list[Watched]] = defaultdict(list)
        for workflow in workflows:
            timing = workflow.timing
            cohorts[timing.cron, timing.early, timing.early_at, timing.threshold].append(workflow)
        for key, cohort in cohorts.items():
            timing = cohort[0].timing
            if timing.threshold:
                yield Advice(ready := [w for w in cohort if self._standings[w.name].has_enough(w, now)], bool(ready))
            elif timing.early_at:
                last = datetime.fromtimestamp(min(self._standings[w.name].last_run for w in cohort), UTC)
                yield Advice(cohort, next(timing.early_at.after(last)).timestamp() <= now)
            elif now >= self._plan_at.get(key, 0):
                yield self._planned_for(key, cohort, now, load)

    def _planned_for(self, key: object, cohort: list[Watched], now: float, load: float) -> Advice:
        standings, learned = [self._standings[w.name] for w in cohort], [self._learned(w, len(cohort)) for w in cohort]
        slot = max(_LEAST_SLOT_SECONDS, (standings[0].next_period - standings[0].period) / SLOTS)
        gaining = [w for w, (pace, gains) in zip(cohort, learned, strict=True) if pace and gains and w.timing.early]
        plan = self._plan(gaining, now, load, slot) if gaining else EarlyPlan([], 0)
        planned = {w.name: plan.times if w in gaining else [] for w in cohort}
        if planned != {name: self._planned.get(name) for name in planned}:
            self._planned |= planned
            self._journal.set_note(PLANNED, self._planned)
        self._plan_at[key] = min([now + slot / _PLANS_PER_SLOT, *plan.times])
        others = sum(self.seconds(w) or 0 for w in cohort if w not in gaining)
        runs_now = plan.times[:1] == [now]
        return Advice(gaining if runs_now else cohort, runs_now, plan.final_seconds + others)

    def _plan(self, workflows: list[Watched], now: float, load: float, slot: float) -> EarlyPlan:
        """Each workflow's pace is by the bytes of its own sources. Together, they are taken to arrive in step."""
        loads, sources = self._journal.loads(now - LOOKBACK), sorted({s for w in workflows for s in w.sources})
        since = min([now, *(time for time, _ in loads[:1])])
        seen = {
            own: self._journal.arrivals(list(own), since) for own in {tuple(sources), *(w.sources for w in workflows)}
        }
        volume = {own: sum(size for _, size in series) for own, series in seen.items()}
        start = per_byte = waiting = 0.0
        for workflow in workflows:
            pace = self._learned(workflow)[0] or Pace()
            start += pace.start
            per_byte += pace.per_byte * (1 + volume[workflow.sources]) / (1 + volume[tuple(sources)])
            waiting += pace.per_byte * self._standings[workflow.name].pending_bytes
        limits = [limit for workflow in workflows if (limit := allowed_seconds(workflow)) is not None]
        return plan_early_runs(
            Outlook(
                now,
                self._standings[workflows[0].name].next_period,
                slot,
                waiting / per_byte if per_byte else 0,
                forecasts.arrival_forecast(seen[tuple(sources)], since, now),
                forecasts.load_forecast(loads, now, load),
                Pace(start, per_byte),
                min(limits, default=None),
            )
        )
