"""Each operator through inserts and deletes on either side."""

import math
from datetime import UTC, datetime

import pytest
from pipelines import select_of

A, B = [("id", "INT"), ("k", "INT"), ("v", "INT")], [("k", "INT"), ("w", "INT")]
JOIN = "select id, v, w from a {} join b on a.k = b.k"
SET = "select k from a {} select k from b"
GROUPED = "select k, {} as value from a group by k"
FAMILIES = {
    "rows": {
        "filtered": "select id, v * 2 as twice from a where v > 10",
        "unnested": "select id, unnest([k, v]) as part from a",
        "ordered": "select id, v from a\norder by v desc, id",
    },
    "joins": {
        **{f"{kind}_join": JOIN.format(kind) for kind in ("inner", "left", "right", "full")},
        **{f"{kind}_join": f"select id from a {kind} join b on a.k = b.k" for kind in ("semi", "anti")},
        "cross_join": "select id, w from a, b",
        "range_join": "select id, w from a join b on a.k < b.k",
        "self_join": "select x.id, y.id as other from a as x join a as y using (k)",
    },
    "subqueries": {
        "mark_join": "select id, k in (select k from b) as known from a",
        "not_in": "select id from a where k not in (select k from b)",
        "scalar": "select id, (select max(w) from b where b.k = a.k) as most from a",
    },
    "sets": {
        **{f"{kind}_all": SET.format(f"{kind} all") for kind in ("union", "except", "intersect")},
        **{f"{kind}_distinct": SET.format(kind) for kind in ("union", "except", "intersect")},
        "distinct_rows": "select distinct k, v from a",
    },
    "aggregates": {
        **{f"{name}s": GROUPED.format(f"{name}(v)") for name in ("sum", "count", "min", "max", "avg", "median")},
        "distinct_counts": GROUPED.format("count(distinct v)"),
        "float_sums": GROUPED.format("sum(v / 3)"),
        "no_keys": "select count(*) as n, sum(v) as total from a",
        "large_groups": "select k from a group by k having count(*) > 2",
        "rolled_up": "select k, v, count(*) as n, grouping(k, v) as level from a group by rollup (k, v)",
    },
    "windows": {
        "running_sum": "select id, sum(v) over (partition by k order by id) as so_far from a",
        "lagged": "select id, k, lag(v) over (partition by k order by id) as before from a",
        "latest_of_each_key": "from a qualify row_number() over (partition by k order by id desc) = 1",
    },
}
"""The steps of a family are the outputs of one project."""


def start(landing):
    landing.put("a/1", select_of(A, "(1, 1, 10), (2, 1, 20), (3, 2, 20), (4, NULL, 5), (5, 3, NULL)"))
    landing.put("b/1", select_of(B, "(1, 100), (1, 100), (4, 400)"))
    assert {output.how for output in landing.run(incremental=True).values()} == {"full"}


def changes(landing):
    """Inserts that bring a NULL key to `b`, deletes that take it and the extremes of `a` away, then both at once."""
    landing.put("a/2", select_of(A, "(6, 1, 90), (7, 2, 20), (8, 4, 1), (9, 5, 7), (10, 1, -3)"))
    yield landing.put("b/2", select_of(B, "(2, 200), (NULL, 0), (6, 600)"))
    landing.put("a/2", select_of(A, "(7, 2, 20), (8, 4, 1)"))
    yield landing.remove("b/2")
    landing.put("a/1", select_of(A, "(1, 4, 10), (2, 1, 25), (4, NULL, 5), (11, NULL, 6)"))
    yield landing.put("b/1", select_of(B, "(1, 100), (2, 250)"))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_operator_is_maintained_through_inserts_deletes_and_updates(family, landing):
    start(landing.steps(**FAMILIES[family]))
    for _ in changes(landing):
        hows = {name: output.how for name, output in landing.run(incremental=True).items()}
        assert hows == dict.fromkeys(FAMILIES[family], "incremental")


def test_top_rows_are_maintained_through_inserts_and_recomputed_after_deletes(landing):
    start(landing.steps(out="select id, v from a\norder by v desc, id limit 3"))
    assert [landing.how(incremental=True) for _ in changes(landing)] == ["incremental", "full", "full"]


def test_a_window_over_all_rows_is_recomputed_and_says_why(landing):
    start(landing.steps(out="select id, rank() over (order by v) as place from a"))
    out = next(changes(landing)).run(incremental=True)["out"]
    assert out.how == "full"
    assert "all its rows depend on all the rows" in out.reason


def test_what_follows_an_opaque_step_is_maintained(landing):
    landing.steps(
        raised="select k, list_transform([w], lambda x: x + 1)[1] as w from b",
        out="select a.k, sum(v * w) as total from a join raised using (k) group by all",
    )
    start(landing)
    assert list(landing.folder.project.check().as_text) == ["raised"]
    assert [landing.how(incremental=True) for _ in changes(landing)] == ["incremental"] * 3


def test_rows_enter_and_leave_a_filter_as_the_clock_moves(landing):
    def on(day):
        clock = datetime(2025, 3, day, 12, tzinfo=UTC)
        landing.texts["out"] = recent.replace("current_date", f"date '{clock.date()}'")
        return landing.how(incremental=True, clock=clock)

    recent = "select k, sum(v) as total from days where day between current_date - 2 and current_date group by k"
    days = "select date '2025-03-01' + i::int as day, i % 2 as k, 1 << i as v from range({}, {}) as t(i)"
    landing.steps(out=recent).put("days/1", days.format(0, 6))
    assert [on(3), on(3), on(4)] == ["full", "unchanged", "incremental"]
    landing.put("days/2", days.format(4, 9))
    assert [on(7), on(20), on(5)] == ["incremental"] * 3


def test_a_zero_that_changes_its_sign_is_a_change(landing):
    def signs():
        return sorted(math.copysign(1, x) for _, x in landing.folder.rows("out"))

    zeros = "select 1 as id, unnest({})::double as x"
    landing.steps(out="select id, x from zeros where id > 0").put("zeros/1", zeros.format(["0.0", "0.0"]))
    landing.run(incremental=True)
    for values, expected in ((["0.0", "-0.0"], [-1, 1]), (["-0.0"], [-1]), (["0.0"], [1])):
        assert landing.put("zeros/1", zeros.format(values)).how(incremental=True) == "incremental"
        assert signs() == expected
