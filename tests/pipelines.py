"""Seeded pipelines over small tables full of NULLs and duplicates, and a way to hold forerun to the oracle."""

import random
from dataclasses import dataclass, field

import duckdb
from oracle import assert_same, contents, run_steps
from reading import opened

from forerun.run.options import Options
from forerun.run.runner import run

# A column's kind decides what a step may do with it. A "rounded" one depends on the order of a sum: it is only carried.
VALUES = {
    "int": ["0", "1", "1", "2", "2", "3", "4", "-1"],
    "decimal": ["0.25", "1.50", "1.50", "-2.75", "10.00"],
    "double": ["0.5", "0.5", "2.0", "-1.25", "8.0"],
    "text": ["'a'", "'a'", "'b'", "'é'", "''", "'7'"],
    "time": [
        f"'2024-0{month}-{day} {hour}'" for month in (1, 2) for day in (10, 11) for hour in ("08:15", "08:45", "23:30")
    ],
}
TYPES = {"int": "INTEGER", "decimal": "DECIMAL(9,2)", "double": "DOUBLE", "text": "VARCHAR", "time": "TIMESTAMP"}
IMPORTS = "import numpy as np, pandas as pd, polars as pl, pyarrow as pa, pyarrow.compute as pc, forerun as fr\n"
SOURCES = {
    "facts": {"k": "int", "j": "int", "n": "int", "d": "decimal", "x": "double", "s": "text", "t": "time"},
    "more": {"k": "int", "n": "int", "d": "decimal", "t": "time"},
    "dims": {"k": "int", "g": "int", "s": "text"},
}


def select_of(pairs, rows):
    """A SELECT of `rows`, written as after VALUES, under `pairs` of a name and a type."""
    names = ", ".join(f'"{name}"' for name, _ in pairs)
    values = ", ".join(f'"{name}"::{type} AS "{name}"' for name, type in pairs)
    blank = f"({', '.join(['NULL'] * len(pairs))})"
    return f"SELECT {values} FROM (VALUES {rows or blank}) AS t({names})" + (" LIMIT 0" if not rows else "")


def assert_no_second_attempt(report):
    assert report.fallbacks == []
    assert [output.reason for output in report.outputs if "a delta failed" in output.reason] == []


