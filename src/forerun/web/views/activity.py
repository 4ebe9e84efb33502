"""The run or the verification that is going on, and how the latest ended."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

from nicegui import ui

from forerun.run.past import recalled
from forerun.run.reports import Problem, Verification
from forerun.show.tables import count, duration
from forerun.store.running import Running, Work, running
from forerun.web import parts, times
from forerun.web.panels import follow, live
from forerun.web.site import Site
from forerun.web.views.notices import mendable

OUTCOME_TONES: dict[str, parts.Tone] = {"built": "good", "unchanged": "plain", "failed": "bad"}
_SECONDS = 0.3
_MOST_DIFFERENCES = 20


class _Progress(NamedTuple):
    words: str
    share: float
    tally: str
    can_cancel: bool


def _words(found: Running) -> str:
    return f"building {', '.join(found.building)}" if found.building else found.stage


async def _progress(site: Site, work: Work) -> _Progress | None:
    """Of any run, whoever has started it. Only one that was started here can be cancelled here."""
    is_ours = (site.requests if work == "run" else site.verifier).is_busy
    if is_ours and work == "run" and site.requests.is_cancelled:
        return _Progress("cancelling", 0, "", False)
    if not (found := running(site.state, work)) or (work == "verify" and not is_ours):
        return _Progress("starting", 0, "", True) if is_ours else None
    tally = f"{found.done} of {count(found.planned, 'fragment')} · " * bool(found.planned)
    tally += f"{time.time() - found.since:.0f} s"
    return _Progress(_words(found), found.done / max(1, found.planned), tally, is_ours)


async def indicator(site: Site) -> None:
    """For the frame."""
    with ui.link(target="/").classes("line") as link:
        ui.icon("play_circle")
        ui.label("Running")

    async def is_running() -> bool:
        return await _progress(site, "run") is not None

    await follow(is_running, link.set_visibility)


async def progress(site: Site, work: Work) -> None:
    """Its elements stay while their text changes, so that Cancel can be hit.

    Nothing is animated: in a browser on the same machine, that would take a sixth of a core from the run.
    """
    with parts.box("contents") as place, parts.card("Running" if work == "run" else "Verifying") as head:
        with head:
            tally = ui.label().classes("muted")
            cancel = None
            if not site.is_read_only:
                cancel = parts.button("Cancel", (site.requests if work == "run" else site.verifier).cancel, "stop")
        with parts.box("pad stack tight"):
            bar = ui.linear_progress(show_value=False, size="6px").props("rounded instant-feedback")
            words = ui.label().classes("muted clip").props("role=status")

    def show(found: _Progress | None) -> None:
        place.set_visibility(found is not None)
        if found:
            words.text, tally.text, bar.value = found.words, found.tally, found.share
            if cancel:
                cancel.set_visibility(found.can_cancel)

    await follow(partial(_progress, site, work), show, _SECONDS)


class _Latest(NamedTuple):
    id: int | None
    outcome: str
    words: str
    errors: list[Problem]


def _latest(site: Site) -> _Latest | None:
    runs, requests = site.history.latest(1), site.requests
    if requests.is_busy:
        return None
    if requests.problem and not (runs and runs[0].at > requests.ended):
        outcome = "cancelled" if requests.is_cancelled else "failed"
        return _Latest(None, outcome, times.relative(requests.ended, time.time()), [requests.problem])
    for run in runs:
        found = run.outcome == "failed" and recalled(site.history, run.id or 0)
        words = f"{run.summary} in {duration(run.seconds)}, {times.relative(run.at + run.seconds, time.time())}"
        return _Latest(run.id, run.outcome, words, found[1].report.errors if found else [])
    return None


async def latest_run(site: Site) -> None:
    def draw(latest: _Latest | None) -> None:
        if not latest:
            return
        with parts.card("Latest run", latest.words) as head:
            with head:
                parts.chip(latest.outcome, OUTCOME_TONES.get(latest.outcome, "warn"))
                if latest.id:
                    ui.link("Details", parts.address("/history", run=latest.id))
            for problem in latest.errors:
                with parts.box("pad"):
                    mendable(site, problem)

    await live(partial(asyncio.to_thread, _latest, site), draw, 2 * _SECONDS)


def _verdicts(site: Site, report: Verification) -> None:
    others = [each for each in report.outputs if each.verdict == "differs"]
    skipped = Counter(each.reason for each in report.outputs if each.verdict not in ("equal", "differs"))
    equal = len(report.outputs) - len(others) - skipped.total()
    note = f"{equal:,} of {count(len(report.outputs), 'output')} equal the steps as written"
    note += f", at {times.moment(site.verifier.ended, site.zone)}"
    with parts.card("Verification", note) as head:
        with head:
            parts.chip(*(("equal", "good") if report.ok else ("differs", "bad")))
            parts.icon_button("close", "Dismiss", site.verifier.dismiss)
        for each in others[:_MOST_DIFFERENCES]:
            with parts.box("line pad"):
                ui.label(f"{each.workflow}.{each.name}").classes("title")
                parts.chip("differs", "bad")
                counts = f"{count(each.missing, 'row')} missing and {each.extra:,} extra" * bool(each.examples)
                ui.label("; ".join(filter(None, [counts, each.reason]))).classes("muted")
            if each.examples:
                parts.rows(each.examples)
        if len(others) > _MOST_DIFFERENCES:
            ui.label(f"forerun verify lists the other {len(others) - _MOST_DIFFERENCES}").classes("muted pad")
        for reason, number in skipped.items():
            ui.label(f"{number:,} not compared: {reason}").classes("muted pad")


async def verification(site: Site) -> None:
    async def result() -> Verification | Problem | None:
        return site.verifier.result

    def draw(found: Verification | Problem | None) -> None:
        if isinstance(found, Verification):
            _verdicts(site, found)

    await live(result, draw, _SECONDS)
