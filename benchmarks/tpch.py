"""The 22 TPC-H queries after 1% more orders and line items, against recomputing them."""

from __future__ import annotations

import argparse
from pathlib import Path

import duckdb

from benchmarks import datasets
from benchmarks.arrivals import after_arrival
from benchmarks.harness import bare, equal, faster, forerun, race, report
from benchmarks.tpcds import ties_of

_KEYS = {"orders": "o_orderkey", "lineitem": "l_orderkey"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scale", type=float, default=10)
    datasets.add_data_option(parser)


def run(arguments: argparse.Namespace, work: Path) -> bool:
    """The orders with the highest keys arrive last, with their line items."""
    whole = datasets.tpc("h", arguments.data, arguments.scale)

    def split(into: Path) -> None:
        ((last,),) = duckdb.sql(f"SELECT max(o_orderkey) * 100 // 101 FROM '{whole.sources['orders']}'").fetchall()
        for table, key in _KEYS.items():
            for name, test in (("before", "<="), ("arriving", ">")):
                rows = duckdb.read_parquet(str(whole.sources[table])).filter(f"{key} {test} {last}")
                rows.write_parquet(str(into / f"{table}-{name}.parquet"))

    folder = datasets.made_once(arguments.data, f"h{arguments.scale:g}-split", "orders-before.parquet", split)
    before, arriving = ({t: [folder / f"{t}-{name}.parquet"] for t in _KEYS} for name in ("before", "arriving"))
    ours, pipeline = after_arrival(whole, before, arriving, work, "forerun")
    first = forerun(pipeline.write_project(work / "first"), name="forerun, first run")
    plain = bare("DuckDB", pipeline.as_views(), work)
    mine, _, theirs = timings = race([ours, first, plain], arguments.runs)
    title = f"{len(whole.steps)} queries, {datasets.count_rows(whole, 'lineitem'):,} line items"
    return report(title, timings, [faster(mine, theirs, 5), equal(ours, plain, ties_of(ours, pipeline))])
