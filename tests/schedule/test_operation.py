"""Edits, other runs, the hook and the journal."""

import shutil

import pytest

from forerun.errors import ProjectError
from forerun.store import journal
from forerun.store.lock import run_lock

HOURLY = 'schedule = "@hourly"\nearly = false\n'
TOML = f'[workflows.main]\noutputs = ["total"]\n{HOURLY}'
PYTHON = "import forerun as fr\n\n@fr.step\ndef kept(orders: fr.Table):\n    return orders.filter('amount > {}')\n"


@pytest.mark.parametrize(
    ("path", "broken", "mended", "total"),
    [
        ("steps/total.sql", "select nothing from orders", "select max(amount)::int from orders", 20),
        ("forerun.toml", "[workflows.main", TOML, 42),
        pytest.param("steps/kept.py", "def kept(:", PYTHON.format(8), 30, marks=pytest.mark.slow),
    ],
    ids=["sql", "toml", "python"],
)
def test_a_broken_edit_leaves_the_last_good_project_running(real, path, broken, mended, total):
    if path.endswith(".py"):
        real.folder.steps(total="select sum(amount)::int from kept").write(path, PYTHON.format(0))
    real.start(HOURLY).folder.write(path, broken)
    real.arrive(7)
    real.forget().tick(after=1).restart().tick("01-05 04:00")
    assert [event.kind for event in real.events] == ["broken", "published"]
    assert path in real.events[0].message
    assert real.folder.rows("total") == [(42,)]
    real.folder.write(path, mended)
    assert [event.kind for event in real.forget().tick("01-05 05:00").events] == ["reloaded", "published"]
    assert real.folder.rows("total") == [(total,)]
    assert len(list((real.folder.root / ".forerun/good").iterdir())) == 1


def test_removing_a_broken_file_mends_the_project(day):
    path = day.start(HOURLY).forget().folder.write("steps/draft.sql", "selec")
    assert day.tick().scheduler.reloader.is_broken
    path.unlink()
    assert [event.kind for event in day.tick().restart().events] == ["broken", "reloaded"]


def test_a_project_that_was_never_good_is_refused(real):
    real.folder.steps(total="select nothing from orders")
    with pytest.raises(ProjectError, match="nothing"):
        real.start(HOURLY)


def test_a_manual_run_is_waited_for_and_uses_up_no_retry(real):
    with run_lock(real.folder.root / ".forerun", real.folder.warehouse):
        real.start(HOURLY + "retries = 0").tick().tick(after=1)
    assert len(real.jobs) == 2
    assert [event.kind for event in real.tick(after=10).events] == ["waiting", "published"]


def test_losing_the_journal_publishes_no_period_twice(real):
    real.start(HOURLY).arrive(7)
    shutil.rmtree(real.folder.root / ".forerun")
    assert real.forget().restart().events == []
    assert real.folder.rows("total") == [(35,)]


def test_a_period_published_just_before_a_crash_is_not_late(real):
    real.start(HOURLY + 'deadline = "5m"')
    path = real.folder.root / ".forerun/schedule.sqlite"
    before = path.read_bytes()
    real.tick("01-05 04:00")
    path.write_bytes(before)
    real.now += 600
    assert real.forget().restart().events == []


def test_the_hook_hears_of_the_first_and_last_failure_and_of_deadlines(day):
    hook = """on_failure = 'echo "$FORERUN_EVENT $FORERUN_WORKFLOW $FORERUN_MESSAGE" >> told'"""
    day.start(hook, main=HOURLY + 'deadline = "10m"').failing = {"main"}
    day.tick("01-05 04:00").until("01-05 04:15", step=60).scheduler.announcer.wait()
    lines = (day.folder.root / "told").read_text().splitlines()
    assert sorted(line.split()[0] for line in lines if " main " in line) == ["at_risk", "failed", "failed", "missed"]
    assert "failed main it broke" in lines


@pytest.mark.parametrize(("hook", "cause"), [('"exit 3"', "status 3"), ('["./absent"]', "No such file")])
def test_a_hook_that_fails_is_reported(day, hook, cause):
    day.failing = {"main"}
    day.start(f"on_failure = {hook}", main=HOURLY).scheduler.announcer.wait()
    assert cause in day.told("hook")[0].message


def test_the_journal_is_bounded(day, monkeypatch):
    monkeypatch.setattr(journal, "_KEPT_ROWS", 5)
    day.start(HOURLY).arrive(1)
    day.until("01-05 13:00").tick("02-20 00:00")
    kept = journal.Journal(day.folder.root / ".forerun")
    assert len(kept.events(99)) == len(kept.efforts("main", 99)) == 6
    assert (len(kept.loads(0)), kept.arrivals(["orders"], 0)) == (1, [])


@pytest.mark.slow
def test_run_due_publishes_once_a_period(day):
    folder = day.folder.toml('[workflows.main]\nschedule = "0 0 29 2 *"\nearly = false')
    assert [output["how"] for output in folder.json("run", "--due")["outputs"]] == ["full", "full"]
    day.arrive(7)
    assert folder.cli("run", "--due").stdout == "nothing was published\n"
    with run_lock(folder.root / ".forerun", folder.root / "forerun.toml", "scheduler"):
        assert "another scheduler" in folder.cli("run", "--due").stderr
    assert "no other option" in folder.refusal("--due", "--full")
