"""The habits and the peaks in a log of events, such as phone calls."""

from __future__ import annotations

import datetime
from collections.abc import Sequence

from forerun.api.operators import step
from forerun.api.session import mistake
from forerun.api.table import Table, sql
from forerun.library import arguments
from forerun.library.features import NUMBERS
from forerun.library.metadata import described
from forerun.plan.names import folded
from forerun.sql import quoting

_TIME = "the column of timestamps"
_HOURLY = {
    "by": "the columns that tell one series from another",
    "time": _TIME,
    "value": "a column to add up; by default rows are counted",
}
_SLOTS = {"night": "< 8", "day": "BETWEEN 8 AND 18", "evening": "> 18"}
_DAYS = {"weekday": "<= 5", "weekend": "> 5"}


def _time(events: Table, time: str) -> str:
    """SQL for it on the project's clock."""
    return arguments.typed(events, "time", time, "timestamps", "TIMESTAMP", "DATE") + "::TIMESTAMP"


def _hourly(events: Table, keys: Sequence[str], time: str, value: str | None) -> Table:
    """The keys, `hour` and `total`, for each hour that has events."""
    arguments.distinct(keys, "weekday", "hour", "total", "typical", "deviation", "hours", "ratio")
    total = "count(*)" if value is None else f"sum({arguments.typed(events, 'value', value, 'numbers', *NUMBERS)})"
    moment = _time(events, time)
    return events.filter(f"isfinite({moment})").group_by(keys, hour=f"date_trunc('hour', {moment})").agg(total=total)


@step(
    category="blocking",
    meta=described(
        "the mean of hourly totals, by hour of the week",
        {"events": "a row for each event of the training period"},
        {"distribution_computation": "the by columns, weekday (Monday is 1), hour, typical, deviation and hours"},
        **_HOURLY,
    ),
)
def distribution_computation(
    events: Table, by: Sequence[str] = (), time: str = "ts", value: str | None = None
) -> Table:
    """Gives the typical total of each hour of the week.

    That is the mean over the hours that have events.

    ```python
    usual = fr.library.distribution_computation(may, by=["region"])
    ```
    """
    keys = arguments.names(events, "by", by, least=0)
    return (
        _hourly(events, keys, time, value)
        .group_by(keys, weekday="isodow(hour)", hour="hour(hour)")
        .agg(typical="avg(total)", deviation="stddev_samp(total)", hours="count(total)")
    )


@step(
    category="blocking",
    meta=described(
        "the ratio of an hour's total to the typical one",
        {"events": "a row for each event to test", "distribution": "what distribution_computation gives"},
        {"peak_detection": "the by columns, hour, total, typical and ratio"},
        **_HOURLY,
        ratio="the least ratio that is a peak",
    ),
)
def peak_detection(
    events: Table,
    distribution: Table,
    by: Sequence[str] = (),
    time: str = "ts",
    value: str | None = None,
    ratio: float = 2.0,
) -> Table:
    """Finds the hours whose total is far above the typical one.

    An hour of the week that has no typical total above 0 has no peaks.

    ```python
    fr.library.peak_detection(june, usual, by=["region"], ratio=1.5)
    ```
    """
    keys = arguments.names(events, "by", by, least=0)
    own = ("weekday", "hour", "typical", "deviation", "hours")
    arguments.made_by("distribution_computation", distribution, "distribution", *own[:3])
    if (theirs := {folded(name) for name in distribution.columns}.difference(own)) != {folded(key) for key in keys}:
        raise mistake(
            "by must be the same as for the distribution", f"that is by: {', '.join(sorted(theirs)) or 'nothing'}"
        )
    same = "".join(f" AND h.{key} IS NOT DISTINCT FROM d.{key}" for key in map(quoting.name, keys))
    compared = sql(
        "SELECT h.*, d.typical, h.total / d.typical AS ratio "
        f"FROM h JOIN d ON isodow(h.hour) = d.weekday AND hour(h.hour) = d.hour{same} WHERE d.typical > 0",
        h=_hourly(events, keys, time, value),
        d=distribution,
    )
    return compared.filter(f"ratio >= {arguments.positive('ratio', ratio):.17e}", "NOT isnan(ratio)")


def _weekdays_before(day: str) -> str:
    """SQL for their number since a Monday long ago."""
    since = f"({day} - DATE '0001-01-01')"
    return f"({since} // 7 * 5 + least({since} % 7, 5))"


@step(
    category="blocking",
    meta=described(
        "presence by part of the week",
        {"events": "a row for each call"},
        {"user_profiling": "the by columns, events, and six shares from weekday_night to weekend_evening"},
        by="the columns that a profile is for, such as the user and the region",
        time=_TIME,
        start="the first day of the period; by default that of the first event",
        end="the last day of the period; by default that of the last event",
    ),
)
def user_profiling(
    events: Table,
    by: Sequence[str] = ("user_id",),
    time: str = "ts",
    start: datetime.date | str | None = None,
    end: datetime.date | str | None = None,
) -> Table:
    """Gives the share of days on which each user was seen, by part of the week.

    Weekdays and weekends each have a night (until 8:00), a day (until 19:00) and an evening.

    ```python
    fr.library.user_profiling(calls, by=["user_id", "region"], start="2015-06-01", end="2015-06-28")
    ```
    """
    keys, moment = arguments.names(events, "by", by), _time(events, time)
    parts = {f"{days}_{slot}": (days, slot) for days in _DAYS for slot in _SLOTS}
    arguments.distinct(keys, "events", *parts)
    first, last = (None if v is None else arguments.day(name, v) for name, v in (("start", start), ("end", end)))
    if first and last and first > last:
        raise mistake(f"the period ends on {last}, before it starts on {first}")
    day = f"{moment}::DATE"
    bounds = [f"{day} {test} DATE '{bound}'" for test, bound in ((">=", first), ("<=", last)) if bound]
    events = events.filter(f"isfinite({moment})", bounds)
    seen = {
        part: f"max((isodow({moment}) {_DAYS[days]} AND hour({moment}) {_SLOTS[slot]})::INTEGER)"
        for part, (days, slot) in parts.items()
    }
    daily = events.group_by(keys, f'{day} AS "forerun day"').agg(events="count(*)", **seen)
    totals = daily.group_by(keys).agg(events="sum(events)::BIGINT", **{part: f"sum({part})" for part in parts})

    opening = f"DATE '{first}'" if first else 'min("forerun day")'
    closing = f"(DATE '{last}' + 1)" if last else '(max("forerun day") + 1)'
    weekdays = f"({_weekdays_before(closing)} - {_weekdays_before(opening)})"
    lengths = f'{weekdays} AS "forerun weekday", {closing} - {opening} - {weekdays} AS "forerun weekend"'
    period = sql(f"SELECT {lengths}") if first and last else daily.agg(lengths)
    shares = {part: f'{part} / greatest("forerun {days}", 1)' for part, (days, _) in parts.items()}
    return totals.join(period, how="cross").select(keys, "events", **shares)
