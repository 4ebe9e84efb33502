"""When to run increments ahead of a period's end, so that the work weighted by the machine's load is least."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from forerun.schedule.forecasts import Pace

SLOTS = 96
MARGIN = 1.5
"""How many times its estimate a run may take."""
_BUSY_WEIGHT = 4
"""On a fully loaded machine, a second of work counts for this many more."""
_WAITING_WEIGHT = 10
"""The same for a second after the data is complete, when someone waits for the result."""
_LEAST_GAIN_SECONDS = 0.2
_LATE = 1e9


class Outlook(NamedTuple):
    now: float
    end: float
    """When the period's data is complete."""
    slot: float
    pending: float
    arriving: Callable[[float], float]
    load: Callable[[float], float]
    pace: Pace
    allowed: float | None
    """The seconds from the end to the first deadline."""

    def arrived(self, time: float) -> float:
        return self.pending + self.arriving(time)


class EarlyPlan(NamedTuple):
    times: list[float]
    final_seconds: float


class _Start(NamedTuple):
    """The cheapest early runs up to some time."""

    cost: float
    times: list[float]
    taken: float
    """The bytes that they take in."""


def _weight(outlook: Outlook, time: float) -> float:
    return 1 + _BUSY_WEIGHT * outlook.load(time)


def _ending_at(outlook: Outlook, starts: list[_Start], time: float) -> _Start | None:
    """The best of `starts` with one more run, which must have new data and be over before the period is."""
    arrived, weight, (fixed, per_byte) = outlook.arrived(time), _weight(outlook, time), outlook.pace
    room = (outlook.end - time) / MARGIN - fixed
    options = [
        (cost + weight * per_byte * (arrived - taken), times)
        for cost, times, taken in starts
        if taken < arrived and per_byte * (arrived - taken) <= room
    ]
    if not options:
        return None
    cost, times = min(options)
    return _Start(cost + weight * (fixed + _LEAST_GAIN_SECONDS), [*times, time], arrived)


def plan_early_runs(outlook: Outlook) -> EarlyPlan:
    """The cheapest choice among now and the starts of the slots before the end."""
    later = (outlook.end - back * outlook.slot for back in range(SLOTS, 0, -1))
    starts = [_Start(0, [], 0)]
    for time in (outlook.now, *(time for time in later if time > outlook.now + outlook.slot / 2)):
        if start := _ending_at(outlook, starts, time):
            starts.append(start)
    whole, final_weight = outlook.arrived(outlook.end), _weight(outlook, outlook.end) + _WAITING_WEIGHT

    def total(start: _Start) -> float:
        seconds = outlook.pace.seconds(whole - start.taken)
        late = 0 if outlook.allowed is None else max(0, MARGIN * seconds - outlook.allowed)
        return round(start.cost + final_weight * seconds + _LATE * late, 6)

    best = min([starts[0], *reversed(starts[1:])], key=total)  # of equals, the latest: more may yet arrive
    return EarlyPlan(best.times, outlook.pace.seconds(whole - best.taken))
