"""How each workflow is doing, what is stale and why, and which checks fail."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from datetime import datetime, tzinfo
from functools import partial
from math import inf
from typing import NamedTuple

from nicegui import ui

from forerun.project.editing.secrets import starred
from forerun.run.commands import inspecting
from forerun.run.commands.describing import Description, WorkflowStatus
from forerun.run.reports import CheckResult, OutputStatus, Problem
from forerun.schedule.timeline import Prospect, prospects
from forerun.show.tables import count
from forerun.store.journal import ALERTS, Event
from forerun.web import parts, times
from forerun.web.panels import Panel, follow, live
from forerun.web.site import Site, View
from forerun.web.views import activity, notices

_ROWS_A_PAGE = 10
_HEADERS = ("Workflow", "State", "Outputs", "Published", "Schedule", "Next deadline", "Slack", "")
_ON_FAIL = {"warn": "published with a warning", "drop": "dropped", "mend": "mended", "fail": "stopped the run"}
_EVENTS_SEARCHED = 50


class _Row(NamedTuple):
    name: str
    state: str
    outputs: str
    published: str
    schedule: str
    deadline: str
    slack: str
    is_late: bool


def _row(workflow: WorkflowStatus, prospect: Prospect | None, now: float, zone: tzinfo) -> _Row:
    stale, deadline, slack = sum(each.stale for each in workflow.outputs), "–", "–"  # noqa: RUF001
    if prospect:
        deadline = f"{times.moment(prospect.deadline, zone)}, {times.relative(prospect.deadline, now)}"
        seconds = abs(prospect.slack)
        slack = times.span(seconds // 60 * 60 or round(seconds)) + " late" * (prospect.slack < 0)
    return _Row(
        workflow.name,
        workflow.state,
        f"{stale:,} of {len(workflow.outputs):,} stale" if stale else f"{len(workflow.outputs):,}",
        times.relative(min(workflow.built, now), now)
        if workflow.built
        else "never"
        if workflow.state == "never run"
        else "–",  # noqa: RUF001
        workflow.schedule or "by hand",
        deadline,
        slack,
        slack.endswith("late"),
    )


def _act(site: Site, workflow: str) -> None:
    def start_run() -> None:
        site.verifier.dismiss()
        site.requests.start(workflow)

    if not site.is_read_only:
        whose = "" if workflow else " all"
        verify = parts.button(f"Verify{whose}", lambda: site.verifier.start(workflow), "fact_check")
        run = parts.button(f"Run{whose}", start_run, "play_arrow", main=not workflow)
        for button in (verify, run):
            button.bind_enabled_from(site, "is_idle")


def _workflows(site: Site, rows: list[_Row]) -> None:
    with parts.card("Workflows"), parts.box("workflows").props("role=table"):
        with parts.box("contents").props("role=row"):
            for header in _HEADERS:
                ui.label(header).classes("header").props("role=columnheader")
        for row in rows:
            with parts.box("contents").props("role=row"):
                with parts.box("title"):
                    ui.link(row.name, parts.address("/graph", workflow=row.name))
                with parts.box(""):
                    parts.chip(row.state, notices.STATE_TONES.get(row.state, "plain"))
                for words in (row.outputs, row.published, row.schedule, row.deadline):
                    ui.label(words).classes("cron" * ("*" in words))
                ui.label(row.slack).classes("bad toned" * row.is_late)
                with parts.box("actions"):
                    _act(site, row.name)


def _tiles(found: Description) -> None:
    outputs = [output for workflow in found.workflows for output in workflow.outputs]
    stale, failed = sum(each.stale for each in outputs), sum(each.state == "failed" for each in found.workflows)
    checks = [check for workflow in found.workflows for check in workflow.checks]
    sources = sum(part.kind == "source" for part in found.parts)
    with parts.box("tiles"):
        parts.tile("Steps", f"{len(found.parts) - sources:,}", f"over {count(sources, 'source')}")
        note, tone = (f"{stale:,} stale", "warn") if stale else ("all current", "good")
        parts.tile("Outputs up to date", f"{len(outputs) - stale:,} of {len(outputs):,}", note, tone)
        note = f"of {count(len(found.workflows), 'workflow')}"
        parts.tile("Failed workflows", str(failed), note, "bad" if failed else "plain")
        note = (
            f"on {count(sum(check.rows for check in checks), 'row')}"
            if checks
            else "among current outputs"
            if stale
            else "no row fails one"
        )
        parts.tile("Failing checks", str(len(checks)), note, "warn" if checks else "plain")


def _outputs(site: Site, outputs: list[OutputStatus]) -> None:
    def row(each: OutputStatus) -> tuple[str, ...]:
        built = times.moment(datetime.fromisoformat(each.built).timestamp(), zone) if each.built else ""
        rows = "" if each.rows is None else f"{each.rows:,}"
        return each.name, each.workflow, "stale" if each.stale else "up to date", each.reason, built, rows

    outputs, zone = sorted(outputs, key=lambda each: (not each.stale, each.workflow, each.name)), site.zone
    with parts.card("Outputs", "the stale ones first" * any(each.stale for each in outputs)):
        headers = ("Output", "Workflow", "State", "Why", "Built", "Rows")
        table = parts.table(headers, map(row, outputs), right=[4, 5], page=_ROWS_A_PAGE).props("wrap-cells")
        parts.link_rows(table, [parts.address("/graph", step=o.name, workflow=o.workflow) for o in outputs])
        parts.chip_column(table, 2, ["warn" if each.stale else "good" for each in outputs])


def _alerts(site: Site, alerts: list[Event]) -> None:
    if alerts:
        with parts.card("Alerts", "of the scheduler, in the last 24 hours"):
            notices.events(alerts, site.zone, page=5)


def _recent_alerts(site: Site) -> list[Event]:
    """A broken project has its own notice, for as long as it is broken."""
    kinds = [kind for kind in ALERTS if kind != "broken"]
    return site.journal.events_between(time.time() - 86400, inf, kinds, _EVENTS_SEARCHED)


def _orphans(names: list[str]) -> None:
    if names:
        with parts.card("Left the project", "forerun prune drops their tables"):
            ui.label(", ".join(names)).classes("pad mono")


def _check(site: Site, check: CheckResult) -> None:
    async def rows() -> None:
        parts.rows(await site.watch.recall(inspecting.failing_rows, check))

    caption = f"{count(check.rows, 'row')} {_ON_FAIL[check.on_fail]}"
    with ui.expansion(f"{check.workflow}.{check.step}: {check.check}", caption=caption, icon="rule") as expansion:
        panel = Panel()
    expansion.classes("check bad" if check.on_fail == "fail" else "check warn")
    expansion.on_value_change(lambda event: panel.load(rows) if event.value else None)


def _checks(site: Site, checks: list[CheckResult]) -> None:
    if checks:
        with parts.card("Failing checks", f"open one for its first {inspecting.SHOWN_ROWS} rows"):
            for check in checks:
                _check(site, check)


def _earlier_failures(site: Site, found: Description) -> list[Problem]:
    """Those that the latest run, which was of other workflows, does not show."""
    latest = [run.id for run in site.history.latest(1)]
    return [error for workflow in found.workflows if workflow.run not in latest for error in workflow.errors]


def _trouble(site: Site) -> str:
    """Why the scheduler runs an older version than the one that is shown."""
    if not (site.scheduler.reloader.is_broken and site.scheduler.workflows):
        return ""
    events = (event for event in site.journal.events(_EVENTS_SEARCHED) if event.kind == "broken")
    return next(
        (starred(event.message, True) for event in events), "an edit broke the project, so its last good version runs"
    )


async def _build(site: Site, query: Mapping[str, str]) -> None:
    found = await site.watch.described()

    def described() -> Description:
        return found if isinstance(found, Description) else Description(parts=[], workflows=[], states=[], orphans=[])

    async def rows() -> list[_Row]:
        coming = await asyncio.to_thread(prospects, site.journal, now := time.time())
        zone = await asyncio.to_thread(lambda: site.zone)
        return [_row(each, coming.get(each.name), now, zone) for each in described().workflows]

    def show(latest: Description | Problem) -> None:
        nonlocal found
        found = latest
        has_steps = any(part.kind != "source" for part in described().parts)
        body.set_visibility(has_steps)
        with instead.clear():
            if isinstance(found, Problem):
                notices.no_project(site, found)
            elif not has_steps:
                notices.nothing_yet(site)
        with tiles.clear():
            _tiles(described())

    async def failures() -> list[Problem]:
        return await asyncio.to_thread(_earlier_failures, site, described())

    async def checks() -> list[CheckResult]:
        return [check for workflow in described().workflows for check in workflow.checks]

    async def outputs() -> list[OutputStatus]:
        return [output for workflow in described().workflows for output in workflow.outputs]

    async def orphans() -> list[str]:
        return described().orphans

    instead = parts.box("contents")
    with parts.box("page") as body:
        with parts.box("line"):
            parts.heading("Overview").classes("large grow")
            _act(site, "")
        tiles = parts.box("contents")
    await follow(site.watch.described, show, 0.5)
    with body:
        await live(partial(asyncio.to_thread, _trouble, site), lambda words: words and parts.warning(words))
        await activity.progress(site, "run")
        await activity.progress(site, "verify")
        await activity.latest_run(site)
        await live(failures, lambda problems: [notices.mendable(site, each) for each in problems])
        await activity.verification(site)
        await live(rows, partial(_workflows, site))
        await live(checks, partial(_checks, site), 0.5)
        await live(outputs, partial(_outputs, site), 0.5)
        await live(partial(asyncio.to_thread, _recent_alerts, site), partial(_alerts, site), 5)
        await live(orphans, _orphans)


VIEW = View("/", "Overview", "space_dashboard", _build)
