"""Seeded workflows over TPC-DS web_sales and customer, after chapter 5 of the PAW optimizer paper.

A vertex is a step. Every flow has the same six columns, so that any operator can follow any other. All arithmetic is
exact and every cut is by a total order or a rank, so a workflow has one right result.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.pipeline import Pipeline

SHAPES = ("line", "fork", "tree", "butterfly")
LEAST_VERTICES = 10

_KEYS = ("day", "item", "buyer")
_COLUMNS = (*_KEYS, "quantity", "price", "amount")
_DAYS = 2450816, 2452642
_BIRTH_YEARS = 1924, 1992
_KEPT_ON_A_PATH = 0.15
"""The filters between a source and an output keep at least about this share of the rows, however many they are."""
_LEAST_KEPT = 0.5


class Tables(NamedTuple):
    web_sales: Path
    customer: Path
    rows: int
    """How many web sales there are."""


@dataclass(frozen=True)
class Recipe:
    """The shares are of the operators, which are the vertices other than extractions, merges and outputs."""

    shape: str
    vertices: int
    blocking: float
    restrictive: float
    seed: int

    def __post_init__(self) -> None:
        if self.shape not in SHAPES or self.vertices < LEAST_VERTICES:
            raise ValueError(f"a workflow is one of {', '.join(SHAPES)}, with at least {LEAST_VERTICES} vertices")
        if not (0 <= self.blocking <= 1 and 0 <= self.restrictive <= 1):
            raise ValueError("a share is between 0 and 1")

    @staticmethod
    def drawn(seed: int, sizes: tuple[int, int] = (20, 50)) -> Recipe:
        """From the ranges that the paper keeps to while it varies something else. The shapes take turns."""
        rng = Random(seed)
        blocking, restrictive = (round(rng.uniform(0.25, 0.75), 2) for _ in range(2))
        return Recipe(SHAPES[seed % len(SHAPES)], rng.randint(*sizes), blocking, restrictive, seed)


def _structure(recipe: Recipe, rng: Random) -> list[list[int]]:
    """The inputs of each vertex, which come before it."""
    wings = rng.randint(2, 2 + recipe.vertices // 40)
    left = wings if recipe.shape in ("tree", "butterfly") else 1
    right = wings if recipe.shape in ("fork", "butterfly") else 1
    # Each line has two vertices at least; the body is one more.
    lengths = [2] * (left + right)
    for _ in range(recipe.vertices - 1 - sum(lengths)):
        lengths[rng.randrange(len(lengths))] += 1
    inputs: list[list[int]] = []

    def line(first: list[int], length: int) -> int:
        start = len(inputs)
        inputs.extend([first, *([start + i] for i in range(length - 1))])
        return len(inputs) - 1

    body = line([line([], length) for length in lengths[:left]], 1)
    for length in lengths[left:]:
        line([body], length)
    return inputs


class _Templates(NamedTuple):
    """The SQL of one vertex. A filter keeps about the share `kept` of its rows."""

    rng: Random
    kept: float
    rows: int

    def _between(self, low: int, high: int) -> str:
        cut = (1 - self.kept) * (high - low)
        below = self.rng.random()
        return f"BETWEEN {round(low + below * cut)} AND {round(high - (1 - below) * cut)}"

    def extraction(self) -> str:
        buyer = self.rng.choice(["ws_bill_customer_sk", "ws_ship_customer_sk"])
        amount = self.rng.choice(["ws_net_paid", "ws_ext_sales_price", "ws_net_paid_inc_tax", "ws_net_profit"])
        values = ("ws_sold_date_sk", "ws_item_sk", buyer, "ws_quantity", "ws_list_price", amount)
        return f"SELECT {', '.join(map(' AS '.join, zip(values, _COLUMNS, strict=True)))} FROM web_sales"

    def output(self, flow: str) -> str:
        return f"SELECT {', '.join([*self.rng.sample(_KEYS, self.rng.randint(1, 3)), 'amount'])} FROM {flow}"

    def merge(self, flows: list[str]) -> str:
        """A join looks up one row of each other flow, so that it cannot multiply rows."""
        if self.rng.random() < 0.4:
            return " UNION ALL ".join(f"SELECT * FROM {flow}" for flow in flows)
        first, *others = flows
        kinds = [self.rng.choice(["JOIN", "LEFT JOIN"]), *["LEFT JOIN"] * len(others)]
        joins = [
            f"{kind} (SELECT item, max(amount) AS most FROM {flow} GROUP BY item) AS r{n} ON l.item = r{n}.item"
            for n, (kind, flow) in enumerate(zip(kinds, others, strict=False))
        ]
        added = " + ".join(f"coalesce(r{n}.most, 0)" for n in range(len(others)))
        return f"SELECT l.* REPLACE (l.amount + {added} AS amount) FROM {first} AS l {' '.join(joins)}"

    def calculation(self, flow: str) -> str:
        """Neither blocking nor restrictive."""
        n = self.rng.randint(2, 60)
        changes = [
            f"amount + quantity * {n} AS amount",
            f"amount - least(price, {n}) AS amount",
            f"greatest(price, {n}) AS price",
            f"quantity + CASE WHEN price > {2 * n} THEN 1 ELSE 0 END AS quantity",
        ]
        lookup = (
            f"SELECT f.* REPLACE (f.amount + coalesce(c_birth_month, {n}) AS amount) "
            f"FROM {flow} AS f LEFT JOIN customer ON f.buyer = c_customer_sk"
        )
        return self.rng.choice([*(f"SELECT * REPLACE ({change}) FROM {flow}" for change in changes), lookup])

    def filter(self, flow: str) -> str:
        """Restrictive and not blocking."""
        modulus = max(2, round(1 / (1 - self.kept))) + self.rng.randrange(3)
        conditions = [
            f"day {self._between(*_DAYS)}",
            f"day {self._between(*_DAYS)} AND price >= {self.rng.randint(2, 9)}",
            f"quantity >= {round(100 * (1 - self.kept)) + self.rng.randint(1, 4)}",
            f"{self.rng.choice(_KEYS)} % {modulus} <> 1",
        ]
        lookup = (
            f"SELECT f.* FROM {flow} AS f JOIN customer ON f.buyer = c_customer_sk "
            f"WHERE c_birth_year {self._between(*_BIRTH_YEARS)}"
        )
        return self.rng.choice([*(f"SELECT * FROM {flow} WHERE {condition}" for condition in conditions), lookup])

    def window(self, flow: str) -> str:
        """Blocking and not restrictive."""
        key, other = self.rng.sample(_KEYS, 2)
        changes = [
            f"amount + rank() OVER (PARTITION BY {key} ORDER BY {other}) AS amount",
            f"amount - min(price) OVER (PARTITION BY {key}) AS amount",
            f"amount + count(*) OVER (PARTITION BY {key}, {other}) AS amount",
        ]
        sort = f"SELECT * FROM {flow} ORDER BY {key}, {other}"
        return self.rng.choice([*(f"SELECT * REPLACE ({change}) FROM {flow}" for change in changes), sort])

    def reduction(self, flow: str) -> str:
        """Blocking and restrictive."""
        chance = self.rng.random()
        if chance < 0.1:
            limit = self.rng.randint(self.rows // 4, self.rows)
            return f"SELECT * FROM {flow} ORDER BY {', '.join(self.rng.sample(_COLUMNS, len(_COLUMNS)))} LIMIT {limit}"
        if chance < 0.3:
            rank = f"rank() OVER (PARTITION BY {self.rng.choice(_KEYS[1:])} ORDER BY amount DESC)"
            return f"SELECT * FROM {flow} QUALIFY {rank} <= {self.rng.randint(8, 40)}"
        keys = self.rng.sample(_KEYS, self.rng.randint(2, 3))
        values = [name if name in keys else f"max({name}) AS {name}" for name in _COLUMNS[:-1]]
        return f"SELECT {', '.join(values)}, sum(amount) AS amount FROM {flow} GROUP BY {', '.join(keys)}"


_OPERATORS: dict[tuple[bool, bool], Callable[[_Templates, str], str]] = {
    (False, False): _Templates.calculation,
    (False, True): _Templates.filter,
    (True, False): _Templates.window,
    (True, True): _Templates.reduction,
}
"""By whether they are blocking, and whether restrictive."""


def _steps(recipe: Recipe, rows: int, prefix: str, common: float = 1) -> dict[str, str]:
    """The first vertices, as many as the share `common`, are the same for every `prefix`."""
    rng = Random(recipe.seed)
    inputs = _structure(recipe, rng)
    read = {vertex for each in inputs for vertex in each}
    operators = [vertex for vertex, each in enumerate(inputs) if len(each) == 1 and vertex in read]
    blocking, restrictive = (
        set(rng.sample(operators, round(share * len(operators)))) for share in (recipe.blocking, recipe.restrictive)
    )
    filters: list[int] = []
    for vertex, each in enumerate(inputs):
        filters.append(max((filters[i] for i in each), default=0) + (vertex in restrictive))
    kept = max(_LEAST_KEPT, _KEPT_ON_A_PATH ** (1 / max(1, *filters)))
    names = [f"{prefix}{vertex:03}" for vertex in range(len(inputs))]
    steps = {}
    for vertex, each in enumerate(inputs):
        variant = "" if vertex < round(common * len(inputs)) else prefix
        templates, flows = _Templates(Random(f"{recipe.seed} {vertex} {variant}"), kept, rows), [names[i] for i in each]
        if len(flows) != 1:
            steps[names[vertex]] = templates.merge(flows) if flows else templates.extraction()
        elif vertex in read:
            steps[names[vertex]] = _OPERATORS[vertex in blocking, vertex in restrictive](templates, flows[0])
        else:
            steps[names[vertex]] = templates.output(flows[0])
    return steps


def workflow(recipe: Recipe, tables: Tables) -> Pipeline:
    """One workflow, with the steps v000, v001 and so on."""
    return Pipeline({"web_sales": tables.web_sales, "customer": tables.customer}, _steps(recipe, tables.rows, "v"))


def pair(recipe: Recipe, tables: Tables, common: float) -> Pipeline:
    """Two workflows of one structure, whose first vertices, the share `common` of all, differ only in name."""
    sources = workflow(recipe, tables).sources
    each = {name: Pipeline(sources, _steps(recipe, tables.rows, name, common)) for name in ("one", "two")}
    steps = {name: sql for pipeline in each.values() for name, sql in pipeline.steps.items()}
    return Pipeline(sources, steps, {name: {} for name in each}, {name: p.outputs for name, p in each.items()})
