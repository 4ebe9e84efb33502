"""Plans that would overflow the stack if walked by recursion, or never end if walked as trees."""

import pytest
from extent import LONG

STEPS = 2000 if LONG else 1100
"""More than the depth of Python's stack."""
DIAMONDS = 50


@pytest.mark.slow
def test_a_very_long_chain_runs(folder):
    kinds = ("select id, amount + 1 as amount from s{}", "select * from s{} where amount > 5")
    chain = {f"s{n + 1}": kinds[n % 2].format(n) for n in range(STEPS - 1)}
    folder.steps(s0="select id, amount from orders", **chain).run()
    assert folder.rows(f"s{STEPS - 1}") == [(1, 10 + STEPS // 2), (2, 20 + STEPS // 2), (3, 5 + STEPS // 2)]


@pytest.mark.parametrize(
    ("merge", "added"),
    [
        ("select id, greatest(l.amount, r.amount) as amount from l{0} as l join r{0} as r using (id)", 2),
        ("from l{0} where id = 1 union all from r{0} where id <> 1", 1),
    ],
    ids=["joins", "unions"],
)
def test_stacked_diamonds_run(merge, added, folder):
    folder.steps(s0="select id, amount from orders")
    for n in range(DIAMONDS):
        sides = {f"{side}{n}": f"select id, amount + {k} as amount from s{n}" for side, k in (("l", 1), ("r", 2))}
        folder.steps(**sides, **{f"s{n + 1}": merge.format(n)})
    folder.run()
    assert folder.rows(f"s{DIAMONDS}") == [(1, 10 + added * DIAMONDS), (2, 20 + 2 * DIAMONDS), (3, 5 + 2 * DIAMONDS)]


@pytest.mark.parametrize("groups", ["region", "rollup (region)"])
def test_many_filtered_measures_keep_their_values(groups, folder):
    calls = ("count(*)", "count(region)", "sum(amount)", "avg(amount)", "min(region)", "sum(distinct amount % 2)")
    conditions = ("id > 1", "nullif(id, 3) > 0", "amount < 0")
    measures = ", ".join(f"{call} filter ({condition})" for call in calls for condition in conditions)
    totals = f"select region, {measures} from {{}} group by {groups}"
    folder.steps(known="from orders where id > 0", totals=totals.format("known")).run()
    expected = totals.format(f"'{folder.root}/data/orders.csv'")
    assert folder.rows("totals") == folder.sql(f"FROM ({expected}) ORDER BY ALL")
