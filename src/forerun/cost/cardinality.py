"""How many rows each node gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from forerun.cost.joins import JoinSizes
from forerun.cost.sizes import Size, Sizes, Trace, product, trace_of
from forerun.cost.statistics import Population, Statistics
from forerun.plan.expressions import Call, Expr, substitute
from forerun.plan.foreign import Apply, Foreign, Linear
from forerun.plan.moves import Move
from forerun.plan.nodes import (
    Aggregate,
    Associative,
    Filter,
    Join,
    Limit,
    Node,
    Project,
    Scan,
    SetOperation,
    Shared,
    SidedJoin,
    Unnest,
    Values,
    Window,
)
from forerun.plan.traverse import fold

_RANGES = ("=", "<", ">", "<=", ">=", "in")
_LIST_LENGTH = 4


class Recorded(NamedTuple):
    """What a node gave and took when it last ran as a fragment."""

    rows: float
    seconds: float
    source_rows: float


def _was_tested(condition: Expr, node: Node) -> bool:
    """The readers of a shared node test again what it may have tested for all of them."""
    while isinstance(node, Shared) or (isinstance(node, Project) and node.only_picks):
        condition, node = substitute(condition, node.expressions or node.columns), node.input
    return isinstance(node, Filter) and condition in node.conditions


def _foreign_rows(node: Foreign, read: float) -> float:
    if isinstance(node, Linear):
        return 1 if node.is_packed else node.program.shape[0].size or read
    assert isinstance(node, Apply)
    return read * (1 if node.traits.selectivity is None else node.traits.selectivity)


class Cardinalities:
    def __init__(self, statistics: Statistics, recorded: Mapping[str, Recorded]) -> None:
        self._statistics = statistics
        self.sizer, self._joins = Sizes(statistics), JoinSizes(statistics)
        self._recorded = recorded
        self._sizes: dict[str, Size] = {}
        self._source_rows: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._sizes)

    def size(self, node: Node) -> Size:
        return fold(node, self._derive, self._sizes)

    def source_rows(self, node: Node) -> float:
        """The rows of the largest relation below `node`."""

        def derive(node: Node, below: list[float]) -> float:
            return self._statistics.relations[node.relation].rows if isinstance(node, Scan) else max(below, default=0)

        return fold(node, derive, self._source_rows)

    def recorded(self, node: Node) -> Recorded | None:
        """Scaled to today's sources, unless those have doubled or halved since."""
        if found := self._recorded.get(node.fingerprint):
            if 0.5 < (growth := (1 + self.source_rows(node)) / (1 + found.source_rows)) < 2:
                return Recorded(*(number * growth for number in found))
        return None

    def _derive(self, node: Node, inputs: list[Size]) -> Size:
        size, found = self._estimate(node, inputs), self.recorded(node)
        return size._replace(rows=max(1.0, found.rows if found else size.rows))

    def _estimate(self, node: Node, inputs: list[Size]) -> Size:
        unknown = (Trace(),) * node.width
        below = inputs[0] if inputs else Size(1, unknown)
        match node:
            case Scan(relation):
                traces = tuple(Trace(0, value) for value in self._statistics.columns(node))
                return Size(self._statistics.relations[relation].rows, traces, (Population(relation),))
            case Values():
                return Size(len(node.rows), unknown)
            case Shared() | Move() | Associative():
                return Size(*below[:3])
            case Filter(input, conditions):
                conditions = tuple(condition for condition in conditions if not _was_tested(condition, input))
                ranges = [c for c in conditions if isinstance(c, Call) and c.name in _RANGES and len(c.columns) == 1]
                ranges = [c for c in ranges if self.sizer.is_sorted(input, below, c.args[0])]
                return self.sizer.filter(below, conditions)._replace(
                    unskipped=self.sizer.filter(below, ranges).rows / below.rows
                )
            case Project(_, values):
                return Size(below.rows, tuple([trace_of(value, below) for value in values]), below.populations)
            case Join():
                return self._joins.join(node, inputs)
            case SidedJoin():
                return self._joins.sided_join(node, inputs)
            case Aggregate(_, keys, _, sets):
                rows = sum(self.sizer.groups(below, [keys[i] for i in s]) for s in sets or [range(len(keys))])
                traces = (*(trace_of(key, below) for key in keys), *unknown[len(keys) :])
                return Size(rows, traces, below.populations)
            case Window() | Unnest():
                rows = below.rows * (_LIST_LENGTH if isinstance(node, Unnest) else 1)
                return Size(rows, below.traces + unknown[len(below.traces) :], below.populations)
            case Foreign():
                carried = node.carried(0) if inputs else {}
                traces = tuple(trace_of(carried[i], below) if i in carried else Trace() for i in range(node.width))
                return Size(_foreign_rows(node, below.rows), traces, below.populations)
            case Limit(count=count) if count is not None:
                return below._replace(rows=min(below.rows, count))
            case SetOperation("union all"):
                largest, rows = max(inputs, key=lambda size: size.rows), sum(size.rows for size in inputs)
                traces = tuple(t if t.value else Trace(most=t.most * len(inputs)) for t in largest.traces)
                return Size(rows, traces, largest.populations)
            case SetOperation() | Limit():
                return below._replace(rows=below.rows / 2)
        return Size(max((size.rows for size in inputs), default=1000), unknown)

    def call_seconds(self, call: Call, node: Node) -> float:
        """What a Python function takes on one of the rows that `node` reads."""
        size = product([self.size(child) for child in node.inputs])
        samples: list[tuple[Population | None, Expr | None]] = []
        for arg in call.args:
            trace = trace_of(arg, size)
            population = size.populations[trace.population] if trace.value else None
            samples.append((population, trace.value if arg.columns or arg.calls_python else arg))
        return self._statistics.call_seconds(call.name, samples)
