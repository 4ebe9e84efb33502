"""What is kept between runs: when, for whom, where, and what happens when it is lost."""

import shutil
from pathlib import Path

import pytest

from forerun.optimize import optimizer
from forerun.optimize.copies import scans_in
from forerun.optimize.fragments import cut
from forerun.run import planning
from forerun.store import cold

SALES = """select i as id, (i % 50)::int as shop, (i % 7)::int as item, (hash(i) % 500)::int as price,
    'note ' || i % 1000 as note from range({}, {}) as t(i)"""
BY_SHOP = "select shop, avg(price) as mean, count(*) as sales from sales group by shop"
BEST = "select shop, mean from by_shop where mean > {}"


@pytest.fixture
def shops(landing):
    """One state, of 50 rows, below the output `best`."""
    landing.steps(by_shop=BY_SHOP, best=BEST.format(240)).put("sales/1", SALES.format(0, 1000))
    landing.run(incremental=True)
    assert [(state["label"], state["rows"]) for state in landing.states()] == [("state of by_shop", 50)]
    return landing


def sell(landing, number):
    return landing.put(f"sales/{number}", SALES.format(1000 * number, 1000 * number + 20))


def scanned(landing, *arguments):
    return set(landing.next_run(*arguments)[1])


def test_a_small_project_keeps_nothing_and_is_recomputed(landing):
    landing.steps(by_shop=BY_SHOP, best=BEST.format(240)).put("sales/1", SALES.format(0, 1000)).run()
    assert (sell(landing, 2).how(), landing.states()) == ("full", [])


def test_a_large_source_gets_a_state_by_default_until_most_of_it_changes(landing):
    by_shop = "select shop, avg(price) as mean, max(note), sum(id), count(distinct item) from sales group by shop"
    landing.steps(by_shop=by_shop, best="from by_shop where mean > 240").put("sales/1", SALES.format(0, 600_000)).run()
    assert "state of by_shop  350 rows" in landing.folder.cli("status").stdout
    assert scanned(sell(landing, 1000)) == {"sales (added)", "state of by_shop"}
    assert landing.how() == "incremental"
    best = landing.put("sales/2", SALES.format(0, 600_000)).run()["best"]
    assert (best.how, best.reason) == ("full", "source sales changed; much of sales changed")


def test_totals_for_each_row_of_a_left_join_read_no_old_rows(landing):
    landing.steps(totals="select shop, count(*), max(md5(note)) from shops left join sales using (shop) group by 1")
    landing.put("shops/1", "select i::int as shop from range(60) as t(i)")
    landing.put("sales/1", SALES.format(0, 600_000)).run()
    landing.put("sales/2", "select 1::bigint as id, 55 as shop, 1 as item, 7 as price, 'first' as note")
    assert [state["rows"] for state in landing.states()] == [50]
    assert scanned(landing) == {"shops", "sales (added)", "state of totals"}
    assert landing.how() == "incremental"


def test_a_row_that_loses_its_last_match_is_padded_again(landing):
    totals = (
        "select shop % 9 as g, count(*) as n, count(id), avg(price), min(note) from shops left join sales using (shop)"
    )
    landing.steps(totals=f"{totals} group by g").put("shops/1", "select (i % 60)::int as shop from range(70) as t(i)")
    for name, select in (("1", SALES.format(0, 30)), ("2", SALES.format(20, 90)), ("2", SALES.format(25, 35))):
        landing.put(f"sales/{name}", select).run(incremental=True, strategy="views")
    assert [state["rows"] for state in landing.states()] == [35]


def test_totals_of_many_new_rows_share_one_pass_over_them(landing, monkeypatch):
    monkeypatch.setattr(optimizer, "_SEARCHED_FROM_NEW_ROWS", 1)
    totals = "select shop, max(md5(note)) as most from sales where item {} group by shop"
    landing.steps(few=totals.format("< 5"), many=totals.format("> 1")).put("sales/1", SALES.format(0, 1000))
    landing.run(incremental=True)
    landing.put("sales/2", SALES.format(1000, 200_000))
    made, choose = [], planning.choose
    monkeypatch.setattr(planning, "choose", lambda *args, **options: made.append(choose(*args, **options)) or made[-1])
    assert {output.how for output in landing.run(incremental=True).values()} == {"incremental"}
    scans = scans_in(fragment.node for fragment in cut(made[-1].results))
    assert [found.total() for relation, found in scans.items() if "files" in relation] == [1]


def test_a_small_delta_is_added_though_it_touches_most_totals(landing):
    rows = "select i % 100000 as buyer, hash(i) % 500 as price, (i % 9)::varchar as note from range({}, {}) as t(i)"
    landing.steps(
        spent="select buyer, sum(price), max(md5(note)) from sales group by 1", top="select max(#2) from spent"
    )
    landing.put("sales/1", rows.format(0, 1_500_000)).run()
    assert "sales (added)" in scanned(landing.put("sales/2", rows.format(0, 60_000)))


def test_workflows_that_run_at_different_times_share_one_state(landing):
    landing.folder.toml('[workflows.hourly]\noutputs = ["best"]\n[workflows.daily]\noutputs = ["busy"]\n')
    landing.steps(by_shop=BY_SHOP, best=BEST.format(240), busy="select shop, sales from by_shop where sales > 20")
    landing.put("sales/1", SALES.format(0, 1000)).run(incremental=True)
    tables = landing.state_tables()
    for number, workflow in enumerate(["hourly", "hourly", "daily", "hourly", "daily"], 2):
        assert sell(landing, number).how(incremental=True, workflow=[workflow]) == "incremental"
    assert scanned(landing, "--incremental") == {"state of by_shop"}
    assert landing.how(incremental=True, workflow=["hourly"]) == "incremental"
    assert len(tables) == 1 and landing.state_tables() == tables


