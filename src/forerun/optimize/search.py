"""The heuristic search for the cheapest version of one tree of nodes."""

from __future__ import annotations

from collections.abc import Iterator

from forerun.cost.model import CostModel
from forerun.optimize.driver import Driver
from forerun.optimize.rule import Version
from forerun.plan.nodes import Node, Project
from forerun.plan.traverse import rebuilt, until_shared

SECONDS_PER_EFFORT = 1.5e-4
WORTHWHILE_SECONDS = 0.004
"""No choice is weighed for a node that costs less than weighing it."""
MARGIN = 0.9
"""Estimates are rough: a version must promise at most this share of the cost of the one that it replaces."""
_FOLLOWED = 2
_DETOUR = 1.5


class Search:
    def __init__(self, driver: Driver, model: CostModel, seconds: float) -> None:
        self.driver = driver
        self.model = model
        self.versions = 0
        self._most_effort = driver.effort + seconds / SECONDS_PER_EFFORT
        self._best: dict[str, Version] = {}

    @property
    def has_time(self) -> bool:
        return self.driver.effort < self._most_effort

    def is_worthwhile(self, seconds: float) -> bool:
        return self.has_time and (seconds > WORTHWHILE_SECONDS or self.model.noise is not None)

    def cost(self, node: Node) -> float:
        """The cost of the best version of `node`."""
        return self.model.cost(self.best(node).node)

    def best(self, node: Node) -> Version:
        """Rules are tried from the top down, so that a rewrite of a small part does not hide one of the whole."""
        if node.fingerprint not in self._best:
            start = self.driver.simplify(node)
            self._best[node.fingerprint] = start
            if until_shared(start.node) and self.is_worthwhile(self.model.cost(start.node)):
                self._best[node.fingerprint] = self._improve(start.node).after(start.trail)
        return self._best[node.fingerprint]

    def _improve(self, node: Node) -> Version:
        cost = self.model.cost
        better = sorted(
            (v for v in self._nearby(node) if cost(v.node) < MARGIN * cost(node)), key=lambda v: cost(v.node)
        )
        followed = [self.best(version.node).after(version.trail) for version in better[:_FOLLOWED]]
        below = [self.best(child) for child in node.inputs]
        kept = self.driver.simplify(rebuilt(node, [version.node for version in below]))
        return min([Version(node), kept.after(*(v.trail for v in below)), *followed], key=lambda v: cost(v.node))

    def _nearby(self, node: Node) -> Iterator[Version]:
        """The versions one rule away, and two where the first is a small step back."""
        for first in self.driver.choices(node):
            self.versions += 1
            yield first
            if MARGIN <= self.model.cost(first.node) / self.model.cost(node) < _DETOUR and self.has_time:
                top = first.node.input if isinstance(first.node, Project) else first.node
                for second in self.driver.choices(top):
                    self.versions += 1
                    whole = first.node.over([second.node]) if top is not first.node else second.node
                    yield self.driver.simplify(whole).after(first.trail, second.trail)
