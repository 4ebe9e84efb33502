"""Sales and late returns, from section 3 of the Grosbeak paper: an early run at a fifth of the price, then the last."""

import pytest

from forerun.incremental.strategies import Moment, weigh

SALES, RETURNS = "FROM (VALUES {}) AS t(o_id, category, price)", "FROM (VALUES {}) AS t(o_id, cost)"
EARLY = Moment(weight=0.2, publishes=False, left=4, right=1, matched=1, late=0)
LAST = Moment(weight=1, publishes=True, left=3, right=2, matched=1, late=1)


@pytest.mark.parametrize("strategy", ["eager", "hold back", "views"])
def test_every_strategy_gives_the_papers_results(strategy, landing):
    landing.steps(
        sales_status="select o_id, category, price, cost from sales left join returns using (o_id)",
        summary="select category, sum(coalesce(-cost, price)) as gross from sales_status group by category",
    )
    landing.put("sales/1", SALES.format("(1, 'c1', 100), (2, 'c2', 150), (3, 'c1', 120), (4, 'c1', 170)"))
    landing.put("returns/1", RETURNS.format("(1, 10)")).run(incremental=True, strategy=strategy)
    assert landing.folder.rows("summary") == [("c1", 280), ("c2", 150)]

    landing.put("sales/2", SALES.format("(5, 'c2', 300), (6, 'c1', 150), (7, 'c2', 220)"))
    landing.put("returns/2", RETURNS.format("(2, 20), (6, 15)"))
    used = {each["strategy"] for each in landing.next_run("--incremental")[0]}
    assert ("hold back" in used) == (strategy == "hold back")
    assert landing.how(incremental=True, strategy=strategy) == "incremental"
    assert landing.folder.rows("summary") == [("c1", 265), ("c2", 500)]


def test_retracting_is_the_cheaper_while_one_return_is_late():
    assert weigh([EARLY, LAST]) == pytest.approx({"eager": 11.8, "hold back": 12.2})


def test_one_more_late_return_flips_the_choice():
    """The paper has 13.8 against 12.2: it leaves out the reading of that return, which costs both strategies 1."""
    assert weigh([EARLY, LAST._replace(right=3, late=2)]) == pytest.approx({"eager": 13.8 + 1, "hold back": 12.2 + 1})


def test_holding_back_wins_when_early_work_is_no_cheaper():
    assert weigh([EARLY._replace(weight=1), LAST]) == {"eager": 19, "hold back": 17}
