"""What one call leaves for the next: plans, actuals and prices."""

import duckdb
import pytest

from forerun.cost.learning import Observation, fit
from forerun.cost.model import DEFAULT_PRICES
from forerun.run import planning
from forerun.run.commands import calibrating


@pytest.fixture
def searches(monkeypatch):
    """The plans that were searched for."""
    made, choose = [], planning.choose

    def noting(*arguments, **options):
        made.append(choose(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(planning, "choose", noting)
    return made


def numbers(folder, count):
    duckdb.sql(f"FROM range({count}) AS t(n)").write_parquet(str(folder.write("data/numbers.parquet", b"")))
    return folder


def test_a_second_full_run_uses_the_plan_of_the_first(folder, searches):
    folder.steps(paid="from orders where amount > 5", total="select sum(amount) from paid")
    assert folder.run().keys() == folder.run(full=True).keys() == {"total"}
    assert len(searches) == 1
    assert folder.project.explain().cached
    assert folder.rows("total") == [(30,)]


def test_an_edit_or_a_much_larger_source_is_planned_anew(folder, searches):
    numbers(folder, 100).steps(total="select sum(n) from numbers").run()
    folder.steps(total="select max(n) from numbers").run()
    numbers(folder, 101).run()
    assert len(searches) == 2
    numbers(folder, 1000).run()
    assert len(searches) == 3


def test_the_rows_that_a_fragment_gave_replace_their_estimate(folder):
    # Slow enough to be worth recording, and opaque, so that no sample tells its rows.
    slow = "select n from numbers where bit_count(hash(sha256(md5(n::varchar)))) > 40"
    numbers(folder, 400_000).steps(rare=slow)
    (guessed,) = folder.project.explain().fragments
    folder.run()
    (known,) = folder.project.explain(search="exhaustive").fragments  # the other search has its plan cached
    assert known.rows == len(folder.rows("rare")) < guessed.rows / 2


def test_a_fragment_far_from_its_estimate_has_the_rest_planned_again(folder, searches):
    folder.steps(
        many="select id, unnest(range(100000)) as n from orders where random() < 2",
        total="select sum(n) from many",
        counts="select id, count(*) from many where n % 2 = 0 group by id",
    ).run()
    assert len(searches) == 2
    assert folder.rows("total") == [(3 * sum(range(100_000)),)]
    assert folder.rows("counts") == [(id, 50_000) for id in (1, 2, 3)]


def test_fragments_near_their_estimates_are_not_planned_again(folder):
    folder.steps(few="from orders where random() < 2", total="select sum(id) from few", most="select max(id) from few")
    plan = folder.project.explain(analyze=True)
    assert plan.replans == 0
    assert [fragment.actual_rows for fragment in plan.fragments] == [3, 1, 1]


def test_calibrating_changes_the_prices_of_later_plans(folder, monkeypatch):
    monkeypatch.setattr(calibrating, "_MADE_UP", calibrating._MADE_UP.replace(str(calibrating._ROWS), "50000"))
    monkeypatch.setattr(calibrating, "_ROWS", 50_000)
    numbers(folder, 1_000_000).steps(ranked="select n, rank() over (order by n) from numbers")
    before = folder.project.explain()
    prices = folder.project.calibrate().prices
    after = folder.project.explain()
    assert {price.work for price in prices if price.seconds != price.default} >= {"decode", "group", "build", "sort"}
    assert not after.cached
    assert after.after.seconds != before.after.seconds


def test_a_price_moves_toward_what_its_work_took_and_the_others_stay():
    prices = fit([Observation({"sort": 1e6}, 3e6 * DEFAULT_PRICES["sort"])] * 30)
    assert prices.pop("sort") == pytest.approx(3 * DEFAULT_PRICES["sort"], rel=0.1)
    assert prices.items() <= DEFAULT_PRICES.items()
