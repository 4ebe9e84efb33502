"""The exhaustive search: every version of the whole plan that the rules reach, up to a cap."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple

from forerun.optimize.forest import Change, Forest

MOST_VERSIONS = 2000


class Found(NamedTuple):
    forest: Forest
    versions: int
    capped: bool


def search_exhaustively(
    start: Forest, moves: Callable[[Forest], Iterable[Change]], cost: Callable[[Forest], float], cap: int
) -> Found:
    """A version is known by its fingerprints, so each is visited once. The cheapest go first, for when the cap is hit."""
    numbers = count()
    seen = {start.identity()}
    waiting = [best := (cost(start), next(numbers), start)]
    while waiting:
        forest = heapq.heappop(waiting)[2]
        for change in moves(forest):
            (version := forest.copy()).apply(change)
            if (identity := version.identity()) not in seen:
                if len(seen) >= cap:
                    return Found(best[2], len(seen), capped=True)
                seen.add(identity)
                heapq.heappush(waiting, entry := (cost(version), next(numbers), version))
                best = min(best, entry)
    return Found(best[2], len(seen), capped=False)
