import datetime
from decimal import Decimal

import pytest

COUNTED = """
    @fr.operator(partition_by="k", order_by="id", {})
    def counted(events: pd.DataFrame) -> pd.DataFrame:
        seen.append((None if events.k.isna()[0] else events.k[0], list(events)))
        return events.assign(n=range(len(events)))
"""
MEANING = "select *, row_number() over (partition by k order by id) - 1 as n from events"
DECLARED = 'columns=lambda events: {**events, "n": int}'
EVENTS = "select range as id, nullif(range % 5, 4) as k, 'x' || range as note from range({}, {})"


def counted(code, landing, options=DECLARED):
    code(COUNTED.format(options))
    landing.texts["counted"] = MEANING
    return landing.put("events/1", EVENTS.format(0, 50))


def keys(seen):
    """Those of the partitions computed since the last look."""
    found = sorted((key for key, _ in seen), key=str)
    seen.clear()
    return found


def test_each_library_gets_its_own_table_and_values_survive(code):
    folder = code("""
        @fr.operator
        def a(typed: pd.DataFrame) -> pd.DataFrame: return typed
        @fr.operator(partition_by="id")
        def b(typed: pl.DataFrame) -> pl.DataFrame: return typed.lazy()
        @fr.operator(rowwise=True)
        def c(typed: pa.Table) -> pa.Table: return typed
        @fr.operator(partition_by="id")
        def d(typed: "pd.DataFrame"): return typed
    """).steps(
        typed="""select id, nullif(id, 2) + 9007199254740992 as big, nullif(id, 2)::int as small,
            nullif(id, 3) = 1 as flag, nullif(region, 'south') as "the region", date '2024-02-28' + id::int as day,
            [id, 2] as ids, timestamptz '2024-01-01 10:00:00+00' as moment, null::int as nothing from orders"""
    )
    folder.toml("steps.typed.output = true").run()
    columns, rows = folder.contents("typed")
    for name in "abcd":
        assert (folder.contents(name)[0], folder.rows(name)) == (columns, sorted(rows))


def test_several_inputs_and_outputs_with_null_keys(code):
    folder = code("""
        @fr.operator(partition_by="region", outputs=["sizes", "largest"])
        def both(orders: pl.DataFrame, targets: pd.DataFrame, rates: pa.Table, least: int = 0):
            sizes = pd.DataFrame({"orders": [len(orders)], "targets": [len(targets)], "rates": [len(rates) + least]})
            return {"largest": orders.top_k(1, by="amount"), "sizes": sizes}
    """).steps(targets="from (values ('north'), (null), (null)) t(region)", rates="from range(7)")
    folder.run(params={"least": 10})
    assert folder.rows("sizes") == [(0, 2, 17), (1, 0, 17), (2, 1, 17)]
    assert folder.rows("largest") == [(1, "north", 10), (2, "south", 20)]


def test_a_named_index_is_kept_and_declared_types_hold(code):
    folder = code("""
        @fr.operator
        def totals(orders: pd.DataFrame): return orders.groupby("region").agg({"amount": ["sum", "max"]})
        @fr.operator(columns={"day": "date", "price": "decimal(5,1)"})
        def made(orders: pd.DataFrame): return pd.DataFrame({"price": [1.5], "day": pd.to_datetime(["2024-02-29"])})
    """)
    folder.run()
    assert [name for name, _ in folder.contents("totals")[0]] == ["region", "amount_sum", "amount_max"]
    assert folder.rows("made") == [(datetime.date(2024, 2, 29), Decimal("1.5"))]


@pytest.mark.parametrize(
    ("reader", "computed"),
    [
        ("from counted where k = 1 or k is null", [1, None]),
        ("select id, n from counted join wanted using (k)", [3]),
        ("from counted where n = 0", [0, 1, 2, 3, None]),
    ],
)
def test_only_the_partitions_that_count_are_computed(code, landing, seen, reader, computed):
    counted(code, landing, f"cost=0.01, {DECLARED}").put("wanted/1", "select 3 as k").steps(out=reader).run()
    assert keys(seen) == computed


def test_columns_that_are_neither_read_nor_needed_are_not_handed_over(code, seen):
    folder = code(COUNTED.format('reads=[], generates="n"'))
    folder.steps(
        events="select id, region as k, amount from orders", out="select k, sum(n) from counted group by k"
    ).run()
    assert [columns for _, columns in seen[1:]] == [["id", "k"]] * 2
    assert folder.rows("out") == [("north", 1), ("south", 0)]


@pytest.mark.parametrize(
    "reader", [pytest.param("from counted", marks=pytest.mark.slow), "select max(n), count(*) from counted"]
)
def test_only_the_partitions_that_changed_are_computed_again(code, landing, seen, reader):
    counted(code, landing, "").steps(out=reader).run()
    keys(seen)
    assert landing.put("events/2", EVENTS.format(53, 55)).how() == "incremental"
    assert keys(seen) == [3, None]
    landing.put("events/1", f"from ({EVENTS.format(0, 50)}) where id != 7 and k is distinct from 1").run()
    assert keys(seen) == [2]
    landing.remove("events/2").run()
    assert keys(seen) == [3, None]


def test_a_rowwise_operator_gets_only_new_rows_that_pass_later_filters(code, landing, seen):
    code("""
        @fr.operator(rowwise=True, generates="twice", columns=lambda events: {**events, "twice": int})
        def doubled(events: pl.DataFrame):
            seen.extend(events["id"])
            return events.with_columns(twice=pl.col("id") * 2)
    """)
    landing.texts["doubled"] = "select *, id * 2 as twice from events"
    landing.put("events/1", EVENTS.format(0, 10)).steps(out="from doubled where k = 1").run()
    landing.put("events/2", EVENTS.format(10, 20)).run()
    assert sorted(seen) == [1, 6, 11, 16]


