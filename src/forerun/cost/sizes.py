"""Rows whose columns are traced to the relations that they come from, whose samples then answer for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from forerun.cost.statistics import Population, Statistics, drawn
from forerun.plan import functions, types
from forerun.plan.expressions import Call, Column, Expr, conjuncts, substitute
from forerun.plan.nodes import (
    Filter,
    Node,
    Scan,
)

ANY = float("inf")
_GUESSES = {"=": 0.1, functions.SAME: 0.1, "in": 0.25, "is null": 0.1, "is not null": 0.95, "!=": 0.9, "or": 0.6}
GUESS = 0.4
_LARGEST_TRACED = 60
_MOST_TRACED_CONDITIONS = 12
_MOST_POPULATIONS = 64
_NEARLY_UNIQUE = 0.9


class Trace(NamedTuple):
    """A column as an expression over one of a node's populations, and a bound on its distinct values."""

    population: int = -1
    value: Expr | None = None
    most: float = ANY
    via: tuple[int, Expr] | None = None
    """Where a join looks its row up by a unique key: the population that refers to it, and by what value."""


class Size(NamedTuple):
    rows: float
    traces: tuple[Trace, ...]
    populations: tuple[Population, ...] = ()
    joined: tuple[tuple[float, float], ...] = ()
    """For a join, each hash join in turn: the rows of its larger and of its smaller side."""
    unskipped: float = 1.0
    """The share of its largest input that a filter or join has to read, as the rest lies outside its range of keys."""


def product(sizes: Sequence[Size]) -> Size:
    traces: list[Trace] = []
    populations: list[Population] = []
    for size in sizes:
        if len(populations) > _MOST_POPULATIONS:
            traces += [Trace(most=min(t.most, size.rows)) for t in size.traces]
            continue
        start = len(populations)
        traces += [
            Trace(t.population + start, t.value, min(t.most, size.rows), t.via and (t.via[0] + start, t.via[1]))
            for t in size.traces
        ]
        populations += size.populations
    return Size(min(1e30, prod(size.rows for size in sizes)), tuple(traces), tuple(populations))


def trace_of(expr: Expr, size: Size) -> Trace:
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
        return Trace(most=min(most, 3 if expr.type == types.BOOLEAN else ANY))
    return Trace(populations.pop(), substitute(expr, values), most, next(iter(below.values())).via)


def _combinations(factors: Sequence[float]) -> float:
    return min(1e30, max(1.0, prod(factors)))


class Sizes:
    def __init__(self, statistics: Statistics) -> None:
        self._statistics = statistics

    def is_sorted(self, node: Node, size: Size, key: Expr) -> bool:
        """Whether `node` scans files that are sorted by `key`."""
        trace = trace_of(key, size)
        scans = isinstance(node.input if isinstance(node, Filter) else node, Scan)
        return bool(
            scans
            and trace.value
            and self._statistics.is_sorted(size.populations[trace.population].relation, trace.value)
        )

    def filter(self, size: Size, conditions: Sequence[Expr]) -> Size:
        rows, populations = size.rows, list(size.populations)
        traced: dict[int, list[tuple[Expr, Expr]]] = defaultdict(list)
        guessed: list[Expr] = []
        for condition in conditions:
            trace = trace_of(condition, size)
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
        shares = sorted(_GUESSES.get(c.name, GUESS) if isinstance(c, Call) else 0.5 for c in guessed)
        rows *= prod(share ** (0.5**rank) for rank, share in enumerate(shares))  # conditions tend to go together
        return Size(rows, size.traces, tuple(populations))

    def _factors(self, size: Size, exprs: Sequence[Expr]) -> list[float]:
        """How many values each independent group of `exprs` could take, however many rows there are.

        What is looked up by another of them adds none: a customer's name, beside an order's customer.
        """
        together: dict[tuple[int, frozenset[int]], list[Trace]] = defaultdict(list)
        factors = []
        wanted = dict.fromkeys(trace_of(expr, size) for expr in exprs)
        given = {(trace.population, trace.value) for trace in wanted}
        for trace in wanted:
            if trace.value is None:
                factors.append(min(trace.most, max(1, size.rows / 10)))
            elif not (trace.via and (trace.via in given or self._pins_row(size, trace.via[0], wanted))):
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

    def is_key(self, size: Size, trace: Trace) -> bool:
        """Whether nearly every row of its relation has another value."""
        if not isinstance(trace.value, Column) or not self._statistics.sampling:
            return False
        relation = size.populations[trace.population].relation
        found = self._statistics.distinct(Population(relation), (trace.value,)) or 0
        return found > _NEARLY_UNIQUE * self._statistics.relations[relation].rows

    def _pins_row(self, size: Size, population: int, traces: Iterable[Trace]) -> bool:
        return any(trace.population == population and self.is_key(size, trace) for trace in traces)

    def distinct(self, size: Size, exprs: Sequence[Expr]) -> float:
        return _combinations(self._factors(size, exprs))

    def groups(self, size: Size, keys: Sequence[Expr]) -> float:
        factors = self._factors(size, keys)
        return min(size.rows, _combinations(factors)) if len(factors) < 2 else drawn(_combinations(factors), size.rows)
