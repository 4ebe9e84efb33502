"""Placing a whole plan: which engines to start, which tables to fetch once, and where shared nodes are stored."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import inf
from typing import NamedTuple

from forerun.cost.engines import Pricing
from forerun.errors import ProjectError
from forerun.optimize.copies import reading_copies, scans_in
from forerun.optimize.forest import share, shared_in
from forerun.optimize.placement.trees import OFF_ITS_PIN, Geography, Placed, Placer
from forerun.optimize.rule import Rewrite, rewrites_in
from forerun.optimize.rules.columns import Pruner
from forerun.plan.moves import LOCAL, Move, engines_of
from forerun.plan.nodes import Node, Scan, Shared
from forerun.plan.traverse import fold, rebuilt, stamp, walk

_ROUNDS = 2
_MOST_OPTIONAL = 4


class Placement(NamedTuple):
    """`cost` is in seconds of waiting, and counts the engines' prices."""

    roots: list[Node]
    cost: float
    words: str
    rewrites: Sequence[Rewrite] = ()


def _trees(roots: Sequence[Node]) -> list[Node]:
    return [*(node.input for node in walk(roots) if isinstance(node, Shared)), *roots]


def _fetched_once(roots: Sequence[Node], geography: Geography) -> list[Node] | None:
    """`roots` with one shared scan of each table elsewhere that is scanned several times."""
    copies = [
        replace(next(iter(scans)), schema=tuple(sorted({column for scan in scans for column in scan.schema})))
        for scans in scans_in(_trees(roots)).values()
        if scans.total() > 1 and geography.holder(next(iter(scans))) != LOCAL
    ]
    copies = [copy for copy in copies if copy.width]

    def at(node: Node, inputs: list[Node]) -> Node:
        return reading_copies(node, copies) if isinstance(node, Scan) else rebuilt(node, inputs)

    memo: dict[str, Node] = {}
    return [fold(root, at, memo) for root in roots] if copies else None


def _with_shared_moves(node: Node, inputs: list[Node]) -> Node:
    return share(rebuilt(node, inputs)) if isinstance(node, Move) else rebuilt(node, inputs)


class _Attempt:
    """`wanted` says on which engine each root is to be stored."""

    def __init__(self, placer: Placer, roots: Sequence[Node], wanted: Sequence[str]) -> None:
        self._placer, self._roots = placer, list(zip(roots, wanted, strict=True))
        self._shared = [node for node in walk(roots) if isinstance(node, Shared)]
        self._readers: dict[Shared, list[Shared | int]] = defaultdict(list)
        for name in (*self._shared, *range(len(roots))):
            for read in set(shared_in(name.input if isinstance(name, Shared) else roots[name])):
                self._readers[read].append(name)

    def _placed(self, name: Shared | int) -> Placed | None:
        if isinstance(name, Shared):
            return self._placer.stored(name.input, self._placer.homes[name])
        return self._placer.streamed(*self._roots[name])

    def _cost(self, names: Sequence[Shared | int]) -> float:
        return sum(placed.cost if (placed := self._placed(name)) else inf for name in names)

    def _settle(self, shared: Shared, readers: Sequence[Shared | int]) -> None:
        """A shared node is paid for once, and its readers each pay to get it from there."""
        costs = {}
        for engine in self._placer.engines:
            self._placer.homes[shared] = engine
            costs[engine] = self._cost([shared, *readers])
        self._placer.homes[shared] = min(costs, key=costs.__getitem__)

    def result(self, words: str) -> Placement:
        for shared in self._shared:
            self._settle(shared, [])
        for shared in self._shared[::-1] * _ROUNDS:
            self._settle(shared, self._readers[shared])
        names: list[Shared | int] = [*self._shared, *range(len(self._roots))]
        placed = {name: found for name in names if (found := self._placed(name))}
        if len(placed) < len(names):
            return Placement([], inf, words)
        memo, roots = dict[str, Node](), list[Node]()
        for name, each in placed.items():
            node = fold(stamp(Pruner().whole(each.node), each.node.step), _with_shared_moves, memo)
            if isinstance(name, Shared):
                # On another engine it is a table there already, or a move that makes one.
                memo[name.fingerprint] = share(node) if self._placer.homes[name] == LOCAL else node
            else:
                engine = self._roots[name][1]
                roots.append(node if engine == LOCAL else Move(node, engine, engine, step=node.step))
        trails = [each.trail for each in placed.values()]
        return Placement(roots, self._cost(names), words, list(rewrites_in(trails)))


def _attempts(
    roots: Sequence[Node],
    wanted: Sequence[str],
    geography: Geography,
    pricing: Pricing,
    needed: set[str],
    is_free: bool,
) -> Iterator[Placement]:
    def attempt(plan: Sequence[Node], engines: Collection[str], words: str, where: Geography = geography) -> Placement:
        found = _Attempt(Placer(where, pricing, engines, varies=where is geography), plan, wanted).result(words)
        used = {engine for _, engine in engines_of(found.roots)} - needed - {LOCAL}
        return found._replace(cost=found.cost + sum(pricing.starting(engine, paid=True) for engine in used))

    yield (plain := attempt(roots, needed, "each part where it is cheapest" if needed else "all on duckdb"))
    if not is_free:
        return
    if once := _fetched_once(roots, geography):
        yield attempt(once, needed, "with each table that is read several times fetched once")
    idle = (engine for engine in geography.sites if engine not in needed)
    optional = [engine for engine in idle if pricing.starting(engine, paid=True) < plain.cost][:_MOST_OPTIONAL]
    for count in range(len(optional)):
        for more in combinations(optional, count + 1):
            yield attempt(roots, {*needed, *more}, f"also starting {' and '.join(more)}")
    for engine in (LOCAL, *sorted(needed), *optional) if needed or optional else ():
        forced = replace(geography, pin=lambda node, engine=engine: geography.pin(node) or engine)  # type: ignore[misc]
        words = "with the tables copied out first" if engine == LOCAL else f"with all that can be on {engine}"
        yield attempt(roots, {*needed, engine} - {LOCAL}, words, forced)


def place(
    roots: Sequence[Node], wanted: Sequence[str], geography: Geography, pricing: Pricing, is_free: bool
) -> tuple[Placement, Placement | None]:
    """The cheapest placement, and the next one that differs. Unless `is_free`, the pins decide."""
    asked = (geography.holder(node) if isinstance(node, Scan) else geography.pin(node) for node in walk(roots))
    needed = {*wanted, *filter(None, asked)} - {LOCAL}
    found = sorted(_attempts(roots, wanted, geography, pricing, needed, is_free), key=lambda each: each.cost)
    if not found[0].roots:
        away = [(root, geography.sites[engine]) for root, engine in zip(roots, wanted, strict=True) if engine != LOCAL]
        lacking = ", ".join(sorted({type for root, site in away for type in root.types if not site.holds(type)}))
        raise ProjectError(f"the engine of a target has no type for {lacking}", hint="cast the column to another")
    best, other = found[0], next((each for each in found if each.roots and each.roots != found[0].roots), None)
    return best._replace(cost=best.cost % OFF_ITS_PIN), other if other and other.cost < OFF_ITS_PIN else None
