"""Whole projects with sources, work and targets on a real PostgreSQL server."""

import pytest
from postgres_server import PASSWORD, psql
from postgres_shop import shop  # noqa: F401

pytestmark = pytest.mark.server

SALES = """
CREATE TABLE sales AS SELECT i AS id, i % 5000 AS customer, 'r' || i % 4 AS region, (i % 97)::numeric(9,2) AS amount
FROM generate_series(1, {}) AS i; ANALYZE sales;
"""
TOML = """
[engines.shop]
type = "postgres"
url = "${SHOP_URL}"
[sources.sales]
engine = "shop"
table = "public.sales"
"""


@pytest.fixture
def db(shop, folder, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SHOP_URL", shop.url)
    shop.sql(SALES.format(200_000))
    folder.toml(TOML)
    return shop


def moved(folder, **options):
    """The rows that each statement on the server gave."""
    fragments = folder.project.explain(analyze=True, **options).fragments
    return [fragment.actual_rows for fragment in fragments if fragment.engine == "shop"]


def test_a_selective_aggregate_runs_on_the_server_and_only_its_result_moves(folder, db):
    folder.steps(totals="select region, sum(amount) as total from sales where customer < 50 group by all order by 1")
    assert list(folder.run()) == ["totals"]
    assert folder.project.verify().ok
    assert moved(folder) == [4]
    assert moved(folder, engine="duckdb") == [200_000]
    text = folder.cli("explain").stdout
    assert "on shop" in text
    assert "Next best: with the tables copied out first" in text
    assert "on shop" in folder.cli("explain", "--format", "svg").stdout


@pytest.mark.parametrize("is_read_only", [False, True])
def test_a_small_file_or_its_keys_go_to_the_large_table(folder, db, monkeypatch, is_read_only):
    if is_read_only:
        grants = "GRANT SELECT ON sales TO {0}; ALTER USER {0} SET default_transaction_read_only = on"
        monkeypatch.setenv("SHOP_URL", db.account(grants))
    folder.write("data/chosen.csv", "customer,note\n7,it's\n8,ü\n8,\n,none\n")
    folder.steps(
        whole="select note, sum(amount) as total from sales join chosen using (customer) group by all",
        keys="select id, regexp_replace(note, 'x', region) as note from sales join chosen using (customer)",
        outer="select note, id from chosen left join sales using (customer)",
    )
    folder.run()
    assert folder.project.verify().ok
    assert max(moved(folder)) < 5000


def test_a_changed_table_is_never_taken_for_unchanged(folder, db):
    folder.steps(total="select sum(amount) as total from sales", other="from orders")
    folder.run()
    assert folder.run() == {}
    db.sql("UPDATE sales SET amount = amount + 1 WHERE id = 5")
    assert folder.run()["total"].startswith("source sales changed")
    assert folder.project.verify().ok
    db.sql("DELETE FROM sales WHERE id > 10; ANALYZE sales")
    folder.run()
    db.sql("CREATE TABLE unrelated (a int)")
    assert folder.run() == {}
    db.sql("UPDATE sales SET region = 'R1' WHERE id = 1")
    assert list(folder.run()) == ["total"]


def test_a_change_is_seen_whatever_the_columns_are_named(folder, shop):  # noqa: F811
    shop.sql("CREATE TABLE sales AS SELECT 1 AS r, 1 AS t, 1 AS sales, 1 AS m")
    folder.toml(TOML.replace("${SHOP_URL}", shop.url)).steps(out="select m from sales").run()
    shop.sql("UPDATE sales SET m = 2")
    folder.run()
    assert folder.rows("out") == [(2,)]


def test_a_change_log_is_fetched_in_increments_with_late_commits_and_deletes(folder, db):
    db.sql("CREATE TABLE log (id int, version int, op text, amount int)")
    declared = (
        '[sources.log]\nengine = "shop"\ntable = "log"\nkey = ["id"]\norder_by = "version"\ndeleted = "op = \'D\'"'
    )
    folder.toml(TOML + declared).steps(total="select count(*) as n, sum(amount) as total from log")

    def total():
        report = folder.project.run(incremental=True)
        return *folder.rows("total")[0], report.outputs[0].how

    assert total() == (0, None, "full")
    db.sql("INSERT INTO log VALUES (1, 1, 'I', 10), (2, 1, 'I', 20)")
    late = db.begin("INSERT INTO log VALUES (3, 1, 'I', 300)")
    db.sql("INSERT INTO log VALUES (1, 2, 'U', 11)")
    assert total()[:2] == (2, 31)
    late("COMMIT")
    assert total() == (3, 331, "incremental")
    db.sql("INSERT INTO log VALUES (2, 2, 'D', 0); DELETE FROM log WHERE id = 1 AND version = 2")
    assert total()[:2] == (2, 310)
    assert total()[2] == "unchanged"


def test_a_target_is_written_updated_and_mended(folder, db):
    folder.toml(TOML + '[steps.totals]\nto = { engine = "shop", table = "mart.totals" }')
    folder.write("data/lines/1.csv", "region,amount\nnorth,1\nsouth,2\n")
    folder.steps(totals='select region as "Odd ""name", sum(amount) as total from lines group by all')

    def there():
        return db.sql("SELECT * FROM mart.totals ORDER BY 1")

    folder.run(incremental=True)
    assert there() == ["north|1", "south|2"]
    assert folder.run() == {}
    untouched = db.sql("SELECT xmin FROM mart.totals WHERE total = 2")
    folder.write("data/lines/2.csv", "region,amount\nnorth,5\n")
    folder.run(incremental=True)
    assert there() == ["north|6", "south|2"]
    assert db.sql("SELECT xmin FROM mart.totals WHERE total = 2") == untouched
    db.sql("DELETE FROM mart.totals WHERE total = 2")
    assert folder.run()["totals"].startswith("mart.totals on shop was changed")
    assert there() == ["north|6", "south|2"]
    db.sql("DROP TABLE mart.totals; CREATE TABLE mart.totals AS SELECT 'theirs' AS a")
    assert "forerun" in folder.refusal(status=1)
    assert there() == ["theirs"]


def test_a_pin_and_prices_move_the_work(folder, db):
    folder.steps(local="select region, sum(amount) as total from orders group by all", big="select sum(id) from sales")

    def engines(toml):
        nodes = folder.toml(toml).project.explain().after.nodes
        return {node.step: node.engine for node in nodes if node.operator == "aggregate"}

    assert engines(TOML) == {"local": "duckdb", "big": "shop"}
    assert engines(TOML + '[steps.local]\nengine = "shop"\n[steps.big]\nengine = "duckdb"') == {
        "local": "shop",
        "big": "duckdb",
    }
    folder.run()
    assert folder.project.verify().ok
    folder.steps(
        big="select id % 150000 as k, id, row_number() over (order by amount, id) as n from sales qualify n < 9"
    )

    def window(toml):
        nodes = folder.toml(toml).project.explain().after.nodes
        return next(node.engine for node in nodes if node.operator == "window")

    assert window(TOML.replace("[sources", "move_price = 1000\n[sources")) == "shop"
    assert window(TOML + "[engines.duckdb]\nprice = 1e6") == "shop"
    assert "in money" in folder.cli("explain").stdout


def test_bad_input_names_the_engine_and_the_cause_and_never_the_password(folder, db, monkeypatch):
    folder.steps(total="select sum(amount) from sales")
    folder.run()
    db.sql("ALTER TABLE sales RENAME amount TO gross")
    assert 'no column named "amount"' in folder.refusal()
    db.sql("DROP TABLE sales")
    assert "shop" in (text := folder.refusal(status=1))
    assert "sales" in text
    folder.toml(TOML.replace("${SHOP_URL}", db.url.replace(PASSWORD, "mis-typed")))
    assert "password" in (text := folder.refusal(status=1))
    assert "mis-typed" not in text
    folder.toml(TOML.replace('"${SHOP_URL}"', f'"{db.url}" oops'))
    assert PASSWORD not in folder.refusal()
    folder.toml(TOML)
    monkeypatch.delenv("SHOP_URL")
    assert "SHOP_URL is not set" in folder.refusal()
    assert not any(PASSWORD.encode() in file.read_bytes() for file in folder.root.rglob("*") if file.is_file())
    assert len(folder.rows("total")) == 1


def test_calibrate_measures_the_engine_and_leaves_nothing_there(folder, db, monkeypatch):
    monkeypatch.setattr("forerun.run.commands.calibrating._PROBES", ())
    monkeypatch.setattr("forerun.run.commands.calibrating._MADE_UP", "SELECT 1")
    monkeypatch.setattr("forerun.run.commands.engine_speeds._ROWS", 60_000)
    prices = {p.work: p for p in folder.steps(one="from sales").project.calibrate().prices if p.engine == "shop"}
    assert {"start", "fetch_word", "send_word", "slowdown"} <= prices.keys()
    assert 0 < prices["fetch_word"].seconds != prices["fetch_word"].default
    assert db.sql("SELECT relname FROM pg_class WHERE relname LIKE 'forerun%'") == []


def test_a_database_in_another_encoding_computes_no_text(folder, shop, monkeypatch):  # noqa: F811
    """There the euro sign is one byte, which sorts before é."""
    shop.sql(f"CREATE DATABASE {shop.name}_old TEMPLATE template0 ENCODING 'WIN1252' LOCALE 'C'")
    monkeypatch.setenv("SHOP_URL", url := f"{shop.url}_old")
    psql(url, "CREATE TABLE sales AS VALUES ('€'), ('é')")
    folder.toml(TOML).steps(last="select max(column1), sum(strlen(column1)) from sales").run(engine="shop")
    assert folder.rows("last") == [("€", 5)]
