"""The side of the graph: one source or step, with its code, columns, rows and metadata."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from nicegui import ui

from forerun.run.commands import inspecting
from forerun.run.commands.describing import Part
from forerun.run.reports import Lineage
from forerun.show import text
from forerun.show.tables import count
from forerun.web import parts
from forerun.web.panels import Panel
from forerun.web.site import Site
from forerun.web.views.notices import STATE_TONES

_MOST_LINES, _MOST_NEIGHBOURS = 200, 8


@dataclass
class Choice:
    """What the address says of the graph."""

    step: str = ""
    tab: str = ""
    column: str = ""
    workflow: str = ""
    search: str = ""
    near: str = ""
    """Set where only what the step reads and feeds is drawn."""


def _neighbours(title: str, names: Sequence[str], pick: Callable[[str], None]) -> None:
    if names:
        with parts.box("line neighbours"):
            ui.label(title).classes("muted")
            for name in names[:_MOST_NEIGHBOURS]:
                with parts.box("bare-button", "button").on("click", partial(pick, name)):
                    ui.label(name)
            if len(names) > _MOST_NEIGHBOURS:
                ui.label(f"and {len(names) - _MOST_NEIGHBOURS:,} more").classes("muted")


class StepSide:
    """`changed` is told of each change to `choice`, with the lineage that is shown, if one is."""

    def __init__(self, site: Site, part: Part, choice: Choice, changed: Callable[[Lineage | None], None]) -> None:
        self._site, self._part, self._choice, self._changed = site, part, choice, changed
        self._workflow = choice.workflow if choice.workflow in part.workflows else next(iter(part.workflows), "")

    def build(self, readers: Sequence[str], pick: Callable[[str], None]) -> None:
        part, choice = self._part, self._choice
        self._tabs = {"code": self._code, "columns": self._columns, "rows": self._rows, "metadata": self._metadata}
        if part.kind == "source":
            del self._tabs["code"]
        with parts.box("pad stack snug"):
            with parts.box("line"):
                parts.heading(part.name).classes("large clip")
                parts.chip(part.kind, "accent")
                if part.state:
                    parts.chip(part.state, STATE_TONES.get(part.state, "plain"))
                ui.space()
                if self._site.can_design:
                    ui.link("Edit", parts.address("/design", step=part.name))
                if part.has_plan:
                    ui.link("Plan", parts.address("/plan", output=part.name, workflow=self._workflow))
                parts.icon_button("close", "Close", lambda: pick("")).props("aria-keyshortcuts=Escape")
            used = f"in workflow {self._workflow}" if self._workflow else "no output needs it"
            ui.label(" · ".join(filter(None, [part.path, used, count(part.rows, "row")]))).classes("muted")
            if part.reason:
                ui.label(part.reason).classes("warn toned")
            _neighbours("Reads", part.inputs, pick)
            _neighbours("Read by", readers, pick)
        first = choice.tab if choice.tab in self._tabs else next(iter(self._tabs))
        parts.tabs(self._tabs, first, self._open)
        self._panel = Panel()
        self._panel.load(self._tabs[first])

    def _open(self, tab: str) -> None:
        self._choice.tab, self._choice.column = tab, ""
        self._changed(None)
        self._panel.load(self._tabs[tab])

    async def _code(self) -> None:
        if found := await self._site.ask(inspecting.code, self._site.root, self._part.name):
            parts.code(found.text, found.language).classes("wrapped")

    async def _metadata(self) -> None:
        parts.tree(await self._site.ask(inspecting.metadata, self._site.root, self._part.name))

    async def _rows(self) -> None:
        found = await self._site.ask(inspecting.preview, self._site.root, self._workflow, self._part.name)
        parts.rows(found)
        if len(found.rows) == inspecting.SHOWN_ROWS:
            ui.label(f"The first {inspecting.SHOWN_ROWS} rows.").classes("muted pad")

    async def _columns(self) -> None:
        columns = await self._site.ask(inspecting.columns, self._site.root, self._workflow, self._part.name)
        ui.label("Choose a column to see where it comes from and where it goes.").classes("muted pad")
        for name, type in columns:
            with ui.expansion(name, caption=type.lower(), group="columns").props("dense").classes("column-row") as row:
                panel = Panel()
            row.on_value_change(lambda event, name=name, panel=panel: self._trace(name, panel, event.value))
            row.value = name == self._choice.column

    def _trace(self, column: str, panel: Panel, is_open: bool) -> None:
        if is_open or column == self._choice.column:
            self._choice.column = column * is_open
            self._changed(None)
        if is_open:
            panel.load(partial(self._lineage, column))

    async def _lineage(self, column: str) -> None:
        found = await self._site.watch.recall(inspecting.lineage, self._workflow, f"{self._part.name}.{column}")
        lines = list(text.lineage(found))
        rest = [f"forerun lineage lists {len(lines) - _MOST_LINES:,} more"] * (len(lines) > _MOST_LINES)
        parts.code("\n".join([*lines[:_MOST_LINES], *rest]), "text")
        if column == self._choice.column:
            self._changed(found)
