"""The 99 TPC-DS queries as one project, against running them one after another."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import duckdb

from benchmarks import datasets
from benchmarks.comparison import breaks_ties
from benchmarks.harness import Contender, bare, equal, faster, forerun, race, report
from benchmarks.pipeline import Pipeline


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=5)
    datasets.add_data_option(parser)


def ties_of(ours: Contender, pipeline: Pipeline) -> Callable[[str], bool]:
    def tied(table: str) -> bool:
        with duckdb.connect(str(ours.warehouse), read_only=True) as connection:
            connection.execute(";".join(pipeline.source_views()))
            rows = connection.execute(f"FROM {table}").fetchall()
            return breaks_ties(connection, pipeline.steps[table.removeprefix("main.")], rows)

    return tied


def run(arguments: argparse.Namespace, work: Path) -> bool:
    pipeline = datasets.tpc("ds", arguments.data, arguments.scale)
    ours, plain = forerun(pipeline.write_project(work / "project")), bare("DuckDB", pipeline.as_views(), work)
    mine, theirs = timings = race([ours, plain], arguments.runs)
    title = f"{len(pipeline.steps)} queries, {datasets.count_rows(pipeline, 'store_sales'):,} store sales, first run"
    return report(title, timings, [faster(mine, theirs, 1.6), equal(ours, plain, ties_of(ours, pipeline))])
