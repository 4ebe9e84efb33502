"""The commands, Python steps and accidents, with sources and targets on a real PostgreSQL server."""

import subprocess
import sys

import pytest
from postgres_server import PASSWORD
from postgres_shop import shop  # noqa: F401

import forerun as fr
from forerun.engines.postgres.engine import PostgresEngine
from forerun.run.options import Options
from forerun.run.runner import run

pytestmark = pytest.mark.server

TABLES = """
CREATE TABLE debits AS SELECT i AS id, 10 AS amount FROM generate_series(1, 5) AS i;
CREATE TABLE credits AS TABLE debits;
"""
TOML = """
engines.shop = { type = "postgres", url = "${SHOP_URL}" }
sources.debits = { engine = "shop", table = "debits" }
sources.credits = { engine = "shop", table = "credits" }
"""
TARGET = 'steps.balance.to = { engine = "shop", table = "mart.balance" }\n'
BALANCE = "select (select sum(amount) from debits) as debit, (select sum(amount) from credits) as credit"
TRANSFER = "BEGIN; INSERT INTO debits VALUES (9, 1); INSERT INTO credits VALUES (9, 1); COMMIT"
KILLED = """
import os, sys, forerun
from forerun.engines.postgres.engine import PostgresEngine
from forerun.run.options import Options
from forerun.run.runner import run
publish = PostgresEngine.publish
def dying(engine, staged):
    if sys.argv[2] == "after":
        publish(engine, staged)
    os._exit(9)
PostgresEngine.publish = dying
forerun.Project(sys.argv[1]).run(incremental=True)
"""


