"""What the dialects refuse, which needs no server. Run as a script, this rewrites the docs' tables."""

import subprocess
import sys
from dataclasses import dataclass

import duckdb
import pytest
from allowlist_tables import PAGE, current_page

from forerun.engines.postgres.dialect import PostgresDialect
from forerun.engines.spark.dialect import SparkDialect
from forerun.plan.expressions import Call, Literal
from forerun.plan.nodes import Filter, Project, Query, Scan
from forerun.plan.traverse import walk
from forerun.sql.binder import Binder, Text

SCHEMA = (("n", "INTEGER"), ("x", "DOUBLE"), ("s", "VARCHAR"), ("moment", "TIMESTAMP WITH TIME ZONE"))
TABLE = Scan("t", "t", SCHEMA)
each_dialect = pytest.mark.parametrize("dialect", [PostgresDialect, SparkDialect])


def plan(sql):
    text = Text("step", "step.sql", sql, (), (("t", SCHEMA),))
    return text.graft(Binder(duckdb.connect()).lift(text).query, {"t": TABLE})


def runs(dialect, sql):
    return all(map(dialect.supports, walk([plan(sql).node])))


def test_the_docs_list_the_allowlists():
    assert PAGE.read_text() == current_page(), "run: python tests/allowlist_tables.py"


@each_dialect
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT regexp_replace(s, 'a', 'b') FROM t",
        "SELECT substring(s, n) FROM t",
        "SELECT substring(s, 0, 2) FROM t",
        "SELECT x::VARCHAR FROM t",
        "SELECT s::INTEGER FROM t",
        "SELECT TRY_CAST(x AS INTEGER) FROM t",
        "SELECT n::UINTEGER FROM t",
        "SELECT [n] < [n + 1] FROM t",
        "SELECT DISTINCT [n] FROM t",
        "SELECT max([n]) FROM t",
        "SELECT unnest([n]) FROM t",
        "SELECT DATE 'infinity'",
        "SELECT CASE WHEN n > 0 THEN 'a'::INTEGER END FROM t",
        "SELECT random()",
        "SELECT string_agg(s, ',' ORDER BY n) FROM t",
        "SELECT count(DISTINCT n) OVER () FROM t",
        "SELECT row_number() OVER () FROM t",
        "SELECT (n, s) IN (SELECT n, s FROM t) FROM t",
        "FROM t ASOF JOIN t AS u ON t.n >= u.n",
        "SELECT " + "round(" * 12 + "x" + ", 2)" * 12 + " FROM t",
    ],
    ids=lambda sql: sql[:50],
)
def test_what_is_not_on_the_list_is_refused(dialect, sql):
    assert not runs(dialect(), sql)


@pytest.mark.parametrize(
    ("dialect", "most", "form", "item"),
    [
        (PostgresDialect, 1600, "SELECT {} FROM t", "n + {}"),
        (PostgresDialect, 99, "SELECT concat({}) FROM t", "s"),
        (PostgresDialect, 12, "SELECT count(*) FROM t GROUP BY CUBE ({})", "n + {}"),
        (SparkDialect, 62, "SELECT count(*) FROM t GROUP BY ROLLUP ({})", "n + {}"),
    ],
)
def test_what_is_past_a_limit_of_the_engine_is_refused(dialect, most, form, item):
    within, past = (form.format(", ".join(map(item.format, range(count)))) for count in (most, most + 1))
    assert runs(dialect(), within)
    assert not runs(dialect(), past)


@each_dialect
def test_unknown_nodes_and_functions_are_refused(dialect):
    @dataclass(frozen=True, eq=False, repr=False)
    class Sample(Filter):
        pass

    assert dialect().supports(Filter(TABLE, ()))
    assert not dialect().supports(Sample(TABLE, ()))
    for args in (TABLE.columns[:1], (Literal("INTEGER", "1"),)):
        assert not dialect().supports(Project(TABLE, (Call("INTEGER", "bit_count", args),)))


@each_dialect
def test_only_utc_is_left_to_the_engine_but_constants_follow_the_projects_zone(dialect):
    assert runs(dialect(), "SELECT moment::DATE, hour(moment) FROM t")
    assert not runs(dialect("Europe/Rome"), "SELECT moment::DATE FROM t")
    assert not runs(dialect("Europe/Rome"), "SELECT hour(moment) FROM t")
    assert "2024-05-31 22:00:00+00" in dialect("Europe/Rome").select(plan("FROM t WHERE moment > '2024-06-01'"))


@each_dialect
def test_a_query_gives_the_columns_that_it_names_or_else_all(dialect):
    assert " AS c1" not in dialect().select(Query(TABLE, ("n",)))
    assert " AS c3" in dialect().select(Query(TABLE, ()))


def test_a_dialect_loads_no_driver():
    script = """import sys
from forerun.engines.postgres.dialect import PostgresDialect
from forerun.engines.spark.dialect import SparkDialect
PostgresDialect(), SparkDialect()
assert not {"pyspark", "pyarrow", "numpy", "adbc_driver_manager"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], check=True)
