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
_NOISE_SECONDS = 2
_TELLING_BYTES = 1e6
Series = Sequence[tuple[float, float]]
"""Times, each with a value."""


def _slot(time: float) -> int:
    return int(time % DAY // _SLOT)


def _usual_sizes(seen: Series, since: float, until: float, rate: float) -> list[float]:
    """The bytes that each slot of a day brings. One that has hardly been watched is taken to go at `rate`."""
    sizes, watched = [0.0] * _SLOTS, [0.0] * _SLOTS
    for time, size in seen:
        if time < until:
            sizes[_slot(time)] += size
    for start in range(int(since - since % _SLOT), int(until), _SLOT):
        watched[_slot(start)] += start + _SLOT - max(since, start)
    return [_SLOT * (size / span if span > _SLOT / 2 else rate) for size, span in zip(sizes, watched, strict=True)]


def arrival_forecast(seen: Series, since: float, now: float) -> Callable[[float], float]:
    """The bytes to come from now until a time: as on earlier days, scaled by how the last hours compare with those."""
    slot_start, rate = now - now % _SLOT, sum(size for _, size in seen) / max(1, now - since)
    sizes = _usual_sizes(seen, since, slot_start, rate)
    before = [0.0, *accumulate(sizes)]

    def usual(time: float) -> float:
        return time // DAY * before[-1] + before[_slot(time)] + sizes[_slot(time)] * (time % _SLOT) / _SLOT

    def arrived(start: float) -> float:
        return sum(size for time, size in seen if time >= start)

    # A slot's one file does not come again in the rest of that slot.
    so_far = max(usual(now), usual(slot_start) + min(sizes[_slot(now)], arrived(slot_start)))
    recent, damping = max(since, now - _RECENT), rate * _SLOT + 1
    surprise = (arrived(recent) + damping) / (so_far - usual(recent) + damping)
    scale = min(_MOST_SURPRISE, max(1 / _MOST_SURPRISE, surprise))
    return lambda time: max(0, usual(time) - so_far) * scale


def load_forecast(seen: Series, now: float, current: float) -> Callable[[float], float]:
    """The share of the cores in use at a time: as on earlier days, and for a while as far from that as it is now."""
    by_slot: dict[int, list[float]] = defaultdict(list)
    for time, load in seen:
        by_slot[_slot(time)].append(load)
    means = {slot: fmean(loads) for slot, loads in by_slot.items()}
    surprise = current - means.get(_slot(now), current)

    def expected(time: float) -> float:
        if (usual := means.get(_slot(time))) is None:
            return current
        return min(1, max(0, usual + surprise * exp((now - time) / _FADING)))

    return expected


class Pace(NamedTuple):
    """A run takes `start` seconds, and `per_byte` for what has arrived since the run before."""

    start: float = 0
    per_byte: float = 0

    def seconds(self, pending: float) -> float:
        return self.start + self.per_byte * pending


def _slope(seconds: float, size: float) -> float:
    """A little time over a few bytes is noise, and must not be scaled up to a large file."""
    return seconds / max(size, 1 if abs(seconds) > _NOISE_SECONDS else _TELLING_BYTES)


def pace_of(efforts: Sequence[Effort]) -> Pace:
    """A line through a workflow's runs that outliers do not bend.

    Until their sizes differ, most of a run is taken to be the data's, so that an early run is tried.
    """
    if any(effort.helped for effort in efforts):  # then a run that recomputed tells of all its sources' bytes
        efforts = [
            each._replace(pending=each.pending / each.share) if each.share and not each.helped else each
            for each in efforts
        ]
    usual_start = _USUAL_START / efforts[0].sharers
    slopes = [
        _slope(larger.seconds - smaller.seconds, larger.pending - smaller.pending)
        for smaller, larger in combinations(sorted(efforts, key=lambda effort: effort.pending), 2)
        if larger.pending > 2 * smaller.pending
    ]
    if slopes:
        slope = max(0, median(slopes))
        least_start = min(usual_start, min(effort.seconds for effort in efforts) / 2)
        return Pace(max(least_start, median(effort.seconds - slope * effort.pending for effort in efforts)), slope)
    seconds, pending = median(effort.seconds for effort in efforts), median(effort.pending for effort in efforts)
    slope = _slope(max(0, seconds - usual_start), pending) if pending else 0
    return Pace(seconds - slope * pending, slope)


def gains_from_early_runs(efforts: Sequence[Effort]) -> bool:
    """Not a workflow that was recomputed whole in its last two runs that had little new."""
    telling = [effort.helped for effort in efforts if 0 < effort.share < 0.25][:2]
    return len(telling) < 2 or any(telling)