def random_rows(rng, source, count):
    kinds = SOURCES[source]
    rows = [
        [rng.choice(VALUES[kind]) if rng.random() > 0.12 else "NULL" for kind in kinds.values()] for _ in range(count)
    ]
    rows += rng.sample(rows, count // 6)
    return select_of(
        [(name, TYPES[kind]) for name, kind in kinds.items()], ", ".join(f"({', '.join(r)})" for r in rows)
    )


@dataclass
class Pipeline:
    sources: dict
    steps: dict
    outputs: list
    workflows: dict = field(default_factory=lambda: {"main": {}})
    """Each workflow's params, as text that is both TOML and SQL."""
    ordered: set = field(default_factory=set)
    python: str = ""
    """The text of steps/code.py. Where it defines one of `steps`, that step's SQL only tells the oracle its meaning."""
    macros: list = field(default_factory=list)
    """What the Python functions mean, as written after CREATE MACRO."""

    def write(self, root):
        (root / "steps").mkdir(parents=True, exist_ok=True)
        (root / "data").mkdir(exist_ok=True)
        for name, select in self.sources.items():
            duckdb.sql(select).write_parquet(str(root / "data" / f"{name}.parquet"))
        for name, sql in self.steps.items():
            if f"def {name}(" not in self.python:
                (root / "steps" / f"{name}.sql").write_text(sql)
        if self.python:
            (root / "steps" / "code.py").write_text(IMPORTS + self.python)
        (root / "forerun.toml").write_text(
            "".join(
                f"[workflows.{name}]\noutputs = {self.outputs}\n"
                f"params = {{ {', '.join(map(' = '.join, params.items()))} }}\n"
                for name, params in self.workflows.items()
            )
        )

    def expected(self):
        found = {}
        for workflow, params in self.workflows.items():
            setup = [f"SET VARIABLE {name} = {value}" for name, value in params.items()]
            setup += [f"CREATE MACRO {macro}" for macro in self.macros]
            with run_steps(self.sources, self.steps, setup) as connection:
                found |= {(workflow, name): contents(connection, f'"{name}"') for name in self.outputs}
        return found

    def assert_runs(self, root, expected=None, **options):
        """Runs the project that `write` made, compares every output with the oracle's, and gives the report."""
        expected = expected or self.expected()
        report = run(root, Options(**{"full": True} | options))
        assert not report.errors, report.errors[0].text
        assert_no_second_attempt(report)
        with opened(root / "warehouse.duckdb") as connection:
            for (workflow, name), wanted in expected.items():
                assert_same(contents(connection, f'warehouse."{workflow}"."{name}"'), wanted, name in self.ordered)
        return report


class Generator:
    """Each method makes one kind of step: its SQL, and the kind of each of its columns."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.tables = dict(SOURCES)
        self.weights = dict.fromkeys(SOURCES, 1)
        """How many joins went into each table, so that none grows large."""
        self.used = 0

    def makers(self):
        common = [self.filter] * 3 + [self.join, self.aggregate] * 4 + [self.project, self.subquery] * 2
        return [*common, self.window, self.set_operation, self.top, self.distinct, self.guarded_cast, self.lists]

    def pipeline(self):
        rng, steps = self.rng, {}
        sizes = {
            "facts": rng.choice([0, 12, 30, 30]),
            "more": rng.choice([1, 10, 10]),
            "dims": rng.choice([0, 4, 6, 6]),
        }
        sources = {name: random_rows(rng, name, count) for name, count in sizes.items()}
        makers, recipes = self.makers(), []
        for number in range(rng.randint(3, 10)):
            if recipes and rng.random() < 0.25:  # nearly an earlier step, for sharing to find
                maker, table, shape = rng.choice(recipes)
            else:
                maker, table, shape = rng.choice(makers), self.table(), rng.random()
            recipes.append((maker, table, shape))
            self.shape, self.used = random.Random(shape), self.weights[table]
            sql, columns = maker(table)
            steps[name := f"s{number}"], self.tables[name], self.weights[name] = sql, columns, self.used
        read = " ".join(steps.values())
        outputs = [name for name in steps if f" {name} " not in f"{read} ".replace(")", " )") or rng.random() < 0.15]
        workflows = {
            f"w{i}": {"p": str(rng.randint(0, 3)), "ps": str(rng.sample(range(4), 2))}
            for i in range(rng.choice([1, 1, 3]))
        }
        return Pipeline(sources, steps, outputs, workflows)

    def table(self, rng=None, most=9):
        names = [name for name in self.tables if self.weights[name] <= most]
        return (rng or self.rng).choice(names[-2:] * 2 + names)

    def pick(self, table, *kinds, rng=None, prefix=""):
        """A column of one of `kinds`, and its kind. Every table has an int."""
        found = [(prefix + name, kind) for name, kind in self.tables[table].items() if kind in kinds]
        return (rng or self.rng).choice(found) if found else self.pick(table, "int", rng=rng, prefix=prefix)

    def value(self, table, prefix="", rng=None):
        rng = rng or self.rng
        name, kind = self.pick(table, *VALUES, rng=rng, prefix=prefix)
        other, _ = self.pick(table, "int", rng=rng, prefix=prefix)
        forms = {
            "int": [
                f"{name} % 2",
                f"{name} + {other}",
                f"coalesce({name}, 0)",
                f"case when {other} > 1 then {name} end",
                "1",
            ],
            "decimal": [f"{name} + 1", f"-{name}"],
            "double": [f"{name} * 2"],
            "text": [f"upper({name})", f"{name} || 'z'"],
            "time": [f"date_trunc('{unit}', {name})" for unit in ("hour", "day", "month")],
        }
        choices = [(name, kind)] * 3 + [(form, kind) for form in forms[kind]]
        if kind == "time":
            choices += [(f"{part}({name})", "int") for part in ("hour", "dayofweek", "month")] + [
                (f"{name}::date", "day")
            ] * 2
        return rng.choice(choices)

    def condition(self, table, prefix="", depth=0):
        rng = self.rng
        if depth < 2 and rng.random() < 0.3:
            left, right = (self.condition(table, prefix, depth + 1) for _ in range(2))
            return rng.choice([f"({left} and {right})", f"({left} or {right})", f"not ({left})"])
        value, kind = self.value(table, prefix)
        constants = VALUES.get(kind, ["'2024-01-11'", "'2024-02-10'"])
        forms = [f"{value} {sign} {rng.choice(constants)}" for sign in ("<", ">=", "<>", "<=", "=", "is distinct from")]
        forms += [f"{value} is null", f"{value} is not null", f"{value} in ({', '.join(rng.sample(constants, 2))})"]
        return rng.choice(forms + ([f"{value} >= $p", f"{value} in $ps"] * 2 if kind == "int" else []))

    def where(self, table, prefix="", chance=0.4):
        return f" where {self.condition(table, prefix)}" if self.rng.random() < chance else ""

    @staticmethod
    def named(items):
        return ", ".join(f"{sql} as c{i}" for i, (sql, _) in enumerate(items)), {
            f"c{i}": k for i, (_, k) in enumerate(items)
        }

    def filter(self, table):
        return f"select * from {table}{self.where(table, chance=1)}", self.tables[table]

    def project(self, table):
        items = [self.pick(table, "int"), *(self.value(table) for _ in range(self.rng.randint(1, 4)))]
        values, columns = self.named([*items, self.pick(table, "rounded", "time")])
        return f"select {values} from {table}{self.where(table)}", columns

    def join(self, table):
        rng, shape = self.rng, self.shape
        if self.used > 2:
            return self.aggregate(table)
        other = shape.choice(["dims", "dims", "more", self.table(shape, most=1)])
        self.used += self.weights[other]
        kind = shape.choice(["", "", "", "left", "left", "right", "full", "semi", "anti"])
        keys = [self.pick(name, "int", rng=shape, prefix=prefix)[0] for name, prefix in ((table, "a."), (other, "b."))]
        on = shape.choice([" = "] * 6 + [" is not distinct from ", " < "]).join(keys)
        on += f" and {self.condition(*rng.choice([(table, 'a.'), (other, 'b.')]))}" if rng.random() < 0.2 else ""
        sides = [(table, "a.")] + [(other, "b.")] * (kind not in ("semi", "anti"))
        items = [(p + name, k) for t, p in sides for name, k in self.tables[t].items() if rng.random() < 0.7]
        values, columns = self.named([(keys[0], "int"), *items])
        return f"select {values} from {table} a {kind} join {other} b on {on}{self.where(*rng.choice(sides))}", columns

    def measure(self, table):
        rng = self.rng
        number, kind = self.pick(table, "int", "decimal", "double")
        anything, any_kind = self.pick(table, *VALUES)
        call, kind = rng.choice(
            [("count(*)", "int"), (f"sum({number})", kind)] * 4
            + [(f"{name}({anything})", any_kind) for name in ("min", "max")]
            + [(f"count({anything})", "int"), (f"count(distinct {anything})", "int"), (f"avg({number})", "rounded")]
            + [(f"median({number})", "rounded"), (f"count_if({self.condition(table)})", "int")]
        )
        return call + (f" filter ({self.condition(table)})" if rng.random() < 0.15 else ""), kind

    def aggregate(self, table):
        rng = self.rng
        keys = list(dict.fromkeys(self.value(table) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))))
        keys = [key for key in keys if key[0] != "1"]
        measures = [("count(*)", "int")] + [self.measure(table) for _ in range(rng.randint(0, 2))]
        if rng.random() < 0.5:
            measures[0] = (f"sum({self.pick(table, 'int')[0]})", "int")
        values, columns = self.named(keys + measures)
        listed = ", ".join(key for key, _ in keys)
        group = f" group by {rng.choice([listed] * 6 + [f'rollup ({listed})', f'cube ({listed})'])}" if keys else ""
        having = f" having {measures[0][0]} > 1" if rng.random() < 0.1 else ""
        self.used = min(self.used, 1)
        return f"select {values} from {table}{self.where(table)}{group}{having}", columns

    def window(self, table):
        rng = self.rng
        by, order, (number, kind) = (
            self.pick(table, "int", "text")[0],
            self.value(table)[0],
            self.pick(table, "int", "decimal"),
        )
        over = (
            rng.choice([f"partition by {by}", f"partition by {by}", ""])
            + f" order by {order} {rng.choice(['', 'desc nulls first'])}"
        )
        call, kind = rng.choice(
            [("rank()", "int"), ("dense_rank()", "int"), ("count(*)", "int"), (f"sum({number})", kind)]
        )
        name = f"w{len(self.tables)}"
        return f"select *, {call} over ({over}) as {name} from {table}{self.where(table)}", self.tables[table] | {
            name: kind
        }

    def set_operation(self, table):
        rng, other = self.rng, self.table(most=2)
        sides = [
            f"select {self.pick(t, 'int')[0]} as c0, {self.pick(t, 'int')[0]} as c1 from {t}{self.where(t)}"
            for t in (table, other)
        ]
        kind = rng.choice(["union all"] * 4 + ["union", "except", "except all", "intersect", "intersect all"])
        self.used = max(self.used, self.weights[other])
        return f" {kind} ".join(sides), {"c0": "int", "c1": "int"}

    def exact_columns(self, table):
        return {name: kind for name, kind in self.tables[table].items() if kind != "rounded"}

    def top(self, table):
        columns = self.exact_columns(table)
        return f"select {', '.join(columns)} from {table} order by all limit 5 offset {self.rng.randint(0, 1)}", columns

    def distinct(self, table):
        values, columns = self.named([self.pick(table, "int"), self.value(table)])
        return f"select distinct {values} from {table}{self.where(table)}", columns

    def subquery(self, table):
        rng, other = self.rng, self.table(most=2)
        mine, theirs = ([self.pick(t, "int", prefix=p)[0] for _ in range(2)] for t, p in ((table, "a."), (other, "b.")))
        link = rng.choice(
            [f"{mine[0]} = {theirs[0]}"] * 3
            + [f"{mine[0]} < {theirs[0]}", f"{mine[0]} = {theirs[0]} and {mine[1]} <> {theirs[1]}"]
        )
        rows = f"from {other} b" + rng.choice([f" where {link}", f" where {link}", self.where(other, "b.")])
        scalar = f"(select {rng.choice(['count(*)', f'max({theirs[1]})', f'sum({theirs[1]})'])} {rows})"
        test = rng.choice(
            [f"{word} exists (select 1 {rows})" for word in ("", "not")]
            + [f"{mine[1]} {word} (select {theirs[1]} {rows})" for word in ("in", "not in", "> any", "<= all")]
            + [f"{mine[1]} < {scalar}"]
        )
        if rng.random() < 0.3:
            name = f"q{len(self.tables)}"
            return f"select *, {rng.choice([scalar, f'({test})::int'])} as {name} from {table} a", self.tables[
                table
            ] | {name: "int"}
        return f"select * from {table} a where {test}" + rng.choice(
            ["", "", f" or {self.condition(table, 'a.')}"]
        ), self.tables[table]

    def guarded_cast(self, table):
        """A cast that raises on every row but those that the CTE keeps."""
        (text, kind), key = self.pick(table, "text"), self.pick(table, "int")[0]
        keep = f"{text} = '7'" if kind == "text" else "true"
        rows = f"with kept as materialized (select * from {table} where {keep})"
        return f"{rows} select {key} as c0, {text}::int as c1 from kept", {"c0": "int", "c1": "int"}

    def lists(self, table):
        """With a lambda the step is opaque."""
        a, b = (self.pick(table, "int")[0] for _ in range(2))
        value = self.rng.choice([f"unnest([{b}, 2])", f"list_transform([{b}], lambda v: v + 1)[1]"])
        return f"select {a} as c0, {value} as c1 from {table}", {"c0": "int", "c1": "int"}
