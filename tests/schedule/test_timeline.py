"""What the page is told of a day and of the coming deadlines."""

from datetime import UTC, date

import pytest

from forerun.schedule.timeline import day_of, prospects
from forerun.store.journal import Journal

DAILY = 'schedule = "0 2 * * *"\ndeadline = "4h"\n'


def told(day, of):
    return day_of(Journal(day.folder.root / ".forerun"), date(2026, 1, of), UTC, day.now)


def times(found, kind):
    return [mark.at for mark in found.marks if mark.kind == kind]


def test_a_day_has_its_arrivals_runs_and_deadline_and_the_time_saved(day):
    day.megabytes, day.start_seconds = (lambda hour: 10), 5
    day.start(DAILY).arrive(megabytes=1)
    day.until("01-06 02:00").forget().until("01-06 12:00")
    assert min(times(told(day, 6), "planned") + times(told(day, 7), "planned")) > day.now
    day.until("01-07 02:00")
    early = [job.clock for job in day.jobs if job.kind == "early"]
    sixth, seventh = told(day, 6), told(day, 7)
    assert sum(size for _, size in sixth.arrivals) == 240e6
    assert times(sixth, "deadline") == [day.time("01-06 06:00")]
    assert sixth.early_runs + seventh.early_runs >= len(early) > 0
    assert times(seventh, "published") == [day.now]
    (saving,) = seventh.savings
    assert (saving.early_runs, saving.seconds) == (len(early), day.outcomes[0].seconds)
    assert saving.batch == pytest.approx(5 + 240, rel=0.02)


def test_slack_is_what_a_run_would_leave_and_a_failure_uses_it_up(day):
    day.start_seconds = 60
    journal = Journal(day.start(DAILY).folder.root / ".forerun")
    coming = prospects(journal, day.now)["main"]
    assert (coming.deadline, coming.slack) == (day.time("01-06 06:00"), pytest.approx(4 * 3600 - 60))
    day.failing = {"main"}
    day.tick("01-06 02:00").tick("01-06 07:00")
    assert prospects(journal, day.now)["main"].slack < -3600
    assert "missed" in [alert.kind for alert in told(day, 6).alerts]
    assert times(told(day, 6), "trouble")
