"""Seeded pipelines in which Python, matrices, checks, `keep` and histories meet, and what they mean in plain SQL."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from oracle import run_steps
from pipelines import SOURCES, Pipeline
from python_pipelines import PythonGenerator

PAIR = {"c0": "int", "c1": "int"}
# Over the matrix x of the columns a and b, whose rows have the key k: a result of two columns, and the same in SQL.
MATRICES = {
    "(x.T @ x).to_table(['u', 'v'])": (
        "select unnest([sum(a * a), sum(a * b)]), unnest([sum(a * b), sum(b * b)]) from x"
    ),
    "x.sum(axis=0)[None, :].to_table(['u', 'v'])": "select sum(a), sum(b) from x",
    "(x @ np.array([[1], [2]])).to_table(['v']).rename(row='u')": "select k, a + 2 * b from x",
    "(x * x.shape[0] - x.sum(axis=0))[:, :1].to_table(['v']).rename(row='u')": (
        "select k, a * count(*) over () - sum(a) over () from x"
    ),
    "np.abs(x[x[:, 0] > 0] - 1).to_table(['u', 'v'])": "select abs(a - 1), abs(b - 1) from x where a > 0",
    "fr.iterate(lambda w: np.maximum(x, w).sum(axis=0), np.zeros(2), times=2)[None, :].to_table(['u', 'v'])": (
        "select sum(greatest(a, p)), sum(greatest(b, q)) "
        "from x, (select sum(greatest(a, 0)) as p, sum(greatest(b, 0)) as q from x)"
    ),
}


class Check(NamedTuple):
    toml: str
    on_fail: str
    fails: str
    """SQL for whether a row fails it."""
    mend: str = ""


class MixedGenerator(PythonGenerator):
    def __init__(self, seed):
        super().__init__(seed)
        self.checks, self.initials = {}, {}

    def makers(self):
        added = [self.matrix] * 4 + [self.history, self.news] * 2 + [self.failing, self.project, self.lists]
        return super().makers() + added

    def pipeline(self):
        pipeline = super().pipeline()
        for step in pipeline.steps:
            if step not in self.checks and self.rng.random() < 0.3:
                self.add_checks(step)
        pipeline.workflows = dict(list(pipeline.workflows.items())[:2])
        return Mixed(**vars(pipeline), checks=self.checks, initials=self.initials)

    def add_checks(self, step):
        rng, found = self.rng, []
        if rng.random() < 0.15:
            size = f"(select count(*) from {step}) % 4"
            found.append(Check(f'holds = "{size} <> 3"', "fail", f"{size} = 3"))
        for kind in rng.sample(["not_null", "unique", "holds", "mend"], rng.randint(1, 3)):
            column, on_fail = self.pick(step, "int")[0], rng.choice(["warn", "drop"])
            if kind == "not_null":
                found.append(Check(f'not_null = "{column}"', on_fail, f"{column} is null"))
            elif kind == "unique":
                repeated = f"{column} in (select {column} from {step} group by all having count(*) > 1)"
                found.append(Check(f'unique = "{column}"', on_fail, repeated))
            elif kind == "holds":
                found.append(Check(f'holds = "{(holds := self.condition(step))}"', on_fail, f"not ({holds})"))
            else:
                toml = f'holds = "{column} + 0 > 1", set = {{ {column} = "2 - least({column}, 0)" }}'
                found.append(Check(toml, "mend", f"{column} <= 1", f"{column} = 2 - least({column}, 0)"))
        self.checks[step] = found

    def pair(self, table):
        return ", ".join(f"{self.pick(table, 'int')[0]}::bigint as {name}" for name in PAIR)

    def matrix(self, table):
        line, meaning = self.rng.choice(list(MATRICES.items()))
        k, a, b = (f"coalesce({self.pick(table, 'int')[0]}, 0)::bigint" for _ in range(3))
        x = f"{table}.select(k='{k}', a='{a}', b='{b}').to_matrix(['a', 'b'], key='k')"
        result = f"(lambda x: {line})({x}).select(c0='round(u)::bigint', c1='round(v)::bigint')"
        self.define("step", f"{table}: fr.Table", result)
        whole = f"select coalesce(u, 0)::bigint as c0, coalesce(v, 0)::bigint as c1 from ({meaning}) t(u, v)"
        return f"with x as (select {k} as k, {a} as a, {b} as b from {table} ) {whole}", PAIR

    def history(self, table):
        name = f"s{len(self.tables) - 3}"
        rows = f"select {self.pair(table)} from {table} "
        self.initials[name] = self.rng.choice([f"{rows} limit 0", "select 1::bigint as c0, 5::bigint as c1"])
        grown = f"from previous.{name} {self.rng.choice(['union all', 'union'])} {rows}{self.where(table)}"
        return self.rng.choice([grown, f"select c0, sum(c1)::bigint as c1 from ({grown}) group by c0"]), PAIR

    def news(self, table):
        if table in SOURCES:
            return self.history(table)
        pair = self.pair(table)
        return f"select {pair} from {table} except all select {pair} from previous.{table}", PAIR

    def failing(self, table):
        if table in SOURCES:
            return self.filter(table)
        if table not in self.checks:
            self.add_checks(table)
        return f"select {self.pair(table)} from failing.{table}", PAIR


@dataclass
class Meaning:
    """One workflow as the oracle computed it."""

    connection: object
    counts: dict = field(default_factory=dict)
    """For each checked step, what becomes of the rows that fail each of its checks, and their number."""

    def table(self, name):
        return f"{self.connection.execute('select current_database()').fetchall()[0][0]}.{name}"


@dataclass
class Mixed(Pipeline):
    checks: dict = field(default_factory=dict)
    initials: dict = field(default_factory=dict)

    def reached(self, names):
        """The sources and steps that `names` read, directly or not, with `previous.<step>` for each history."""
        found, waiting = set(), set(names)
        while waiting:
            found |= waiting
            texts = " ".join(self.steps.get(name) or name.removeprefix("previous.") for name in waiting)
            waiting = set(re.findall(r"(?:previous\.)?\b(?:s\d+|facts|more|dims)\b", texts)) - found
        return found

    def meaning(self, workflow, earlier):
        """`earlier` names the table that holds each `previous.<step>`, but for those in their first generation."""
        setup = [f"SET VARIABLE {name} = {value}" for name, value in self.workflows[workflow].items()]
        setup += ["CREATE SCHEMA previous; CREATE SCHEMA failing", *(f"CREATE MACRO {m}" for m in self.macros)]
        meaning = Meaning(run_steps(self.sources, {}, setup))
        for step, sql in self.steps.items():
            rows = f"FROM {earlier[step]}" if step in earlier else self.initials.get(step)
            if rows:
                meaning.connection.execute(f"CREATE TABLE previous.{step} AS {rows}")
            meaning.connection.execute(f"CREATE TABLE {step} AS {sql}")
            if step in self.checks:
                meaning.counts[step] = list(self._checked(meaning.connection, step))
            if not rows:
                meaning.connection.execute(f"CREATE TABLE previous.{step} AS FROM {step} LIMIT 0")
        return meaning

    def _checked(self, connection, step):
        connection.execute(f"CREATE OR REPLACE TABLE unchecked AS SELECT rowid AS place, * FROM {step}")
        failing = [-1]
        for check in self.checks[step]:
            rows = [at for (at,) in connection.execute(f"SELECT rowid FROM {step} WHERE {check.fails}").fetchall()]
            failing += rows
            if rows and check.on_fail in ("drop", "mend"):
                change = f"UPDATE {step} SET {check.mend}" if check.mend else f"DELETE FROM {step}"
                connection.execute(f"{change} WHERE rowid IN {rows}")
            if rows:
                yield check.on_fail, len(rows)
        connection.execute(
            f"CREATE TABLE failing.{step} AS SELECT * EXCLUDE place FROM unchecked WHERE place IN {failing}"
        )
