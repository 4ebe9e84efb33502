"""The SQL regenerated from the plan of each TPC-H and TPC-DS query, against its original, in one process."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks import datasets
from benchmarks.comparison import breaks_ties, difference
from benchmarks.harness import Target, print_table, verdict
from benchmarks.pipeline import Pipeline
from forerun.cost.model import CostModel
from forerun.cost.statistics import Relation, Statistics
from forerun.optimize.fragments import cut
from forerun.optimize.optimizer import Optimizer
from forerun.plan.nodes import Query, Scan, Shared
from forerun.sql import quoting
from forerun.sql.binder import Binder, Text
from forerun.sql.generate import generate
from forerun.sql.parse import parse_step

_MOST_SLOWDOWN = 1.5
_LEAST_LIFTED = 115


class Result(NamedTuple):
    name: str
    original: float
    regenerated: float
    differs: bool
    tied: bool

    @property
    def ratio(self) -> float:
        return self.regenerated / self.original


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--only", nargs="+", metavar="QUERY", help="only these, such as h21 ds64")
    parser.add_argument("--show", type=int, default=10, metavar="N", help="how many of the worst ratios to list")
    datasets.add_data_option(parser)


def _lifted(connection: duckdb.DuckDBPyConnection, binder: Binder, name: str, sql: str) -> Query | None:
    tables = sorted({table.name.lower() for table in parse_step(connection, name, sql).tables})
    described = {table: connection.execute(f"DESCRIBE {table}").fetchall() for table in tables}
    inputs = tuple((table, tuple(row[:2] for row in rows)) for table, rows in described.items())
    text = Text(name, name, sql, (), inputs)
    lifted = binder.lift(text)
    scans = {table: Scan(table, table, schema) for table, schema in inputs}
    return None if lifted.declined else text.graft(lifted.query, scans)


def _statements(query: Query, statistics: Statistics) -> Iterator[str]:
    """With no search, and a statement for each shared node. The last makes the table `ours`."""
    (root,) = Optimizer([query.node], lambda _: CostModel(statistics, threads=1), searched=[]).heuristic().roots
    stored: dict[Shared, tuple[str, Sequence[str]]] = {}
    for fragment in cut([replace(query, node=root)]):
        table = f"kept{len(stored)}" if fragment.result is None else "ours"
        statement, names = generate(fragment.query, stored.__getitem__), fragment.query.names
        columns = f"({', '.join(map(quoting.name, names))})" if names else ""
        yield from (*statement.setup, f"CREATE OR REPLACE TABLE {table}{columns} AS {statement.query}")
        if fragment.shared:
            stored[fragment.shared] = table, names


def _seconds(connection: duckdb.DuckDBPyConnection, statements: Sequence[str]) -> float:
    start = time.perf_counter()
    for statement in statements:
        connection.execute(statement)
    return time.perf_counter() - start


def _measure(pipeline: Pipeline, names: Sequence[str], runs: int) -> Iterator[Result]:
    """A result for each query that is lifted whole."""
    with duckdb.connect() as connection:
        connection.execute(
            ";".join(["SET enable_progress_bar = false", "SET checkpoint_threshold = '1TB'", *pipeline.source_views()])
        )
        binder, statistics = Binder(connection.cursor()), Statistics(connection).without_samples()
        statistics.relations |= {name: Relation(datasets.count_rows(pipeline, name), str) for name in pipeline.sources}
        for name in names:
            sql = pipeline.steps[name]
            if query := _lifted(connection, binder, name, sql):
                sides = [f"CREATE OR REPLACE TABLE theirs AS {sql}"], list(_statements(query, statistics))
                rounds = [[_seconds(connection, side) for side in sides] for _ in range(runs)]
                original, regenerated = map(min, zip(*rounds, strict=True))
                what = difference(connection, "ours", "theirs")
                tied = what == "rows" and breaks_ties(connection, sql, connection.execute("FROM ours").fetchall())
                yield Result(name, original, regenerated, bool(what) and not tied, tied)


def run(arguments: argparse.Namespace, work: Path) -> bool:
    results, asked = list[Result](), list[str]()
    for suite in ("h", "ds"):
        pipeline = datasets.tpc(suite, arguments.data, arguments.scale)
        names = [name for name in pipeline.steps if not arguments.only or name in arguments.only]
        results += _measure(pipeline, names, arguments.runs)
        asked += names
    if not results:
        raise SystemExit("no query was lifted" if asked else "no query has such a name")
    results.sort(key=lambda result: -result.ratio)
    total = Result("all", sum(r.original for r in results), sum(r.regenerated for r in results), False, False)
    print(f"Scale {arguments.scale:g}, best of {arguments.runs}, the worst ratios first.\n")
    shown = [*results[: arguments.show], total]
    rows = ((r.name, f"{r.original * 1000:.0f}", f"{r.regenerated * 1000:.0f}", f"{r.ratio:.2f}") for r in shown)
    print_table(["query", "original ms", "regenerated ms", "ratio"], rows)

    declined = ", ".join(sorted(set(asked) - {r.name for r in results}))
    slow = ", ".join(f"{r.name} {r.ratio:.2f}x" for r in results if r.ratio > _MOST_SLOWDOWN)
    wrong, ties = (", ".join(r.name for r in results if getattr(r, what)) for what in ("differs", "tied"))
    least = len(asked) if arguments.only else _LEAST_LIFTED
    lifted = f"{len(results)} of {len(asked)}" + f"; not {declined}" * bool(declined)
    same = (f"{wrong} differ" if wrong else "equal") + f"; LIMIT cuts through ties in {ties}" * bool(ties)
    return verdict(
        [
            Target(f"at least {least} are lifted", lifted, len(results) >= least),
            Target(f"each takes at most {_MOST_SLOWDOWN}x", slow or f"{results[0].ratio:.2f}x at worst", not slow),
            Target("the same results", same, not wrong),
        ]
    )
