"""Describing, sampling and fetching, all in one snapshot."""

import subprocess
import sys
import threading
import time

import duckdb
import pytest
from postgres_server import Server, psql
from postgres_shop import shop as shop

from forerun.engines.postgres import engine as engine_module
from forerun.engines.postgres.tables import Rewritten
from forerun.engines.protocol import EngineError, QueryFailed

pytestmark = pytest.mark.server

ONE = ["INTEGER"]


def version(shop, table, url=None):
    engine = shop.engine(url)
    try:
        return engine.describe(table).version
    finally:
        engine.close()


def test_names_are_read_as_in_sql(shop):
    shop.sql(
        '''CREATE SCHEMA "a.b"; CREATE TABLE "a.b"."it's ""x""; --" AS SELECT 1 "{0} ""ü""", 'a'::char(2) "select";
        CREATE TABLE sales AS SELECT 2 n; CREATE TABLE "Costs" (n int); CREATE TABLE twins (a int, "A" int);
        CREATE TABLE bare (); CREATE MATERIALIZED VIEW unfilled AS SELECT 1 WITH NO DATA'''
    )
    engine, odd = shop.engine(), '''"a.b"."it's ""x""; --"'''
    assert engine.describe(odd).schema == (('{0} "ü"', "INTEGER"), ("select", "VARCHAR"))
    assert shop.read(engine, odd) == [(1, "a")]
    assert shop.read(engine, "SALES") == shop.read(engine, 'public."sales"') == [(2,)]
    for table, complaint in [
        ("Costs", '(?s)engine "shop" has no table or view named Costs.*did you mean ""Costs""'),
        ("nowhere.sales", "no table or view"),
        ("sales; DROP TABLE sales", "not the name of a table"),
        ("", "not the name of a table"),
        ("twins", "but for their case"),
        ("bare", "no columns"),
        ("unfilled", "has not been populated"),
    ]:
        with pytest.raises(EngineError, match=complaint):
            engine.describe(table)


def test_estimates_and_samples_need_no_statistics(shop):
    shop.sql(
        """CREATE TABLE big (n int, note text) PARTITION BY RANGE (n); CREATE TABLE small AS SELECT 1 n;
        CREATE TABLE low PARTITION OF big FOR VALUES FROM (0) TO (50000); CREATE TABLE high PARTITION OF big DEFAULT;
        INSERT INTO big SELECT n, repeat('x', 100) FROM generate_series(1, 100000) n; CREATE VIEW seen AS TABLE big"""
    )
    engine = shop.engine()
    assert engine.describe("small").rows == 1
    assert 80_000 < engine.describe("big").rows < 120_000
    numbers = [n for n, _ in shop.fetch(engine, engine.sample(engine.describe("big"), 500), [*ONE, "VARCHAR"])]
    assert 350 < len(numbers) < 650
    assert len({n // 10_000 for n in numbers}) >= 10
    assert len(shop.fetch(engine, engine.sample(engine.describe("seen"), 500), [*ONE, "VARCHAR"])) == 500


def test_an_index_serves_a_filter_through_the_casts(shop):
    shop.sql(
        """CREATE DOMAIN id int;
        CREATE TABLE t (n id UNIQUE, code varchar(9) UNIQUE, price numeric(9,2) UNIQUE, j json);
        INSERT INTO t SELECT n, n, n FROM generate_series(1, 2000) n; ANALYZE t"""
    )
    relation = shop.engine().describe("t").relation
    for condition in ("n = 5", "code = '5'::text", "price = 5.00"):
        assert "Index Scan" in shop.sql(f"EXPLAIN SELECT * FROM {relation} t WHERE {condition}")[0]


def test_a_version_is_the_same_only_while_the_rows_are(shop):
    shop.sql(
        """CREATE TABLE t (n int); CREATE VIEW v AS TABLE t; CREATE UNLOGGED TABLE u (n int);
        CREATE TABLE guarded (n int); ALTER TABLE guarded ENABLE ROW LEVEL SECURITY"""
    )
    late = shop.begin("INSERT INTO t VALUES (1)")
    shop.sql("INSERT INTO t VALUES (2)")
    before, engine = version(shop, "t"), shop.engine()
    assert [engine.describe(table).version for table in ("v", "u", "guarded")] == ["", "", ""]
    shop.fetch(engine, f"SELECT * FROM {engine.send('SELECT 1', ONE, shop.duck)} t", ONE)
    engine.close()
    assert before and version(shop, "t") == before
    late("COMMIT")
    assert version(shop, "t") not in ("", before)


def test_one_snapshot_outlasts_failures_and_abandoned_results(shop):
    shop.sql("CREATE TABLE a AS SELECT 1 n; CREATE TABLE b AS SELECT 1 n")
    engine = shop.engine()
    assert shop.read(engine, "a") == [(1,)]
    kept, _ = engine.keep("SELECT 7", ONE)
    shop.sql("UPDATE a SET n = 2; UPDATE b SET n = 2")
    for select, cause in [
        ("SELECT nothing FROM a", 'column "nothing" does not exist'),
        ("SELECT 1 / (400000 - n) FROM generate_series(1, 400000) n", "division by zero"),
    ]:
        with pytest.raises(QueryFailed, match=f'^engine "shop" failed: {cause}$'):
            shop.fetch(engine, select, ONE)
    endless = "SELECT generate_series(1, 2000000000)"
    with engine.fetch(endless, ONE, shop.duck) as rows:
        assert shop.duck.execute(f"{rows} LIMIT 1").fetchall() == [(1,)]
    with pytest.raises(duckdb.BinderException), engine.fetch(endless, ONE, shop.duck) as rows:
        shop.duck.execute(f"SELECT nothing FROM ({rows})")
    assert shop.read(engine, "a") == shop.read(engine, "b") == [(1,)]
    assert shop.fetch(engine, f"TABLE {kept}", ONE) == [(7,)]


def test_two_results_can_be_open_at_once(shop):
    engine = shop.engine()
    with engine.fetch("SELECT 1", ONE, shop.duck) as one, engine.fetch("SELECT 2", ONE, shop.duck) as two:
        sent = engine.send(f"{one} UNION ALL {two}", ONE, shop.duck)
        assert sorted(shop.fetch(engine, f"SELECT * FROM {sent} t", ONE)) == [(1,), (2,)]
    assert shop.duck.execute("SHOW TABLES").fetchall() == []


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("TRUNCATE b; INSERT INTO b VALUES (1)", "b"),
        ("ALTER TABLE b ALTER n TYPE bigint", "b"),
        ("DROP TABLE b; CREATE TABLE b AS SELECT 1 n", "b"),
        ("TRUNCATE part; INSERT INTO part VALUES (1)", "seen"),
        ("DROP TABLE part", "whole"),
    ],
)
def test_a_table_rewritten_since_the_snapshot_is_not_taken_for_empty(shop, change, table):
    shop.sql(
        """CREATE TABLE a (n int); CREATE TABLE b AS SELECT 1 n; CREATE TABLE whole (n int) PARTITION BY LIST (n);
        CREATE TABLE part PARTITION OF whole DEFAULT; CREATE VIEW seen AS TABLE whole"""
    )
    started, waiting = shop.engine(), shop.engine()
    started.describe("a")
    assert waiting.can_keep
    shop.sql(change)
    with pytest.raises(Rewritten, match="run again"):
        started.describe(table)
    assert shop.read(started, "a") == []
    assert shop.read(waiting, table) == [(1,)] * (table != "whole")


