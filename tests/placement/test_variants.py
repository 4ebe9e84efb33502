"""Each rule of placement fires where it saves moving rows, and changes no result."""

import pytest
from postgres_shop import shop  # noqa: F401

from forerun.optimize.placement import variants
from forerun.optimize.rule import RULES

TABLES = """
CREATE TABLE sales AS SELECT i AS id, i % 5000 AS customer, i % 100 AS store, 'n' || i AS note
FROM generate_series(1, 200000) AS i;
CREATE TABLE stores AS SELECT i AS store, 'r' || i AS region FROM generate_series(0, 99) AS i;
ANALYZE;
"""
TOML = """
engines.shop = { type = "postgres", url = "${SHOP_URL}" }
sources.sales = { engine = "shop", table = "sales" }
sources.stores = { engine = "shop", table = "stores" }
"""
STEPS = {
    "join_where_the_tables_are": """
        select id, note, tag from sales join stores using (store) join tagged using (customer) where region = 'r7'""",
    "send_keys_to_large_table": "select id, note, tag from sales join picked using (customer)",
    "filter_there_as_far_as_possible": """
        select id from sales where customer < 9 and md5(reverse(note)) similar to 'a.*'""",
}


def test_each_rule_has_a_step():
    assert {name for name in RULES if hasattr(variants, name)} == STEPS.keys()


@pytest.mark.server
@pytest.mark.parametrize("rule", STEPS)
def test_the_rule_fires_and_changes_no_result(rule, folder, shop, monkeypatch):  # noqa: F811
    monkeypatch.setenv("SHOP_URL", shop.url)
    shop.sql(TABLES)
    folder.write("data/tagged.jsonl", "".join(f'{{"customer": {n}, "tag": {{"a": {n}}}}}\n' for n in range(5000)))
    folder.write("data/picked.jsonl", '{"customer": 7, "tag": {"a": 1}}\n{"customer": 7}\n{"tag": {"a": 2}}\n')
    report = folder.toml(TOML).steps(result=STEPS[rule]).project.run()
    assert (rule in [use.rule for use in report.rewrites], report.fallbacks) == (True, [])
    assert folder.project.verify().ok
    assert rule not in [use.rule for use in folder.project.explain(disable=[rule]).rewrites]
