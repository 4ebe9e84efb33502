"""Seeded pipelines with Python functions and operators, whose meaning the oracle runs as SQL."""

from pipelines import Generator

FUNCTIONS = """
@fr.function
def stepped(n: float) -> int: return int(n) * 3 + 1
@fr.function(cost=1e-3)
def filled(n: float | None) -> int | None: return 2 if n is None else None if n == 1 else int(n)
@fr.function
def negated(n: Annotated[pa.Array, "DOUBLE"]) -> pa.Int64Array: return pc.negate(n)
@fr.function
def inverse(n: float) -> int: return int(12 / n)
"""
MACROS = [
    "stepped(n) AS n::BIGINT * 3 + 1",
    "filled(n) AS CASE WHEN n IS NULL THEN 2 ELSE nullif(n, 1) END::BIGINT",
    "negated(n) AS -n::BIGINT",
    "inverse(n) AS (12 // n)::BIGINT",
]
FRAMES = {"pd.DataFrame": "pl.from_pandas({})", "pl.DataFrame": "{}", "pa.Table": "pl.from_arrow({})"}


class PythonGenerator(Generator):
    def __init__(self, seed):
        super().__init__(seed)
        self.code = {}

    def makers(self):
        plain = [
            self.filter,
            self.join,
            self.join,
            self.aggregate,
            self.window,
            self.top,
            self.subquery,
            self.set_operation,
        ]
        return plain + [self.called, self.operator] * 3 + [self.guarded_call, self.two_inputs, self.lazy]

    def pipeline(self):
        pipeline = super().pipeline()
        pipeline.python = "\n".join(["from typing import Annotated", FUNCTIONS, *self.code.values()])
        pipeline.macros = MACROS
        return pipeline

    def call(self, table, prefix=""):
        return f"{self.rng.choice(['stepped', 'filled', 'negated'])}({self.pick(table, 'int', prefix=prefix)[0]})"

    def condition(self, table, prefix="", depth=0):
        if self.rng.random() < 0.2:
            return f"{self.call(table, prefix)} {self.rng.choice(['> 1', '<= 2', 'is null'])}"
        return super().condition(table, prefix, depth)

    def called(self, table):
        name = f"f{len(self.tables)}"
        return f"select *, {self.call(table)} as {name} from {table}{self.where(table)}", self.tables[table] | {
            name: "int"
        }

    def guarded_call(self, table):
        number = self.pick(table, "int")[0]
        kept = f"with kept as materialized (from {table} where {number} <> 0)"
        return f"{kept} select {number} as c0, inverse({number}) as c1 from kept", {"c0": "int", "c1": "int"}

    def define(self, decorator, parameters, result):
        name = f"s{len(self.tables) - 3}"
        self.code[name] = f"@fr.{decorator}\ndef {name}({parameters}):\n    return {result}"

    def operator(self, table):
        rng, key, number = self.rng, self.pick(table, "int")[0], self.pick(table, "int")[0]
        kind, frame = rng.choice(list(FRAMES.items()))
        total, size = f"pl.col('{number}').cast(pl.Int64).fill_null(0)", "pl.len().cast(pl.Int64)"
        summed, own = f"coalesce({number}, 0)", f"o{len(self.tables)}"
        options, value, meaning = rng.choice(
            [(f"partition_by='{key}'", f"{total}.sum() + {size}", f"sum({summed} + 1) over (partition by {key})")] * 3
            + [
                ("rowwise=True", f"{total} + 1", f"{summed} + 1"),
                ("pure=True", f"{total}.sum()", f"sum({summed}) over ()"),
            ]
        )
        options += rng.choice(["", f", generates='{own}'", f", generates='{own}', reads='{number}', cost=1e-2"])
        given = f"pl.DataFrame({frame.format(table)})"
        if rng.random() < 0.5 and "reads" not in options:  # it gives fewer columns and rows
            kept = f"{given}.select(c0=pl.col('{key}').cast(pl.Int64), {own}={value}).filter(pl.col('{own}') != 2)"
            self.define(f"operator({options})", f"{table}: {kind}", kept)
            rows = f"select {key}::bigint as c0, ({meaning})::bigint as {own} from {table}"
            return f"from ({rows}) where {own} <> 2", {"c0": "int", own: "int"}
        options += f", columns=lambda given: {{**given, '{own}': int}}"
        self.define(f"operator({options})", f"{table}: {kind}", f"{given}.with_columns({own}={value})")
        return f"select *, ({meaning})::bigint as {own} from {table}", self.tables[table] | {own: "int"}

    def two_inputs(self, table):
        """The second is parted too if it has the key, and else is handed whole."""
        key, other = self.rng.choice([("k", "more"), ("j", "dims")])
        size = f"[len(facts) + 2 * len({other})]"
        result = f"pa.table({{'{key}': (facts if len(facts) else {other})['{key}'][:1], 'c1': {size}}})"
        options = f"partition_by='{key}', columns={{'{key}': 'int', 'c1': int}}"
        self.define(f"operator({options})", f"facts: pa.Table, {other}: pa.Table", result)
        self.used = 1
        weighted = "select k, 1 as w from facts union all select k, 2 from more"
        both = f"select k, sum(w)::bigint as c1 from ({weighted}) group by k"
        whole = "select j, count(*) + 2 * (select count(*) from dims ) as c1 from facts group by j"
        return both if key == "k" else whole, {key: "int", "c1": "int"}

    def lazy(self, table):
        condition, key = self.condition(table), self.pick(table, "int")[0]
        rows = self.rng.choice(
            [table, table, f"fr.read({table}.select(k='{key}::bigint').to_arrow()).rename(k='{key}')"]
        )
        condition = condition if rows == table else "true"
        self.define(
            "step",
            f"{table}: fr.Table",
            f"{rows}.filter({condition!r}).group_by(c0='{key}::bigint').agg(c1='count(*)')",
        )
        return f"select {key}::bigint as c0, count(*) as c1 from {table} where {condition} group by 1", {
            "c0": "int",
            "c1": "int",
        }
