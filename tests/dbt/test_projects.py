import json
import signal
import time

import pytest
from dbt_twins import forerun_run

PROFILE = """small:
  target: dev
  outputs:
    dev: {type: duckdb, path: small.duckdb}
    prod: {type: duckdb, path: small.duckdb, schema: prod, settings: {search_path: other}}
    cloud: {type: snowflake, account: a}
    nowhere: {type: duckdb, path: ":memory:"}
"""
TESTS = """
sources: [{name: raw, schema: main, tables: [{name: sales}]}]
models: [{name: totals, columns: [{name: shop, data_tests: [unique, not_null]}]}]
"""


@pytest.fixture
def small(folder):
    folder.write("dbt_project.yml", "{name: small, profile: small, models: {+materialized: table}}")
    folder.write("profiles.yml", PROFILE)
    folder.write("models/schema.yml", TESTS)
    folder.write("models/paid.sql", "select * from {{ source('raw', 'sales') }} where amount > 0")
    folder.write("models/totals.sql", "select shop, sum(amount) as total from {{ ref('paid') }} group by shop")
    folder.warehouse = folder.root / "small.duckdb"
    folder.sql("CREATE TABLE sales AS SELECT i % 2 AS shop, i AS amount FROM range(5) t(i)")
    return folder


def hows(folder, *arguments):
    report = folder.json("run", *arguments)
    assert report["fallbacks"] == []
    return {output["name"]: output["how"] for output in report["outputs"]}


def test_tables_follow_their_sources_and_other_writers(small):
    hows(small, "--incremental")
    small.sql("INSERT INTO sales VALUES (1, 10)")
    assert hows(small, "--incremental") == {"paid": "incremental", "totals": "incremental"}
    assert small.rows("totals") == [(0, 6), (1, 14)]
    small.sql("UPDATE sales SET amount = 0 WHERE amount = 2; INSERT INTO sales VALUES (1, 1)")
    hows(small, "--incremental")
    assert small.rows("totals") == [(0, 4), (1, 15)]
    small.sql("UPDATE totals SET total = 0")
    assert small.json("verify", status=1)
    assert hows(small)["paid"] == "unchanged"
    assert small.rows("totals") == [(0, 4), (1, 15)]


def test_a_second_run_does_without_dbt_and_uses_the_machines_zone(small):
    small.write(
        "models/log.sql", "{{ config(materialized='incremental') }} select count(*) as n from {{ ref('paid') }}"
    )
    small.write("models/noon.sql", "select hour(timestamptz '2024-01-01 12:00:00+00') as h")
    env = {"TZ": "Europe/Rome"}
    assert [forerun_run(small.root, env=env)[1]["imported_dbt"] for _ in range(2)] == [True, False]
    assert (small.rows("log"), small.rows("noon")) == ([(4,), (4,)], [(13,)])
    target = small.root / "target"
    assert len(json.loads((target / "run_results.json").read_text())["results"]) == 6
    assert "model.small.totals" in json.loads((target / "manifest.json").read_text())["nodes"]


def test_what_jinja_reads_is_an_input(small, monkeypatch):
    small.write("models/stamp.sql", "select '{{ run_started_at }}' as at")
    small.write("models/now.sql", "select '{{ modules.datetime.datetime.now() }}' as at")
    small.write("models/label.sql", "select '{{ env_var('SHOP_' ~ 'LABEL', 'a') }}{{ var('tail', '') }}' as label")
    hows(small)
    monkeypatch.setenv("SHOP_LABEL", "b")
    assert {name for name, how in hows(small).items() if how == "full"} == {"stamp", "now", "label"}
    hows(small, "--vars", "tail: c")
    assert small.rows("label") == [("bc",)]


def test_commands_read_a_project_that_was_never_built(small):
    assert "paid" in small.cli("explain").stdout
    assert "sales.amount" in small.cli("lineage", "--column", "totals.total").stdout
    assert "never built" in small.cli("status").stdout
    assert small.json("query", "--sql", "select sum(total) from totals")["rows"] == [[10]]
    assert small.tables() == {"main.sales"}


