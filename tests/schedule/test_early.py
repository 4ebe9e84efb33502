"""When work is done ahead of time."""

import pytest

from forerun.store.journal import PLANNED, Journal

DAILY = 'schedule = "0 2 * * *"\ndeadline = "4h"\n'


def trained(day, settings=DAILY):
    """A day of 10 MB an hour, on a machine that is busy from 22:00 to 6:00."""
    day.megabytes, day.load = (lambda hour: 10), (lambda hour: 0.1 if 6 <= hour < 22 else 0.9)
    day.start_seconds = 5
    day.start(settings).arrive(megabytes=1)
    return day.until("01-06 02:00").forget()


def planned(day):
    return Journal(day.folder.root / ".forerun").note(PLANNED, dict[str, list[float]])["main"]


def test_most_work_moves_to_idle_hours(day):
    trained(day).until("01-07 02:00")
    assert any("20:00" <= time < "22:00" for time in day.runs("early"))
    assert not any("02:00" <= time < "06:00" for time in day.runs("early"))
    assert len(day.runs("early")) <= 3
    assert day.outcomes[0].seconds <= 25
    assert day.alerts() == []


def test_a_busy_machine_puts_a_planned_run_off(day):
    trained(day).until("01-06 12:00")
    first = planned(day)[0]
    day.load = lambda hour: 1 if abs(day.now - first) < 1800 else 0.1
    day.until("01-07 02:00")
    assert day.runs("early")
    assert all(abs(job.clock - first) >= 1800 for job in day.jobs if job.kind == "early")


def test_no_early_run_is_made_when_the_data_stays_away(day):
    trained(day).megabytes = lambda hour: 0
    assert planned(day)
    assert day.until("01-07 02:00").runs("early") == []


def test_data_that_was_not_foreseen_is_taken_in_early(day):
    day.start(DAILY).arrive(megabytes=0.1)
    day.tick("01-06 02:00").until("01-06 12:00").arrive(megabytes=300)
    assert day.until("01-07 02:00").runs("early")
    assert day.outcomes[0].seconds == pytest.approx(1)


def test_small_data_is_not_worth_an_early_run(day):
    day.megabytes = lambda hour: 0.001
    assert day.start(DAILY).until("01-06 02:00").runs("early") == []


def test_early_runs_stop_where_each_recomputes_everything(day):
    day.is_incremental = False
    day.start(DAILY).arrive(megabytes=500)
    for date in range(6, 11):
        day.tick(f"01-{date:02} 02:00").forget().tick(f"01-{date:02} 12:00").arrive(megabytes=50)
        day.tick(f"01-{date:02} 13:00").tick(f"01-{date + 1:02} 01:45")
    assert day.runs("early") == []


def test_a_tight_deadline_is_kept_by_working_ahead(day):
    trained(day, 'schedule = "0 2 * * *"\ndeadline = "30s"').until("01-07 02:00")
    assert day.told("at_risk", "missed") == []


@pytest.mark.parametrize(
    ("early", "expected"),
    [
        ('"0 12,18 * * *"', ["12:00", "18:00"]),
        ('{ bytes = "100MB" }', ["12:30", "22:30"]),
        ('{ time = "12h" }', ["15:30"]),
        ("false", []),
    ],
)
def test_hints_overrule_the_plan(day, early, expected):
    day.megabytes = lambda hour: 10
    assert day.start(f"{DAILY}early = {early}").until("01-06 02:00").runs("early") == expected


def test_an_early_run_gives_way_to_another_workflows_deadline(day):
    day.start_seconds = 100
    day.start(a=DAILY + 'early = "59 11 * * *"', b='schedule = "0 12 * * *"\ndeadline = "3m"\nearly = false')
    day.arrive(1, 2, 3, 4)
    day.forget().tick("01-05 11:59").tick("01-05 12:00")
    assert [job.kind for job in day.jobs] == ["scheduled", "early"]


def test_an_early_run_publishes_nothing(real):
    real.start(DAILY + "early = { rows = 2 }").arrive(3, 4)
    assert real.tick("01-05 12:00").runs("early") == ["12:00"]
    assert real.folder.rows("total") == [(35,)]
    assert real.folder.project.query("from total", early=True).to_list() == [(42,)]
    assert real.tick("01-06 02:00").folder.rows("total") == [(42,)]
