"""Sources and targets on the cluster."""

# ruff: noqa: F811

import os
from datetime import date

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from spark_server import engine, rows, spark, spark_url, stage  # noqa: F401

from forerun.engines.protocol import QueryFailed

pytestmark = pytest.mark.server

NUMBER = (("n", "BIGINT"),)


@pytest.fixture
def later(spark_url, tmp_path):
    """Opens the engines of later runs."""
    opened = []
    yield lambda: opened.append(engine(spark_url, tmp_path)) or opened[-1]
    for each in opened:
        each.close()


@pytest.fixture
def schema(spark):
    spark.session.rows(f"CREATE SCHEMA {(name := 's' + os.urandom(4).hex())}")
    return name


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def contents(spark, remote):
    return rows(spark, f"SELECT * FROM {remote.relation} ORDER BY 1", *(type for _, type in remote.schema))


def tables(spark, schema):
    return {row[1] for row in spark.session.rows(f"SHOW TABLES IN {schema}") if not row[2]}


def test_files_are_unified_by_name_and_folders_are_columns(spark, tmp_path):
    lake = tmp_path / "a=b" / "the lake é"
    write(lake / "day=2024-01-01/zip=00501/n=1/a.parquet", id=[1], **{"a.`b": ["x"]})
    write(lake / "day=2024-01-02/zip=10001/n=__HIVE_DEFAULT_PARTITION__/a.parquet", id=[2], file=[0.5])
    write(lake / "day=2024-01-02/zip=10001/n=2/_unfinished.parquet", id=[3])
    remote = spark.describe_files(str(lake))
    assert dict(remote.schema) == {
        "id": "BIGINT",
        "a.`b": "VARCHAR",
        "file": "DOUBLE",
        "day": "DATE",
        "zip": "VARCHAR",
        "n": "BIGINT",
    }
    expected = [(1, "x", None, date(2024, 1, 1), "00501", 1), (2, None, 0.5, date(2024, 1, 2), "10001", None)]
    assert (remote.rows, contents(spark, remote)) == (2, expected)
    assert contents(spark, spark.subset(remote, sorted(spark.files(remote))[1:])) == expected[1:]
    assert contents(spark, spark.subset(remote, [])) == []
    assert contents(spark, spark.describe_files(f"{lake}/*/*/*/a.parquet")) == expected


def test_a_run_sees_the_files_that_it_first_listed_and_the_next_sees_which_are_new(spark, later, tmp_path):
    write(tmp_path / "lake/old/a.parquet", n=[1])
    before = spark.describe_files(path := str(tmp_path / "lake"))
    assert later().describe_files(path).version == before.version != ""
    write(tmp_path / "lake/100% new/b.parquet", n=[2])
    assert contents(spark, spark.describe_files(path)) == [(1,)]
    after = (second := later()).describe_files(path)
    new = dict(second.files(after).items() - spark.files(before).items())
    assert after.version != before.version
    assert contents(second, second.subset(after, new)) == [(2,)]
    write(tmp_path / "lake/old/a.parquet", n=[3])
    assert later().describe_files(path).version != after.version


def test_orc_is_read_unless_it_has_dates(spark, tmp_path):
    pyarrow.orc.write_table(pa.table({"n": [1]}), tmp_path / "a.orc")
    assert contents(spark, spark.describe_files(str(tmp_path / "a.orc"))) == [(1,)]
    pyarrow.orc.write_table(pa.table({"d": [[date(1500, 1, 1)]]}), tmp_path / "b.orc")
    with pytest.raises(QueryFailed, match="shift the dates"):
        spark.describe_files(str(tmp_path / "b.orc"))


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({}, "does not exist"),
        ({"a.parquet": {"n": [1]}, "b.parquet": {"n": [2.5]}}, "CANNOT_MERGE"),
        ({"a.parquet": {"n": [1], "N": [2]}}, "COLUMN_ALREADY_EXISTS|two columns"),
        ({"k=1/a.parquet": {"n": [1]}, "b.parquet": {"n": [2]}}, "would skip|CONFLICTING"),
        ({"a.parquet": {"m": pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8()))}}, 'column "m" .* type map'),
        ({"a.csv": {"n": [1]}}, "Parquet and ORC files there, not csv"),
    ],
)
def test_files_that_would_be_misread_are_refused(spark, tmp_path, files, why):
    for name, columns in files.items():
        write(tmp_path / "lake" / name, **columns)
    with pytest.raises(QueryFailed, match=why):
        spark.describe_files(str(tmp_path / "lake"))