def test_editing_a_step_keeps_the_state_upstream_of_it(shops):
    tables = shops.state_tables()
    sell(shops, 2).steps(best=BEST.format(260))
    assert scanned(shops, "--incremental") == {"sales (added)", "state of by_shop"}
    assert (shops.how(incremental=True), shops.state_tables()) == ("incremental", tables)


def test_editing_the_step_of_a_state_replaces_the_state(shops):
    tables = shops.state_tables()
    assert shops.steps(by_shop=BY_SHOP.replace("avg(price)", "avg(price + 9)")).how(incremental=True) == "full"
    assert len(shops.state_tables()) == 1 and shops.state_tables() != tables


def test_a_state_is_dropped_when_no_step_needs_it(shops):
    shops.steps(by_shop="select shop, price as mean from sales").run(incremental=True)
    assert (shops.states(), shops.state_tables()) == ([], set())


def test_pruning_an_output_drops_its_state(shops):
    for name in shops.texts:
        (shops.folder.root / f"steps/{name}.sql").unlink()
    shops.folder.steps(other="select 1 as one").run()
    assert shops.folder.project.prune().dropped == ["main.best"]
    assert (shops.states(), shops.state_tables()) == ([], set())


def test_a_delta_meets_a_view_in_place_of_the_tables_that_it_joins(landing):
    landing.put("sales/1", SALES.format(0, 1000))
    landing.put("shops/1", "select i::int as shop, i % 5 as town from range(50) as t(i)")
    landing.put("towns/1", "select i as town, 'r' || i % 2 as region from range(5) as t(i)")
    landing.steps(out="select region, sum(price) from sales join shops using (shop) join towns using (town) group by 1")
    landing.run(incremental=True, strategy="views")
    increments, scans = sell(landing, 2).next_run("--incremental")
    assert "views" in {each["strategy"] for each in increments}
    assert "sales (added)" in scans and not {"shops", "towns"} & set(scans)
    assert landing.how(incremental=True, strategy="views") == "incremental"
    landing.put("towns/1", "select i as town, 'r' || i % 3 as region from range(4) as t(i)")
    assert sell(landing, 3).how(incremental=True, strategy="views") == "incremental"


def test_unmatched_rows_are_held_back_until_their_match_comes(landing):
    returns = "select i as id, 3 as cost from range({}, {}) as t(i)"
    landing.put("sales/1", SALES.format(0, 1000)).put("returns/1", returns.format(0, 900))
    landing.steps(out="select item, sum(coalesce(-cost, price)) from sales left join returns using (id) group by item")
    landing.run(incremental=True, strategy="hold back")
    assert sorted(state["rows"] for state in landing.states()) == [7, 100]
    landing.put("returns/2", returns.format(900, 970))
    assert "hold back" in landing.folder.cli("explain", "--stage", "delta", "--incremental").stdout
    assert landing.how(incremental=True) == "incremental"
    assert sorted(state["rows"] for state in landing.states()) == [7, 30]


@pytest.fixture
def cooled(shops, monkeypatch):
    """The file of the state, once edits downstream have left it idle."""
    monkeypatch.setattr(cold, "LEAST_BYTES", 0)
    shops.folder.toml('state_folder = "cold"')
    for least in range(cold.IDLE_RUNS):
        assert shops.states()[0]["file"] is None
        shops.steps(best=BEST.format(least)).run(incremental=True)
    return Path(shops.states()[0]["file"])


def test_an_idle_state_moves_to_parquet_and_comes_back_when_it_changes(shops, cooled):
    assert (list((shops.folder.root / "cold").iterdir()), shops.state_tables()) == ([cooled], set())
    assert (shops.steps(best=BEST.format(250)).how(incremental=True), cooled.exists()) == ("incremental", True)
    assert sell(shops, 2).how(incremental=True) == "incremental"
    assert (shops.states()[0]["file"], cooled.exists(), len(shops.state_tables())) == (None, False, 1)


def assert_rebuilt(landing):
    assert [sell(landing, number).how(incremental=True) for number in (2, 3)] == ["full", "incremental"]


def test_a_state_whose_file_is_gone_is_rebuilt(shops, cooled):
    cooled.unlink()
    assert_rebuilt(shops)


@pytest.mark.parametrize("statement", ["DELETE FROM {} WHERE rowid < 9", "DROP TABLE {}"])
def test_a_state_that_another_program_changed_is_rebuilt(statement, shops):
    shops.folder.sql(statement.format(*shops.state_tables()))
    assert_rebuilt(shops)


def test_a_state_is_rebuilt_once_the_caches_are_deleted(shops):
    shutil.rmtree(shops.folder.root / ".forerun")
    assert_rebuilt(shops)


def test_old_files_outside_the_keys_of_a_delta_are_not_read(landing):
    for number in range(5):
        landing.put(f"sales/{number}", SALES.format(1000 * number, 1000 * (number + 1)))
    landing.steps(out="select id, price - cost as net from sales join returns using (id)")
    landing.put("returns/1", "select 5::bigint as id, 1 as cost").run(incremental=True)
    landing.put("returns/2", "select unnest([3100, 3900])::bigint as id, 2 as cost")
    assert landing.next_run("--incremental")[1] == {"sales (near the delta)": 1000, "returns (added)": 2}
    assert landing.how(incremental=True) == "incremental"
