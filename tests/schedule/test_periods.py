"""What is run when, and what is said of deadlines."""

import pytest

DAILY = 'schedule = "0 2 * * *"\nearly = false\n'
SPRING, AUTUMN = ("03-28 23:45", "03-29 02:45"), ("10-24 23:45", "10-25 02:45")


@pytest.mark.parametrize(
    ("schedule", "span", "expected"),
    [
        ("30 2 * * *", SPRING, ["03:00+0200"]),
        ("30 2 * * *", AUTUMN, ["02:30+0200"]),
        ("0 2 * * *", SPRING, ["03:00+0200"]),
        ("0 2 * * *", AUTUMN, ["02:00+0200"]),
        ("0 3 * * *", AUTUMN, ["03:00+0100"]),
        ("@hourly", SPRING, ["01:00+0100", "03:00+0200", "04:00+0200"]),
        ("@hourly", AUTUMN, ["02:00+0200", "02:00+0100", "03:00+0100"]),
    ],
)
def test_a_clock_change_skips_and_doubles_no_period(day, schedule, span, expected):
    day.now = day.time(span[0])
    day.start('timezone = "Europe/Rome"', main=f'schedule = "{schedule}"\nearly = false').forget()
    day.until(span[1], step=900)
    assert day.runs(zone="Europe/Rome", format="%H:%M%z") == expected


def test_a_restart_in_the_repeated_hour_does_not_run_its_period_again(day):
    day.now = day.time("10-25 00:30")
    day.start('timezone = "Europe/Rome"', main='schedule = "30 2 * * *"\nearly = false')
    for time in ("01:10", "01:30", "01:45"):
        day.now = day.time(f"10-25 {time}")
        day.restart()
    assert day.until("10-26 02:00").runs(zone="Europe/Rome", format="%d %H:%M") == ["25 02:30", "26 02:30"]


def test_the_first_start_publishes_at_once_and_is_not_late(day):
    day.start(DAILY + 'deadline = "10m"').until("01-07 03:00")
    assert day.runs(format="%d %H:%M") == ["05 03:00", "06 02:00", "07 02:00"]
    assert day.alerts() == []


def test_one_run_catches_up_on_downtime(day):
    day.start(DAILY + 'deadline = "4h"').forget()
    day.now = day.time("01-09 12:00")
    day.restart().restart().until("01-09 14:00")
    assert [job.due[0].period for job in day.jobs] == [day.time("01-09 02:00")]
    assert day.alerts() == ["missed"]


def test_workflows_share_a_run_unless_that_endangers_the_most_urgent(day):
    day.start(a=DAILY + 'deadline = "4h"', b=DAILY + 'deadline = "1m"', c=DAILY + 'deadline = "4h"')
    assert [job.workflows for job in day.jobs] == [("b",), ("a", "c")]
    assert [job.workflows for job in day.forget().tick("01-06 02:00").jobs] == [("b", "a", "c")]
    day.arrive(megabytes=40)
    day.tick("01-07 02:00").arrive(megabytes=40)
    assert [job.workflows for job in day.forget().tick("01-08 02:00").jobs] == [("b",), ("a", "c")]


def test_a_milestone_goes_first_where_time_is_short(day):
    day.start_seconds = 40
    day.start(main=DAILY + 'deadline = "4h"\nmilestones = { total = "1m" }').arrive(1, 2, 3, 4)
    day.forget().tick("01-06 02:00")
    assert [[due.outputs for due in job.due] for job in day.jobs] == [[("total",)], [("count",)]]
    assert day.alerts() == []


def test_a_deadline_is_reported_when_data_makes_it_hopeless_and_when_it_passes(day):
    day.start(DAILY + 'deadline = "1m"').arrive(megabytes=10)
    day.tick("01-06 02:00").tick("01-06 11:00").arrive(megabytes=200)
    day.until("01-06 13:00").restart().until("01-07 04:00")
    at_risk, missed = day.told("at_risk", "missed")
    assert (at_risk.kind, at_risk.at) == ("at_risk", day.time("01-06 11:30"))
    assert missed.kind == "missed"
    assert missed.at < day.told("published")[-1].at


