"""What a node costs on each engine, and what it costs to move its rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf

from forerun.cost.model import CostModel, Estimate, words
from forerun.engines.protocol import Speeds
from forerun.plan.moves import LOCAL, Move
from forerun.plan.nodes import Node, Scan, Shared
from forerun.plan.traverse import until_shared

_SPILLING = 4
"""How many times slower a node is once its hash tables no longer fit in memory."""
_KEEPING = 3
"""How many times slower than scanning rows it is to store them."""


@dataclass(frozen=True)
class Tariff:
    speeds: Speeds = field(default_factory=Speeds)
    cores: int = 1
    memory: float = inf
    rate: float = 1
    """What a second of it costs, in seconds of waiting."""
    toll: float = 0
    """The same for a byte that enters or leaves it."""


class Pricing:
    """Gives seconds, or with `paid`, those seconds and the engines' prices as one cost."""

    def __init__(self, model: CostModel, tariffs: Mapping[str, Tariff]) -> None:
        self.model, self.tariffs = model, tariffs

    def _scanning(self, node: Node, tariff: Tariff) -> float:
        speeds = tariff.speeds
        return self.model.rows(node) * (speeds.scan_row + words(node.types) * speeds.scan_word) / tariff.cores

    def computing(self, node: Node, engine: str, paid: bool = False) -> float:
        """For this node alone."""
        model, tariff = self.model, self.tariffs[engine]
        if engine == LOCAL:
            seconds = model.own_cost(node)
        elif isinstance(node, Scan | Shared):
            seconds = self._scanning(node, tariff)
        else:
            native, python = model.own_core_seconds(node)
            seconds = (native * tariff.speeds.slowdown + python) / tariff.cores
        seconds *= _SPILLING if model.held(node) > tariff.memory else 1
        return seconds * (tariff.rate if paid else 1)

    def moving(self, node: Node, source: str, target: str, paid: bool = False) -> float:
        """One of the two engines is the embedded one, or they are the same."""
        tariff = self.tariffs[target if source == LOCAL else source]
        rows, width, speeds = self.model.rows(node), words(node.types), tariff.speeds
        if source == target:
            seconds = (
                self.model.storing(node)
                if source == LOCAL
                else speeds.statement + _KEEPING * self._scanning(node, tariff)
            )
            return seconds * (tariff.rate if paid else 1)
        per_row = (
            speeds.send_row + width * speeds.send_word
            if source == LOCAL
            else speeds.fetch_row + width * speeds.fetch_word
        )
        seconds = speeds.statement + rows * per_row
        return seconds * tariff.rate + 8 * rows * width * tariff.toll if paid else seconds

    def starting(self, engine: str, paid: bool = False) -> float:
        return self.tariffs[engine].speeds.start * (self.tariffs[engine].rate if paid else 1)

    def own(self, node: Node, engine: str) -> float:
        return (
            self.moving(node.input, node.source, node.target)
            if isinstance(node, Move)
            else self.computing(node, engine)
        )

    def estimate(self, move: Move) -> Estimate:
        """For the fragment that ends in `move`. It is recorded under no fingerprint."""
        stack, seconds = [move.input], self.own(move, move.source)
        while stack:
            seconds += self.computing(node := stack.pop(), move.source)
            stack += until_shared(node)
        return Estimate("", self.model.rows(move), seconds, 0, 0, {})
