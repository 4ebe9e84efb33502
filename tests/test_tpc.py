"""Each TPC suite as one project, with the queries from the folder that FORERUN_TPC names."""

import csv
import os
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from unittest.mock import ANY

import duckdb
import pytest
from extent import LONG
from oracle import assert_same, contents, run_steps
from pipelines import assert_no_second_attempt

import forerun as fr
from benchmarks.comparison import breaks_ties
from benchmarks.engines import suite

pytestmark = pytest.mark.skipif(
    not (os.getenv("FORERUN_TPC") or os.getenv("CI")), reason="FORERUN_TPC names no TPC queries"
)
SCALES = {"h": 0.1, "ds": float(os.getenv("FORERUN_TPCDS_SCALE", "0.01"))}
"""That of TPC-H is that of its published answers."""
QUERIES = {"h": 22, "ds": 99}
MOST_AS_TEXT = {"h": 0, "ds": 6}
CHANGING = {
    "h": {"orders": "o_orderkey", "lineitem": "l_orderkey", "customer": "c_custkey"},
    "ds": {
        "store_sales": "ss_ticket_number",
        "store_returns": "sr_ticket_number",
        "catalog_sales": "cs_order_number",
        "catalog_returns": "cr_order_number",
        "web_sales": "ws_order_number",
        "web_returns": "wr_order_number",
        "inventory": "inv_date_sk",
        "customer": "c_customer_sk",
    },
}
"""The fact tables and one dimension, each with the column that parts it into files."""
MOST_NOT_INCREMENTAL = {"h": (4, 4), "ds": (5, 6) if LONG else (0, 0)}
"""After the inserts, and after the deletes."""
SAMPLE = () if LONG else [f"ds{number:02}" for number in (5, 18, 27, 40, 51, 69, 87, 97)]
"""With unions, rollups, outer and full joins, windows, subqueries and set operations."""


def assert_equal_to_the_oracle(pipeline, project, report):
    """Gives the rows of each output."""
    assert_no_second_attempt(report)
    with duckdb.connect(project.path / "warehouse.duckdb", read_only=True) as connection:
        outputs, wrong = {step: contents(connection, step) for step in pipeline.steps}, {}
    with run_steps({}, pipeline.steps, pipeline.source_views()) as connection:
        for step, (columns, rows) in outputs.items():
            expected = contents(connection, step)
            try:
                assert_same((columns, rows), expected)
            except AssertionError as error:
                if columns != expected[0] or not breaks_ties(connection, pipeline.steps[step], rows):
                    wrong[step] = str(error)
    assert wrong == {}
    return {step: rows for step, (_, rows) in outputs.items()}


def published(column, text, like):
    if column.endswith(("_address", "_comment")):
        return ANY
    if text in ("", "NULL"):
        return None
    if isinstance(like, float):
        return pytest.approx(float(text), rel=1e-9)
    return Decimal(text) if isinstance(like, int | Decimal) else text


def assert_published_answers(outputs):
    """tpcgen draws other random text than the answers were made from. So addresses and comments are not compared, nor
    query 13, which counts orders by their comments: the oracle vouches for those.
    """
    for step, rows in outputs.items():
        if step == "h13":
            continue
        with Path(os.environ["FORERUN_TPC"], f"h-answers-sf{SCALES['h']}", f"q{step[1:]}.csv").open(newline="") as file:
            header, *answers = csv.reader(file, delimiter="|")
        assert len(rows) == len(answers), step
        for row, answer in zip(rows, answers, strict=True):
            values = [value if isinstance(value, int | float | Decimal | None) else str(value) for value in row]
            assert values == [published(*cell) for cell in zip(header, answer, row, strict=True)], step


@pytest.mark.parametrize("name", QUERIES)
def test_the_queries_are_lifted_and_equal_the_oracle_and_the_published_answers(name, tmp_path, generated):
    pipeline = suite(name, generated, SCALES[name], tmp_path)
    project = fr.Project(pipeline.write_project(tmp_path / "project"))
    outputs = assert_equal_to_the_oracle(pipeline, project, project.run())
    assert len(outputs) == QUERIES[name]
    assert len(as_text := project.check().as_text) <= MOST_AS_TEXT[name], as_text
    if name == "h":
        assert_published_answers(outputs)


@pytest.mark.parametrize("name", ["h", pytest.param("ds", marks=pytest.mark.slow)])
def test_the_queries_stay_equal_to_the_oracle_through_inserts_and_deletes(name, tmp_path, generated):
    """A twentieth of each changing table arrives, and then another twentieth goes. `-s` shows the counts."""
    whole = suite(name, generated, 0.01, tmp_path, SAMPLE if name == "ds" else ())
    folders = {table: tmp_path / table for table in CHANGING[name] if table in whole.sources}

    def land(file, remainders):
        for table, folder in folders.items():
            folder.mkdir(exist_ok=True)
            rows = duckdb.sql(f"FROM '{whole.sources[table]}' WHERE hash({CHANGING[name][table]}) % 20 {remainders}")
            rows.write_parquet(str(folder / file))

    def maintained(change):
        report = project.run(incremental=True)
        assert_equal_to_the_oracle(pipeline, project, report)
        print(f"{name} after {change}: {report.summary}")
        print(*(f"  {output.name}: {output.reason}" for output in report.outputs if output.how == "full"), sep="\n")
        return sum(output.how != "incremental" for output in report.outputs)

    pipeline = replace(whole, sources=whole.sources | {table: at / "*.parquet" for table, at in folders.items()})
    project = fr.Project(pipeline.write_project(tmp_path / "project"))
    land("staying.parquet", "> 1")
    land("leaving.parquet", "= 1")
    assert project.run(incremental=True).fallbacks == []
    land("arriving.parquet", "= 0")
    assert maintained("inserts") <= MOST_NOT_INCREMENTAL[name][0]
    for folder in folders.values():
        (folder / "leaving.parquet").unlink()
    assert maintained("deletes") <= MOST_NOT_INCREMENTAL[name][1]
