"""A source that many scans read, decoded once into memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from forerun.cost.model import CostModel, words
from forerun.optimize.rule import choice
from forerun.plan.expressions import Literal
from forerun.plan.nodes import Node, Scan, Shared, projected
from forerun.plan.traverse import replaced, until_shared, walk

COPY = -1
"""The serial of a shared node that is a copy."""
_BYTES_PER_WORD = 10
_PAYBACK = 2
"""A copy is made only where it promises to save so many times what it costs."""
_LEAST_SECONDS = 0.05
_SKIPPING_READS = 0.3
"""The share of its rows that a scan is taken to read, where it has a column by which the files are sorted."""


def scans_in(trees: Iterable[Node]) -> dict[str, Counter[Scan]]:
    """How often each scan runs, by relation."""
    found: dict[str, Counter[Scan]] = defaultdict(Counter)
    stack = list(trees)
    while stack:
        if isinstance(node := stack.pop(), Scan):
            found[node.relation][node] += 1
        stack += until_shared(node)
    return found


def gain(copy: Scan, scans: Mapping[Scan, float], model: CostModel) -> float:
    """How many times its own cost the copy saves those `scans` that it has the columns for."""
    held, prices = set(copy.schema), model.prices
    served = {scan: times for scan, times in scans.items() if held.issuperset(scan.schema)}
    read = sum(times * words(scan.types) for scan, times in served.items())
    opening = sum(times * model.opening(scan) for scan, times in served.items()) * prices["decode"]
    saved = (read * model.rows(copy) * (prices["decode"] - prices["read"]) + opening) / model.threads
    return saved / model.copying(copy) if model.noise is None else read / model.copying(copy)


def _best(scans: Mapping[Scan, float], model: CostModel, room: float) -> tuple[float, Scan] | None:
    """The seconds saved by the best copy of the most read columns that fits, and that copy."""
    any_scan = next(iter(scans))
    uses = Counter(column for scan in scans for column in scan.schema)
    popular = sorted(uses, key=lambda column: (-uses[column], column))
    rank = {column: position for position, column in enumerate(popular, 1)}
    options = []
    for count in {max(rank[column] for column in scan.schema) for scan in scans if scan.schema}:
        copy = replace(any_scan, schema=tuple(sorted(popular[:count])))
        cost = model.copying(copy)
        if _bytes(copy, model) <= room and (times := gain(copy, scans, model)) > _PAYBACK:
            options.append(((times - 1) * cost, copy))
    return max((option for option in options if option[0] > _LEAST_SECONDS), key=lambda o: o[0], default=None)


def _bytes(copy: Scan, model: CostModel) -> float:
    return model.rows(copy) * words(copy.types) * _BYTES_PER_WORD


@choice("factorize")
def decode_source_once(trees: Iterable[Node], model: CostModel, room: float) -> Iterator[Scan]:
    """Keep the columns of a source that many steps scan in memory, so that its files are decoded once."""
    statistics = model.statistics
    local = [scans for relation, scans in scans_in(trees).items() if not statistics.relations[relation].is_remote]
    candidates = [(best[0], scans) for scans in local if (best := _best(scans, model, room))]
    for _, scans in sorted(candidates, key=lambda candidate: -candidate[0]):
        uses = Counter(column for scan in scans for column in statistics.columns(scan))
        relation = next(iter(scans)).relation
        ordered = {c for c, n in uses.most_common(3) if statistics.is_sorted(relation, c)}
        shares = {
            s: n * (1 if ordered.isdisjoint(statistics.columns(s)) else _SKIPPING_READS) for s, n in scans.items()
        }
        if best := _best(shares, model, room):
            room -= _bytes(best[1], model)
            yield best[1]


def reading_copies(tree: Node, copies: Iterable[Scan], needed: Node | None = None) -> Node:
    """`tree` with each scan that a copy can serve reading that. `needed` gives the same rows from fewer columns."""
    replacements: dict[Node, Node] = {}
    for copy in copies:
        stored = Shared(copy, COPY, step=copy.step)
        places = dict(zip(copy.schema, stored.columns, strict=True))
        narrow = [n for n in walk([needed] if needed else []) if isinstance(n, Scan) and n.relation == copy.relation]
        for scan in walk([tree], until_shared):
            if isinstance(scan, Scan) and scan.relation == copy.relation:
                if all(column in places for each in narrow or [scan] for column in each.schema):
                    values = [places.get(column) or Literal(column[1], None) for column in scan.schema]
                    replacements[scan] = projected(stored, values)
    return replaced(tree, replacements) if replacements else tree
