"""Two plans side by side: as written and optimized, or before and after one rewrite."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial

from nicegui import ui

from forerun.project.editing.secrets import starred
from forerun.run.commands.explaining import plan_with
from forerun.run.options import Options
from forerun.run.reports import Explanation, PlanView
from forerun.show import plans, svg_cards
from forerun.show.changes import only_in
from forerun.show.tables import count, duration
from forerun.web import parts
from forerun.web.graph import Card, Graph, Kind, legend
from forerun.web.panels import Panel
from forerun.web.site import Site

_KINDS: dict[str, Kind] = {"source": "source", "shared": "shared", "output": "output"}
_MOST_STEPS = 8


def _card(position: int, card: svg_cards.Card) -> Card:
    is_elsewhere = card.engine != "duckdb"
    kind: Kind = "move" if card.heading == "move" else "engine" if is_elsewhere else _KINDS.get(card.kind, "step")
    note = " · ".join(filter(None, [f"on {card.engine}" * is_elsewhere, card.rows, card.step]))
    inputs = list(map(str, card.inputs))
    tip = starred(card.tooltip.partition("\n")[2])
    return Card(str(position), card.heading, starred(card.detail), inputs, kind, tip=tip, note=note)


async def picture(title: str, view: PlanView, other: PlanView | None = None, change: str = "") -> None:
    """With `other`, what that lacks is highlighted."""
    cards = svg_cards.cards(view)
    changed = only_in(cards, svg_cards.cards(other)) if other else []
    with parts.box("stage plan-side", "section") as side:
        side.props["aria-label"] = title
        with parts.box("toolbar"):
            parts.heading(title)
            is_priced = view.stage != "lift" or not plans.engines_in(view)  # as written, it has no moves yet
            note = count(len(view.nodes), "node") + f", about {duration(view.seconds)}" * is_priced
            ui.label(note).classes("muted grow clip")
            if other:
                parts.chip(f"{len(changed):,} {change}", "accent" if changed else "plain")
        graph = Graph(title, is_downward=True)
    graph.highlight(map(str, changed) if changed else None)
    await graph.show_large([_card(position, card) for position, card in enumerate(cards)])


class Stepper:
    """Rewrite k compares the plan that the first k - 1 rules give with that which the first k give."""

    def __init__(self, site: Site, options: Options, report: Explanation, moved: Callable[[int], None]) -> None:
        self._site, self._options, self._report, self._moved = site, options, report, moved
        self._at = 0

    def build(self, at: int) -> None:
        uses = self._report.rewrites
        with parts.box("split"):
            with parts.box("rail"):
                with parts.box("toolbar"):
                    parts.heading("Rewrites").classes("grow")
                    back = parts.icon_button("chevron_left", "Previous rewrite", lambda: self._go(self._at - 1))
                    on = parts.icon_button("chevron_right", "Next rewrite", lambda: self._go(self._at + 1))
                    back.props["aria-keyshortcuts"], on.props["aria-keyshortcuts"] = "[", "]"
                with parts.box("rail-list"):
                    self._entries = [self._entry(0, "The whole plan", count(len(uses), "rewrite"))]
                    self._entries += [self._entry(n, f"{n}. {u.rule}", u.transition) for n, u in enumerate(uses, 1)]
                with parts.box("pad"):
                    legend("source", "shared", "engine", "move", "output")
            self._panel = Panel().classes("stage")
        self._show(at)

    def _entry(self, number: int, title: str, note: str) -> ui.element:
        with parts.box("entry", "button").on("click", lambda: self._go(number)) as entry:
            ui.label(title.replace("_", " ")).classes("title")
            ui.label(note).classes("muted")
        return entry

    def _go(self, at: int) -> None:
        self._show(at)
        self._moved(self._at)
        ui.run_javascript(f"getHtmlElement({self._entries[self._at].id}).scrollIntoView({{block: 'nearest'}})")

    def _show(self, at: int) -> None:
        self._at = min(max(0, at), len(self._report.rewrites))
        for number, entry in enumerate(self._entries):
            entry.props["aria-current"] = str(number == self._at).lower()
        self._panel.load(partial(self._rewrite, self._at) if self._at else self._whole)

    async def _whole(self) -> None:
        with parts.box("split"):
            await picture("As written", self._report.before)
            await picture("Optimized", self._report.after)

    async def _plan(self, rules: int) -> PlanView:
        names = tuple(use.rule for use in self._report.rewrites[:rules])
        return await self._site.watch.recall(plan_with, self._options, names)

    async def _rewrite(self, number: int) -> None:
        use = self._report.rewrites[number - 1]
        with parts.box("toolbar caption") as caption:
            ui.label(use.summary)
            steps = ", ".join(use.steps[:_MOST_STEPS]) + ", …" * (len(use.steps) > _MOST_STEPS)
            ui.label(f"In {steps}" * bool(steps)).classes("muted")
        before, after = await asyncio.gather(self._plan(number - 1), self._plan(number))
        if before.nodes == after.nodes:
            with caption:
                ui.label("No node changes here: it shows with a later rewrite, or in the fragments.").classes("muted")
        with parts.box("split"):
            await picture("Before", before, after, "replaced")
            await picture("After", after, before, "new")
