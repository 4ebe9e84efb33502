import datetime
from decimal import Decimal

import pytest

SCORE = """
    @fr.function(cost=0.001)
    def score(n: int) -> int:
        seen.append(n)
        return n * 2
"""
MEANING = "CREATE MACRO score(n) AS n * 2"


def test_values_of_every_type_go_in_and_come_out(code):
    folder = code("""
        import datetime, decimal, typing, uuid, numpy as np
        class Pair(typing.TypedDict):
            word: str
            size: int | None
        Money = typing.Annotated[decimal.Decimal, "decimal(9,2)"]
        @fr.function
        def flip(b: bool) -> bool: return not b
        @fr.function
        def half(x: float) -> float: return 1 if x < 6 else x / 2
        @fr.function
        def shout(s: str) -> str: return s.upper() + "é"
        @fr.function
        def raw(b: bytes) -> bytes: return b + b"!"
        @fr.function
        def noon(d: datetime.date) -> datetime.datetime: return datetime.datetime(d.year, d.month, d.day, 12)
        @fr.function
        def halves(s: str) -> list[str]: return [s[:2], s[2:]]
        @fr.function
        def total(xs: list[int]) -> int: return np.sum(xs)
        @fr.function
        def pair(s: str) -> Pair: return {"size": None, "word": s}
        @fr.function
        def taxed(m: Money, *, rate: int = 2) -> Money: return m * rate
        @fr.function
        def answer() -> int: return 42
    """).steps(
        out="""select flip(id = 1), half(amount), shout(region), raw(region::blob), noon(date '2024-02-29'),
            halves(region), total([id, 1]), pair(region), taxed(1.25), answer() from orders where id = 1"""
    )
    folder.run()
    columns, rows = folder.contents("out")
    assert [type for _, type in columns] == [
        *("BOOLEAN", "DOUBLE", "VARCHAR", "BLOB", "TIMESTAMP", "VARCHAR[]", "BIGINT"),
        *("STRUCT(word VARCHAR, size BIGINT)", "DECIMAL(9,2)", "BIGINT"),
    ]
    noon, pair = datetime.datetime(2024, 2, 29, 12), {"word": "north", "size": None}
    assert rows == [(False, 5.0, "NORTHé", b"north!", noon, ["no", "rth"], 2, pair, Decimal("2.50"), 42)]


def test_none_is_null_and_batches_are_arrow_arrays(code):
    folder = code("""
        @fr.function
        def strict(n: int) -> str: return None if n == 3 else str(n + 0)
        @fr.function
        def lenient(n: int | None) -> bool | None: return n is None or (None if n == 3 else False)
        @fr.function
        def doubled(n: pa.Int64Array) -> pa.Int64Array: return pc.multiply(n, 2)
        @fr.function(returns="double")
        def anything(n: pa.Array): return n.fill_null(0).to_numpy() / 2
    """).steps(
        out="select id, strict(n), lenient(n), doubled(n), anything(n) from (select id, nullif(id, 2) n from orders)"
    )
    folder.run()
    assert folder.rows("out") == [(1, "1", False, 2, 0.5), (2, None, True, None, 0), (3, None, None, 6, 1.5)]


def test_functions_work_in_macros_and_in_steps_that_run_as_text(code):
    folder = code(SCORE).steps(a="select twice(id) from orders", b="select [score(v) for v in [id]] from orders")
    folder.write("macros/m.sql", "create macro twice(x) as score(score(x))")
    folder.run()
    assert (folder.rows("a"), folder.rows("b")) == ([(4,), (8,), (12,)], [([2],), ([4],), ([6],)])
    assert code(SCORE.replace("* 2", "* 3")).run() == dict.fromkeys("ab", "the code of score changed")
    assert (folder.rows("a")[0], folder.rows("b")[0]) == ((9,), ([3],))


