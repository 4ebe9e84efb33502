"""Whole projects with sources, work, targets and state on a real Spark server."""

import os

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from spark_server import rows, spark, spark_url  # noqa: F401

import forerun as fr
from forerun.engines.spark.engine import SparkEngine
from forerun.run.options import Options
from forerun.run.runner import run

pytestmark = pytest.mark.server


@pytest.fixture
def lake(folder, spark_url, tmp_path):  # noqa: F811
    """Writes files that only the engine is told about. Gives the name of a free table."""
    (events := tmp_path / "events").mkdir()

    def land(name, start):
        select = f"select i as id, 'k' || i % 3 as kind, i % 10 as size from range({start}, {start + 1000}) t(i)"
        duckdb.sql(select).write_parquet(str(events / name))

    land.table, land.folder = f"totals_{os.urandom(4).hex()}", events
    land.toml = (
        f'[engines.lake]\ntype = "spark"\nurl = "{spark_url}"\n[sources.events]\nengine = "lake"\npath = "{events}"\n'
    )
    land("1.parquet", 0)
    return land


def test_what_starts_and_ends_on_the_cluster_stays_there_with_its_state(folder, lake, spark, monkeypatch):  # noqa: F811
    folder.toml(lake.toml + f'[steps.totals]\nto = {{ engine = "lake", table = "{lake.table}" }}')
    folder.steps(totals="select kind, count(*) as n, avg(size) as size from events group by all")
    monkeypatch.setattr(SparkEngine, "send", lambda *_: pytest.fail("rows were sent"))

    def there():
        return sorted(rows(spark, f"SELECT kind, n FROM {lake.table}", "VARCHAR", "BIGINT"))

    folder.run(incremental=True)
    assert there() == [("k0", 334), ("k1", 333), ("k2", 333)]
    assert folder.run() == {}
    lake("2.parquet", 1000)
    assert "move" not in [node.operator for node in folder.project.explain(incremental=True).delta.nodes]
    report = folder.project.run(incremental=True)
    assert (report.outputs[0].how, report.outputs[0].rows, report.fallbacks) == ("incremental", 3, [])
    assert there() == [("k0", 667), ("k1", 667), ("k2", 666)]
    assert folder.sql("SELECT table_name FROM duckdb_tables()") == [("ledger",)]
    assert len(folder.project.status().states) == 1
    assert sorted(folder.project.query("select kind, n from totals").to_list()) == there()
    assert folder.project.verify().ok
    (step := folder.root / "steps/totals.sql").rename(step.with_stem("renamed"))
    assert folder.toml(lake.toml).project.prune().dropped == ["main.totals"]
    assert (folder.project.status().states, len(there())) == ([], 3)


def test_an_output_comes_home_when_it_loses_its_target(folder, lake):
    folder.toml(lake.toml + f'[steps.few]\nto = {{ engine = "lake", table = "{lake.table}" }}')
    folder.steps(few="select id from events where id < 3").run()
    assert "no longer goes to" in folder.toml(lake.toml).run()["few"]
    assert len(folder.rows("few")) == 3


def test_local_and_cluster_data_meet_and_a_target_gets_the_result(folder, lake, spark):  # noqa: F811
    folder.toml(lake.toml + f'[steps.joined]\nto = {{ engine = "lake", table = "{lake.table}" }}')
    folder.steps(joined="select region, sum(size) as size from orders join events using (id) group by all")
    folder.run()
    assert folder.rows("joined") == [("north", 4), ("south", 2)]
    assert sorted(rows(spark, f"SELECT * FROM {lake.table}", "VARCHAR", "HUGEINT")) == folder.rows("joined")


def test_an_output_on_the_cluster_is_checked_and_is_not_published_early(folder, lake, spark):  # noqa: F811
    target = f'[steps.few]\nto = {{ engine = "lake", table = "{lake.table}" }}\nchecks = [{{ unique = ["id"] }}]'
    folder.toml(lake.toml + target).steps(few="select id from events where id % 1000 = 0").run()
    lake("2.parquet", 1000)
    assert not run(folder.root, Options(early=True)).errors
    assert rows(spark, f"SELECT id FROM {lake.table}", "BIGINT") == [(0,)]
    assert folder.project.run().fallbacks == []
    lake("3.parquet", 1000)
    with pytest.raises(fr.RunFailed, match="unique"):
        folder.project.run()
    assert sorted(rows(spark, f"SELECT id FROM {lake.table}", "BIGINT")) == [(0,), (1000,)]


def test_a_file_that_is_written_again_advances_no_history(folder, lake):
    folder.toml(lake.toml + '[steps.tops]\ninitial = "select 0::bigint as id limit 0"')
    folder.steps(tops="from previous.tops union all select max(id) from events").run()
    for start in (0, 5):
        lake("1.parquet", start)
        folder.run()
    assert folder.rows("tops") == [(999,), (1004,)]


def test_a_declared_type_rounds_no_value(folder, lake):
    duckdb.sql("select 1.50 as price, '7' as code").write_parquet(str(lake.folder / "1.parquet"))
    folder.steps(out="select price, code from events")
    folder.toml(lake.toml + 'columns = { price = "decimal(4, 1)", code = "integer" }').run(engine="lake")
    assert folder.sql("select price::varchar, code from out") == [("1.5", 7)]
    assert folder.run() == {}
    folder.toml(lake.toml + 'columns = { price = "integer" }')
    assert 'column "price" of source events does not fit' in folder.refusal("--engine", "lake", status=1)
    assert 'no column named "prize"' in folder.toml(lake.toml + 'columns = { prize = "integer" }').refusal()


def test_a_nan_counts_though_the_bounds_in_a_footer_leave_it_out(folder, lake):
    pq.write_table(pa.table({"x": [1.0, float("nan"), 2.0]}), lake.folder / "1.parquet")
    folder.toml(lake.toml).steps(out="select count(*) from events where x > 9").run(engine="lake")
    assert folder.rows("out") == [(1,)]
