"""The runs so far: their durations, the size of the state, and one run in detail."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from functools import partial

from nicegui import ui

from forerun.run.commands.describing import Description
from forerun.run.past import recalled
from forerun.run.reports import StateStatus
from forerun.show.tables import duration, size
from forerun.store.history import PastRun, Span
from forerun.web import charts, parts, times
from forerun.web.charts import axis, point, shifted, time_axis
from forerun.web.panels import Panel, live
from forerun.web.site import Site, View
from forerun.web.views.activity import OUTCOME_TONES
from forerun.web.views.notices import mendable

_COLOURS = {"built": charts.BLUE, "unchanged": charts.GREY, "failed": charts.RED}
_RANGES = {100: "Last 100", 1000: "1,000", 10_000: "10,000"}
_POINTS, _LISTED, _BARS, _ROWS_A_PAGE = 250, 10, 24, 10
_FRAME = {"left": 64, "right": 24, "top": 36, "bottom": 30}


def _trends(zone: tzinfo, choose: Callable[[int], None], runs: list[PastRun]) -> None:
    def at(run: PastRun, words: str, value: float) -> charts.Options:
        return point(f"Run {run.id}, {times.moment(run.at, zone)}\n{words}", shifted(run.at, zone), value, run.id)

    dots = [
        {"type": "scatter", "name": outcome, "color": colour, "symbolSize": 7}
        | {"data": [at(r, f"{r.summary} in {duration(r.seconds)}", r.seconds) for r in runs if r.outcome == outcome]}
        for outcome, colour in _COLOURS.items()
    ]
    sizes = [at(run, size(run.state_bytes), run.state_bytes) for run in runs]
    line = {"type": "line", "step": "end", "color": charts.GREEN, "symbolSize": 3, "areaStyle": {"opacity": 0.12}}
    first, last = min(run.at for run in runs), max(run.at for run in runs)
    margin = max(60, (last - first) / 40)
    during = time_axis(min=shifted(first - margin, zone), max=shifted(last + margin, zone), splitNumber=4)
    with parts.box("pair"):
        with parts.card("Durations", "choose a dot to see its run"):
            seconds, key = axis("value", {"formatter": "{value} s"}), charts.legend(list(_COLOURS))
            chart = charts.chart("Durations", 220, grid=_FRAME, legend=key, xAxis=during, yAxis=seconds, series=dots)
            chart.on_point_click(lambda event: choose(int(event.data["value"][2])))
        has_state = any(run.state_bytes for run in runs)
        with parts.card("Size of the state", f"{size(runs[-1].state_bytes)} before compression" * has_state):
            if not has_state:
                parts.empty("inventory_2", "No state is kept", "One is stored where it makes later runs quicker.")
                return
            bytes = axis("value", charts.IN_BYTES, minInterval=1)
            charts.chart(
                "Size of the state",
                220,
                grid=_FRAME,
                xAxis=during,
                yAxis=bytes,
                series=[line | {"data": sizes}],
            )


def _bar(span: Span) -> charts.Options:
    colour = charts.GREY if span.is_stage else charts.RED if span.rows is None else charts.BLUE
    rows = "" if span.is_stage else ", failed" if span.rows is None else f", {span.rows:,} rows"
    return {
        "value": span.seconds,
        "tip": f"{span.label}\n{duration(span.seconds)}{rows}",
        "itemStyle": {"color": colour},
    }


def _gantt(spans: Sequence[Span]) -> None:
    """Each bar stands on an unseen one that is as long as its wait."""
    bars = {"type": "bar", "stack": "run", "barWidth": 11}
    slider = {"type": "slider", "yAxisIndex": 0, "right": 8, "width": 12, "showDetail": False, "brushSelect": False}
    end = max(span.start + span.seconds for span in spans)
    charts.chart(
        "Gantt chart",
        44 + 21 * min(_BARS, len(spans)),
        grid={"left": 220, "right": 44, "top": 12, "bottom": 30},
        xAxis=axis("value", {"formatter": "{value} s", "showMaxLabel": False}, max=end),
        yAxis=charts.lanes([span.label for span in spans], 196),
        dataZoom=[slider | {"endValue": _BARS - 1, "showDataShadow": False}] * (len(spans) > _BARS),
        series=[
            bars | {"silent": True, "color": "transparent", "data": [span.start for span in spans]},
            bars | {"barMinHeight": 2, "itemStyle": {"borderRadius": 2}, "data": list(map(_bar, spans))},
        ],
    )


async def _run(site: Site, id: int) -> None:
    if not (found := await asyncio.to_thread(recalled, site.history, id)):
        parts.empty("search_off", f"The history has no run {id}", "It keeps the latest 10,000.")
        return
    run, report = found[0], found[1].report
    note = f"{times.moment(run.at, site.zone, True)} · {run.summary} in {duration(run.seconds)}"
    with parts.card(f"Run {id}", note) as head:
        with head:
            parts.chip(run.outcome, OUTCOME_TONES[run.outcome])
        for problem in report.errors:
            with parts.box("pad"):
                mendable(site, problem)
        if report.fallbacks:
            with parts.box("pad"):
                parts.warning(f"Rerun as written, as their optimized form failed: {', '.join(report.fallbacks)}")
        _gantt(found[1].spans)
        outputs = sorted(report.outputs, key=lambda each: (each.how != "failed", each.how == "unchanged"))
        rows = ((f"{o.workflow}.{o.name}", o.how, o.reason, "" if o.rows is None else f"{o.rows:,}") for o in outputs)
        parts.table(("Output", "How", "Why", "Rows"), rows, right=[3], page=_ROWS_A_PAGE).props("wrap-cells")


def _states(states: list[StateStatus]) -> None:
    if states:
        with parts.card("States", "what is stored so that later runs compute only changes"):
            rows = ((s.label, s.file or "the warehouse", f"{s.rows:,}", size(s.bytes)) for s in states)
            parts.table(("State", "Kept in", "Rows", "Size"), rows, right=[2, 3], page=_ROWS_A_PAGE)


class _Browser:
    def __init__(self, site: Site, query: Mapping[str, str]) -> None:
        self._site, self._zone = site, site.zone
        self._run, self._page = parts.number(query, "run"), parts.number(query, "page")
        self._last = last if (last := parts.number(query, "last")) in _RANGES else next(iter(_RANGES))
        self._only_failed = bool(query.get("failed"))

    def _address(self, **changes: object) -> str:
        last = self._last if self._last != next(iter(_RANGES)) else None
        now = {"run": self._run or None, "page": self._page or None, "last": last, "failed": "yes" * self._only_failed}
        return parts.address("/history", **now | changes)

    def _choose(self, id: int) -> None:
        self._run = id
        ui.navigate.history.replace(self._address())
        self._detail.load(partial(_run, self._site, id))

    def _list(self, runs: list[PastRun]) -> None:
        """It is given one run more than it lists, if there are older ones."""
        with parts.card("Runs") as head:
            with head:
                other = self._address(failed="yes" * (not self._only_failed), page=None)
                ui.link("Show all" if self._only_failed else "Only failed", other)
                for words, page in (("Newer", self._page - 1), ("Older", self._page + 1)):
                    if page >= 0 and (page < self._page or len(runs) > _LISTED):
                        ui.link(words, self._address(page=page))
            rows = (
                (r.id, times.moment(r.at, self._zone, True), r.summary, duration(r.seconds)) for r in runs[:_LISTED]
            )
            table = parts.table(("Run", "Started", "Outputs", "Time"), rows, right=[3])
            parts.chip_column(table, 2, [OUTCOME_TONES[run.outcome] for run in runs[:_LISTED]])
            parts.choose_rows(table, lambda position: self._choose(runs[position].id or 0))
            if self._only_failed and not runs:
                table.props["no-data-label"] = "No run has failed."
        if runs and not self._run:  # until one is chosen, the view follows the latest
            self._detail.load(partial(_run, self._site, runs[0].id or 0))

    async def build(self) -> None:
        history = self._site.history

        async def states() -> list[StateStatus]:
            found = await self._site.watch.described()
            return sorted(found.states, key=lambda each: -each.bytes) if isinstance(found, Description) else []

        def trends(runs: list[PastRun]) -> None:
            body.set_visibility(bool(runs))
            if runs:
                _trends(self._zone, self._choose, runs)
            else:
                with parts.empty(
                    "history", "Nothing has run yet", "Each run that ends is listed here, whoever starts it."
                ):
                    ui.link("Go to the overview", "/")

        with parts.box("page"):
            with parts.box("line"):
                parts.heading("History").classes("large grow")
                for last, words in _RANGES.items():
                    link = ui.link(words, self._address(last=last)).classes("range")
                    link.props["aria-current"] = str(last == self._last).lower()
            top, body = parts.box("contents"), parts.box("history")
        with body:
            listing, self._detail = parts.box("stack"), Panel()
        if self._run:
            self._detail.load(partial(_run, self._site, self._run))
        with top:
            await live(partial(asyncio.to_thread, history.trend, self._last, _POINTS), trends, 2)
        with listing:
            page = partial(history.latest, _LISTED + 1, _LISTED * self._page, self._only_failed)
            await live(partial(asyncio.to_thread, page), self._list, 2)
            await live(states, _states, 2)


async def _build(site: Site, query: Mapping[str, str]) -> None:
    await _Browser(site, query).build()


VIEW = View("/history", "History", "history", _build)
