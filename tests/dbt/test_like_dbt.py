"""Each build is made by dbt in one folder and by forerun in another, and the databases and results are compared."""

import pytest

pytestmark = pytest.mark.slow

NEW_DATA = """
INSERT INTO raw.orders SELECT id + (SELECT count(*) FROM raw.orders), * EXCLUDE id FROM raw.orders WHERE id < 5;
UPDATE raw."Clients" SET region = 'south', changed = changed + INTERVAL 1 DAY WHERE id = 0
"""
ALWAYS = {"hooked", "doubled", "first_page"}


def built(report):
    return {name for name, how in report["how"].items() if how != "unchanged"} - ALWAYS


def test_new_data_and_edits(shop):
    handed = {output["name"] for output in shop.build()["outputs"] if "dbt's statements" in output["reason"]}
    assert handed == {*ALWAYS, "regions", "typed", "exported", "arrivals", "latest", "customer_history"}
    shop.sql(NEW_DATA + "; COPY (SELECT 'new' AS page) TO '{folder}/files/visits/2.parquet'")
    report = shop.build()
    assert "regions" not in built(report) and built(report) >= {"pages", "revenue", "arrivals", "customer_history"}

    shop.sql(
        "ALTER TABLE raw.\"Clients\" ADD age INT; UPDATE raw.orders SET status = 'void', customer = 9 WHERE id = 3"
    )
    shop.replace("models/marts/by_customer.sql", "max(day)", "count(*) as n, max(day)")
    shop.replace("models/models.yml", "description: It's one row each", "description: ''")
    shop.replace("seeds/regions.csv", "45600", "45601")
    shop.replace("files/rates.csv", "0.5", "0.25")
    assert shop.build()["tests"]["warn"] == 2


def test_failures_turns_and_options(shop):
    shop.build(by_dbt=True)
    shop.sql("INSERT INTO raw.orders VALUES (500, 99, 'paid', -1, NULL)")
    report = shop.build()
    assert (report["how"]["by_customer"], report["how"]["best"]) == ("full", "skipped")
    shop.sql("DELETE FROM raw.orders WHERE id IN (7, 500)")
    shop.build("--vars", "{least: 50}", by_dbt=True)
    assert "revenue" in built(shop.build(env={"SHOP_LABEL": "it''s"}))
    report = shop.build("--select", "+arrived", "tag:none", "--exclude", "test_type:unit", "--full-refresh")
    assert report["how"] == dict.fromkeys(["stg_orders", "arrivals", "arrived"], "full")
    shop.replace("models/marts/pages.sql", "count(*)", "sum(page::int)")
    assert shop.build("--target", "prod")["how"]["doubled"] == "skipped"
