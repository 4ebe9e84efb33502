"""Scripts, and the methods of `Table`."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import forerun as fr

ORDERS = "from (values (1, 'north', 10), (2, 'south', 20), (3, 'north', 5), (4, null, 5)) t(id, region, amount)"
REGIONS = "from (values ('north', 'Ann'), ('west', 'Bo')) t(region, boss)"
METHODS = {
    "o.filter('amount > 1 -- all', ['id < 4', 'id > 1 or id = 0'])": "from o where id in (2, 3)",
    "o.select('id', 'amount + 1 as more', net='amount - 1')": "select id, amount + 1 as more, amount - 1 as net from o",
    "o.with_columns(amount='-amount', was='amount')": "select id, region, -amount as amount, o.amount as was from o",
    "o.drop('ID').rename({'region': 'a b'}).select('a b').distinct()": 'select distinct region as "a b" from o',
    "o.group_by(odd='id % 2').agg(n='count(*)')": "select id % 2 as odd, count(*) as n from o group by 1",
    "o.agg(top='max(amount)')": "select max(amount) as top from o",
    "o.sort('amount', 'id desc').select('id').filter('id != 3').limit(2, 1)": "from (values (1), (2)) t(id)",
    "o.sort('id desc').limit(3).sort('amount', 'id').limit(1).drop('region')": "select 3 as id, 5 as amount",
    "o.join(r, 'region', how='full')": "from o full join r using (region)",
    "o.join(r, ['region'], how='anti')": "from o anti join r using (region)",
    "o.join(r, how='cross').select('id', 'boss')": "select id, boss from o, r",
    "o.join(o, 'l.id = r.id + 3').select('id', 'id_1')": "select 4 as id, 1 as id_1",
    "o.alias('a').join(r.alias('b'), 'a.region < b.region').agg(n='count(*)')": "select 3::bigint as n",
    "o.union(r)": "from o union all by name from r",
    "fr.sql('pivot x on region using sum(amount) group by id', x=o)": "pivot o on region using sum(amount) group by id",
}


@pytest.mark.parametrize(("built", "meaning"), METHODS.items())
def test_a_method_means_its_sql(built, meaning):
    table = eval(built, {"fr": fr, "o": fr.sql(ORDERS), "r": fr.sql(REGIONS)})
    connection = duckdb.default_connection().cursor()
    connection.execute(f"create temp table o as {ORDERS}; create temp table r as {REGIONS}")
    expected = connection.sql(meaning)
    assert table.schema == dict(zip(expected.columns, map(str, expected.types), strict=True))
    assert sorted(table.to_list(), key=repr) == sorted(expected.fetchall(), key=repr)


def test_a_script_reads_files_and_frames_and_names_its_variables(folder):
    orders = fr.read(folder.root / "data/orders.csv", columns={"id": "varchar"})  # noqa: F841
    bosses = pd.DataFrame({"region": ["north", "south"], "boss": ["Ann", None]})  # noqa: F841
    joined = fr.sql("select id, boss from orders join bosses using (region)").sort("id desc")
    assert joined.to_list() == [("3", "Ann"), ("2", None), ("1", "Ann")]
    assert (joined.columns, joined.count(), "Ann" in repr(joined)) == (["id", "boss"], 3, True)
    assert fr.read(pl.DataFrame({"a": [1]})).union(pa.table({"a": [2]})).to_pandas().a.sum() == 3
    assert repr(fr.sql("from range(11)")).endswith("(more rows)")


def test_collected_tables_share_their_work_and_keep_their_rows():
    drawn = fr.sql("select random() as x from range(3)")
    rows, total = fr.collect(drawn.sort("x"), drawn.agg("sum(x)"))
    assert rows.to_list() == sorted(rows.to_list())
    assert total.to_list()[0][0] == pytest.approx(sum(x for (x,) in rows.to_list()))


def test_a_script_sees_its_functions_as_they_now_stand(code):
    factor = 2

    @fr.function
    def scaled(n: int) -> int:
        return n * factor

    table = fr.sql("select scaled(5)")
    assert table.to_list() == [(10,)]
    factor = 3
    code("@fr.function\ndef scaled(n: int) -> int: return 0").project.check()
    assert table.to_list() == fr.sql("select scaled(5)").to_list() == [(15,)]


def test_an_operator_takes_tables_and_stays_a_function_of_frames():
    @fr.operator(partition_by="region")
    def first(rows: pd.DataFrame, count: int) -> pd.DataFrame:
        return rows.nsmallest(count, "id")

    orders = fr.sql(ORDERS)
    assert first(orders, count=1).select("id").sort("id").to_list() == [(1,), (2,), (4,)]
    assert list(first(orders.to_pandas(), 1).id) == [1]


def test_tables_work_in_a_module_and_inside_an_operator(code):
    folder = code("""
        RATES = fr.read("rates." + "csv")
        @fr.operator
        def inner(rows: pa.Table): return rows[:1]
        @fr.operator
        def nested(orders: pa.Table): return inner(fr.sql("select max(id) from orders")).to_arrow()
        @fr.step
        def out(nested: fr.Table): return RATES.join(nested, how="cross")
    """)
    for rate in (1, 2):
        folder.write("rates.csv", f"rate\n{rate}\n")
        folder.run()
        assert folder.rows("out") == [(rate, 3)]


def test_periods_and_bins_become_text():
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2024-02", None], freq="M"), "bin": pd.cut([1, 9], [0.5, 5.5])})
    assert fr.read(frame).to_list() == [("2024-02", "(0.5, 5.5]"), (None, None)]


@pytest.mark.parametrize(
    ("built", "message"),
    [
        ("o.filter('amont > 1')", 'did you mean "amount"'),
        ("o.filter('amount >')", "syntax error"),
        ("o.select(3)", "is SQL text"),
        ("o.drop(o.columns)", "at least one column"),
        ("o.rename(id='region')", "one name"),
        ("o.join(o)", "needs on="),
        ("fr.sql('from nowhere')", 'no table named "nowhere"'),
        ("fr.read('nowhere.csv')", "no such file"),
        ("fr.read([1])", "a list is no table"),
        ("fr.read(pd.DataFrame({'a': [1, 'b']}))", 'the column "a"'),
        ("o.select('region::int').to_list()", "Could not convert"),
    ],
)
def test_a_mistake_is_shown_at_the_line_of_the_script(built, message):
    with pytest.raises(fr.ForerunError, match=message) as caught:
        eval(compile(built, "script.py", "eval"), {"fr": fr, "pd": pd, "o": fr.sql(ORDERS)})
    assert caught.value.place[:2] == ("script.py", 1)


def test_lazy_steps_and_sql_steps_read_each_other(code):
    folder = code("""
        @fr.step(outputs=["small", "large"])
        def split(paid: fr.Table, limit: int):
            return paid.filter(f"amount < {limit}"), paid.filter(f"amount >= {limit}", "region in $regions")
        @fr.step
        def shares(small: fr.Table):
            return fr.sql(f"select id, amount / {small.agg('sum(amount)').to_list()[0][0]} from small order by id desc")
    """).steps(paid="from orders where amount > 0", biggest="select max(amount) from large")
    folder.toml("params = { limit = 15, regions = ['south'] }").run()
    assert (folder.contents("shares")[1], folder.rows("biggest")) == ([(3, 1 / 3), (1, 2 / 3)], [(20,)])
    folder.write("data/orders.csv", "id,region,amount\n1,north,10\n2,south,30\n")
    folder.run(incremental=True)
    assert (folder.rows("shares"), folder.rows("biggest")) == ([(1, 1)], [(30,)])
