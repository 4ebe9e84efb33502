"""What stands in a view for a project that is empty or broken, and for an error."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import tzinfo

from nicegui import ui

from forerun.project.editing.secrets import starred
from forerun.run.reports import Problem
from forerun.store.journal import Event
from forerun.web import parts, times
from forerun.web.site import Site

STATE_TONES: dict[str | None, parts.Tone] = {"failed": "bad", "stale": "warn", "up to date": "good"}
_EVENT_TONES: dict[str, parts.Tone] = {"published": "good", "early": "accent", "at_risk": "warn"}
_EVENT_TONES |= dict.fromkeys(("failed", "missed", "broken"), "bad")


def events(told: Sequence[Event], zone: tzinfo, page: int = 10) -> None:
    rows = (
        (times.moment(e.at, zone, True), e.workflow, e.kind.replace("_", " "), starred(e.message, True)) for e in told
    )
    table = parts.table(("Time", "Workflow", "Event", "Message"), rows, page=page).classes("messages")
    parts.chip_column(table, 2, [_EVENT_TONES.get(event.kind, "plain") for event in told])


def mendable(site: Site, problem: Problem) -> ui.element:
    with parts.problem(problem) as shown:
        if site.can_design and problem.path:
            ui.link("Open in the designer", parts.address("/design", file=problem.path, line=problem.line or None))
    return shown


def nothing_yet(site: Site) -> None:
    hint = "Put files in data/ and SELECTs in steps/, or run forerun init here. This page follows the folder."
    with parts.empty("add_circle_outline", "This project has no step yet", hint):
        if site.can_design:
            ui.link("Build one in the designer", "/design")


def no_project(site: Site, problem: Problem) -> None:
    if problem.message == "this folder holds no project":
        nothing_yet(site)
        return
    with parts.box("page"):
        parts.heading("The project cannot be loaded").classes("large")
        mendable(site, problem)
