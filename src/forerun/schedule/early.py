"""When to run increments ahead of a period's end, so that the work weighted by the machine's load is least."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from forerun.schedule.forecasts import Pace

SLOTS = 96
MARGIN = 1.5
"""How many times its estimate a run may take."""
_BUSY_WEIGHT = 4
"""On a fully loaded machine, a second of work counts for this many more."""
_WAITING_WEIGHT = 4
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


class EarlyPlan(NamedTuple):
    times: list[float]
    final_seconds: float


def plan_early_runs(outlook: Outlook) -> EarlyPlan:
    """The cheapest choice among now and the starts of the slots before the end. A run must end before the next slot."""
    now, end, pace = outlook.now, outlook.end, outlook.pace
    times = [
        now,
        *(time for back in range(SLOTS, 0, -1) if (time := end - back * outlook.slot) > now + outlook.slot / 2),
    ]
    arrived = {time: outlook.pending + outlook.arriving(time) for time in (*times, end)}

    def weight(time: float) -> float:
        return 1 + _BUSY_WEIGHT * outlook.load(time)

    # For each choice of the last early run: the least cost so far, the runs, and the bytes that they have taken in.
    plans: list[tuple[float, list[float], float]] = [(0, [], 0)]
    for time in times:
        options, price = [], weight(time)
        for cost, runs, taken in plans:
            seconds = pace.seconds(arrived[time] - taken)
            if time + MARGIN * seconds <= end and arrived[time] > taken:
                options.append((cost + price * (seconds + _LEAST_GAIN_SECONDS), runs))
        cost, runs = min(options, key=lambda option: option[0], default=(inf, []))
        plans.append((cost, [*runs, time], arrived[time]))

    def total(plan: tuple[float, list[float], float]) -> float:
        seconds = pace.seconds(arrived[end] - plan[2])
        late = 0 if outlook.allowed is None else max(0, MARGIN * seconds - outlook.allowed)
        return round(plan[0] + (weight(end) + _WAITING_WEIGHT) * seconds + _LATE * late, 6)

    _, runs, taken = min([plans[0], *reversed(plans[1:])], key=total)  # of equals, the latest: more may yet arrive
    return EarlyPlan(runs, pace.seconds(arrived[end] - taken))
