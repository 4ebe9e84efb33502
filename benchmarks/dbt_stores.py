"""A dbt project for a chain of stores: 25 models and their tests for each, over made-up sales that a loader appends."""

from __future__ import annotations

import json
from pathlib import Path

import duckdb

DATABASE = "stores.duckdb"
_DAYS, _CUSTOMERS, _PRODUCTS = 1000, 20_000, 2000

_VIEWS = {
    "stg_sales": """select id as sale_id, customer_id, product_id, sold_at, sold_at::date as day, channel, status,
        quantity, (cents / 100)::decimal(12, 2) as price, discount from <raw sales>""",
    "stg_customers": "select id as customer_id, lower(country) as country, segment from <raw customers>",
    "stg_products": """select id as product_id, category, brand, (cents / 100)::decimal(12, 2) as cost
        from <raw products>""",
    "int_sales": """select s.*, country, segment, category, brand,
        quantity * price * (100 - discount) * 0.01 as net, quantity * cost as cost
        from <stg_sales> s join <stg_customers> using (customer_id) join <stg_products> using (product_id)""",
}
_EPHEMERAL = {"int_paid": "select * from <int_sales> where status = 'paid'"}
_SUMS = "count(*) as sales, sum(quantity) as units, sum(net) as net, sum(net - cost) as margin"
# Each with the column that its tests take for a key, if it has one.
_TABLES = {
    "fct_sales": ("select * from <int_paid>", "sale_id"),
    "daily": (f"select day, {_SUMS} from <fct_sales> group by day", "day"),
    "daily_channel": (f"select day, channel, {_SUMS} from <fct_sales> group by all", ""),
    "daily_category": (f"select day, category, {_SUMS} from <fct_sales> group by all", ""),
    "monthly_country": (
        f"select date_trunc('month', day) as month, country, {_SUMS} from <fct_sales> group by all",
        "",
    ),
    "hourly": (f"select hour(sold_at) as hour, {_SUMS} from <fct_sales> group by all", "hour"),
    "products": (f"select product_id, {_SUMS}, max(day) as last_sold from <fct_sales> group by all", "product_id"),
    "customers": (
        f"select customer_id, {_SUMS}, min(day) as first_day, max(day) as last_day from <fct_sales> group by all",
        "customer_id",
    ),
    "daily_buyers": ("select day, count(distinct customer_id) as buyers from <fct_sales> group by day", "day"),
    "daily_median": ("select day, median(net) as typical, max(net) as largest from <fct_sales> group by day", "day"),
    "returns": (
        "select brand, count(*) filter (status = 'returned') / count(*) as rate from <int_sales> group by brand",
        "brand",
    ),
    "discounts": ("select segment, discount, count(*) as sales, sum(net) as net from <int_paid> group by all", ""),
    "statuses": ("select day, status, count(*) as sales from <stg_sales> group by all", ""),
    "weekly_brand": (f"select date_trunc('week', day) as week, brand, {_SUMS} from <fct_sales> group by all", ""),
    "running": ("select day, net, sum(net) over (order by day rows 27 preceding) as net_28 from <daily>", "day"),
    "top_products": (
        """select category, product_id, net from <products> join <stg_products> using (product_id)
        qualify row_number() over (partition by category order by net desc, product_id) <= 10""",
        "product_id",
    ),
    "tiers": ("select customer_id, ntile(10) over (order by net, customer_id) as tier from <customers>", "customer_id"),
    "cohorts": (
        "select date_trunc('month', first_day) as cohort, count(*) as n, sum(net) as net from <customers> group by 1",
        "cohort",
    ),
    "shares": ("select day, category, net / sum(net) over (partition by day) as share from <daily_category>", ""),
    "kpis": (
        "select day, net, buyers, typical from <daily> join <daily_buyers> using (day) join <daily_median> using (day)",
        "day",
    ),
}
MODELS_A_STORE = len(_VIEWS) + len(_EPHEMERAL) + len(_TABLES)


