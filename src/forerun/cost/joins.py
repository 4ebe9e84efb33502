"""How many rows a join gives, and the hash joins that it takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forerun.cost.sizes import ANY, GUESS, Size, Sizes, Trace, product, trace_of
from forerun.cost.statistics import Population, Statistics
from forerun.plan import types
from forerun.plan.expressions import Column, Expr, Literal, columns_in, conjuncts, test
from forerun.plan.nodes import (
    Join,
    SidedJoin,
)
from forerun.plan.properties import equated, matches_once


class _Link(NamedTuple):
    """What the equalities between two inputs of a join do."""

    share: float
    """Of all pairs of rows, those that they keep."""
    common: float
    """The number of key values that both sides have."""
    populations: Mapping[int, Population]


class JoinSizes:
    def __init__(self, statistics: Statistics) -> None:
        self._statistics, self._sizer = statistics, Sizes(statistics)

    def _referred(self, both: Size, key: Expr, other: Expr) -> tuple[float, Population | None]:
        """Where `key` refers to a small relation's `other`: how many values it can mean, and the rows in its range.

        The range matters, as a calendar outlasts the sales.
        """
        mine, theirs, ask = trace_of(key, both), trace_of(other, both), self._statistics
        if not (mine.value and theirs.value and ask.is_whole(both.populations[theirs.population].relation)):
            return ANY, None
        population, referring = both.populations[theirs.population], both.populations[mine.population].relation
        domain = ask.distinct(Population(population.relation), (theirs.value,))
        used = ask.distinct(Population(referring), (mine.value,))
        if not domain or not used or used > 4 * domain:
            return ANY, None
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
        traces = [trace for key in pairs[0] if (trace := trace_of(key, both)).value and not self._statistics.sampling]
        if len(relations := list(dict.fromkeys(both.populations[trace.population].relation for trace in traces))) == 2:
            # With no sample, take a join of two relations for a lookup by the key of the smaller side's.
            keys = self._statistics.relations[relations[1]].rows
            return _Link(1 / max(other.rows, min(keys, one.rows)), other.rows, {})
        domain, in_range = self._referred(both, *pairs[0])
        overlap, narrowed = 1.0, {}
        if in_range:
            index = trace_of(pairs[0][1], both).population
            had, has = self._statistics.rows(both.populations[index]), self._statistics.rows(in_range)
            overlap, narrowed = min(1.0, (has or 1) / (had or 1)), {index: in_range}
        mine = self._sizer.distinct(both._replace(rows=one.rows), [key for key, _ in pairs])
        mine = min(mine, domain if len(pairs) == 1 else one.rows)
        theirs = self._sizer.distinct(both._replace(rows=other.rows), [key for _, key in pairs])
        theirs = max(1.0, min(other.rows, theirs) * overlap)
        return _Link(overlap / max(mine, theirs), min(mine, theirs), narrowed)

    def _looked_up(self, both: Size, traces: Sequence[Trace], pairs: Sequence[tuple[Expr, Expr]]) -> list[Trace]:
        """`traces`, with those of the smaller relation noted as following from the larger's, if joined by its key."""
        sides = [trace for key in pairs[0] if (trace := trace_of(key, both)).value] if len(pairs) == 1 else []
        sides.sort(key=lambda trace: self._statistics.relations[both.populations[trace.population].relation].rows)
        if len(sides) < 2 or not sides[1].value or not self._sizer.is_key(both, sides[0]):
            return list(traces)
        via = sides[1].population, sides[1].value
        return [t._replace(via=via) if t.population == sides[0].population and not t.via else t for t in traces]

    def join(self, node: Join, inputs: list[Size]) -> Size:
        both, offsets = product(inputs), node.offsets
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
            traces = self._looked_up(both, traces, pairs)
            for key in (key for pair in pairs for key in pair if isinstance(key, Column)):
                traces[key.index] = traces[key.index]._replace(most=min(traces[key.index].most, common))
        # As DuckDB would: stream the largest input, and join next whichever leaves the fewest rows.
        waiting = sorted(range(len(inputs)), key=lambda i: inputs[i].rows)
        first = waiting.pop()
        rows, reach, steps = inputs[first].rows, dict(shares[first]), []
        unskipped = 1.0
        for (i, j), pairs in edges.items():
            kept = shares[i][j] * inputs[i if j == first else j].rows
            if first in (i, j) and kept < 0.7 and self._sizer.is_sorted(node.parts[first], both, pairs[0][first == j]):
                other, traced = inputs[i if j == first else j], trace_of(pairs[0][first != j], both)
                # The rows kept of a calendar lie together. Those of a large relation do only if its filter skips.
                is_small = not traced.value or self._statistics.is_whole(both.populations[traced.population].relation)
                unskipped = min(unskipped, kept if is_small else max(kept, other.unskipped))
        while waiting:
            chosen = min(
                waiting, key=lambda i: (i not in reach and inputs[i].rows > 1, reach.get(i, 1) * inputs[i].rows)
            )
            waiting.remove(chosen)
            steps.append((max(rows, inputs[chosen].rows), min(rows, inputs[chosen].rows)))
            rows = min(1e30, max(1.0, rows * inputs[chosen].rows * reach.get(chosen, 1)))
            for i, share in shares[chosen].items():  # a second link tends to repeat the first, unless it is a constant
                reach[i] = share * reach.get(i, 1) if inputs[chosen].rows <= 1 else min(share, reach.get(i, 1))
        return self._sizer.filter(Size(rows, tuple(traces), tuple(populations.values())), others)._replace(
            joined=((steps[0][0] * unskipped, steps[0][1]), *steps[1:]), unskipped=unskipped
        )

    def sided_join(self, node: SidedJoin, inputs: list[Size]) -> Size:
        (left, right), both = inputs, product(inputs)
        pairs = [pair[:2] for pair in equated(node.expressions, node.left_columns) if pair[1].columns]
        share, common, _ = self._link(both, left, right, pairs) if pairs else _Link(GUESS, ANY, {})
        traces = both.traces[:left_width] if (left_width := node.left.width) == node.width else both.traces
        traces = tuple(self._looked_up(both, traces, pairs)) if node.kind == "left" else traces
        if node.kind in ("semi", "anti"):
            kept = min(1.0, common / self._sizer.distinct(left, [key for key, _ in pairs])) if pairs else 0.5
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
