"""Whether a delta plan is quicker than recomputing.

Estimates of joins are too rough to tell. The rows that each plan reads from files are known, so they are the base.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from forerun.cost.model import CostModel, words
from forerun.incremental.deltas import Delta
from forerun.plan.nodes import Join, Node, Scan, Shared, SidedJoin, Window
from forerun.plan.properties import is_blocking
from forerun.plan.traverse import until_shared, walk

_WRITES_TO_FILE = 3
"""How many times slower the warehouse is to write than memory."""
_PLANNING_SECONDS_PER_NODE = 4e-4
_MANY_ROWS = 100_000
_MOST_WORK = 8
_WORK_ON_SNAPSHOTS = 0.3
"""Of the work on a row, the share that remains where a delta's keys drop most rows as they are read."""
_WORK_PER_CHANGED_ROW = 3


def writing(model: CostModel, rows: float, column_types: Iterable[str]) -> float:
    """Seconds to store so many rows in the warehouse."""
    price = _WRITES_TO_FILE * model.prices["write"] / model.threads
    return rows * words(column_types) * price + 2 * model.prices["statement"]


def _work(definition: Node) -> float:
    """How many times longer than reading its inputs the rest of a definition takes."""

    def of(node: Node) -> float:
        joins = len(node.inputs) - 1 if isinstance(node, Join | SidedJoin) else 0
        return 4 if isinstance(node, Window) else 0.7 * (joins + is_blocking(node))

    return min(_MOST_WORK, 0.3 + sum(map(of, walk([definition]))))


def _redone(share: float) -> float:
    return min(1.5, _WORK_PER_CHANGED_ROW * share)


class Costs:
    """A shared node is charged to the first plan that is `taken` with it."""

    def __init__(self, model: CostModel) -> None:
        self._model = model
        self._paid: set[Node] = set()

    def _unpaid(self, roots: Sequence[Node]) -> list[Node]:
        """All nodes below `roots`, down to those that another plan has been charged for."""
        return [n for n in walk(roots, lambda n: () if n in self._paid else n.inputs) if n not in self._paid]

    def _reading(self, roots: Sequence[Node]) -> tuple[float, int]:
        """The seconds of the scans, and the number of nodes."""
        stack, read, count = [*roots, *(n.input for n in self._unpaid(roots) if isinstance(n, Shared))], 0.0, 0
        while stack:
            count += 1
            if isinstance(node := stack.pop(), Scan):
                read += self._model.statistics.relations[node.relation].rows * words(node.types)
                read += self._model.opening(node)
            stack += until_shared(node)
        return read * self._model.prices["decode"] / self._model.threads, count

    def spread(self, delta: Delta, rows: int, source_rows: int) -> float:
        """The share of `rows` stored rows, or of a window's input, that a delta's keys reach.

        One new row can change every rank of its partition, or every row's share of a total.
        """
        windows = [n for n in self._unpaid(delta.sides) if isinstance(n, Window)]
        shares = [self._model.rows(window) / max(1, source_rows) for window in windows]
        return max([0, *shares, self._model.rows(delta.minus) / rows if delta.minus and rows >= _MANY_ROWS else 0])

    def compare(
        self, definition: Node, full: Node, plan: Sequence[Node], share: float, spread: float, rows: int
    ) -> tuple[float, float]:
        """The seconds of the delta `plan` and of `full`, where a `share` of the input changed and `rows` are stored.

        The `spread` of its keys costs work only on the rows that it reads: adding to many totals reads few.
        """
        work, (reading, _), (reading_less, nodes) = _work(definition), self._reading([full]), self._reading(plan)
        storing = writing(self._model, rows, full.types)
        again = max(reading * _redone(share), min(reading, reading_less) * _redone(spread))
        changed = again * work + storing * _redone(max(share, spread))
        delta = reading_less * (1 + _WORK_ON_SNAPSHOTS * work) + changed + nodes * _PLANNING_SECONDS_PER_NODE
        return delta, reading * (1 + work) + storing

    def taken(self, plan: Sequence[Node]) -> None:
        self._paid.update(node for node in self._unpaid(plan) if isinstance(node, Shared))