def _jinja(sql: str, store: str) -> str:
    for name in (*_VIEWS, *_EPHEMERAL, *_TABLES):
        sql = sql.replace(f"<{name}>", f"{{{{ ref('{store}_{name}') }}}}")
    for name in ("sales", "customers", "products"):
        sql = sql.replace(f"<raw {name}>", f"{{{{ source('{store}', '{name}') }}}}")
    return sql


def _stores(count: int) -> list[str]:
    return [f"store{number}" for number in range(count)]


def write(folder: Path, stores: int, threads: int) -> None:
    models = {"view": _VIEWS, "ephemeral": _EPHEMERAL, "table": {name: sql for name, (sql, _) in _TABLES.items()}}
    keys = {name: key for name, (_, key) in _TABLES.items() if key}
    keys |= {"stg_customers": "customer_id", "stg_products": "product_id"}
    output = {"type": "duckdb", "path": DATABASE, "threads": threads}
    files: dict[str, object] = {
        "dbt_project.yml": {"name": "stores", "profile": "stores", "flags": {"send_anonymous_usage_stats": False}},
        "profiles.yml": {"stores": {"target": "main", "outputs": {"main": output}}},
    }
    for store in _stores(stores):
        (folder / "models" / store).mkdir(parents=True)
        for kind, texts in models.items():
            for name, sql in texts.items():
                text = f"{{{{ config(materialized='{kind}') }}}}\n{_jinja(sql, store)}\n"
                (folder / "models" / store / f"{store}_{name}.sql").write_text(text)
        files[f"models/{store}/schema.yml"] = {
            "sources": [{"name": store, "tables": [{"name": name} for name in ("sales", "customers", "products")]}],
            "models": [
                {"name": f"{store}_{name}", "columns": [{"name": key, "data_tests": ["unique", "not_null"]}]}
                for name, key in keys.items()
            ],
        }
    for name, settings in files.items():
        (folder / name).write_text(json.dumps(settings))  # JSON is YAML


def _pick(salt: int, count: int) -> str:
    return f"(hash(i, {salt}) % {count})::INT"


def load(folder: Path, stores: int, rows: int, start: int, end: int) -> None:
    """Appends the sales from `start` to `end` of each store, in the order of time. `rows` of them span 1,000 days."""
    with duckdb.connect(folder / DATABASE) as connection:
        for salt, store in enumerate(_stores(stores)):
            sales = f"""SELECT i AS id, {_pick(salt, _CUSTOMERS)} AS customer_id,
                {_pick(salt + 100, _PRODUCTS)} AS product_id,
                TIMESTAMP '2022-01-01' + to_seconds(i * {_DAYS * 86400} // {rows}) AS sold_at,
                ['web', 'shop', 'app', 'phone'][1 + {_pick(200, 4)}] AS channel,
                CASE {_pick(300, 20)} WHEN 0 THEN 'returned' WHEN 1 THEN 'open' ELSE 'paid' END AS status,
                1 + {_pick(400, 5)} AS quantity, 100 + {_pick(500, 20_000)} AS cents, 5 * {_pick(600, 5)} AS discount
                FROM range({start}, {end}) t(i)"""
            if start:
                connection.execute(f"INSERT INTO {store}.sales {sales}")
                continue
            connection.execute(f"""CREATE SCHEMA {store}; CREATE TABLE {store}.sales AS {sales};
                CREATE TABLE {store}.customers AS SELECT i::INT AS id, 'C' || {_pick(1, 30)} AS country,
                    'segment ' || {_pick(2, 5)} AS segment FROM range({_CUSTOMERS}) t(i);
                CREATE TABLE {store}.products AS SELECT i::INT AS id, 'category ' || {_pick(3, 20)} AS category,
                    'brand ' || {_pick(4, 100)} AS brand, 50 + {_pick(5, 5000)} AS cents
                FROM range({_PRODUCTS}) t(i)""")
