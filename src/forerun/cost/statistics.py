"""What is known of the stored relations: row counts from metadata, the rest from a sample that DuckDB queries."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from math import gcd
from typing import Any, NamedTuple

import duckdb

from forerun.plan import types
from forerun.plan.expressions import Expr, all_of, column, digest
from forerun.plan.nodes import Scan
from forerun.sql import quoting
from forerun.sql.render import render

SAMPLE_ROWS = 16_384
_READ_WHOLE_ROWS = 200_000
_FEW_RUNS = 48


class Relation(NamedTuple):
    rows: int
    sample: Callable[[int], str]
    """A SELECT of about so many rows, in runs of neighbours from all over the relation."""


class Population(NamedTuple):
    """The rows of a relation that pass some conditions."""

    relation: str
    conditions: tuple[Expr, ...] = ()


@dataclass
class _Sample:
    names: list[str] = field(default_factory=list)
    table: str = ""
    loaded: int = 0
    rows: int = 0


class Statistics:
    """Answers None where it has no sample. Each question is put to DuckDB once."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.relations: dict[str, Relation] = {}
        self.sampling = True
        self._connection = connection
        self._samples: dict[str, _Sample] = {}
        self._answers: dict[object, list[tuple[Any, ...]]] = {}
        self._distinct: dict[object, float | None] = {}

    def columns(self, scan: Scan) -> list[Expr]:
        """The scan's columns, numbered the same way for every scan of its relation."""
        names = self._samples.setdefault(scan.relation, _Sample()).names
        names.extend(name for name in (quoting.name(name) for name, _ in scan.schema) if name not in names)
        return [column(names.index(quoting.name(name)), type) for name, type in scan.schema]

    def rows(self, population: Population) -> float | None:
        total = self.relations[population.relation].rows
        if not population.conditions:
            return total
        if not (answer := self._ask(population, "SELECT count(*) FROM {rows}")):
            return None
        return float(max(answer[0][0], 0.5) * total / max(1, self._samples[population.relation].rows))

    def extent(self, population: Population, value: Expr) -> tuple[str, str] | None:
        """The least and greatest value seen."""
        answer = self._ask(population, "SELECT min(v0)::VARCHAR, max(v0)::VARCHAR FROM {rows}", [value])
        return (answer[0][0], answer[0][1]) if answer and answer[0][0] is not None else None

    def is_whole(self, relation: str) -> bool:
        return self.relations[relation].rows <= _READ_WHOLE_ROWS

    def distinct(self, population: Population, values: tuple[Expr, ...]) -> float | None:
        if (population, values) not in self._distinct:
            self._distinct[population, values] = self._count_distinct(population, values)
        return self._distinct[population, values]

    def _count_distinct(self, population: Population, values: tuple[Expr, ...]) -> float | None:
        keys = ", ".join(f"v{index}" for index in range(len(values)))
        groups = f"SELECT count(*) AS n, max(position) - min(position) + 1 AS span FROM {{rows}} GROUP BY {keys}"
        query = f"SELECT count(*), sum(n), count_if(n = 1), sum(n) FILTER (span <= n + 2) FROM ({groups})"
        answer, rows = self._ask(population, query, values), self.rows(population)
        if not answer or not answer[0][0] or rows is None:
            return None
        seen, sampled, once, neighbours = (float(number or 0) for number in answer[0])
        if self.is_whole(population.relation):
            return seen
        scaled = seen * rows / sampled
        if neighbours > 0.6 * sampled and seen > 1:  # the files are sorted by it, so most values lie between the runs
            return scaled if seen > _FEW_RUNS else min(scaled, max(seen, self._steps(population, values) or seen))
        # The Haas and Stokes estimator: values seen once stand for those not seen.
        return min(scaled, sampled * seen / (sampled - once + once * sampled / rows))

    def _steps(self, population: Population, values: tuple[Expr, ...]) -> float | None:
        """How many values fit between the least and greatest seen, at the spacing that those seen have."""
        product = 1.0
        for value in values:
            timed = value.type == types.DATE or value.type.startswith(types.TIMESTAMP)
            if not timed and value.type not in types.INTEGERS:
                return None
            query = f"SELECT DISTINCT {'epoch_us(v0)' if timed else 'v0'} AS v FROM {{rows}} WHERE v IS NOT NULL"
            if numbers := sorted(row[0] for row in self._ask(population, query, [value])):
                product *= (numbers[-1] - numbers[0]) // (reduce(gcd, (n - numbers[0] for n in numbers)) or 1) + 1
        return product

    def _ask(self, population: Population, query: str, values: Iterable[Expr] = ()) -> list[tuple[Any, ...]]:
        """Runs `query`, in which `{rows}` is the sample's rows of the population with `values` as v0, v1 and so on."""
        key = (population, query, values := tuple(values))
        if self.sampling and key not in self._answers:
            try:
                sample = self._sample(population.relation)
                columns = "".join(f", TRY({render(v, sample.names)}) AS v{i}" for i, v in enumerate(values))
                where = render(all_of(population.conditions), sample.names)
                rows = f"(SELECT rowid AS position{columns} FROM {sample.table} WHERE TRY({where}))"
                self._answers[key] = self._connection.execute(query.replace("{rows}", rows)).fetchall()
            except duckdb.Error:  # an estimate is never worth a failed run
                self._answers[key] = []
        return self._answers.get(key, [])

    def _sample(self, relation: str) -> _Sample:
        sample = self._samples[relation]
        if sample.loaded < len(sample.names):
            sample.table, sample.loaded = f"temp.sample_{digest(relation)}", len(sample.names)
            rows = relation if self.is_whole(relation) else f"({self.relations[relation].sample(SAMPLE_ROWS)})"
            create = f"CREATE OR REPLACE TEMP TABLE {sample.table} AS SELECT {', '.join(sample.names)} FROM {rows}"
            sample.rows = self._connection.execute(create).fetchall()[0][0]
        return sample
