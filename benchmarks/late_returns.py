"""A day of sales, left-joined to returns that come late, summed by category."""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks import datasets
from benchmarks.arrivals import Files, after_arrival
from benchmarks.harness import Contender, at_most, bare, equal, faster, forerun, race, report
from benchmarks.pipeline import Pipeline

STEPS = {
    "status": "select sales.o_id, category, price, cost from sales left join returns on sales.o_id = returns.o_id",
    "summary": "select category, sum(coalesce(-cost, price)) as gross from status group by category",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--files", type=int, default=96)
    parser.add_argument("--sales-per-file", type=int, default=datasets.SALES_PER_FILE)
    datasets.add_data_option(parser)


def files_of(folder: Path, start: int, stop: int) -> Files:
    return {name: sorted((folder / name).glob("*.parquet"))[start:stop] for name in ("sales", "returns")}


def run(arguments: argparse.Namespace, work: Path) -> bool:
    count = arguments.files
    folder = datasets.sales_and_returns(arguments.data, count, arguments.sales_per_file)
    whole = Pipeline({name: folder / name / "*.parquet" for name in ("sales", "returns")}, STEPS)
    first, batch = (
        forerun(whole.write_project(work / "first"), name="the first run"),
        bare("DuckDB", whole.as_ctes(), work),
    )

    def arrival(start: int, name: str) -> Contender:
        return after_arrival(
            whole, files_of(folder, 0, start), files_of(folder, start, count), work / str(start), name
        )[0]

    last, most = (
        arrival(count - 1, "the run after the last file"),
        arrival(count // 4, "the run after three quarters of the files"),
    )
    at_last, at_most_files, at_first, theirs = timings = race([last, most, first, batch], arguments.runs)
    targets = [faster(at_last, theirs, 5), at_most(at_first, theirs, 1.5), at_most(at_most_files, at_first, 1.2)]
    title = f"{datasets.count_rows(whole, 'sales'):,} sales in {count} files"
    return report(title, timings, [*targets, equal(last, batch), equal(most, batch)])
