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


class Observation(NamedTuple):
    work: Mapping[str, float]
    core_seconds: float


def fit(observations: Sequence[Observation]) -> dict[str, float]:
    """The prices under which the observations' relative errors are least, near the defaults where they say little.

    Each round moves a price by the mean error of the observations, weighted by its share in each.
    """
    prices = dict(DEFAULT_PRICES)
    for _ in range(_ROUNDS):
        weight = dict.fromkeys(prices, _PRIOR)
        pull = {kind: _PRIOR * _softened(DEFAULT_PRICES[kind] / price) for kind, price in prices.items()}
        for work, seconds in observations:
            parts = {kind: max(0.0, amount) * prices[kind] for kind, amount in work.items() if kind in prices}
            if (expected := sum(parts.values())) > 0 and seconds > 0:
                for kind, part in parts.items():
                    weight[kind] += part / expected
                    pull[kind] += part / expected * _softened(seconds / expected)
        for kind, default in DEFAULT_PRICES.items():
            moved = prices[kind] * exp(pull[kind] / weight[kind])
            prices[kind] = min(default * _FARTHEST, max(default / _FARTHEST, moved))
    return prices


def _softened(ratio: float) -> float:
    """Its logarithm, bounded so that one run on a busy machine cannot move a price far."""
    return max(-1.0, min(1.0, log(ratio)))
