"""One day of the scheduler: arrivals, load, early runs, deadlines, and the time that was saved."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo
from functools import partial

from nicegui import ui

from forerun.schedule.timeline import SLOT_SECONDS, Day, Mark, day_of
from forerun.show.tables import count, size
from forerun.web import charts, parts, times
from forerun.web.charts import Options, axis, point, shifted, time_axis
from forerun.web.panels import live
from forerun.web.site import Site, View
from forerun.web.views import notices

_MARKS = {
    "early": ("Early run", "circle", charts.BLUE, 9),
    "planned": ("Planned early run", "emptyCircle", charts.BLUE, 9),
    "complete": ("Data complete", "rect", charts.GREY, [2, 22]),
    "published": ("Published", "diamond", charts.GREEN, 13),
    "deadline": ("Deadline", "triangle", charts.AMBER, 11),
    "trouble": ("Failed or missed", "pin", charts.RED, 18),
}
_LANE, _MARGIN, _LANES_TOP = 34, 130, 216
_ROWS_A_PAGE = 10
_YEARS = range(1971, 9999)


def _mark(mark: Mark, lane: int, zone: tzinfo) -> Options:
    took = "" if mark.seconds is None else f", in {times.span(mark.seconds)}"
    tip = f"{mark.workflow}\n{_MARKS[mark.kind][0]} at {times.moment(mark.at, zone)}{took}"
    return point(tip, shifted(mark.at, zone), lane)


def _timeline(day: Day, zone: tzinfo, now: float) -> None:
    def slot(at: float, words: str, value: float) -> Options:
        return point(f"{words} from {times.moment(at - SLOT_SECONDS / 2, zone)}", shifted(at, zone), value)

    def on(grid: int, **series: object) -> Options:
        return {"xAxisIndex": grid, "yAxisIndex": grid, **series}

    lanes, height = {name: at for at, name in enumerate(day.workflows)}, _LANE * len(day.workflows)
    series = [
        on(0, type="bar", color=charts.BLUE, barWidth=7, data=[slot(t, size(int(n)), n) for t, n in day.arrivals]),
        on(1, type="bar", color=charts.GREY, barWidth=7, data=[slot(t, f"{n:.0%}", 100 * n) for t, n in day.loads]),
    ]
    for kind, (name, symbol, colour, extent) in _MARKS.items():
        data = [_mark(mark, lanes[mark.workflow], zone) for mark in day.marks if mark.kind == kind]
        series.append(on(2, type="scatter", name=name, symbol=symbol, color=colour, symbolSize=extent, data=data))
    for grid in range(3 * (day.start <= now < day.end)):
        line = {
            "silent": True,
            "symbol": "none",
            "lineStyle": {"color": charts.BLUE},
            "data": [{"xAxis": shifted(now, zone)}],
        }
        series[grid]["markLine"] = line | {"label": {"show": not grid, "formatter": "now", "color": charts.BLUE}}
    hours = {"min": shifted(day.start, zone), "max": shifted(day.end, zone), "splitNumber": 12}
    named = {"nameLocation": "middle", "nameRotate": 0, "nameGap": 56, "splitNumber": 1}
    charts.chart(
        "Timeline of the day",
        _LANES_TOP + height + 36,
        legend=charts.legend([name for name, *_ in _MARKS.values()]),
        grid=[
            {"left": _MARGIN, "right": 28, "top": top, "height": tall, "outerBoundsMode": "none"}
            for top, tall in ((52, 70), (144, 54), (_LANES_TOP, height))
        ],
        xAxis=[time_axis({"show": at == 2, "formatter": "{HH}:{mm}"}, gridIndex=at, **hours) for at in range(3)],
        yAxis=[
            axis("value", charts.IN_BYTES, minInterval=1, gridIndex=0, name="Arrivals", **named),
            axis("value", {"formatter": "{value}%"}, gridIndex=1, name="Load", max=100, **named),
            charts.lanes(day.workflows, _MARGIN - 24, gridIndex=2, splitLine={"show": True, **charts.LINE}),
        ],
        series=series,
    )


def _tiles(day: Day) -> None:
    saved, batch = sum(each.saved for each in day.savings), sum(each.batch for each in day.savings)
    planned, missed = sum(mark.kind == "planned" for mark in day.marks), sum(e.kind == "missed" for e in day.alerts)
    arrived = int(sum(bytes for _, bytes in day.arrivals))
    with parts.box("tiles"):
        parts.tile("Arrived", size(arrived) if arrived else "nothing", "in the scheduled workflows' sources")
        parts.tile("Early runs", f"{day.early_runs:,}", f"{planned} more planned")
        note = f"of about {times.span(batch)} of waiting" if day.savings else "no run came after early runs"
        parts.tile("Saved against batch", times.span(saved) if saved else "none", note, "good" if saved else "plain")
        parts.tile("Missed deadlines", str(missed), count(len(day.alerts), "alert"), "bad" if missed else "plain")


def _draw(zone: tzinfo, found: tuple[Day | None, float]) -> None:
    day, now = found
    if not day:
        hint = 'Give one in forerun.toml, such as schedule = "0 2 * * *" and deadline = "4h" under [workflows.main].'
        parts.empty("schedule", "No workflow has a schedule", hint)
        return
    _tiles(day)
    with parts.card("Timeline", f"in {zone}"):
        _timeline(day, zone, now)
    if day.savings:
        with parts.card("Time saved against batch", "the batch is estimated from the pace of the workflow's runs"):
            headers = ("Published", "Workflow", "Early runs", "Their work", "Last run", "As one batch", "Saved")
            rows = (
                (
                    times.moment(s.at, zone),
                    s.workflow,
                    s.early_runs,
                    *map(times.span, (s.early_seconds, s.seconds, s.batch, s.saved)),
                )
                for s in reversed(day.savings)
            )
            parts.table(headers, rows, right=range(2, 7), page=_ROWS_A_PAGE)
    if day.events:
        with parts.card("Events"):
            notices.events(day.events, zone)


async def _build(site: Site, query: Mapping[str, str]) -> None:
    zone, chosen = site.zone, None
    with suppress(ValueError):
        chosen = asked if (asked := date.fromisoformat(query.get("day", ""))).year in _YEARS else None

    def shown() -> date:
        """With no day in the address, the view moves on at midnight."""
        return chosen or datetime.now(zone).date()

    def get() -> tuple[Day | None, float]:
        now = time.time()
        day = day_of(site.journal, shown(), zone, now)
        return day, now + -now % 300

    def go(days: int) -> None:
        ui.navigate.to(parts.address("/schedule", day=shown() + timedelta(days)))

    with parts.box("page"):
        with parts.box("line"):
            parts.heading("Schedule").classes("large")
            ui.label(f"{chosen:%A %d %B %Y}" if chosen else "today").classes("muted grow")
            parts.icon_button("chevron_left", "Previous day", lambda: go(-1)).props["aria-keyshortcuts"] = "["
            ui.link("Today", "/schedule")
            parts.icon_button("chevron_right", "Next day", lambda: go(1)).props["aria-keyshortcuts"] = "]"
        await live(partial(asyncio.to_thread, get), partial(_draw, zone), 5)


VIEW = View("/schedule", "Schedule", "schedule", _build)
