"""The same delta after a short history and after one ten times as long."""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks import datasets, late_returns
from benchmarks.arrivals import after_arrival
from benchmarks.harness import at_most, bare, equal, race, report
from benchmarks.late_returns import files_of
from benchmarks.pipeline import Pipeline

STEPS = {
    **late_returns.STEPS,
    "dear": "select * from sales where price > 495",
    "prices": "select category, count(*) as n, avg(price) as mean, max(price) as most from sales group by category",
    "losses": "select o_id, price, cost from sales join returns using (o_id) where cost > price",
}
_SHORT = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sales-per-file", type=int, default=500_000)
    datasets.add_data_option(parser)


def run(arguments: argparse.Namespace, work: Path) -> bool:
    folder = datasets.sales_and_returns(arguments.data, 10 * _SHORT + 1, arguments.sales_per_file)
    sides = [
        after_arrival(
            Pipeline({}, STEPS),
            files_of(folder, 0, n),
            files_of(folder, n, n + 1),
            work / str(n),
            f"the run after {n} files",
        )
        for n in (_SHORT, 10 * _SHORT)
    ]
    (short, _), (long, pipeline) = sides
    batch = bare(f"DuckDB on {10 * _SHORT + 1} files", pipeline.as_ctes(), work)
    timings = race([short, long, batch], arguments.runs)
    title = f"One more file of {arguments.sales_per_file:,} sales, through a filter, aggregates and joins"
    return report(title, timings, [at_most(timings[1], timings[0], 2), equal(long, batch)])
