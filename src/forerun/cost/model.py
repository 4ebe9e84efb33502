"""What a node costs: amounts of a few kinds of work, each at its price in seconds."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import log2

from forerun.cost.cardinality import Cardinalities, Recorded
from forerun.cost.sizes import Size
from forerun.cost.statistics import Statistics
from forerun.plan import functions, types
from forerun.plan.expressions import TRUE, Call, Expr, parts_of
from forerun.plan.foreign import Apply, Linear, python_calls
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Node,
    Opaque,
    Scan,
    SetOperation,
    Shared,
    SidedJoin,
    Unnest,
    Window,
)
from forerun.plan.properties import equated
from forerun.plan.terms import terms_in
from forerun.plan.traverse import fold, until_shared

Work = dict[str, float]

# Seconds of one core for one unit. A word is 8 bytes of one row.
DEFAULT_PRICES: Mapping[str, float] = {
    "decode": 5e-9,  # a word read from a file
    "read": 1e-9,  # a word read from memory
    "write": 13e-9,  # a word kept in memory
    "compute": 1e-9,  # a cheap function on a row
    "build": 20e-9,  # a word put into a join's hash table
    "probe": 4e-9,  # a row looked up in one that fits the cache
    "group": 1e-9,  # a word of a row added to a group that is in the cache
    "create": 25e-9,  # a word of a new group
    "sort": 30e-9,  # a word sorted
    "opaque": 8e-9,  # a word that enters an operator with no model
    "python": 1e-6,  # a microsecond in a user's function or operator
    "node": 4e-5,  # a node for DuckDB to plan
    "statement": 1.5e-3,  # a fragment
}

_CACHED_ROWS = 8_000
_WORDS_PER_FILE = 24_000
_WORDS_PER_COLUMN_OF_A_FILE = 1_000
"""What could be decoded in the time that it takes to open one."""
_BYTES_PER_HELD_WORD = 24
_MICROSECOND = 1e-6
_LEAST_CALL_SECONDS = 2e-7
_OPERATOR_ROW_SECONDS = 2e-6
_ROUNDS_UNTIL = 30
_FILTERED_WORK = 2.5
_TEXT_WORK = 15
_TIME_ZONE_WORK = 60
_HEAVY_WORK = {
    **dict.fromkeys(("regexp_matches", "regexp_full_match", "strftime", "printf", "format", "string_split"), 60),
    **dict.fromkeys(("strptime", "try_strptime", "json_extract", "json_extract_string", "->>", "strip_accents"), 120),
    **dict.fromkeys(("regexp_extract", "regexp_extract_all", "regexp_replace", "regexp_split_to_array"), 250),
    **dict.fromkeys(("md5", "sha1", "sha256", "levenshtein", "jaro_winkler_similarity"), 250),
}


@dataclass(frozen=True)
class Estimate:
    """What a fragment is expected to give and take."""

    fingerprint: str
    rows: float
    seconds: float
    memory: float
    """The bytes that its hash tables and sorts hold."""
    source_rows: float
    work: Work

    def including(self, inner: Sequence[Estimate]) -> Estimate:
        """For one statement that also computes the shared nodes below. It is recorded under no fingerprint."""
        seconds, memory = self.seconds + sum(e.seconds for e in inner), self.memory + sum(e.memory for e in inner)
        return Estimate("", self.rows, seconds, memory, self.source_rows, {}) if inner else self


def words(column_types: Iterable[str]) -> float:
    return sum(max(4, types.width(type)) for type in column_types) / 8


def _call_work(call: Call) -> float:
    involved = {call.type, *(arg.type for arg in call.args)}
    if call.name in functions.MIRRORED or call.name in ("and", "or", "not", "is null", "is not null"):
        return 2 if types.VARCHAR in involved else 0.5
    if call.name == "in":
        return min(len(call.args), 6)
    if call.name in _HEAVY_WORK or types.TIMESTAMPTZ in involved:
        return _HEAVY_WORK.get(call.name, _TIME_ZONE_WORK)
    if involved & {types.TIMESTAMP, types.DATE}:
        return 2.5
    return _TEXT_WORK if call.name != "case" and any(types.width(type) > 8 for type in involved) else 1


def expression_work(exprs: Iterable[Expr]) -> float:
    """In cheap function calls a row. DuckDB computes a repeated part once."""
    calls = {part for expr in exprs for part in parts_of(expr) if isinstance(part, Call) and part.columns}
    return sum(map(_call_work, calls))


def _misses(rows: float) -> float:
    """How many times slower a hash table of so many rows is than one that fits the cache."""
    return 1 + 1.3 * min(8, max(0, log2(rows / _CACHED_ROWS)))


class CostModel:
    """`noise` seeds a random factor on every cost, so that tests reach plans that true costs would not choose."""

    def __init__(
        self,
        statistics: Statistics,
        threads: int,
        prices: Mapping[str, float] = DEFAULT_PRICES,
        recorded: Mapping[str, Recorded] | None = None,
        noise: int | None = None,
    ) -> None:
        self.statistics = statistics
        self.threads = threads
        self.prices = prices
        self.noise = noise
        self.cardinalities = Cardinalities(statistics, recorded or {})
        self.copies: dict[str, frozenset[tuple[str, str]]] = {}
        """The columns of each relation that are taken to be in memory."""
        self._costs: dict[str, float] = {}

    def knows(self, node: Node) -> bool:
        return node.fingerprint in self._costs

    def rows(self, node: Node) -> float:
        return self.cardinalities.size(node).rows

    def cost(self, node: Node) -> float:
        """Seconds to compute `node` once the shared nodes below it are there. One that ran costs what it took."""

        def derive(node: Node, below: list[float]) -> float:
            if found := self.cardinalities.recorded(node):
                return max(found.seconds / 4, found.seconds - self.storing(node))
            return sum(below) + self.own_cost(node)

        return fold(node, derive, self._costs, until_shared)

    def storing(self, node: Node) -> float:
        """Seconds to keep `node` for several readers, beyond computing it."""
        return self._price(node, self._storing_work(node))

    def copying(self, copy: Scan) -> float:
        return self._price(copy, self._copying_work(copy))

    def estimate_copy(self, copy: Scan) -> Estimate:
        return Estimate("", self.rows(copy), self.copying(copy), 0, self.rows(copy), self._copying_work(copy))

    def _copying_work(self, copy: Scan) -> Work:
        return {"decode": self.rows(copy) * words(copy.types) + self.opening(copy), **self._storing_work(copy)}

    def opening(self, scan: Scan) -> float:
        """The work of opening its files, in words decoded."""
        files = self.statistics.relations[scan.relation].files
        return max(0, files - 1) * (_WORDS_PER_FILE + _WORDS_PER_COLUMN_OF_A_FILE * scan.width)

    def _reading(self, scan: Node) -> str:
        """The kind of work that a word of `scan` is."""
        in_files = isinstance(scan, Scan) and not self.copies.get(scan.relation, frozenset()).issuperset(scan.schema)
        return "decode" if in_files else "read"

    def estimate(self, node: Node) -> Estimate:
        """For a fragment that stores `node`."""
        work: Counter[str] = Counter(self._storing_work(node))
        stack, memory = [node], 0.0
        while stack:
            work.update(self._work(below := stack.pop()))
            stack.extend(until_shared(below))
            memory += self.held(below)
        seconds, source_rows = self.cost(node) + self.storing(node), self.cardinalities.source_rows(node)
        is_telling = "python" not in work and not isinstance(node, Linear)  # of DuckDB's prices
        return Estimate(
            node.fingerprint, self.rows(node), seconds, memory, source_rows, dict(work) if is_telling else {}
        )

    def held(self, node: Node) -> float:
        """The bytes of its own hash tables or sort."""

        def size(each: Node) -> float:
            return self.rows(each) * words(each.types) * _BYTES_PER_HELD_WORD

        if isinstance(node, Join | SidedJoin):
            return sum(sorted(map(size, node.inputs))[:-1])
        return size(node) if isinstance(node, Aggregate | Window) else 0

    def own_cost(self, node: Node) -> float:
        """Seconds for this node alone, by its estimated work."""
        return self._price(node, self._work(node))

    def own_core_seconds(self, node: Node) -> tuple[float, float]:
        """The same on one core, with nothing skipped: in the engine, and in the user's code."""
        seconds = {kind: max(0, amount) * self.prices[kind] for kind, amount in self._work(node).items()}
        python, _ = seconds.pop("python", 0), seconds.pop("node")
        return sum(seconds.values()), python / (self.threads if isinstance(node, Apply) else 1)

    def _storing_work(self, node: Node) -> Work:
        return {"write": self.rows(node) * words(node.types), "statement": 1}

    def _price(self, node: Node, work: Work) -> float:
        if self.noise is not None:
            return random.Random(f"{self.noise}{node.fingerprint}{len(work)}").lognormvariate(0, 3)
        return sum(amount * self.prices[kind] for kind, amount in work.items()) / self.threads

    def _work(self, node: Node) -> Work:
        size = self.cardinalities.size(node)
        inputs = [self.cardinalities.size(child) for child in until_shared(node)]
        seen = size.rows if isinstance(node, Join | SidedJoin) or not inputs else inputs[0].rows
        work = {"node": 1.0, "compute": seen * expression_work(node.expressions)}
        if foreign := list(python_calls(node.expressions)):
            each = sum(_LEAST_CALL_SECONDS + self.cardinalities.call_seconds(call, node) for call in foreign)
            tested = max([seen, *(below.rows for below in inputs)])
            work["python"] = tested * each / _MICROSECOND
        if size.unskipped < 1:
            largest = max(node.inputs, key=self.rows)
            scan = largest.input if isinstance(largest, Filter) else largest
            read = self.cardinalities.size(largest).unskipped
            work[self._reading(scan)] = -(1 - size.unskipped) * read * self.rows(scan) * words(scan.types)
            work["compute"] *= size.unskipped if isinstance(node, Filter) else 1
        match node:
            case Scan():
                kind = self._reading(node)
                work[kind] = size.rows * words(node.types) + (self.opening(node) if kind == "decode" else 0)
            case Shared():
                work["read"] = size.rows * words(node.types)
            case Join() | SidedJoin():
                work |= {k: work.get(k, 0) + amount for k, amount in self._join_work(node, size, inputs).items()}
            case Aggregate(_, keys, measures):
                width = words(key.type for key in keys) + len(measures)
                work["group"] = seen * (1 + width) * _misses(size.rows)
                work["create"] = size.rows * width
                for measure in measures:
                    work["group"] += seen * _FILTERED_WORK * (measure.where != TRUE)
                    if measure.distinct:
                        pairs = self.cardinalities.sizer.groups(inputs[0], [*keys, *measure.args])
                        work["group"] += seen * (1 + width) * _misses(pairs)
                        work["create"] += pairs * width
                    elif measure.order or measure.name in ("median", "quantile_cont", "quantile_disc", "list"):
                        work["sort"] = work.get("sort", 0) + seen
            case Window(input, calls):
                orders = {(call.partition, call.order) for call in calls}
                work["sort"] = seen * len(orders) * (1 + words(input.types))
            case Limit(_, order, count):
                work["sort"] = min(seen, 10 * (count or seen)) * words(node.types) + seen * bool(order) / 10
            case SetOperation(kind) if kind != "union all":
                work["build"] = sum(below.rows for below in inputs) * (1 + words(node.types))
            case Unnest():
                work["write"] = size.rows * words(node.types)
            case Apply(traits=traits):  # on one core
                each = _OPERATOR_ROW_SECONDS if traits.cost is None else traits.cost
                work["python"] = seen * each * self.threads / _MICROSECOND
                work["opaque"] = sum(self.rows(child) * words(child.types) for child in node.inputs)
            case Linear(program=program):
                work["opaque"] = sum(self.rows(child) * words(child.types) for child in node.inputs)
                loops = [term.options[2] for term in terms_in([program]) if term.operation == "iterate"]
                work["compute"] = work["opaque"] * (2 + sum(min(times, _ROUNDS_UNTIL) for times in loops))
            case Opaque():
                work["opaque"] = sum(below.rows for below in inputs) * words(node.types)
        return work

    def _join_work(self, node: Join | SidedJoin, size: Size, inputs: list[Size]) -> Work:
        streamed = max(range(len(inputs)), key=lambda position: inputs[position].rows)
        built = [words(child.types) for position, child in enumerate(node.inputs) if position != streamed]
        width = 1 + sum(built) / len(built)
        hashed = isinstance(node, Join) or equated(node.expressions, node.left_columns)
        return {
            "build": sum(smaller for _, smaller in size.joined) * width,
            "probe": sum(larger * (_misses(smaller) if hashed else smaller / 4) for larger, smaller in size.joined),
            "read": size.rows * (1 + sum(built)) * 2,
        }