def test_only_the_models_that_people_read_are_stored(small):
    small.toml('[workflows.nightly]\noutputs = ["totals"]\nschedule = "0 2 * * *"')
    small.cli("run", "--due")
    assert small.tables() == {"main.sales", "main.totals"}
    assert small.rows("totals") == [(0, 6), (1, 4)]
    assert small.json("run", "--due")["outputs"] == []


def test_prune_drops_only_tables_that_the_plan_built(small):
    history = small.write("models/log.sql", "select 1 as n")
    hows(small)
    small.write("models/log.sql", "{{ config(materialized='incremental') }} select 2 as n limit 0")
    hows(small)
    history.unlink()
    (small.root / "models/totals.sql").unlink()
    small.sql("CREATE SCHEMA other")
    small.cli("prune", "--target", "prod")
    assert "main.totals" in small.tables()
    small.cli("prune")
    assert small.tables() == {"main.sales", "main.paid", "main.log"}


def test_other_targets_are_refused_or_handed_over(small):
    assert 'this target is of type "snowflake"' in small.refusal("--target", "cloud")
    small.write("models/paid.sql", "select 1 as shop, 2 as amount")
    reasons = {output["reason"] for output in small.json("run", "--target", "nowhere")["outputs"]}
    assert reasons == {"dbt built the whole project, as the database is in memory"}
    small.write("models/paid.sql", "from {{ ref('unpaid') }}")
    assert "unpaid" in small.refusal()
    assert small.tables() == {"main.sales"}


def test_secrets_are_not_kept(small, monkeypatch):
    monkeypatch.setenv("SHOP_SALT", secret := "a-secret-salt")
    small.write("models/hashed.sql", "select md5('{{ env_var('SHOP_SALT') }}' || shop) as h from {{ ref('totals') }}")
    small.write(
        "models/seen.sql", "{{ config(materialized='view') }} select '{{ env_var('SHOP_SALT') | upper }}' < 'b' as b"
    )
    small.write("models/meta.yml", "models: [{name: paid, meta: {key: \"{{ env_var('SHOP_SALT') }}\"}}]")
    small.write("models/after.sql", "from {{ ref('seen') }}")
    small.write("models/wrong.sql", "select '{{ env_var('SHOP_SALT') }}'::int as n")
    assert secret not in small.cli("run", status=1).output + small.cli("status").output
    assert small.rows("after") == [(True,)]
    files = [path for path in (small.root / ".forerun").rglob("*") if path.is_file()]
    assert [path.name for path in files if secret.encode() in path.read_bytes().lower()] == []


def test_readers_see_rows_in_their_stored_order(small):
    small.write("seeds/ranks.csv", "name\na\nb\n")
    small.write("models/first_rank.sql", "select name from {{ ref('ranks') }} limit 1")
    for kind in ("table", "view"):
        small.write(f"models/by_{kind}.sql", f"{{{{ config(materialized='{kind}') }}}} from sales order by amount desc")
        small.write(f"models/top_{kind}.sql", f"select amount from {{{{ ref('by_{kind}') }}}} limit 1")
    hows(small)
    assert [small.rows(name) for name in ("top_table", "top_view", "first_rank")] == [[(4,)], [(4,)], [("a",)]]
    small.write("seeds/ranks.csv", "name\nb\na\n")
    small.write("models/by_table.sql", "from sales order by amount")
    hows(small)
    assert [small.rows(name) for name in ("top_table", "first_rank")] == [[(0,)], [("b",)]]
    assert "stale" not in small.cli("status").stdout


def test_changes_that_are_easy_to_miss(small):
    small.sql("CREATE TYPE money AS DECIMAL(9, 1); CREATE TABLE odd (l INT[], s VARCHAR COLLATE NOCASE)")
    small.sql("INSERT INTO odd VALUES ([], 'a')")
    small.write("models/a_copy.sql", "from main.odd -- {{ source('raw', 'sales') }}")
    small.write("models/b_unlinked.sql", "{{ config(materialized='view') }} from main.a_copy")
    small.write("models/third.sql", "select (1 / 3)::money::varchar as m")
    small.write("models/own.sql", "{% if load_relation(this) %} from {{ this }} union all {% endif %} select 1 as n")
    hows(small)
    small.sql("UPDATE odd SET l = NULL; DROP TYPE money; CREATE TYPE money AS DECIMAL(9, 2)")
    hows(small)
    assert (small.rows("b_unlinked"), small.rows("third")) == ([(None, "a")], [("0.33",)])
    small.sql("UPDATE odd SET s = 'A'")
    hows(small)
    assert (small.rows("b_unlinked"), len(small.rows("own"))) == ([(None, "A")], 3)


