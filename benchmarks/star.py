"""A covariance and a logistic descent over a star join, against scripts on DuckDB and NumPy."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import duckdb

from benchmarks import datasets
from benchmarks.harness import Contender, Target, equal, faster, forerun, race, report

_TABLES = ("sales", "customers", "products")
_GAINS = {"covariance": 2, "descent": 5}
_MEMORY_SHARE = 0.25
_OWN, _LOOKED_UP = 8, 40
_FEATURES = [
    f"{letter}{at}" for letter, count in (("s", _OWN), ("c", _LOOKED_UP), ("p", _LOOKED_UP)) for at in range(count)
]
_JOIN = "FROM sales JOIN customers USING (customer) JOIN products USING (product)"

_STEP = f"""
import numpy as np
import forerun as fr

@fr.step
def result(examples: fr.Table) -> fr.Table:
    x = examples.to_matrix({_FEATURES})
"""
_STEP_ENDS = {
    "covariance": """
    return np.cov(x, rowvar=False).to_table()
""",
    "descent": """
    y = examples.to_matrix(["returned"])

    def descend(w):
        return w - 0.5 * (x.T @ (1 / (1 + np.exp(-(x @ w))) - y)) / x.shape[0]

    return fr.iterate(descend, np.zeros((x.shape[1], 1)), times=30).to_table(["weight"])
""",
}

_SCRIPT = """
import sys, duckdb, numpy as np
connection = duckdb.connect(sys.argv[1])
connection.execute("SET enable_progress_bar = false; SET preserve_insertion_order = false")
for name in {tables}:
    connection.read_parquet(f"{{sys.argv[2]}}/{{name}}.parquet").create_view(name)
features = {features}
joined = connection.sql("SELECT {columns} {join}")
{fetch}
{compute}
rows = ", ".join(str((name, *map(repr, values))) for name, values in zip(features, result.tolist()))
columns = ", ".join(f"{{name}} DOUBLE" for name in names)
connection.execute(f'CREATE TABLE result ("row" VARCHAR, {{columns}}); INSERT INTO result VALUES {{rows}}')
"""
# Each leaves `cells` with one row for each column of the join, and holds no second copy for longer than it must.
_FETCHES = {
    "fetchnumpy": """
columns = joined.fetchnumpy()
cells = np.empty((len(columns), len(columns[features[0]])))
for at, name in enumerate(list(columns)):
    cells[at] = columns.pop(name)
""",
    "Arrow batches": """
cells, stop = np.empty((len(joined.columns), len(connection.table("sales")))), 0
for batch in joined.to_arrow_reader(100_000):
    start, stop = stop, stop + len(batch)
    for at, column in enumerate(batch.columns):
        cells[at, start:stop] = np.from_dlpack(column)
cells = cells[:, :stop]
""",
}
_COMPUTATIONS = {
    "covariance": """
cells -= cells.mean(axis=1, keepdims=True)
result, names = cells @ cells.T / (cells.shape[1] - 1), features
""",
    "descent": """
x, y, w = cells[:-1].T, cells[-1], np.zeros(len(features))
for _ in range(30):
    w = w - 0.5 * (x.T @ (1 / (1 + np.exp(-(x @ w))) - y)) / len(x)
result, names = w[:, None], ["weight"]
""",
}


def _generate(folder: Path, rows: int) -> None:
    """A customer for every 50 sales, and a product for every 500."""

    def numbers(letter: str, count: int) -> str:
        return ", ".join(f"hash(i, '{letter}{at}') % 1000003 / 500001 - 1 AS {letter}{at}" for at in range(count))

    customers, products = max(1, rows // 50), max(1, rows // 500)
    keys = f"(hash(i, 'c') % {customers})::INTEGER AS customer, (hash(i, 'p') % {products})::INTEGER AS product"
    returned = "(s0 - s1 + hash(customer, 'c0') % 1000003 / 500001 > hash(i) % 1000 / 500)::DOUBLE AS returned"
    selects = [
        f"SELECT {keys}, {numbers('s', _OWN)}, {returned} FROM range({rows}) AS t(i)",
        f"SELECT i::INTEGER AS customer, {numbers('c', _LOOKED_UP)} FROM range({customers}) AS t(i)",
        f"SELECT i::INTEGER AS product, {numbers('p', _LOOKED_UP)} FROM range({products}) AS t(i)",
    ]
    for name, select in zip(_TABLES, selects, strict=True):
        duckdb.sql(select).write_parquet(str(folder / f"{name}.parquet"))


def _project(task: str, data: Path, folder: Path) -> Path:
    (folder / "steps").mkdir(parents=True)
    (folder / "steps" / "examples.sql").write_text(_JOIN)
    (folder / "steps" / "result.py").write_text(_STEP + _STEP_ENDS[task])
    sources = (f"[sources.{name}]\npath = {json.dumps(str(data / f'{name}.parquet'))}\n" for name in _TABLES)
    (folder / "forerun.toml").write_text("".join(sources), encoding="utf-8")
    return folder


def _script(task: str, fetch: str, data: Path, work: Path) -> Contender:
    columns = ", ".join([*_FEATURES, *["returned"] * (task == "descent")])
    parts = {"fetch": _FETCHES[fetch], "compute": _COMPUTATIONS[task]}
    text = _SCRIPT.format(tables=_TABLES, features=_FEATURES, columns=columns, join=_JOIN, **parts)
    warehouse = work / f"{task} {fetch}.duckdb"
    return Contender(f"NumPy, {fetch}", [sys.executable, "-c", text, warehouse, data], warehouse, [warehouse])


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--only", choices=list(_GAINS))
    datasets.add_data_option(parser)


def _compare(task: str, data: Path, runs: int, work: Path) -> bool:
    ours = forerun(_project(task, data, work / task))
    others = [_script(task, fetch, data, work) for fetch in _FETCHES]
    mine, *theirs = timings = race([ours, *others], runs)
    leanest = min(theirs, key=lambda timing: timing.memory)
    share = mine.memory / leanest.memory
    targets = [
        faster(mine, min(theirs, key=lambda timing: timing.time), _GAINS[task]),
        Target(f"at most {_MEMORY_SHARE:g} of the memory of {leanest.name}", f"{share:.2f}", share <= _MEMORY_SHARE),
        *(equal(ours, other) for other in others),
    ]
    rows = len(duckdb.read_parquet(str(data / "sales.parquet")))
    return report(f"{task.capitalize()}, {rows:,} rows by {len(_FEATURES)} columns, first run", timings, targets)


def run(arguments: argparse.Namespace, work: Path) -> bool:
    rows = arguments.rows
    data = datasets.made_once(arguments.data, f"star{rows}", "products.parquet", lambda into: _generate(into, rows))
    met = [_compare(task, data, arguments.runs, work) for task in _GAINS if arguments.only in (None, task)]
    return all(met)