def test_retries_back_off_then_wait_for_a_change(day):
    day.start(DAILY + 'deadline = "5m"\nretries = 3\nretry_delay = "1m"').forget()
    day.failing, day.start_seconds = {"main"}, 0
    day.tick("01-06 02:00").until("01-06 02:30", step=60)
    assert day.runs() == ["02:00", "02:01", "02:03", "02:07"]
    assert [event.at - day.time("01-06 02:00") for event in day.told("at_risk", "missed")] == [180, 360]
    assert "no retry is left" in day.told("failed")[-1].message
    day.failing = set()
    day.arrive(1)
    assert len(day.tick().tick().told("published")) == 1


def test_a_workflow_that_crashed_a_shared_run_holds_no_other_back(day):
    day.failing = {"a"}
    day.start(a=DAILY, b=DAILY).tick(after=30)
    assert [job.workflows for job in day.jobs] == [("a", "b"), ("a",), ("b",)]
    assert [event.workflow for event in day.told("published")] == ["b"]


def test_a_period_that_the_next_replaces_is_missed(day):
    day.start('schedule = "@hourly"\ndeadline = "1h"\nretries = 0').failing = {"main"}
    assert day.tick("01-05 04:00").tick("01-05 05:00", after=1).alerts().count("missed") == 1


@pytest.mark.parametrize("edit", [("0 2", "0 3"), ('"total"', '"total", "count"')])
def test_an_edit_after_the_deadline_misses_nothing(day, edit):
    day.start(DAILY + 'deadline = "1h"').tick("01-06 02:00")
    day.folder.toml((day.folder.root / "forerun.toml").read_text().replace(*edit))
    day.forget().tick("01-06 12:00").tick("01-06 12:01")
    assert [event.kind for event in day.events] == ["reloaded", "published"]


def test_a_continuous_workflow_runs_on_each_arrival(real):
    real.start('schedule = "continuous"').forget().tick(after=1)
    assert real.jobs == []
    real.arrive(7)
    assert real.tick(after=1).folder.rows("total") == [(42,)]
    real.forget().tick(after=301)
    assert (len(real.jobs), real.events) == (1, [])


@pytest.mark.parametrize("limit", ["rows = 3", 'bytes = "60B"', 'time = "20s"'])
def test_a_buffer_holds_arrivals_back(day, limit):
    day.start(f'schedule = "continuous"\nbuffer = {{ {limit} }}').forget().arrive(1, 2)
    assert day.tick(after=1).tick(after=10).jobs == []
    day.arrive(3)
    assert len(day.tick(after=10).tick(after=30).jobs) == 1


def test_a_failing_continuous_workflow_reports_its_deadline_once(day):
    day.failing = {"main"}
    day.start('schedule = "continuous"\ndeadline = "1m"\nretry_delay = "2m"').until("01-05 03:10", step=30)
    assert day.alerts() == ["at_risk", "missed"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ('schedule = "61 * * * *"', "is not a schedule"),
        ('schedule = "0 0 31 2 *"', "is not a schedule"),
        ('deadline = "1h"', "needs a cron schedule"),
        ('schedule = "continuous"\nearly = false', "needs a cron schedule"),
        ('schedule = "@daily"\ndeadline = "4"', "not a length of time"),
        ('schedule = "@daily"\ndeadline = "4 months"', "not a length of time"),
        ('schedule = "@daily"\ntimeout = "0s"', "leaves no time"),
        ('schedule = "@hourly"\ndeadline = "1h 30m"', "after the next period begins"),
        ('schedule = "@daily"\ndeadline = "1h"\nmilestones = { total = "2 hours" }', "later than the deadline"),
        ('schedule = "@daily"\nmilestones = { totl = "1h" }', "totl"),
        ('schedule = "@daily"\nbuffer = { rows = 5 }', "a buffer needs"),
        ('schedule = "@daily"\nearly = { bytes = "much" }', "not an amount"),
        ('schedule = "@daily"\nearly = {}', "needs rows, bytes or time"),
        ('schedule = "continuous"\ndeadline = "5s"\nbuffer = { time = "9s" }', "until the deadline has passed"),
    ],
)
def test_check_refuses_what_cannot_be_kept(day, settings, message):
    refusal = day.folder.toml(f"[workflows.main]\n{settings}").refusal(command="check")
    assert message in refusal
    assert "forerun.toml:" in refusal
