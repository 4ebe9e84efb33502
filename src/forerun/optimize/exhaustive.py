"""The exhaustive search: every version of the whole plan that the rules reach, up to a cap."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple

from forerun.optimize.forest import Change, Forest
from forerun.optimize.rule import RULES, Rewrite, rewrites_in

MOST_VERSIONS = 2000
_MOVES_PER_VERSION = 8
"""Where many parts can change independently, most moves lead to a version that was seen. Those are capped too."""


class Found(NamedTuple):
    forest: Forest
    versions: int
    capped: bool


def search_exhaustively(
    start: Forest, moves: Callable[[Forest], Iterable[Change]], cost: Callable[[Forest], float], cap: int
) -> Found:
    """A version is known by its fingerprints, so each is visited once. The cheapest go first, in case of the cap.

    On the way to a version no rule is chosen twice for one step, or splitting and merging would never end.
    """
    numbers, made = count(), count(1)
    seen, spelled = {start.identity()}, set[object]()
    waiting = [best := (cost(start), next(numbers), start, frozenset[Rewrite]())]
    while waiting:
        _, _, forest, chosen = heapq.heappop(waiting)
        for change in moves(forest):
            choices = {rewrite for rewrite in rewrites_in(change.trail) if RULES[rewrite.rule].by_cost}
            if next(made) > _MOVES_PER_VERSION * cap:
                return Found(best[2], len(seen), capped=True)
            if not chosen.isdisjoint(choices):
                continue
            (version := forest.copy()).apply(change)
            if (trees := frozenset(version.trees.items())) in spelled:  # far quicker to tell than its identity
                continue
            spelled.add(trees)
            if (identity := version.identity()) not in seen:
                if len(seen) >= cap:
                    return Found(best[2], len(seen), capped=True)
                seen.add(identity)
                heapq.heappush(waiting, entry := (cost(version), next(numbers), version, chosen | choices))
                best = min(best, entry)
    return Found(best[2], len(seen), capped=False)
