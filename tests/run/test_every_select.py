"""Every SELECT that DuckDB accepts runs as a step, and later steps can read it."""

from math import nan

import duckdb
import oracle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

MACROS = """
-- Macros may come in any order, and call each other.
create macro quadrupled(x) as doubled(doubled(x));
create or replace macro doubled(x) as x * 2;
create macro big(n := 8) as table from base where amount > n;
create function head_of(t, n) as table from query_table(t) order by id limit n;
create macro first_of(t := 'base') as table from head_of(t, 1);
create macro sized(a) as a, (a, b) as a * b;
create macro most() as (select max(amount) from base); -- the end
"""
SELECTS = {
    "pivoted": "pivot base on region using sum(amount) group by id",
    "pivot_in_from": "select * from (pivot (from base where amount > $least) on region using count(*)) p",
    "pivot_with_cte": "with w as (from base), v as (from w) pivot v on region using max(doubled(amount))",
    "pivot_in_cte": "with p as (pivot main.base on region using sum(amount)) from p join orders using (id);",
    "pivot_of_pivot": "pivot pivoted on id using sum(north)",
    "pivot_listed": "from base pivot (sum(amount) for region in ('north', 'west'))",
    "pivot_subquery": "pivot base on region in (select region from orders order by id limit 1) using sum(amount)",
    "pivot_comma": "pivot (from base b, orders as o select b.id, o.region) on region using count(*)",
    "pivot_shadow": "with orders as (from orders where id < 3) pivot orders on region using sum(amount)",
    "pivot_columns": "with w(k, v) as (select region, amount from base) pivot w on k using sum(v)",
    "pivot_keyed": "with recursive w(k) using key (k) as (select 1 union all select k + 1 from w where k < 3) "
    "pivot w on k using count(*)",
    "pivot_values": "pivot (values ('a', 1), ('b', 2)) t(k, v) on k using sum(v)",
    "unpivoted": "unpivot pivoted on north, south into name region value amount",
    "counted": "with recursive r(n) as (select 1 union all select n + 1 from r, base where n < 4 and id = 1) from r",
    "keyed": "with recursive r(k, v) using key (k) as (select id, 0 from base union all "
    "select r.k, r.v + 1 from r join recurring.r o using (k) where o.v < 2) from r",
    "as_of": "select a.id, b.id as before from base a asof left join orders b on a.amount > b.amount",
    "sideways": "select id, n from base, lateral (select unnest(range(id)) as n)",
    "summarized": "summarize base",
    "summarized_query": "select column_name, max from (summarize select amount from base)",
    "described": "describe base",
    "described_query": "describe select id + 0.5 as x from base",
    "listed": "values (1, 'a'), (2, null)",
    "bare": "table base",
    "by_name": "select id, amount as after_by_name from query_table('base')",
    "by_names": "from query_table(['base', 'orders'])",
    "by_param": "from query_table($source)",
    "by_text": "from query('select doubled(id) as d from base')",
    "through_macro": "from big()",
    "through_macros": "select id as after_through_macros from head_of(base, 2) union all select id from first_of()",
    "calls": "select quadrupled(amount), sized(id), sized(id, 2), id.doubled(), most() as most from base",
    "shadowing": "with base as (select 7 as id), later as (from base) from later, main.base b",
    "self_named": "with self_named as (from base) from self_named",
    "qualified": "select main.base.id from main.base",
    "repeated": "select id, id, amount as ID, * from base",
    "enumerated": "select region::enum('south', 'north') as region from base",
    "enum_order": "select min(region) as least from enumerated",
    "collated": "select x collate nocase as x from (values ('a'), ('A'), ('b')) t(x)",
    "collation_kept": "select count(distinct x) as n, count(*) filter (x = 'a') as a from collated",
    "sampled": "select count(*) as n from (from base using sample 2 rows)",
    "nested": "select {'a': [id], 'b': map {region: amount}} as s, union_value(k := id) as u, null as n from base",
    "wrapped": "(select id from base order by id limit 1) union by name (select 'x' as y);;\n-- done",
    "commented": "/* ; */ select ';' as \"a;\", $$ $x ; $$ as b -- ; from nowhere",
    "grouped": "select region, grouping(region), sum(amount) from base group by cube (region)",
    "positions": "from base positional join (select 1 as one)",
    "binned": "from histogram(base, region)",
    "row_ids": "select rowid as r, id from base",
}