def test_columns_and_types_follow_the_data(code):
    folder = code("""
        @fr.operator
        def wide(orders: pd.DataFrame): return orders.pivot_table("amount", columns="region", aggfunc="sum")
        @fr.operator(partition_by="region")
        def rate(orders: pd.DataFrame): return pd.DataFrame({"r": [0.5 if orders.region[0] == "west" else 1]})
    """).steps(out="from wide")
    folder.run()
    first = folder.contents("out"), folder.contents("rate")
    orders = (folder.root / "data/orders.csv").read_text()
    folder.write("data/orders.csv", orders + "4,west,1\n")
    folder.run()
    assert (folder.rows("out"), folder.rows("rate")) == ([(15, 20, 1)], [(0.5,), (1,), (1,)])
    folder.write("data/orders.csv", orders)
    folder.run(full=True)
    assert (folder.contents("out"), folder.contents("rate")) == first


@pytest.mark.slow
def test_an_empty_input_has_no_partitions(code):
    folder = code("""
        @fr.operator(partition_by="region")
        def first(some: pd.DataFrame): return pd.DataFrame({"id": [some.id[0]]})
        @fr.operator
        def size(some: pd.DataFrame): return pd.DataFrame({"n": [len(some)]})
    """).steps(some="from orders where amount > $least")
    assert "declare them with columns=" in folder.refusal("--param", "least=99", status=1)
    folder.run(params={"least": 15})
    folder.run(params={"least": 99}, as_written=True)
    assert (folder.contents("first"), folder.rows("size")) == (([("id", "BIGINT")], []), [(0,)])


def test_forerun_toml_makes_steps_of_an_operator(folder):
    folder.write(
        "operators/mine.py",
        "import forerun as fr\n@fr.step\ndef top(rows: fr.Table, by: str, k: int = 1): return rows.sort(by).limit(k)",
    )
    step = '[steps.{}]\noperator = "top"\ninputs = ["orders"]\nargs = {{ {} }}\n'
    folder.toml(
        "params.k = 2\n" + step.format("a", 'by = "amount * $k"') + step.format("b", 'by = "id desc", k = "$k"')
    )
    folder.run()
    assert (folder.rows("a"), [row[0] for row in folder.contents("b")[1]]) == ([(3, "north", 5)], [3, 2])
    assert folder.run() == {}
    assert folder.run(params={"k": 1}) == dict.fromkeys("ab", "param $k changed")


def test_operators_that_one_step_makes_stay_apart(code):
    folder = code("""
        @fr.step
        def out(orders: fr.Table):
            made = []
            for k in (1, 2):
                @fr.operator(columns={"k": int})
                def constant(rows: pa.Table, k: int = k): return pa.table({"k": [k]})
                made.append(constant(orders))
            return made[0].union(made[1])
    """)
    folder.run()
    assert folder.rows("out") == [(1,), (2,)]


@pytest.mark.slow
def test_every_command_knows_python_steps(code):
    folder = code("""
        @fr.function
        def twice(n: int) -> int: return 2 * n
        @fr.operator(partition_by="region")
        def best(orders: pd.DataFrame, least: int): return orders[orders.amount > least].nlargest(1, "amount")
        @fr.step
        def doubled(best: fr.Table): return best.with_columns(amount="twice(amount)")
    """).toml("params.least = 0")
    assert folder.json("check")["steps"] == 2
    assert all(words in folder.cli("explain").stdout for words in ("best", "twice(", "python"))
    assert "orders.region" in folder.cli("lineage", "--column", "doubled.region").stdout
    assert folder.project.query("select twice(max(amount)) from doubled").to_list() == [(80,)]
    assert folder.project.status().outputs[0].stale
    folder.run()
    assert folder.project.verify().ok
    assert not folder.project.status().outputs[0].stale
    assert folder.json("operators", "--name", "best")["operators"][0]["properties"] == {"partition": ["region"]}


def test_a_decimal_that_a_float_would_change_is_refused(code):
    folder = code("@fr.operator\ndef same(ids: pd.DataFrame): return ids")
    folder.steps(ids=f"select {2**53}::decimal(20, 2) as id").run()
    assert folder.rows("same") == [(2**53,)]
    assert "9007199254740993.00 is too large" in folder.steps(ids=f"select {2**53 + 1}::decimal(20, 2) as id").refusal(
        status=1
    )


def test_lineage_passes_an_operator_that_has_never_run(code):
    folder = code("@fr.operator\ndef clean(orders: pd.DataFrame): return orders.assign(net=orders.amount)")
    folder.toml("steps.clean.checks = [{ holds = 'net > 0', on_fail = 'drop' }]")
    found = {(link.reads, link.exact) for link in folder.project.lineage("clean.net").upstream}
    assert found == {(f"orders.{name}", False) for name in ("id", "region", "amount")}


@pytest.mark.parametrize("frame", ["pd.DataFrame", "pl.DataFrame"])
def test_what_arrow_or_pandas_would_garble_comes_back_as_it_was(code, frame):
    values = ["'10:00:00+02'::timetz", "'101'::bit", "12345678901234567890123::bignum", f"[{2**53 + 1}, null]"]
    values += [f"{{'a': {2**53 + 1}}}", f"map {{'a': {2**53 + 1}, 'b': null}}"]
    folder = code(f"@fr.operator\ndef out(given: {frame}): return given")
    folder.steps(given=f"select {', '.join(values)} union all select {', '.join(['null'] * len(values))}")
    folder.toml("steps.given.output = true").run()
    assert folder.contents("out") == folder.contents("given")
