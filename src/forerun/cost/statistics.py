"""What is known of the stored relations: row counts from metadata, the rest from a sample that DuckDB queries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import expm1, gcd
from typing import Any, NamedTuple, Protocol

import duckdb

from forerun.plan import types
from forerun.plan.expressions import Column, Expr, all_of, column, columns_in, digest
from forerun.plan.nodes import Scan
from forerun.sql import quoting
from forerun.sql.render import render

SAMPLE_ROWS = 16_384
_READ_WHOLE_ROWS = 300_000
_FEW_RUNS = 48
_FEW_ROWS = 10_000
_NEARLY_ALL = 0.7
"""DuckDB's approximate count of distinct values can be off by a quarter."""
_ASKED_OFTEN = 6
_FILES_PER_QUESTION = 10
"""Opening so many files takes as long as answering a question."""
_TIMED_ROWS = 64
_UNTIMED_SECONDS = 1e-4


def drawn(values: float, draws: float) -> float:
    """How many of so many equally likely values so many rows hold."""
    return max(1.0, -values * expm1(-draws / values))


def _as_number(type: str) -> str | None:
    """SQL for `v0` as a whole number, if it is one or a time."""
    return (
        "epoch_us(v0)"
        if type in (types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ)
        else "v0" * (type in types.INTEGERS) or None
    )


class Relation(NamedTuple):
    rows: int
    sample: Callable[[int], str]
    """A SELECT of about so many rows, in runs of neighbours from all over the relation."""
    is_remote: bool = False
    """Whether only its sample can be read here."""
    files: int = 0
    is_delta: bool = False
    """Whether it is the files that a source has gained."""


class Timed(Protocol):
    seconds: float | None
    """Of one call."""

    def time(self, rows: Sequence[tuple[Any, ...]]) -> None: ...


class Population(NamedTuple):
    """The rows of a relation that pass some conditions."""

    relation: str
    conditions: tuple[Expr, ...] = ()


@dataclass
class _Sample:
    names: list[str] = field(default_factory=list)
    loaded: set[int] = field(default_factory=set)
    """The columns that its table has so far."""
    wanted: set[int] = field(default_factory=set)
    """The columns that were asked about while sampling was off. They are read together."""
    rows: int = 0
    asked: float = 0
    """How often the relation itself was read since columns were last loaded."""


