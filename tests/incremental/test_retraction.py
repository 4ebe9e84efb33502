"""A delta may retract only what was stored. Where it would not, the run recomputes."""

import duckdb
import pytest


def land(folder, name, select):
    duckdb.sql(select).write_parquet(str(folder.write(f"data/{name}.parquet", b"")))


def run(folder, **options):
    report = folder.project.run(**options)
    assert (report.fallbacks, folder.project.verify().ok) == ([], True)
    return report.outputs[0]


@pytest.mark.parametrize("order", ["", "order by id"])
def test_a_value_that_comes_out_equal_but_not_the_same_leaves_no_extra_row(order, folder):
    folder.steps(out=f"select id, max(span) over (partition by k) as longest from a {order}")
    land(folder, "a/1", "select 1 as id, 1 as k, interval 24 hours as span")
    land(folder, "a/2", "select 2 as id, 1 as k, interval 1 day as span")
    run(folder, incremental=True)
    (folder.root / "data/a/1.parquet").unlink()
    assert run(folder, incremental=True).rows == 1


def test_an_average_that_was_rolled_up_is_not_retracted_by_one_computed_directly(folder):
    rows = "select i % 300 as k, i % 3 as j, (hash(i) % 100000000000000000)::bigint as q from range({}, {}) as t(i)"
    folder.steps(
        a="select k + 1 as next, mean from (select k, avg(q) as mean from s group by k) where k >= 0 order by next",
        b="from (select k, j, avg(q) as mean from s group by all) where k >= 0",
    )
    land(folder, "s/1", rows.format(0, 600_000))
    run(folder)
    land(folder, "s/2", rows.format(600_000, 600_300))
    assert run(folder, incremental=True).rows == 300


def test_a_delta_that_raises_on_rows_that_never_met_is_recomputed(folder):
    folder.steps(out="select id, case when kind = 'int' then v::int end as n from a join b using (id)")
    for v, kind in (("x", "text"), ("7", "int"), ("z", "text")):
        land(folder, "a/1", f"select 1 as id, '{v}' as v")
        land(folder, "b/1", f"select 1 as id, '{kind}' as kind")
        run(folder, incremental=True)
    assert folder.rows("out") == [(1, None)]


def test_a_small_delta_that_moves_every_rank_is_recomputed_by_default(folder):
    rows = "select i as id, i % 4 as k, hash(i) % 1000000 as v from range({}, {}) as t(i)"
    folder.steps(out="select id, rank() over (partition by k order by v) as place from s")
    land(folder, "s/1", rows.format(0, 400_000))
    folder.project.run()
    land(folder, "s/2", rows.format(400_000, 400_100))
    assert folder.project.run().outputs[0].how == "full"
