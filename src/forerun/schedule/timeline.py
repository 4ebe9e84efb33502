"""What the scheduler's journal says of the coming deadlines, and of one day."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import takewhile
from math import inf
from statistics import fmean
from typing import Literal, NamedTuple

from forerun.schedule.agenda import Standing, owed
from forerun.schedule.forecasts import Pace, pace_of
from forerun.schedule.outline import Outline, Watched
from forerun.schedule.planner import FITTED_RUNS
from forerun.store.journal import ALERTS, PLANNED, Effort, Event, Journal

SLOT_SECONDS = 900
_MARK_SECONDS = 300
_SHOWN_EVENTS = 200
_EARLIER_RUNS = 200


class Prospect(NamedTuple):
    deadline: float
    slack: float
    """How long before the deadline a run would end, if it started as soon as it may."""


class Mark(NamedTuple):
    at: float
    workflow: str
    kind: Literal["early", "planned", "complete", "published", "deadline", "trouble"]
    seconds: float | None = None


class Saving(NamedTuple):
    """A scheduled run that came after early runs."""

    at: float
    workflow: str
    seconds: float
    batch: float
    """What one run over all of the period's data would have taken, at the pace that the workflow's runs have shown."""
    early_runs: int
    early_seconds: float

    @property
    def saved(self) -> float:
        return self.batch - self.seconds


class Day(NamedTuple):
    start: float
    end: float
    workflows: list[str]
    arrivals: list[tuple[float, float]]
    """Bytes by slot."""
    loads: list[tuple[float, float]]
    marks: list[Mark]
    """Of one kind and workflow, at most one in five minutes."""
    savings: list[Saving]
    early_runs: int
    events: list[Event]
    """The latest."""
    alerts: list[Event]


def _outline(journal: Journal) -> Outline | None:
    return journal.note("outline", Outline) if journal.path.exists() else None


def _prospect(journal: Journal, workflow: Watched, standing: Standing, now: float) -> Prospect | None:
    """Until a period's data is complete, its run is taken to be no quicker than the last one that published."""
    efforts, limit = journal.efforts(workflow.name, FITTED_RUNS), workflow.timing.first_limit
    seconds = pace_of(efforts).seconds(standing.pending_bytes) if efforts else 0
    if (deadline := min((task.deadline for task in owed(workflow, standing, now)), default=inf)) < inf:
        return Prospect(deadline, deadline - now - seconds)
    if not standing.next_period or limit is None:
        return None
    deadline, last = standing.next_period + limit, next((e.seconds for e in efforts if e.kind != "early"), 0)
    return Prospect(deadline, deadline - max(now, standing.next_period) - max(seconds, last))


def prospects(journal: Journal, now: float) -> dict[str, Prospect]:
    """For each workflow that has a deadline ahead, or one that it has not met."""
    if not (outline := _outline(journal)):
        return {}
    standings = journal.note("standings", dict[str, Standing]) or {}
    return {
        each.name: prospect
        for each in outline.workflows
        if each.name in standings and (prospect := _prospect(journal, each, standings[each.name], now))
    }


def _periods(workflow: Watched, start: float, end: float) -> Iterator[Mark]:
    timing = workflow.timing
    limits = [limit for limit in (timing.deadline, *timing.milestones.values()) if limit is not None]
    times = timing.cron.after(datetime.fromtimestamp(start - max(limits, default=0) - 1, UTC)) if timing.cron else ()
    for begins in takewhile(lambda at: at < end, (each.timestamp() for each in times)):
        yield Mark(begins, workflow.name, "complete")
        yield from (Mark(begins + limit, workflow.name, "deadline") for limit in limits)


def _savings(efforts: Sequence[Effort], pace: Pace) -> Iterator[Saving]:
    """A scheduled run that recomputed what had arrived has gained nothing from the early ones."""
    early: list[Effort] = []
    for effort in efforts:
        if effort.kind == "early":
            early.append(effort)
            continue
        if early:
            whole = pace.seconds(sum(each.pending for each in (*early, effort)))
            batch = max(whole, effort.seconds) if effort.helped or not effort.pending else effort.seconds
            yield Saving(effort.at, effort.workflow, effort.seconds, batch, len(early), sum(e.seconds for e in early))
        early = []


def _by_slot(series: Sequence[tuple[float, float]], end: float) -> dict[float, list[float]]:
    slots: dict[float, list[float]] = defaultdict(list)
    for at, value in (each for each in series if each[0] < end):
        slots[at - at % SLOT_SECONDS + SLOT_SECONDS / 2].append(value)
    return slots


def day_of(journal: Journal, day: date, zone: tzinfo, now: float) -> Day | None:
    """None where no workflow has a schedule."""
    if not ((outline := _outline(journal)) and outline.workflows):
        return None
    start, end = (datetime.combine(day + timedelta(days), time(), zone).timestamp() for days in (0, 1))
    planned = journal.note(PLANNED, dict[str, list[float]]) or {}
    marks, savings = list[Mark](), list[Saving]()
    for workflow in outline.workflows:
        efforts = journal.efforts_between(workflow.name, start, end)
        marks += [Mark(each.at, each.workflow, "early", each.seconds) for each in efforts if each.kind == "early"]
        marks += [Mark(at, workflow.name, "planned") for at in planned.get(workflow.name, ()) if at >= now]
        marks += _periods(workflow, start, end)
        before = journal.efforts(workflow.name, _EARLIER_RUNS, start)[::-1]
        if latest := journal.efforts(workflow.name, FITTED_RUNS):
            savings += _savings([*before, *efforts], pace_of(latest))
    alerts, names = journal.events_between(start, end, ALERTS), [workflow.name for workflow in outline.workflows]
    marks += [Mark(e.at, e.workflow, "trouble") for e in alerts if e.kind != "at_risk"]
    marks += [Mark(each.at, each.workflow, "published") for each in journal.events_between(start, end, ["published"])]
    marks = [mark for mark in marks if start <= mark.at < end and mark.workflow in names]
    arrivals = _by_slot(journal.arrivals(list(outline.paths), start, end), end)
    return Day(
        start,
        end,
        names,
        [(at, sum(sizes)) for at, sizes in arrivals.items()],
        [(at, fmean(loads)) for at, loads in _by_slot(journal.loads(start), end).items()],
        list({(mark.workflow, mark.kind, mark.at // _MARK_SECONDS): mark for mark in marks}.values()),
        sorted(saving for saving in savings if saving.at >= start),
        sum(mark.kind == "early" for mark in marks),
        journal.events_between(start, end, count=_SHOWN_EVENTS),
        alerts,
    )
