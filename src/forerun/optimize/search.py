"""The heuristic search for the cheapest version of one tree of nodes."""

from __future__ import annotations

from collections.abc import Iterator

from forerun.cost.model import CostModel
from forerun.optimize.driver import Driver
from forerun.optimize.rule import Version
from forerun.plan.nodes import Node, Project
from forerun.plan.traverse import rebuilt, until_shared

_SECONDS_PER_NODE = 1.1e-4
_SECONDS_PER_QUESTION = 2e-3
MARGIN = 0.96
"""Estimates are rough: a version must promise at most this share of the cost of the one that it replaces."""
_FOLLOWED = 2
_DETOUR = 1.5


class Search:
    """No choice is weighed about work that costs under `least` seconds."""

    def __init__(self, driver: Driver, model: CostModel, least: float) -> None:
        self.driver = driver
        self.model = model
        self.versions = 0
        self.ran_out = False
        self._least = least
        self._deadline = float("inf")
        self._best: dict[str, Version] = {}

    @property
    def _clock(self) -> float:
        """Seconds spent, counted from the work done, so that the same project gets the same plan on any machine."""
        nodes = self.driver.effort + len(self.model.cardinalities)
        return nodes * _SECONDS_PER_NODE + self.model.statistics.questions * _SECONDS_PER_QUESTION

    def allow(self, seconds: float) -> None:
        """Gives what comes next so much time, and what is left of the time before."""
        self._deadline = (self._clock if self._deadline == float("inf") else max(self._deadline, self._clock)) + seconds

    @property
    def has_time(self) -> bool:
        self.ran_out |= self._clock >= self._deadline
        return self._clock < self._deadline

    def matters(self, seconds: float) -> bool:
        return seconds > self._least

    def is_worthwhile(self, seconds: float) -> bool:
        return self.matters(seconds) and self.has_time

    def best(self, node: Node) -> Version:
        """Rules are tried from the top down, so that a rewrite of a small part does not hide one of the whole."""
        if node.fingerprint not in self._best:
            start = self.driver.simplify(node)
            self._best[node.fingerprint] = start
            if not self.has_time:
                return self._best.pop(node.fingerprint)
            if until_shared(start.node) and self.matters(self.model.cost(start.node)):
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
