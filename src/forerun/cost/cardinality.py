"""How many rows each node gives. Columns are traced to the relations that they come from, whose samples then answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

from forerun.cost.statistics import Population, Statistics, drawn
from forerun.plan import functions, types
from forerun.plan.expressions import Call, Column, Expr, Literal, columns_in, conjuncts, substitute, test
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
from forerun.plan.properties import equated, matches_once
from forerun.plan.traverse import fold

_ANY = float("inf")
_GUESSES = {"=": 0.1, functions.SAME: 0.1, "in": 0.25, "is null": 0.1, "is not null": 0.95, "!=": 0.9, "or": 0.6}
_GUESS = 0.4
_RANGES = ("=", "<", ">", "<=", ">=", "in")
_LIST_LENGTH = 4
_LARGEST_TRACED = 60
_MOST_TRACED_CONDITIONS = 12
_MOST_POPULATIONS = 64


class Recorded(NamedTuple):
    """What a node gave and took when it last ran as a fragment."""

    rows: float
    seconds: float
    source_rows: float


class Trace(NamedTuple):
    """A column as an expression over one of a node's populations, and a bound on its distinct values."""

    population: int = -1
    value: Expr | None = None
    most: float = _ANY


class Size(NamedTuple):
    rows: float
    traces: tuple[Trace, ...]
    populations: tuple[Population, ...] = ()
    joined: tuple[tuple[float, float], ...] = ()
    """For a join, each hash join in turn: the rows of its larger and of its smaller side."""
    unskipped: float = 1.0
    """The share of its largest input that a filter or join has to read, as the rest lies outside its range of keys."""


class _Link(NamedTuple):
    """What the equalities between two inputs of a join do."""

    share: float
    """Of all pairs of rows, those that they keep."""
    common: float
    """The number of key values that both sides have."""
    populations: Mapping[int, Population]


def _product(sizes: Sequence[Size]) -> Size:
    traces: list[Trace] = []
    populations: list[Population] = []
    for size in sizes:
        if len(populations) > _MOST_POPULATIONS:
            traces += [Trace(most=min(t.most, size.rows)) for t in size.traces]
            continue
        traces += [Trace(t.population + len(populations), t.value, min(t.most, size.rows)) for t in size.traces]
        populations += size.populations
    return Size(min(1e30, prod(size.rows for size in sizes)), tuple(traces), tuple(populations))


def _trace(expr: Expr, size: Size) -> Trace:
    if isinstance(expr, Column):
        return size.traces[expr.index]
    below = {index: size.traces[index] for index in expr.columns}
    most = prod(min(trace.most, 1e15) for trace in below.values())
    values = {index: trace.value for index, trace in below.items() if trace.value is not None}
    populations = {trace.population for trace in below.values()}
    if (
        expr.calls_python
        or len(populations) != 1
        or len(values) < len(below)
        or sum(v.size for v in values.values()) > _LARGEST_TRACED
    ):
        return Trace(most=min(most, 3 if expr.type == types.BOOLEAN else _ANY))
    return Trace(populations.pop(), substitute(expr, values), most)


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


def _combinations(factors: Sequence[float]) -> float:
    return min(1e30, max(1.0, prod(factors)))


