"""Each TPC suite as one project, with the queries from the folder that FORERUN_TPC names."""

import csv
import os
from decimal import Decimal
from pathlib import Path
from unittest.mock import ANY

import duckdb
import pytest
from oracle import assert_same, contents, run_steps

import forerun as fr
from benchmarks import datasets
from benchmarks.comparison import breaks_ties

pytestmark = pytest.mark.skipif(
    not (os.getenv("FORERUN_TPC") or os.getenv("CI")), reason="FORERUN_TPC names no TPC queries"
)
SCALE = 0.1
"""That of the published answers."""
QUERIES = {"h": 22, "ds": 99}


class Suite:
    def __init__(self, name, folder):
        self.pipeline = datasets.tpc(name, folder, SCALE)
        self.project = fr.Project(self.pipeline.write_project(folder / "project"))
        self.report = self.project.run()
        with duckdb.connect(self.project.path / "warehouse.duckdb", read_only=True) as connection:
            self.outputs = {step: contents(connection, step) for step in self.pipeline.steps}


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    return {name: Suite(name, tmp_path_factory.mktemp(name)) for name in QUERIES}


@pytest.mark.parametrize("name", QUERIES)
def test_every_query_equals_the_oracle_with_no_fallback(name, suites):
    suite, wrong = suites[name], {}
    assert (len(suite.outputs), suite.report.fallbacks) == (QUERIES[name], [])
    with run_steps({}, suite.pipeline.steps, suite.pipeline.source_views()) as connection:
        for step, (columns, rows) in suite.outputs.items():
            expected = contents(connection, step)
            try:
                assert_same((columns, rows), expected)
            except AssertionError as error:
                if columns != expected[0] or not breaks_ties(connection, suite.pipeline.steps[step], rows):
                    wrong[step] = str(error)
    assert wrong == {}


def test_nearly_every_query_is_lifted(suites):
    as_text = {step: why for suite in suites.values() for step, why in suite.project.check().as_text.items()}
    assert sum(QUERIES.values()) - len(as_text) >= 115, as_text


def published(column, text, like):
    if column.endswith(("_address", "_comment")):
        return ANY
    if text in ("", "NULL"):
        return None
    if isinstance(like, float):
        return pytest.approx(float(text), rel=1e-9)
    return Decimal(text) if isinstance(like, int | Decimal) else text


def test_tpch_gives_the_published_answers_in_their_order(suites):
    """tpcgen draws other random text than the answers were made from. So addresses and comments are not compared, nor
    query 13, which counts orders by their comments: the oracle vouches for those.
    """
    for step, (_, rows) in suites["h"].outputs.items():
        if step == "h13":
            continue
        with Path(os.environ["FORERUN_TPC"], f"h-answers-sf{SCALE}", f"q{step[1:]}.csv").open(newline="") as file:
            header, *answers = csv.reader(file, delimiter="|")
        assert len(rows) == len(answers), step
        for row, answer in zip(rows, answers, strict=True):
            values = [value if isinstance(value, int | float | Decimal | None) else str(value) for value in row]
            assert values == [published(*cell) for cell in zip(header, answer, row, strict=True)], step