def test_the_profiles_search_path_and_a_hooks_settings_count(small):
    small.sql("CREATE SCHEMA other; CREATE TABLE other.sales AS SELECT 7 AS amount")
    small.write("models/bare.sql", "select max(amount), hour(timestamptz '2024-01-01 00:00:00+00') from sales")
    plain = (project := small.root / "dbt_project.yml").read_text()
    project.write_text(plain[:-1] + ", on-run-start: \"set global TimeZone = 'Asia/Tokyo'\"}")
    hows(small, "--target", "prod")
    assert small.rows("prod.bare") == [(7, 9)]
    project.write_text(plain)
    hows(small, "--target", "prod")
    assert small.rows("prod.bare") != [(7, 9)]


def test_a_hook_that_commits_is_not_run_twice(small):
    hooks = "post_hook=['commit; begin', 'select error(amount::text) from sales where amount = 9']"
    small.write("models/log.sql", f"{{{{ config(materialized='incremental', {hooks}) }}}} select 1 as n")
    hows(small)
    small.sql("INSERT INTO sales VALUES (1, 9)")
    small.cli("run", status=1)
    assert small.rows("log") == [(1,), (1,)]


def test_the_tests_of_single_rows_share_a_scan(small):
    columns = "[{name: shop, data_tests: [not_null]}, {name: amount, data_tests: [not_null]}]"
    small.write(
        "models/schema.yml", f"sources: [{{name: raw, schema: main, tables: [{{name: sales, columns: {columns}}}]}}]"
    )
    small.write("tests/large.sql", "select * from {{ source('raw', 'sales') }} where amount > 2")
    small.sql("INSERT INTO sales VALUES (NULL, 1)")
    checks = small.json("run", status=1)["checks"]
    assert {check["check"]: check["rows"] for check in checks} == {"large": 2, "source_not_null_raw_sales_shop": 1}
    assert small.cli("explain", "--select", "source:raw").stdout.partition("Optimized")[2].count("scan sales") == 1


def test_a_failing_model_is_tried_again_until_it_is_mended(small):
    small.write("models/net.sql", "select sum(amount - fee) as net from {{ source('raw', 'sales') }}")
    first, second = (small.json("run", status=1)["errors"] for _ in range(2))
    assert first == second and '"fee"' in first[0]["text"]
    small.sql("ALTER TABLE sales ADD fee INT DEFAULT 1")
    assert hows(small)["net"] == "full"
    assert small.rows("net") == [(5,)]
    small.write("models/net.sql", "selec 1")
    assert "net cannot be built: Parser Error" in small.refusal(command="check")


def test_tests_that_look_at_their_model_run_once_with_the_others(small):
    small.write("tests/wide.sql", "select 1 where {{ adapter.get_columns_in_relation(ref('totals')) | length }} != 2")
    assert small.json("run")["tests"] == {"pass": 3}
    assert "built" not in small.cli("run").stderr


def test_a_long_statement_can_be_watched_and_interrupted(small):
    long = "select count(*) from {{ ref('totals') }}, range(total::bigint) t(i) where hash(i) = 0"
    small.write("models/log.sql", "{{ config(materialized='incremental') }} " + long)
    hows(small)
    small.sql("INSERT INTO sales VALUES (1, 10 ** 13)")
    with small.process("run") as process:
        try:
            next(line for line in process.stderr if "tests.totals" in line)
            time.sleep(0.5)
            assert "totals" in small.cli("status").stdout + small.cli("explain").stdout
            assert "sales.amount" in small.cli("lineage", "--column", "totals.total").stdout
            assert "until the run ends" in small.refusal("--sql", "from totals", command="query", status=1)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()
    assert small.rows("log") == [(2,)]