@pytest.mark.parametrize("as_written", [False, True])
def test_each_select_and_a_step_that_reads_it_equal_the_oracle(folder, as_written):
    steps = {"base": "from orders where amount > 1", **SELECTS}
    steps |= {f"after_{name}": f"select *, 1 as more from {name}" for name in SELECTS}
    marked = "".join(f"[steps.{name}]\noutput = true\n" for name in list(SELECTS)[as_written::2])
    folder.steps(**steps).toml(f"[params]\nleast = 6\nsource = 'base'\n{marked}").write("macros/all.sql", MACROS)
    built = folder.run(as_written=as_written)
    lines = MACROS.splitlines()
    setup = ["CREATE TABLE base AS FROM orders", lines[3], lines[2], *lines[4:]]
    setup += ["SET VARIABLE least = 6", "SET VARIABLE source = 'base'"]
    del steps["base"]
    steps["pivot_in_from"] = steps["pivot_in_from"].replace("$least", "6")
    expected = oracle.run_steps({"orders": f"FROM '{folder.root}/data/orders.csv'"}, steps, setup)
    assert built.keys() >= {f"after_{name}" for name in SELECTS}
    with oracle.duckdb.connect(folder.warehouse) as found:
        for name in built:
            oracle.assert_same(oracle.contents(found, name), oracle.contents(expected, name))


def test_a_pivot_and_other_readers_see_the_same_volatile_rows(folder):
    folder.steps(
        drawn="select 'k' as k, random() as v from range(5)",
        wide="pivot drawn on k using max(v)",
        highest="select max(v) from drawn",
    ).run()
    assert folder.rows("wide") == folder.rows("highest")


def test_a_pivot_gains_the_column_that_the_data_gains(folder):
    folder.steps(wide="pivot orders on region using sum(amount)", last="from wide").run()
    folder.write("data/orders.csv", "id,region,amount\n1,west,3\n")
    folder.run()
    assert folder.sql("SELECT west FROM last") == [(3,)]


def test_a_table_named_by_a_param_follows_the_call(folder):
    folder.steps(one="select 1 as n", two="select 2 as n", chosen="from query_table($t)").toml("params.t = 'one'")
    folder.run()
    folder.cli("run", "--param", "t=two")
    assert folder.rows("chosen") == [(2,)]


def test_a_union_of_left_joins_with_nothing_keeps_its_rows(folder):
    """With all its optimizers on, DuckDB 2.0.1 gives no rows."""
    nothing = "left join (from orders where amount in (77, 88)) b on a.id = b.id"
    both = f"select a.id, true as s from (from orders where amount > 5) a {nothing} union all "
    both += f"select a.id, false from orders a {nothing}"
    summed = f"select id, sum(case when s then 1::bigint else -1::bigint end) as w from ({both}) group by all"
    folder.steps(
        orders_kept="from orders",
        out=f"select id, w::bigint from ({summed}) where w::bigint != 0".replace("orders", "orders_kept"),
    )
    folder.run(as_written=True)
    assert folder.rows("out") == [(3, -1)]


@pytest.mark.parametrize("read", ["from readings", "from 'data/readings.parquet'"])
def test_a_nan_counts_though_the_bounds_in_a_parquet_footer_leave_it_out(folder, read):
    values = [1.0, nan, 1.0]
    columns = {
        "x": values,
        "f": pa.array(values, pa.float32()),
        "s": [{"x": x, "y": 2.0} for x in values],
        "y": [2.0] * 3,
    }
    pq.write_table(pa.table(columns), folder.root / "data/readings.parquet")
    folder.steps(base=read)
    for select, value in [
        ("count(*) from base where x > 9", 1),
        ("count(*) from base where f = 1", 2),
        ("count(*) from base where s.x < 9", 2),
        ("isnan(max(x)) from base", True),
        ("max(y) from base", 2),
        ("max(s.y) from base", 2),
    ]:
        folder.steps(out=f"select {select}").run()
        assert folder.rows("out") == [(value,)], select


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_columns_that_differ_in_the_case_of_a_greek_letter_are_two(folder, ending):
    duckdb.sql(f"copy (select 1::bigint as Δ, 2::bigint as δ) to '{folder.root}/data/steps.{ending}'")
    folder.write(
        "steps/code.py", "import forerun as fr, pyarrow\n@fr.operator\ndef out(rises: pyarrow.Table): return rises"
    )
    folder.steps(rises="from steps where δ > Δ").run()
    assert folder.contents("out") == ([("Δ", "BIGINT"), ("δ", "BIGINT")], [(1, 2)])
