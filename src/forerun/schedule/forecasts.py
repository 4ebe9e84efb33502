"""What the past says of arrivals, of the machine's load, and of how long a run takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, combinations
from math import exp
from statistics import fmean, median
from typing import NamedTuple

from forerun.store.journal import Effort

DAY = 86400
LOOKBACK = 7 * DAY
_SLOT = 900
_SLOTS = DAY // _SLOT
_RECENT = 2 * 3600
_MOST_SURPRISE = 4
_FADING = 3600
_USUAL_START = 0.4
Series = Sequence[tuple[float, float]]
"""Times, each with a value."""


def _slot(time: float) -> int:
    return int(time % DAY // _SLOT)


def arrival_forecast(seen: Series, since: float, now: float) -> Callable[[float], float]:
    """The bytes to come from now until a time: as on earlier days, scaled by how the last hours compare with those."""
    by_slot, watched = [0.0] * _SLOTS, [0.0] * _SLOTS
    for time, size in seen:
        by_slot[_slot(time)] += size
    for start in range(int(since - since % _SLOT), int(now) + 1, _SLOT):
        watched[_slot(start)] += max(0, min(now, start + _SLOT) - max(since, start))
    overall = sum(by_slot) / max(1, now - since)
    rates = [size / span if span > _SLOT / 2 else overall for size, span in zip(by_slot, watched, strict=True)]
    before = [0.0, *accumulate(rate * _SLOT for rate in rates)]

    def total(time: float) -> float:
        return time // DAY * before[-1] + before[_slot(time)] + rates[_slot(time)] * (time % _SLOT)

    start, usual = max(since, now - _RECENT), overall * _SLOT + 1
    surprise = (sum(size for time, size in seen if time >= start) + usual) / (total(now) - total(start) + usual)
    return lambda time: (total(time) - total(now)) * min(_MOST_SURPRISE, max(1 / _MOST_SURPRISE, surprise))


def load_forecast(seen: Series, now: float, current: float) -> Callable[[float], float]:
    """The share of the cores in use at a time: as on earlier days, and for a while as far from that as it is now."""
    by_slot: dict[int, list[float]] = defaultdict(list)
    for time, load in seen:
        by_slot[_slot(time)].append(load)
    means = {slot: fmean(loads) for slot, loads in by_slot.items()}
    overall = fmean(means.values()) if means else current
    surprise = current - means.get(_slot(now), overall)
    return lambda time: min(1, max(0, means.get(_slot(time), overall) + surprise * exp((now - time) / _FADING)))


class Pace(NamedTuple):
    """A run takes `start` seconds, and `per_byte` for what has arrived since the run before."""

    start: float = 0
    per_byte: float = 0

    def seconds(self, pending: float) -> float:
        return self.start + self.per_byte * pending


def pace_of(efforts: Sequence[Effort]) -> Pace:
    """A line through a workflow's runs that outliers do not bend.

    Until their sizes differ, most of a run is taken to be the data's, so that an early run is tried.
    """
    usual_start = _USUAL_START / efforts[0].sharers
    slopes = [
        (one.seconds - other.seconds) / (one.pending - other.pending)
        for one, other in combinations(efforts, 2)
        if abs(one.pending - other.pending) > max(one.pending, other.pending) / 2
    ]
    if slopes:
        slope = max(0, median(slopes))
        least_start = min(usual_start, min(effort.seconds for effort in efforts) / 2)
        return Pace(max(least_start, median(effort.seconds - slope * effort.pending for effort in efforts)), slope)
    seconds, pending = median(effort.seconds for effort in efforts), median(effort.pending for effort in efforts)
    start = min(seconds, usual_start) if pending else seconds
    return Pace(start, (seconds - start) / max(1, pending))


def gains_from_early_runs(efforts: Sequence[Effort]) -> bool:
    """Not a workflow that was recomputed whole in its last two runs that had little new."""
    telling = [effort.helped for effort in efforts if 0 < effort.share < 0.25][:2]
    return len(telling) < 2 or any(telling)
