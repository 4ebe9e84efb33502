"""The cheapest way to have one tree's rows on each engine."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from forerun.cost.engines import Pricing
from forerun.optimize.forest import share, shared_in
from forerun.optimize.placement import variants
from forerun.optimize.rule import Rewrite, Trail
from forerun.optimize.rules.aggregates import aggregate_before_join, aggregate_before_union
from forerun.plan.expressions import TRUE
from forerun.plan.foreign import Foreign
from forerun.plan.moves import LOCAL, Move
from forerun.plan.nodes import Aggregate, Filter, Join, Node, Project, Scan, Shared, SidedJoin
from forerun.plan.traverse import rebuilt, stamp

OFF_ITS_PIN = 1e9
"""What a node costs that could run where it is pinned, and does not."""
_MOST_VARIANTS = 300
_WORTH_VARYING_SECONDS = 0.02
_VARYING_SECONDS = 0.01
"""What another form of a node has to save, so that a tie goes to the plain one."""
_SURELY_SENT_SHARE = 0.5


class Site(NamedTuple):
    """What placement needs to know of an engine other than the embedded one. The last two may connect to it."""

    supports: Callable[[Node, bool], bool]
    """Whether it can run a node, given whether that is pinned to it."""
    holds: Callable[[str], bool]
    can_keep: Callable[[], bool]
    most_sent_rows: Callable[[], int | None]


@dataclass(frozen=True)
class Geography:
    sites: Mapping[str, Site]
    holder: Callable[[Scan], str]
    pin: Callable[[Node], str | None]
    disabled: Collection[str] = ()


class Placed(NamedTuple):
    cost: float
    node: Node
    """With moves that are not yet shared nodes."""
    trail: Trail = ()


def _cheapest(options: Iterator[Placed]) -> Placed | None:
    return min(options, key=lambda placed: placed.cost, default=None)


class Placer:
    """Only `engines` are used. `homes` says where each shared node is stored, and may change between calls."""

    def __init__(self, geography: Geography, pricing: Pricing, engines: Collection[str], varies: bool) -> None:
        self._geography, self._pricing, self.engines = geography, pricing, [LOCAL, *sorted(engines)]
        self.homes: dict[Shared, str] = {}
        self._left = _MOST_VARIANTS * varies
        self._options: dict[object, dict[str, Placed]] = {}

    def where(self, node: Node) -> frozenset[str]:
        if isinstance(node, Scan | Shared):
            return frozenset([self._geography.holder(node) if isinstance(node, Scan) else self.homes[node]])
        return frozenset[str]().union(*map(self.where, node.inputs))

    def stored(self, node: Node, engine: str) -> Placed | None:
        """With its rows in a table there."""
        placed = self.streamed(node, engine)
        if placed is None or isinstance(placed.node, Move | Shared):
            return placed
        if engine != LOCAL and isinstance(placed.node, Scan):
            return placed
        if engine != LOCAL and not (self._geography.sites[engine].can_keep() and node.width):
            return None
        kept = placed.node if engine == LOCAL else Move(placed.node, engine, engine, step=node.step)
        return Placed(placed.cost + self._pricing.moving(node, engine, engine, paid=True), kept, placed.trail)

    def streamed(self, node: Node, engine: str) -> Placed | None:
        """With its rows ready to be read there."""
        options = self._computed(node)
        fetched = (self._moved(node, placed, at, LOCAL) for at, placed in options.items())
        here = _cheapest(filter(None, fetched))
        if engine == LOCAL:
            return here
        return _cheapest(filter(None, [options.get(engine), here and self._moved(node, here, LOCAL, engine)]))

    def _moved(self, node: Node, placed: Placed, source: str, target: str) -> Placed | None:
        if source == target:
            return placed
        site = self._geography.sites[target if source == LOCAL else source]
        if source == LOCAL:
            rows, limit = self._pricing.model.rows(node), site.most_sent_rows()
            if not all(map(site.holds, node.types)) or (limit is not None and rows > _SURELY_SENT_SHARE * limit):
                return None
        sent = share(placed.node) if isinstance(placed.node, Foreign) else placed.node
        moved: Node = Move(sent if node.width else Project(sent, (TRUE,)), source, target, step=node.step)
        cost = placed.cost + self._pricing.moving(node, source, target, paid=True)
        return Placed(cost, moved if node.width else Project(moved, ()), placed.trail)

    def _computed(self, node: Node) -> dict[str, Placed]:
        """By the engine that computes the node itself."""
        key = node, tuple(self.homes[shared] for shared in shared_in(node))
        if key not in self._options:
            options = self._options[key] = {e: placed for e in self.engines if (placed := self._on(node, e))}
            for variant, rule in self._varied(node):
                for engine, placed in self._computed(variant).items():
                    cost = placed.cost + _VARYING_SECONDS
                    if engine not in options or cost < options[engine].cost:
                        options[engine] = Placed(cost, placed.node, (Rewrite(rule, node.step), placed.trail))
        return self._options[key]

    def _on(self, node: Node, engine: str) -> Placed | None:
        if isinstance(node, Scan | Shared):
            is_there = engine in self.where(node)
            return Placed(self._pricing.computing(node, engine, paid=True), node) if is_there else None
        pin, sites = self._geography.pin(node), self._geography.sites
        if engine != LOCAL and not sites[engine].supports(node, pin == engine):
            return None
        below = [placed for child in node.inputs if (placed := self.streamed(child, engine))]
        if len(below) < len(node.inputs):
            return None
        cost = self._pricing.computing(node, engine, paid=True) + sum(placed.cost for placed in below)
        if pin and pin != engine and (pin == LOCAL or sites[pin].supports(node, True)):
            cost += OFF_ITS_PIN
        result = rebuilt(node, [placed.node for placed in below])
        if isinstance(node, Foreign) and engine != LOCAL:
            result = Move(result, engine, engine, step=node.step)
            cost += self._pricing.moving(node, engine, engine, paid=True)
        return Placed(cost, result, tuple(placed.trail for placed in below))

    def _varied(self, node: Node) -> list[tuple[Node, str]]:
        if self._left <= 0 or not isinstance(node, Filter | Join | SidedJoin | Aggregate):
            return []
        if not (remote := sorted(self.where(node) - {LOCAL})) or self._geography.pin(node) == LOCAL:
            return []
        if sum(self._pricing.moving(child, remote[0], LOCAL) for child in node.inputs) < _WORTH_VARYING_SECONDS:
            return []
        found = [(stamp(v, node.step), rule.__name__) for rule, made in self._rules(node, remote) for v in made]
        self._left -= len(found)
        return [(variant, rule) for variant, rule in found if rule not in self._geography.disabled]

    def _rules(self, node: Node, remote: list[str]) -> Iterator[tuple[Callable[..., object], Iterator[Node]]]:
        is_mixed = len(self.where(node)) > 1
        for engine in remote:
            site = self._geography.sites[engine]
            if isinstance(node, Filter | Join) and not site.supports(node, False):
                rule = variants.filter_there_as_far_as_possible
                yield rule, rule(node, lambda each, site=site: site.supports(each, False))  # type: ignore[misc]
            if isinstance(node, Join) and is_mixed:
                yield variants.join_where_the_tables_are, variants.join_where_the_tables_are(node, engine, self.where)
        if isinstance(node, Join | SidedJoin) and is_mixed:
            largest = max(range(len(node.inputs)), key=lambda at: self._pricing.model.rows(node.inputs[at]))
            if self.where(node.inputs[largest]) - {LOCAL}:
                yield variants.send_keys_to_large_table, variants.send_keys_to_large_table(node, largest, self.where)
        if isinstance(node, Aggregate) and is_mixed:
            yield from ((each, each(node)) for each in (aggregate_before_join, aggregate_before_union))
