"""Prices refitted to what fragments took."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import exp, log
from typing import NamedTuple

from forerun.cost.model import DEFAULT_PRICES

_ROUNDS = 25
_PRIOR = 0.5
"""Each shipped price weighs as much as this many observations of its kind of work alone."""
_FARTHEST = 20
_FARTHEST_APART = 1.2


class Observation(NamedTuple):
    work: Mapping[str, float]
    core_seconds: float


def _parts(work: Mapping[str, float], prices: Mapping[str, float]) -> dict[str, float]:
    return {kind: max(0.0, amount) * prices[kind] for kind, amount in work.items() if kind in prices}


def fit(
    observations: Sequence[Observation], start: Mapping[str, float] = DEFAULT_PRICES, farthest: float = _FARTHEST
) -> dict[str, float]:
    """The prices under which the observations' relative errors are least, near `start` where they say little.

    Each round moves a price by the mean error of the observations, weighted by its share in each.
    """
    prices = dict(start)
    for _ in range(_ROUNDS if observations else 0):
        weight = dict.fromkeys(prices, _PRIOR)
        pull = {kind: _PRIOR * _softened(start[kind] / price) for kind, price in prices.items()}
        for work, seconds in observations:
            if (expected := sum((parts := _parts(work, prices)).values())) > 0 and seconds > 0:
                for kind, part in parts.items():
                    weight[kind] += part / expected
                    pull[kind] += part / expected * _softened(seconds / expected)
        for kind, first in start.items():
            moved = prices[kind] * exp(pull[kind] / weight[kind])
            prices[kind] = min(first * farthest, max(first / farthest, moved))
    return prices


def refitted(probes: Sequence[Observation], runs: Sequence[Observation]) -> dict[str, float]:
    """Probes set each price. Runs move all together, and each a little: their amounts of work are only estimates."""
    prices = fit(probes)
    errors = [_softened(seconds / (sum(_parts(work, prices).values()) or seconds)) for work, seconds in runs if seconds]
    scale = exp(sum(errors) / (_PRIOR + len(errors)))
    return fit(runs, {kind: price * scale for kind, price in prices.items()}, _FARTHEST_APART)


def _softened(ratio: float) -> float:
    """Its logarithm, bounded so that one run on a busy machine cannot move a price far."""
    return max(-1.0, min(1.0, log(ratio)))
