"""What the cost model predicts for 1 TB on a cluster, as in docs/scale.md. It runs nothing and starts no Spark."""

from __future__ import annotations

import tempfile
from pathlib import Path

from benchmarks.harness import print_table
from forerun.cost.statistics import Relation
from forerun.engines.protocol import Remote
from forerun.plan.moves import LOCAL
from forerun.plan.nodes import Query, Scan
from forerun.run.context import opened
from forerun.run.options import Options
from forerun.run.planning import choose
from forerun.run.relations import Relations
from forerun.sql.binder import Text

_COLUMNS = ("id", "customer", "product", "store", "day", "quantity", "price", "cost")
_ROWS = 10**12 // (8 * len(_COLUMNS))
_TABLES = {
    "sales": (_ROWS, dict(zip(_COLUMNS, (2**62, 10**8, 5000, 200, 1000, 10, 500, 400), strict=True))),
    "products": (5000, {"product": 5000, "category": 50}),
}
"""The rows of each, and the number of values of each of its columns, which are all BIGINT."""
_STEPS = {
    "totals of one week": "select store, sum(price) from sales where day < 7 group by all",
    "totals by store": "select store, sum(price), sum(cost) from sales group by all",
    "a join, then totals": "select category, sum(price) from sales join products using (product) group by all",
    "totals by customer": "select customer, sum(price), max(day) from sales group by all",
}
_SETTINGS = """
threads = 2
memory_limit = "16GB"
engines.lake = {{ type = "spark", url = "spark://127.0.0.1:7077", cores = {cores}, memory = "{memory}GB" }}
"""


def _table(relations: Relations, name: str) -> Query:
    rows, values = _TABLES[name]
    schema = tuple((column, "BIGINT") for column in values)
    columns = ", ".join(f"(hash(i, '{column}') % {count})::BIGINT AS {column}" for column, count in values.items())

    def sample(count: int) -> str:
        return f"SELECT {columns} FROM range({min(count, rows)}) AS t(i)"

    relations.remote[name] = "lake", Remote(name, schema, rows)
    relations.statistics.relations[name] = Relation(rows, sample, is_remote=True)
    return Query(Scan(name, name, schema, step=name), tuple(values))


def seconds(sql: str, workers: int, engine: str | None = None) -> float:
    """Each worker has 8 cores and 32 GB."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "forerun.toml").write_text(_SETTINGS.format(cores=8 * workers, memory=32 * workers))
        Path(folder, "steps").mkdir()
        Path(folder, "steps/unused.sql").write_text("select 1")
        with opened(Path(folder), Options(engine=engine)) as context:
            relations = Relations(context)
            tables = {name: _table(relations, name) for name in _TABLES}
            text = Text("step", "", sql, (), tuple((name, table.schema) for name, table in tables.items()))
            query = text.graft(relations.binder.lift(text).query, {name: t.node for name, t in tables.items()})
            start = context.engines["lake"].speeds.start
            return start + choose(relations, [query], homes=[engine or "lake"]).placements[0][1]


def predictions() -> list[list[str]]:
    return [
        [name, *(f"{seconds(sql, *where):,.0f}" for where in ((20,), (5,), (20, LOCAL)))]
        for name, sql in _STEPS.items()
    ]


if __name__ == "__main__":
    print_table(["step", "20 workers", "5 workers", "copied out to DuckDB"], predictions())
