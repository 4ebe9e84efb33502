"""Early runs build aside. tests/incremental/test_generated_changes.py mixes them with generated changes."""

from forerun.run.options import Options
from forerun.run.runner import run

SETTINGS = """
workflows.main.schedule = '0 2 * * *'
steps.totals = { output = true, checks = [{ holds = 'total >= 0' }] }
steps.best.to = 'best.csv'
"""
STEPS = {
    "totals": "select k, sum(v) as total from sales group by k",
    "best": "select total as most from totals where k = 0",
}


def early(folder):
    report = run(folder.root, Options(early=True, incremental=True))
    assert (report.errors, report.fallbacks) == ([], [])


def hidden(folder):
    return folder.sql("SELECT table_name FROM duckdb_tables() WHERE table_name LIKE '%early%'")


def test_readers_see_a_change_only_at_the_scheduled_run(landing):
    folder = landing.steps(**STEPS).put("sales/0", "select i % 2 as k, 1 as v from range(10) t(i)").folder
    early(folder.toml(SETTINGS))
    assert folder.tables() == set()
    assert not (folder.root / "best.csv").exists()
    landing.run(incremental=True)
    for number in (1, 2):
        early(landing.put(f"sales/{number}", "select 0::bigint as k, 100 as v").folder)
    landing.put("sales/3", "select 0::bigint as k, 1000 as v")
    assert folder.rows("best") == folder.project.table("best").to_list() == [(5,)]
    assert (folder.root / "best.csv").read_text() == "most\n5\n"
    assert folder.json("query", "--early", "--sql", "from best")["rows"] == [[205]]
    assert {output.how for output in landing.run(incremental=True).values()} == {"incremental"}
    assert (folder.root / "best.csv").read_text() == "most\n1205\n"
    assert hidden(folder) == []


def test_a_check_stops_the_scheduled_run_and_not_the_early_one(landing):
    folder = landing.steps(**STEPS).put("sales/0", "select 0 as k, 1 as v").folder.toml(SETTINGS)
    landing.run(incremental=True)
    early(landing.put("sales/1", "select 0 as k, -5 as v").folder)
    assert "fails the check total >= 0 on 1 row" in folder.refusal(status=1)
    assert folder.project.query("select total from failing.totals").to_list() == [(-4,)]
    landing.put("sales/2", "select 0 as k, 9 as v").run(incremental=True)


def test_what_an_undone_edit_built_early_is_swept(folder):
    folder.steps(one="select 1 as n from orders").run()
    early(folder.steps(one="select 2 as n from orders"))
    folder.steps(one="select 1 as n from orders").run()
    assert folder.project.query("select distinct n from one", early=True).to_list() == [(1,)]
    assert hidden(folder) == []