def test_a_table_has_a_version_and_a_view_has_none(spark, later, schema):
    run, table = spark.session.rows, f"{schema}.t"
    run(f"CREATE TABLE {table} (s string COLLATE UTF8_LCASE, k string) USING parquet PARTITIONED BY (k)")
    run(f"INSERT INTO {table} VALUES ('a', 'x y/%')")
    run(f"CREATE VIEW {schema}.v AS SELECT * FROM {table}")
    before = spark.describe(f'`{schema}`."T"')
    assert later().describe(table).version == before.version != ""
    run(f"INSERT INTO {table} VALUES ('A', 'z')")
    assert contents(spark, before) == [("a", "x y/%")]
    assert later().describe(table).version not in ("", before.version)
    view = spark.describe(f"{schema}.v")
    assert (view.version, spark.files(view)) == ("", {})
    assert rows(spark, f"SELECT count(DISTINCT s) FROM {view.relation}", "BIGINT") == [(2,)]


def test_a_sample_comes_from_all_over(spark, tmp_path):
    for part in range(20):
        write(tmp_path / f"lake/{part:02}.parquet", n=range(part * 1000, part * 1000 + 1000))
    remote = spark.describe_files(str(tmp_path / "lake"))
    found = [n for (n,) in rows(spark, spark.sample(remote, 500), "BIGINT")]
    assert 19_000 < remote.rows < 21_000
    assert 400 < len(found) < 600 and min(found) < 2000 and max(found) > 17_000


@pytest.mark.parametrize("table", ["nowhere.t", "t; DROP TABLE t", "a..b"])
def test_a_missing_table_is_named(spark, table):
    with pytest.raises(QueryFailed, match=f'^engine "lake": .*{table}'):
        spark.describe(table)


def test_a_target_changes_only_when_published(spark, later, schema):
    table, odd = f"{schema}.out", (("a, `b`", "VARCHAR"), ("é.${x}", "HUGEINT"))
    first = stage(spark, table, NUMBER, "SELECT * FROM range(2)")
    assert (first.rows, spark.target_version(table)) == (2, "")
    assert spark.publish([first]) == [first.version] == [later().target_version(table)]
    old = spark.describe(table)
    second = stage(spark, table, odd, f"SELECT 'x', sum(n) FROM {old.relation}")
    assert contents(spark, old) == [(0,), (1,)]
    assert spark.publish([second]) == [spark.target_version(table)] != [first.version]
    new = spark.describe(table)
    assert ([name for name, _ in new.schema], contents(spark, new)) == ([name for name, _ in odd], [("x", 1)])
    assert contents(spark, old) == [(0,), (1,)]
    stage(spark, table, NUMBER, "SELECT 1")
    spark.close()
    assert tables(spark, schema) == {"out", second.generation}
    spark.drop(table)
    spark.drop(table)
    assert tables(spark, schema) == set()


def test_a_failed_write_leaves_the_target_and_anothers_change_is_seen(spark, schema):
    table = f"{schema}_new.out"
    (version,) = spark.publish([staged := stage(spark, table, NUMBER, "SELECT 1 LIMIT 0")])
    with pytest.raises(QueryFailed, match="DIVIDE_BY_ZERO"):
        stage(spark, table, NUMBER, "SELECT 1 DIV (id - 5) FROM range(9)")
    spark.close()
    assert (spark.target_version(table), len(tables(spark, f"{schema}_new"))) == (version, 2)
    spark.session.rows(f"INSERT INTO {schema}_new.{staged.generation} VALUES (7)")
    assert spark.target_version(table) not in ("", version)


def test_what_a_killed_run_staged_is_finished_or_swept(spark, later, schema):
    killed, table = later(), f"{schema}.out"
    recorded, lost = (stage(killed, table, NUMBER, f"SELECT {n}") for n in (1, 2))
    killed.session.close()
    assert spark.publish([recorded]) == spark.publish([recorded]) == [spark.target_version(table)]
    spark.close()
    assert tables(spark, schema) == {"out", recorded.generation}
    with pytest.raises(QueryFailed, match="are gone"):
        spark.publish([lost])


def test_a_table_that_forerun_did_not_make_is_left_alone(spark, schema):
    table = f"{schema}.theirs"
    staged = [stage(spark, name, NUMBER, "SELECT 1") for name in (f"{schema}.ours", table)]
    spark.session.rows(f"CREATE TABLE {table} (n int) USING parquet")
    for attempt in (
        lambda: spark.publish(staged),
        lambda: stage(spark, table, NUMBER, "SELECT 1"),
        lambda: spark.drop(table),
    ):
        with pytest.raises(QueryFailed, match="forerun did not make it"):
            attempt()
    assert spark.target_version(table) != ""
    spark.close()
    assert tables(spark, schema) == {"theirs"}