class Statistics:
    """Answers None where it has no sample. Each question is put to DuckDB once."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.relations: dict[str, Relation] = {}
        self.functions: dict[str, Timed] = {}
        self.sampling = True
        self._connection = connection
        self._samples: dict[str, _Sample] = {}
        self._answers: dict[object, list[tuple[Any, ...]]] = {}
        self._distinct: dict[object, float | None] = {}
        self._facts: dict[str, bool] = {}

    def without_samples(self) -> Statistics:
        """The same relations, known by their metadata alone."""
        rough = Statistics(self._connection)
        rough.relations, rough._samples, rough.sampling = self.relations, self._samples, False
        rough.functions, rough._facts = self.functions, self._facts
        return rough

    @property
    def questions(self) -> int:
        return len(self._answers)

    def columns(self, scan: Scan) -> list[Expr]:
        """The scan's columns, numbered the same way for every scan of its relation."""
        names = self._samples.setdefault(scan.relation, _Sample()).names
        names[:] = dict.fromkeys([*names, *(quoting.name(name) for name, _ in scan.schema)])
        numbers = {name: number for number, name in enumerate(names)}
        return [column(numbers[quoting.name(name)], type) for name, type in scan.schema]

    def rows(self, population: Population) -> float | None:
        total = self.relations[population.relation].rows
        if not population.conditions:
            return total
        if not (answer := self._ask(population, "SELECT count(*) FROM {rows}")):
            return None
        scale = 1 if self.is_whole(population.relation) else total / max(1, self._samples[population.relation].rows)
        return float(max(answer[0][0], 0.5) * scale)

    def extent(self, population: Population, value: Expr) -> tuple[str, str] | None:
        """The least and greatest value seen."""
        answer = self._ask(population, "SELECT min(v0)::VARCHAR, max(v0)::VARCHAR FROM {rows}", [value])
        return (answer[0][0], answer[0][1]) if answer and answer[0][0] is not None else None

    def call_seconds(self, name: str, args: Sequence[tuple[Population | None, Expr | None]]) -> float:
        """Times a Python function on a few values of each argument, if each is a constant or has a population."""
        function = self.functions[name]
        if function.seconds is None and (first := next((population for population, _ in args if population), None)):
            query = f"SELECT v0 FROM {{rows}} WHERE v0 IS NOT NULL LIMIT {_TIMED_ROWS}"
            columns = [self._ask(population or first, query, [value]) if value else [] for population, value in args]
            function.time([tuple(value for (value,) in row) for row in zip(*columns, strict=False)])
        return _UNTIMED_SECONDS if function.seconds is None else function.seconds

    def holds(self, question: str) -> bool:
        """Whether a query gives true. It reads the relations themselves, and no sample."""
        if question not in self._facts:
            try:
                self._facts[question] = self._connection.execute(question).fetchall() == [(True,)]
            except duckdb.Error:
                self._facts[question] = False
        return self._facts[question]

    def is_whole(self, relation: str) -> bool:
        facts = self.relations[relation]
        return facts.rows <= (SAMPLE_ROWS if facts.is_remote else _READ_WHOLE_ROWS)

    def distinct(self, population: Population, values: tuple[Expr, ...]) -> float | None:
        if not self.sampling:
            self._samples[population.relation].wanted |= columns_in(values)
        elif (population, values) not in self._distinct:
            self._distinct[population, values] = self._count_distinct(population, values)
        return self._distinct.get((population, values))

    def _count_distinct(self, population: Population, values: tuple[Expr, ...]) -> float | None:
        everything, rows = Population(population.relation), self.rows(population)
        if rows is None:
            return None
        if population != everything and (overall := self.distinct(everything, values)):
            total = self.relations[population.relation].rows
            if overall >= total:
                return rows
            if not self.is_whole(population.relation) and columns_in(values).isdisjoint(
                columns_in(population.conditions)
            ):
                return drawn(overall, rows)
        keys = ", ".join(f"v{index}" for index in range(len(values)))
        if self.is_whole(population.relation):
            count = f"count(DISTINCT hash({keys}))" if rows < _FEW_ROWS else f"approx_count_distinct(hash({keys}))"
            answer = self._ask(population, f"SELECT {count} FROM {{rows}}", values)
            found = max(1, answer[0][0]) if answer else None
            return rows if found and rows >= _FEW_ROWS and found > _NEARLY_ALL * rows else found
        groups = f"SELECT v0, max(position) - min(position) <= count(*) + 1 AS once FROM {{rows}} GROUP BY {keys}"
        is_whole_number = len(values) == 1 and values[0].type in types.INTEGERS
        spread = "max(v0)::DOUBLE - min(v0)::DOUBLE + 2" if is_whole_number else "NULL"
        query = f"SELECT count(*), count_if(once), (SELECT count(*) FROM {{rows}}), {spread} FROM ({groups})"
        if not (answer := self._ask(population, query, values)) or not answer[0][0]:
            return None
        seen, met_once, sampled, between = (float(number or 0) for number in answer[0])
        most = min(seen * rows / sampled, between or rows)
        if met_once > 0.8 * seen and seen <= _FEW_RUNS:  # the files are sorted, so most values lie between the runs
            return min(most, max(seen, self._steps(population, values) or seen))
        # Chao's estimate: the more values were met in one place only, the more were not met at all.
        return min(most, seen + met_once**2 / (2 * (seen - met_once) + 1e-9))

    def is_sorted(self, relation: str, value: Expr) -> bool:
        """Whether a large relation's rows rise or fall with `value`, so that a range of it skips the other files."""
        number = _as_number(value.type)
        if (
            number is None
            or self.is_whole(relation)
            or self.relations[relation].is_remote
            or not isinstance(value, Column)
        ):
            return False
        answer = self._ask(Population(relation), f"SELECT corr(position, {number}) FROM {{rows}}", [value])
        return bool(answer and answer[0][0] and abs(answer[0][0]) > 0.95)

    def _steps(self, population: Population, values: tuple[Expr, ...]) -> float | None:
        """How many values fit between the least and greatest seen, at the spacing that those seen have."""
        product = 1.0
        for value in values:
            if (number := _as_number(value.type)) is None:
                return None
            query = f"SELECT DISTINCT {number} AS v FROM {{rows}} WHERE v IS NOT NULL"
            if numbers := sorted(row[0] for row in self._ask(population, query, [value])):
                product *= (numbers[-1] - numbers[0]) // (reduce(gcd, (n - numbers[0] for n in numbers)) or 1) + 1
        return product

    def _ask(self, population: Population, query: str, values: Iterable[Expr] = ()) -> list[tuple[Any, ...]]:
        """Runs `query`, in which `{rows}` is the sample's rows of the population with `values` as v0, v1 and so on."""
        key = (population, query, values := tuple(values))
        if not self.sampling:
            self._samples[population.relation].wanted |= columns_in([*values, *population.conditions])
        elif key not in self._answers:
            try:
                names = self._samples[population.relation].names
                table = self._table(population.relation, columns_in([*values, *population.conditions]))
                columns = "".join(f", TRY({render(v, names)}) AS v{i}" for i, v in enumerate(values))
                where = all_of(population.conditions)
                test = f"TRY({render(where, names)})" if where.can_raise else render(where, names)
                position = "0" if self.is_whole(population.relation) else "rowid"
                rows = f"(SELECT {position} AS position{columns} FROM {table} WHERE {test})"
                self._answers[key] = self._connection.execute(query.replace("{rows}", rows)).fetchall()
            except duckdb.Error:  # an estimate is never worth a failed run
                self._answers[key] = []
        return self._answers.get(key, [])

    def _table(self, relation: str, columns: frozenset[int]) -> str:
        """A table with `columns` of the sample. A small relation is its own sample, until it is asked about often."""
        sample, table = self._samples[relation], f"temp.sample_{digest(relation)}"
        facts = self.relations[relation]
        if (whole := self.is_whole(relation) and not facts.is_remote) and not (columns and columns <= sample.loaded):
            sample.asked += 1 + facts.files / _FILES_PER_QUESTION
            if sample.asked < _ASKED_OFTEN or not columns:
                return relation
            sample.asked = 0
        if not columns <= sample.loaded:
            missing = sorted((columns | sample.wanted) - sample.loaded)
            source = relation if whole else f"({facts.sample(SAMPLE_ROWS)})"
            rows = f"SELECT {', '.join(sample.names[i] for i in missing)} FROM {source}"
            if sample.loaded:
                rows = f"FROM {table} POSITIONAL JOIN ({rows})"
            sample.rows = self._connection.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS {rows}").fetchall()[0][0]
            sample.loaded.update(missing)
        return table