def test_an_impure_function_is_called_once_a_row_in_every_run(code, seen):
    folder = code("""
        @fr.function(pure=False)
        def ticket(n: int) -> int:
            seen.append(n)
            return len(seen)
    """).steps(drawn="select id, ticket(0) as t from orders", a="select t from drawn", b="select t + 0 from drawn")
    folder.run()
    assert "pure=False" in folder.run()["a"]
    assert folder.rows("a") == folder.rows("b") == [(4,), (5,), (6,)]


@pytest.mark.parametrize(
    ("reader", "calls"),
    [
        ("select id, s from scored join wanted using (k)", 30),
        ("select id from scored join wanted using (k) where s % 4 = 0", 30),
        ("select k, s from wanted left join scored using (k)", 30),
        ("select s from scored where k in (from wanted) and id < 300", 15),
        ("select s from scored order by id limit 7", 7),
        ("select s from scored qualify rank() over (partition by k order by id) = 1", 20),
        ("select count(*) from scored", 0),
    ],
)
def test_a_function_is_called_after_rows_are_dropped(code, landing, seen, reader, calls):
    code(SCORE)
    landing.setup.append(MEANING)
    landing.put("events/1", "select range as id, range % 20 as k from range(600)").put("wanted/1", "select 3 as k")
    landing.steps(scored="select id, k, score(id) as s from events", out=reader).run()
    assert len(seen) == calls


def test_a_delta_calls_it_only_for_new_rows_that_are_kept(code, landing, seen):
    code(SCORE)
    landing.setup.append(MEANING)
    landing.put("events/1", "select range as id, range % 20 as k from range(6000)").put("wanted/1", "select 3 as k")
    landing.steps(
        scored="select id, k, score(id) as s from events",
        out="select k, sum(s) from scored join wanted using (k) group by k",
    )
    landing.run()
    assert len(seen) == 300
    assert landing.put("events/2", "select range as id, range % 20 as k from range(6000, 6200)").how() == "incremental"
    assert sorted(seen[300:]) == list(range(6003, 6200, 20))


def test_each_distinct_argument_is_computed_once_for_all_readers(code, landing, seen):
    code(SCORE.replace("(cost=0.001)", "")).toml("threads = 1")
    landing.setup.append(MEANING)
    landing.put("events/1", "select range as id from range(9000)")
    landing.steps(s="select id, score(id % 7) as s from events", a="select sum(s) from s", b="from s where s > 2").run()
    assert sorted(seen) == list(range(7))


def test_a_guard_still_comes_before_the_call(code, landing):
    code("@fr.function\ndef inverse(n: int) -> float: return 1 / n")
    landing.setup.append("CREATE MACRO inverse(n) AS 1 / n")
    landing.put("events/1", "select range % 5 as n from range(50)").put(
        "wanted/1", "select range + 1 as n from range(2)"
    )
    landing.steps(
        kept="from events where n in (from wanted)",
        a="from kept where inverse(n) > 0.6",
        b="select case when n > 0 then inverse(n) end as i from events",
    ).run()


def test_a_function_takes_several_arguments(code):
    folder = code("""
        from typing import Annotated
        @fr.function
        def label(n: int, share: float, word: str | None) -> str: return f"{n} {share} {word}"
        @fr.function
        def added(a: pa.Array, b: pa.Array) -> Annotated[pa.Array, "BIGINT"]: return pc.add(a, b)
    """).steps(out="select label(id, id / 2, null), label(id, 1, 'a'), added(id, id) from orders where id = 1")
    folder.run()
    assert folder.rows("out") == [("1 0.5 None", "1 1.0 a", 2)]


def test_the_hour_that_a_clock_change_repeats_is_not_taken_for_the_first(code):
    folder = code("""
        import datetime, typing
        @fr.function
        def seconds(at: typing.Annotated[datetime.datetime, "TIMESTAMPTZ"]) -> float: return at.timestamp()
    """).toml('timezone = "Europe/Rome"')
    hours = "select timestamptz '2024-10-27 00:30:00+00' + to_hours(n) as moment from range(2) t(n)"
    folder.steps(out=f"select seconds(moment) - epoch(moment) from ({hours})").run()
    assert folder.rows("out") == [(0,), (0,)]
