"""Starting, stopping and losing each kind of Spark."""

# ruff: noqa: F811

import fcntl
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import psutil
import pytest
from spark_server import LIGHT, connect_server, engine, free_port, rows, spark_home, spark_url, stage, standalone, stop  # noqa: F401

from forerun.engines.duckdb import connect
from forerun.engines.protocol import EngineError, QueryFailed
from forerun.engines.spark import client

pytestmark = pytest.mark.server

QUICK = {"spark.driver.extraJavaOptions": LIGHT}
SLEEPY = "SELECT count(r) FROM (SELECT reflect('java.lang.Thread', 'sleep', 500L) r FROM range(0, {0}, 1, {0}))"


@pytest.fixture(autouse=True)
def needs_spark():
    spark_home()


def working_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(folder)) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def script(text, *arguments, **options):
    start = "import sys; from pathlib import Path; from forerun.engines.spark.engine import SparkEngine\n"
    call = [sys.executable, "-c", start + text, *map(str, arguments)]
    return subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def test_local_spark_is_quiet_and_private_and_its_tables_outlive_it(tmp_path, monkeypatch, capfd):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    scratch, schema = tmp_path / "scratch é [1]", (("A, b", "TIMESTAMP"), ("é", "BIGINT"))
    options = {"spark.sql.warehouse.dir": str(tmp_path / "the tables"), "spark.hadoop.my.secret": "hunter2", **QUICK}
    with closing(engine("local[2]", scratch, options)) as spark:
        assert not scratch.exists()
        sent = spark.send("SELECT NULL, 1", ["TIMESTAMP", "BIGINT"], connect())
        spark.publish([stage(spark, "mart.out", schema[1:], "SELECT 0")])
        (version,) = spark.publish([stage(spark, "mart.out", schema, f"SELECT * FROM {sent}")])
        (java,) = (process for process in working_in(scratch) if process.name() == "java")
        assert "hunter2" not in str(java.cmdline())
        listening = {each.laddr.ip for each in java.net_connections() if each.status == psutil.CONN_LISTEN}
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1"}
        spark.close()
        assert (working_in(scratch), os.listdir(scratch), os.listdir(here)) == ([], ["spark.log"], [])

        with (tmp_path / "the tables" / "_catalog.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with pytest.raises(EngineError, match="another run is using the tables"):
                spark.target_version("mart.out")
        assert spark.target_version("mart.out") == version
        stored = spark.describe("mart.out")
        assert stored.schema == schema
        assert rows(spark, f"SELECT * FROM {stored.relation}", "TIMESTAMP", "BIGINT") == [(None, 1)]
        (java,) = (process for process in working_in(scratch) if process.name() == "java")
        threading.Timer(1, java.kill).start()
        with pytest.raises(EngineError, match="driver has died"):
            rows(spark, SLEEPY.format(100), "BIGINT")
    assert capfd.readouterr() == ("", "")


def test_the_driver_dies_with_a_killed_run(tmp_path):
    opening = f"spark = SparkEngine('lake', 'local[1]', 'UTC', {QUICK}, Path(sys.argv[1]))"
    text = f"{opening}\nwith spark.session.working(): print(flush=True); input()"
    with script(text, tmp_path, stdin=subprocess.PIPE) as run:
        run.stdout.readline()
        started = working_in(tmp_path)
        run.send_signal(signal.SIGKILL)
        assert run.stderr.read() == ""
    deadline = time.monotonic() + 10
    while working_in(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert started and not working_in(tmp_path)
    (left,) = tmp_path.glob("run-*")
    engine("local", tmp_path).session.folder()
    assert not left.exists()


@pytest.mark.slow
def test_a_programs_own_session_is_used_and_left_as_it_was(tmp_path):
    text = """
import duckdb
from pyspark.sql import SparkSession
theirs = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False).getOrCreate()
theirs.conf.set("spark.sql.ansi.enabled", False)
theirs.sql("CREATE VIEW mine AS SELECT 7 AS n")
before, duck = theirs.conf.getAll, duckdb.connect()
spark = SparkEngine("lake", "local[2]", "Asia/Tokyo", {"spark.driver.memory": "1g"}, Path("scratch"))
sent = spark.send("SELECT 1", ["INTEGER"], duck)
kept, _ = spark.keep(f"SELECT n + c0 FROM {spark.describe('mine').relation}, {sent}", ["INTEGER"])
with spark.fetch(f"SELECT * FROM {kept}", ["INTEGER"], duck) as select:
    assert duck.execute(select).fetchall() == [(8,)]
try:
    spark.keep("SELECT 1 DIV id FROM range(1)", ["BIGINT"])
except Exception as error:
    print(error)
spark.close()
assert theirs.conf.getAll == before and theirs.table("mine").first().n == 7
assert SparkSession.getActiveSession()._jsparkSession.equals(theirs._jsparkSession)
assert SparkSession.builder.getOrCreate() is theirs
assert not list(Path("scratch").iterdir())
theirs.stop()
"""
    run = script(text, cwd=tmp_path, env={**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SUBMIT_OPTS": LIGHT})
    out, errors = run.communicate(timeout=120)
    assert run.returncode == 0, errors
    assert out.startswith('engine "lake": [DIVIDE_BY_ZERO]') and out.count("\n") == 1


@pytest.mark.slow
def test_a_cluster_outlasts_a_lost_worker_and_says_when_none_is_left(tmp_path, capfd):
    options = {
        "spark.driver.maxResultSize": "1m",
        "spark.executor.memory": "512m",
        "spark.executor.extraJavaOptions": LIGHT,
        "spark.sql.catalogImplementation": "in-memory",
        "spark.sql.shuffle.partitions": "2",
        **QUICK,
    }
    with standalone(tmp_path) as cluster, closing(engine(cluster.url, tmp_path / "scratch", options)) as spark:
        _, first, second = cluster.processes
        large = rows(spark, "SELECT id, md5(string(id)) FROM range(0, 60000, 1, 3)", "BIGINT", "VARCHAR")
        assert [row[0] for row in large] == list(range(60000))
        sent = spark.send("FROM range(100)", ["BIGINT"], connect())
        staged = stage(spark, "total", (("n", "BIGINT"),), f"SELECT sum(c0) FROM {sent}")
        spark.publish([staged])
        with spark.session.working() as session:
            there = session.range(1).mapInArrow(lambda batches: __import__("forerun") and batches, "id long")
            assert there.count() == 1, "the executors' Python has forerun"

        threading.Timer(1, stop, [first]).start()
        assert rows(spark, SLEEPY.format(6), "BIGINT") == [(6,)]
        assert rows(spark, "SELECT * FROM total", "BIGINT") == [(4950,)]

        spark.session.patience = 1
        threading.Timer(1, stop, [second]).start()
        with pytest.raises(EngineError, match=r'^engine "lake": the cluster gave it no executor'):
            stage(spark, "total", (("n", "BIGINT"),), SLEEPY.format(100))
        assert spark.session.rows("SHOW VIEWS LIKE 'total'")
    assert working_in(tmp_path / "scratch") == []
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("url", "why"),
    [
        ("sc://127.0.0.1:{}/;token=hunter2", "cannot reach the Spark Connect server at 127.0.0.1"),
        ("spark://127.0.0.1:{}", "cannot reach the Spark master at 127.0.0.1"),
        ("sc://127.0.0.1:hunter2", "no valid host and port"),
        ("sc://me:hunter2@127.0.0.1:{}", "not one of Spark's"),
        ("local[0]", "not one of Spark's"),
    ],
)
def test_a_url_that_leads_nowhere_is_reported_without_its_secret(tmp_path, url, why):
    with closing(engine(url.format(free_port()), tmp_path)) as spark, pytest.raises(EngineError, match=why) as failure:
        spark.describe("t")
    assert "hunter2" not in str(failure.value)


def test_a_secret_that_spark_repeats_is_hidden(spark_url, tmp_path):
    spark = engine(spark_url, tmp_path, {"fs.s3a.secret.key": "hunter2"})
    with closing(spark), pytest.raises(QueryFailed, match=r"\*\*\*") as failure:
        rows(spark, "SELECT raise_error('wrong key hunter2')", "INTEGER")
    assert "hunter2" not in str(failure.value)


def test_a_server_that_wants_a_token_refuses_another_and_one_that_dies_is_reported(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("SPARK_CONNECT_AUTHENTICATE_TOKEN", "right")
        server, url = connect_server(tmp_path / "server")
    url = url.replace("127.0.0.1", "localhost")
    try:
        with pytest.raises(EngineError, match=r"(?i)token") as failure:
            engine(f"{url}/;token=hunter2", tmp_path).describe("t")
        assert "hunter2" not in str(failure.value)
        with closing(engine(f"{url}/;token=right", tmp_path)) as spark:
            spark.session.rows("SET x = 1")
            stop(server)
            with pytest.raises(EngineError, match=r'^engine "lake": lost the connection') as failure:
                spark.describe("t")
            assert "\n" not in str(failure.value)
    finally:
        stop(server)


def test_a_setting_that_spark_refuses_is_named(spark_url, tmp_path):
    with pytest.raises(EngineError, match=r"spark\.sql\.shuffle\.partitions"):
        engine(spark_url, tmp_path, {"spark.sql.shuffle.partitions": "many"}).describe("t")
    with pytest.raises(EngineError, match=r"did not start: .*heap size.*lots"):
        engine("local", tmp_path, {"spark.driver.memory": "lots"}).describe("t")
    assert os.listdir(tmp_path) == ["spark.log"]


def test_missing_java_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(EngineError, match="Spark needs Java"):
        engine("local[1]", tmp_path).describe("t")


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    client.load.cache_clear()
    monkeypatch.setitem(sys.modules, "pyspark.sql.connect.session", None)
    with pytest.raises(EngineError, match=r'pip install "\.\[spark\]"'):
        engine("local[1]", tmp_path).describe("t")