class Cardinalities:
    def __init__(self, statistics: Statistics, recorded: Mapping[str, Recorded]) -> None:
        self._statistics = statistics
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
                ranges = [c for c in ranges if self._is_sorted(input, below, c.args[0])]
                return self._filter(below, conditions)._replace(unskipped=self._filter(below, ranges).rows / below.rows)
            case Project(_, values):
                return Size(below.rows, tuple([_trace(value, below) for value in values]), below.populations)
            case Join():
                return self._join(node, inputs)
            case SidedJoin():
                return self._sided_join(node, inputs)
            case Aggregate(_, keys, _, sets):
                rows = sum(self.groups(below, [keys[i] for i in s]) for s in sets or [range(len(keys))])
                traces = (*(_trace(key, below) for key in keys), *unknown[len(keys) :])
                return Size(rows, traces, below.populations)
            case Window() | Unnest():
                rows = below.rows * (_LIST_LENGTH if isinstance(node, Unnest) else 1)
                return Size(rows, below.traces + unknown[len(below.traces) :], below.populations)
            case Foreign():
                carried = node.carried(0) if inputs else {}
                traces = tuple(_trace(carried[i], below) if i in carried else Trace() for i in range(node.width))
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
        size = _product([self.size(child) for child in node.inputs])
        samples: list[tuple[Population | None, Expr | None]] = []
        for arg in call.args:
            trace = _trace(arg, size)
            population = size.populations[trace.population] if trace.value else None
            samples.append((population, trace.value if arg.columns or arg.calls_python else arg))
        return self._statistics.call_seconds(call.name, samples)

    def _is_sorted(self, node: Node, size: Size, key: Expr) -> bool:
        """Whether `node` scans files that are sorted by `key`."""
        trace = _trace(key, size)
        scans = isinstance(node.input if isinstance(node, Filter) else node, Scan)
        return bool(
            scans
            and trace.value
            and self._statistics.is_sorted(size.populations[trace.population].relation, trace.value)
        )

    def _filter(self, size: Size, conditions: Sequence[Expr]) -> Size:
        rows, populations = size.rows, list(size.populations)
        traced: dict[int, list[tuple[Expr, Expr]]] = defaultdict(list)
        guessed: list[Expr] = []
        for condition in conditions:
            trace = _trace(condition, size)
            if trace.value and len(populations[trace.population].conditions) < _MOST_TRACED_CONDITIONS:
                traced[trace.population].append((condition, trace.value))
            else:
                guessed.append(condition)
        for index, pairs in traced.items():
            before = populations[index]
            after = before._replace(conditions=conjuncts([*before.conditions, *(value for _, value in pairs)]))
            had, has = self._statistics.rows(before), self._statistics.rows(after)
            if had and has is not None:
                rows, populations[index] = rows * has / had, after
            else:
                guessed += [condition for condition, _ in pairs]
        shares = sorted(_GUESSES.get(c.name, _GUESS) if isinstance(c, Call) else 0.5 for c in guessed)
        rows *= prod(share ** (0.5**rank) for rank, share in enumerate(shares))  # conditions tend to go together
        return Size(rows, size.traces, tuple(populations))

    def _factors(self, size: Size, exprs: Sequence[Expr]) -> list[float]:
        """How many values each independent group of `exprs` could take, however many rows there are."""
        together: dict[tuple[int, frozenset[int]], list[Trace]] = defaultdict(list)
        factors = []
        for trace in dict.fromkeys(_trace(expr, size) for expr in exprs):
            if trace.value is None:
                factors.append(min(trace.most, max(1, size.rows / 10)))
            else:
                whole = self._statistics.is_whole(size.populations[trace.population].relation)
                together[trace.population, frozenset() if whole else trace.value.columns].append(trace)
        by_population: dict[int, list[float]] = defaultdict(list)
        for (index, _), traces in together.items():
            population = size.populations[index]
            values = tuple(sorted((t.value for t in traces if t.value), key=lambda value: value.key))
            guess = self._statistics.relations[population.relation].rows ** (1 - 0.5 ** len(values))
            seen = self._statistics.distinct(population, values) or guess
            by_population[index].append(min(seen, prod(min(trace.most, 1e15) for trace in traces)))
        for index, found in by_population.items():
            rows = self._statistics.relations[size.populations[index].relation].rows
            factors.append(found[0] if len(found) == 1 else drawn(_combinations(found), rows))
        return factors

    def _distinct(self, size: Size, exprs: Sequence[Expr]) -> float:
        return _combinations(self._factors(size, exprs))

    def groups(self, size: Size, keys: Sequence[Expr]) -> float:
        factors = self._factors(size, keys)
        return min(size.rows, _combinations(factors)) if len(factors) < 2 else drawn(_combinations(factors), size.rows)

    def _referred(self, both: Size, key: Expr, other: Expr) -> tuple[float, Population | None]:
        """Where `key` refers to a small relation's `other`: how many values it can mean, and the rows in its range.

        The range matters, as a calendar outlasts the sales.
        """
        mine, theirs, ask = _trace(key, both), _trace(other, both), self._statistics
        if not (mine.value and theirs.value and ask.is_whole(both.populations[theirs.population].relation)):
            return _ANY, None
        population, referring = both.populations[theirs.population], both.populations[mine.population].relation
        domain = ask.distinct(Population(population.relation), (theirs.value,))
        used = ask.distinct(Population(referring), (mine.value,))
        if not domain or not used or used > 4 * domain:
            return _ANY, None
        is_ranged = used < domain / 4 and (key.type in types.INTEGERS or key.type == types.DATE)
        if not (is_ranged and (extent := ask.extent(Population(referring), mine.value))):
            return domain, None
        bounds = (
            test(">=", theirs.value, Literal(key.type, extent[0])),
            test("<=", theirs.value, Literal(key.type, extent[1])),
        )
        return domain, population._replace(conditions=conjuncts([*population.conditions, *bounds]))

    def _link(self, both: Size, one: Size, other: Size, pairs: Sequence[tuple[Expr, Expr]]) -> _Link:
        if one.rows < other.rows:
            one, other, pairs = other, one, [(b, a) for a, b in pairs]
        traces = [trace for key in pairs[0] if (trace := _trace(key, both)).value and not self._statistics.sampling]
        if len(relations := list(dict.fromkeys(both.populations[trace.population].relation for trace in traces))) == 2:
            # With no sample, take a join of two relations for a lookup by the key of the smaller side's.
            keys = self._statistics.relations[relations[1]].rows
            return _Link(1 / max(other.rows, min(keys, one.rows)), other.rows, {})
        domain, in_range = self._referred(both, *pairs[0])
        overlap, narrowed = 1.0, {}
        if in_range:
            index = _trace(pairs[0][1], both).population
            had, has = self._statistics.rows(both.populations[index]), self._statistics.rows(in_range)
            overlap, narrowed = min(1.0, (has or 1) / (had or 1)), {index: in_range}
        mine = self._distinct(both._replace(rows=one.rows), [key for key, _ in pairs])
        mine = min(mine, domain if len(pairs) == 1 else one.rows)
        theirs = self._distinct(both._replace(rows=other.rows), [key for _, key in pairs])
        theirs = max(1.0, min(other.rows, theirs) * overlap)
        return _Link(overlap / max(mine, theirs), min(mine, theirs), narrowed)

    def _join(self, node: Join, inputs: list[Size]) -> Size:
        both, offsets = _product(inputs), node.offsets
        spans = [frozenset(range(offsets[i], offsets[i + 1])) for i in range(len(inputs))]
        owner = [position for position, span in enumerate(spans) for _ in span]
        edges: dict[tuple[int, int], list[tuple[Expr, Expr]]] = defaultdict(list)
        others = []
        for condition in node.conditions:
            touched = sorted({owner[index] for index in condition.columns})
            if len(touched) == 2 and (found := equated([condition], spans[touched[0]])):
                edges[touched[0], touched[1]].append(found[0][:2])
            else:
                others.append(condition)
        traces, populations = list(both.traces), dict(enumerate(both.populations))
        shares: dict[int, dict[int, float]] = defaultdict(dict)
        for (i, j), pairs in edges.items():
            share, common, narrowed = self._link(both, inputs[i], inputs[j], pairs)
            populations.update(narrowed)
            shares[i][j] = shares[j][i] = share
            for key in (key for pair in pairs for key in pair if isinstance(key, Column)):
                traces[key.index] = traces[key.index]._replace(most=min(traces[key.index].most, common))
        # As DuckDB would: stream the largest input, and join next whichever leaves the fewest rows.
        waiting = sorted(range(len(inputs)), key=lambda i: inputs[i].rows)
        first = waiting.pop()
        rows, reach, steps = inputs[first].rows, dict(shares[first]), []
        unskipped = 1.0
        for (i, j), pairs in edges.items():
            kept = shares[i][j] * inputs[i if j == first else j].rows
            if first in (i, j) and kept < 0.7 and self._is_sorted(node.parts[first], both, pairs[0][first == j]):
                unskipped = min(unskipped, kept)
        while waiting:
            chosen = min(
                waiting, key=lambda i: (i not in reach and inputs[i].rows > 1, reach.get(i, 1) * inputs[i].rows)
            )
            waiting.remove(chosen)
            steps.append((max(rows, inputs[chosen].rows), min(rows, inputs[chosen].rows)))
            rows = min(1e30, max(1.0, rows * inputs[chosen].rows * reach.get(chosen, 1)))
            for i, share in shares[chosen].items():  # a second link tends to repeat the first, unless it is a constant
                reach[i] = share * reach.get(i, 1) if inputs[chosen].rows <= 1 else min(share, reach.get(i, 1))
        return self._filter(Size(rows, tuple(traces), tuple(populations.values())), others)._replace(
            joined=((steps[0][0] * unskipped, steps[0][1]), *steps[1:]), unskipped=unskipped
        )

    def _sided_join(self, node: SidedJoin, inputs: list[Size]) -> Size:
        (left, right), both = inputs, _product(inputs)
        pairs = [pair[:2] for pair in equated(node.expressions, node.left_columns) if pair[1].columns]
        share, common, _ = self._link(both, left, right, pairs) if pairs else _Link(_GUESS, _ANY, {})
        traces = both.traces[:left_width] if (left_width := node.left.width) == node.width else both.traces
        if node.kind in ("semi", "anti"):
            kept = min(1.0, common / self._distinct(left, [key for key, _ in pairs])) if pairs else 0.5
            keys = columns_in(key for key, _ in pairs if isinstance(key, Column)) if node.kind == "semi" else ()
            traces = tuple(t._replace(most=min(t.most, common)) if i in keys else t for i, t in enumerate(traces))
            rows = left.rows * (kept if node.kind == "semi" else max(0.1, 1 - kept))
        elif node.kind == "mark":
            rows, traces = left.rows, (*traces[:left_width], Trace(most=3))
        elif node.kind in ("left", "full") and not matches_once(node, 1):
            rows = max(left.rows, right.rows * (node.kind == "full"), both.rows * share)
        else:
            rows = left.rows + right.rows * (node.kind == "full")
        return Size(rows, traces, both.populations, ((max(left.rows, right.rows), min(left.rows, right.rows)),))