@pytest.fixture
def db(shop, folder, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SHOP_URL", shop.url)
    shop.sql(TABLES)
    folder.toml(TOML + TARGET).steps(balance=BALANCE)
    return shop


def after_each(monkeypatch, method, action):
    original = getattr(PostgresEngine, method)

    def acting(*arguments):
        result = original(*arguments)
        action()
        return result

    monkeypatch.setattr(PostgresEngine, method, acting)


@pytest.mark.parametrize("engine", [None, "duckdb", "shop"])
def test_two_sources_are_read_in_one_snapshot_and_a_commit_meanwhile_is_seen_next_time(folder, db, monkeypatch, engine):
    with monkeypatch.context() as patch:
        after_each(patch, "describe", lambda: db.sql(TRANSFER))
        folder.run(engine=engine)
    assert db.sql("TABLE mart.balance") == ["50|50"]
    assert list(folder.run(engine=engine)) == ["balance"]
    assert db.sql("TABLE mart.balance") == ["52|52"]
    assert folder.run() == {}


@pytest.mark.parametrize("method", ["describe", "target_version", "stage"])
def test_a_lost_connection_leaves_the_target_whole_and_the_next_run_mends_it(folder, db, monkeypatch, method):
    folder.run()
    db.sql(TRANSFER)
    own = f"datname = '{db.name}' AND application_name = 'forerun'"
    with monkeypatch.context() as patch:
        after_each(
            patch, method, lambda: db.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {own}")
        )
        text = folder.refusal(status=1)
    assert ('engine "shop"' in text, "connection" in text, PASSWORD in text) == (True, True, False)
    assert db.sql("TABLE mart.balance") == ["50|50"]
    assert list(folder.run()) == ["balance"]
    assert db.sql("TABLE mart.balance") == ["51|51"]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_run_killed_around_the_publication_is_finished_by_the_next(folder, db, moment):
    folder.steps(balance="select region, sum(amount) as total from lines group by all")
    folder.write("data/lines/1.csv", "region,amount\nnorth,1\nsouth,2\n")
    folder.run(incremental=True)
    folder.write("data/lines/2.csv", "region,amount\nnorth,5\n")
    assert subprocess.run([sys.executable, "-c", KILLED, folder.root, moment], timeout=60).returncode == 9
    assert db.sql("TABLE mart.balance ORDER BY 1") == ["north|1" if moment == "before" else "north|6", "south|2"]
    assert "did not finish" in folder.project.status().outputs[0].reason
    folder.write("data/lines/3.csv", "region,amount\nsouth,5\n")
    folder.run(incremental=True)
    assert db.sql("TABLE mart.balance ORDER BY 1") == ["north|6", "south|7"]
    assert folder.run() == {}


def test_a_target_that_missed_a_change_is_written_whole(folder, db):
    folder.steps(balance="select region, sum(amount) as total from lines group by all")
    for number, toml in enumerate([TOML + TARGET, TOML, TOML + TARGET]):
        folder.write(f"data/lines/{number}.csv", f"region,amount\nr{number},1\n")
        folder.toml(toml).run(incremental=True)
    assert db.sql("TABLE mart.balance ORDER BY 1") == ["r0|1", "r1|1", "r2|1"]


def test_the_other_commands_know_remote_sources_and_targets(folder, db, tmp_path):
    assert folder.json("check")["sources"] == 3
    folder.cli("run", "--warehouse", str(tmp_path / "trial.duckdb"))
    assert db.sql("SELECT to_regclass('mart.balance') IS NULL") == ["t"]
    folder.run()
    assert "debits.amount" in folder.cli("lineage", "--column", "balance.debit").stdout
    assert folder.json("query", "--sql", "select count(*) from debits, balance")["rows"] == [[5]]
    assert not folder.project.status().outputs[0].stale
    assert folder.project.verify().ok
    db.sql("UPDATE mart.balance SET debit = 0")
    assert "mart.balance on shop was changed" in folder.cli("verify", status=1).stdout
    db.sql(TRANSFER)
    assert folder.project.status().outputs[0].reason == "source credits, source debits changed"
    assert folder.json("query", "--sql", "from balance")["rows"] == [[51, 51]]
    (folder.root / "steps/balance.sql").unlink()
    assert folder.toml(TOML).steps(other="select 1").project.prune().dropped == ["main.balance"]
    assert db.sql("TABLE mart.balance") == ["0|50"]


def test_a_server_that_is_down_holds_back_only_the_workflows_that_need_it(folder, db, monkeypatch):
    folder.toml(TOML + TARGET + 'workflows = { a.outputs = ["balance"], b.outputs = ["local"] }')
    folder.steps(local="select region, sum(amount) from orders group by all").run()
    monkeypatch.setenv("SHOP_URL", db.url.replace(PASSWORD, "mis-typed"))
    report = folder.json("run", "--full", status=1)
    assert ([output["how"] for output in report["outputs"]], report["fallbacks"]) == (["failed", "full"], [])
    assert "shop" in folder.project.status().outputs[0].reason
    monkeypatch.delenv("SHOP_URL")
    assert folder.run(workflow=["b"], full=True) == {"b.local": "--full was given"}


def test_python_steps_read_remote_sources(folder, db):
    code = """
import pandas as pd, forerun as fr
@fr.function
def twice(n: int) -> int:
    return 2 * n
@fr.operator(partition_by=["id"])
def marked(debits: pd.DataFrame) -> pd.DataFrame:
    return debits.assign(mark=debits.amount + debits.id)
@fr.step
def gram(credits: fr.Table) -> fr.Table:
    x = credits.to_matrix(["id", "amount"])
    return (x.T @ x).to_table()
"""
    folder.write("steps/code.py", code)
    folder.steps(balance="select sum(twice(mark)) as total from marked join credits using (id) where id > 1")
    for engine in (None, "shop"):
        folder.run(full=True, engine=engine)
        assert (db.sql("TABLE mart.balance"), folder.rows("gram")[1]) == (["108"], ("id", 55, 150))
    db.sql(TRANSFER)
    folder.run(incremental=True)
    assert db.sql("TABLE mart.balance") == ["128"]
    assert folder.project.verify().ok


@pytest.mark.parametrize("log", ["", ', key = ["id"], order_by = "version"'], ids=["table", "change log"])
@pytest.mark.parametrize("rows", [0, 1])
def test_declared_columns_and_odd_types_arrive_unchanged(folder, db, log, rows):
    values = {
        "id": ("1", "INTEGER", "1"),
        "version": ("1::int8", "BIGINT", "1"),
        "span": ("interval '1 mon -2 days 0.000003 s'", "INTERVAL", "1 month -2 days 00:00:00.000003"),
        "spans": ("ARRAY[interval '0.000003 s']", "INTERVAL[]", "['00:00:00.000003']"),
        "zip": ("501", "VARCHAR", "501"),
        "price": ("1.25::numeric", "DECIMAL(9,2)", "1.25"),
        "ratio": ("0.5::numeric", "DOUBLE", "0.5"),
        "small": ("7::numeric", "INTEGER", "7"),
        "day": ("'infinity'::date", "DATE", "infinity"),
        "code": ("'00000000-0000-0000-0000-00000000000a'::uuid", "UUID", "00000000-0000-0000-0000-00000000000a"),
    }
    db.sql(f"CREATE TABLE odd AS SELECT {', '.join(f'{v[0]} AS {name}' for name, v in values.items())} LIMIT {rows}")
    declared = 'columns = { zip = "text", Price = "numeric(9, 2)", ratio = "double", small = "int" }'
    folder.toml(TOML + f'sources.odd = {{ engine = "shop", table = "odd", {declared}{log} }}').steps(copied="from odd")
    folder.run()
    assert folder.contents("copied")[0] == [(name, type) for name, (_, type, _) in values.items()]
    assert folder.sql("SELECT COLUMNS(*)::VARCHAR FROM copied") == [tuple(text for *_, text in values.values())] * rows


@pytest.mark.parametrize("engine", [None, "shop"])
def test_an_early_run_leaves_the_target_alone_and_a_failed_check_does_too(folder, db, engine):
    checks = 'steps.balance.checks = [{ holds = "doubled(debit::bigint) < 200" }]\n'
    folder.toml(TOML + TARGET + checks)
    folder.write("steps/code.py", "import forerun as fr\n@fr.function\ndef doubled(n: int) -> int: return 2 * n\n")
    folder.project.run(engine=engine)
    db.sql(TRANSFER)
    assert not run(folder.root, Options(early=True, engine=engine)).errors
    assert db.sql("TABLE mart.balance") == ["50|50"]
    assert folder.project.run(engine=engine).fallbacks == []
    assert db.sql("TABLE mart.balance") == ["51|51"]
    db.sql("INSERT INTO debits VALUES (10, 100)")
    with pytest.raises(fr.RunFailed, match="doubled"):
        folder.project.run(engine=engine)
    assert db.sql("TABLE mart.balance") == ["51|51"]