@pytest.mark.parametrize(
    "limit",
    ["REVOKE TEMP ON DATABASE {database} FROM PUBLIC", "ALTER USER {{0}} SET default_transaction_read_only = on"],
)
def test_a_read_only_account_is_enough(shop, monkeypatch, tmp_path, limit):
    monkeypatch.setattr(engine_module, "_ALWAYS_INLINED_ROWS", 1)
    shop.sql("CREATE TABLE t AS SELECT generate_series(1, 9) n")
    engine = shop.engine(shop.account(f"GRANT SELECT ON t TO {{0}}; {limit.format(database=shop.name)}"))
    remote = engine.describe("t")
    assert remote.version and not engine.can_keep and engine.mirror("t", tmp_path, shop.duck)
    sent = engine.send("SELECT range::INT FROM range(3)", ONE, shop.duck)
    assert shop.fetch(engine, f"SELECT count(*) FROM t JOIN {sent} s ON n = c0", ["BIGINT"]) == [(2,)]
    with pytest.raises(QueryFailed, match="read-only"):
        engine.send(f"SELECT range::INT FROM range({engine.most_sent_rows + 1})", ONE, shop.duck)
    with pytest.raises(QueryFailed, match="read-only"):
        engine.keep("SELECT 1", ONE)
    with pytest.raises(EngineError, match="read-only"):
        engine.stage("out", (("n", "INTEGER"),), "SELECT 1", shop.duck)


def test_a_standby_is_enough_and_hides_no_late_commit(shop, tmp_path):
    shop.sql("CREATE TABLE t (n int)")
    standby = Server(standby_of=shop.server)
    url = f"{standby.url.rpartition('/')[0]}/{shop.name}"

    def seen(rows):
        deadline = time.monotonic() + 20
        while psql(url, "SELECT count(*) FROM t") != [str(rows)]:
            assert time.monotonic() < deadline
        engine = shop.engine(url)
        assert not engine.can_keep and len(shop.read(engine, "t")) == rows
        return engine.describe("t").version, engine.mirror("t", tmp_path, shop.duck)

    try:
        late = shop.begin("INSERT INTO t VALUES (1)")
        shop.sql("INSERT INTO t VALUES (2)")
        unsure, first = seen(1)
        late("COMMIT")
        sure, second = seen(2)
        assert not unsure and sure and set(first) < set(second)
    finally:
        standby.remove()


def test_another_thread_can_interrupt(shop):
    engine = shop.engine()
    engine.interrupt()
    stopper = threading.Thread(target=lambda: (shop.await_backends("wait_event = 'PgSleep'", 1), engine.interrupt()))
    stopper.start()
    with pytest.raises(QueryFailed, match="canceling"):
        shop.fetch(engine, "SELECT 1 FROM pg_sleep(30)", ONE)
    stopper.join()
    assert shop.fetch(engine, "SELECT 1", ONE) == [(1,)]


def test_no_heavy_package_is_imported(shop, tmp_path):
    script = """if True:
        import sys, pathlib, duckdb
        from forerun.engines.postgres.engine import PostgresEngine
        engine, duck = PostgresEngine("shop", input(), "UTC"), duckdb.connect()
        engine.publish([engine.stage("t", (("n", "BIGINT"),), "FROM range(9)", duck)])
        engine.close()
        engine = PostgresEngine("shop", input(), "UTC")
        engine.mirror("t", pathlib.Path(input()), duck)
        engine.send("FROM range(20000)", ["BIGINT"], duck)
        assert not {"pandas", "pyarrow", "numpy"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], input=f"{shop.url}\n{shop.url}\n{tmp_path}", text=True, check=True)
