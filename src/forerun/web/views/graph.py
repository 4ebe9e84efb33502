"""Sources, steps and outputs, with a search and a side for the chosen one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, fields

from nicegui import ui

from forerun.project.definition import reached_from
from forerun.run.commands.describing import Description, Part
from forerun.run.reports import Lineage, Problem
from forerun.show.tables import count
from forerun.web import parts
from forerun.web.graph import Card, Graph, Kind, legend
from forerun.web.panels import follow
from forerun.web.site import Site, View
from forerun.web.views import notices
from forerun.web.views.step import Choice, StepSide


def _card(part: Part) -> Card:
    words = [part.state or part.kind, count(part.rows, "row"), "history" * bool(part.earlier)]
    subtitle = part.path if part.kind == "source" else " · ".join(filter(None, words))
    tip = "\n".join([part.path, *(f"reads the earlier rows of {name}" for name in part.earlier)])
    kind: Kind = "python" if part.is_python and part.kind == "step" else part.kind
    return Card(part.name, part.name, subtitle, part.inputs, kind, notices.STATE_TONES.get(part.state, "plain"), tip)


class _Explorer:
    def __init__(self, site: Site, choice: Choice) -> None:
        self._site, self._choice = site, choice
        self._parts: dict[str, Part] = {}
        self._edition = ""
        self._drawn: list[str] = []
        self._matches: list[str] = []
        self._instead = parts.box("contents")
        with parts.box("split") as self._body:
            with parts.box("stage"):
                self._toolbar()
                self._graph = Graph("Sources and steps", self._pick)
            self._side = parts.box("side", "aside")

    def _toolbar(self) -> None:
        choice = self._choice
        with parts.box("toolbar"):
            search = ui.input(placeholder="Search", value=choice.search, on_change=lambda e: self._search(e.value))
            search.props("outlined dense debounce=120 aria-keyshortcuts=/ aria-label=Search type=search")
            search.on("keydown.enter", lambda event: self._next(event.args), js_handler="e => emit(e.target.value)")
            self._workflows = parts.select("Workflow", {"": "All workflows"}, "", self._narrow)
            self._near = ui.checkbox("Only its lineage", value=bool(choice.near), on_change=self._toggle).props("dense")
            self._tally = ui.label().classes("muted grow clip")
            legend("source", "step", "python", "output")

    def show(self, found: Description | Problem, edition: str) -> None:
        self._body.set_visibility(isinstance(found, Description) and bool(found.parts))
        with self._instead.clear():
            if isinstance(found, Problem):
                return notices.no_project(self._site, found)
            if not found.parts:
                return notices.nothing_yet(self._site)
        choice, before = self._choice, self._parts.get(self._choice.step)
        self._parts = {part.name: part for part in found.parts}
        asked = choice.step
        choice.step = next((name for name in self._parts if name.lower() == asked.lower()), "")
        if asked and not choice.step:
            with self._instead:
                parts.warning(f'The project has no source or step named "{asked}".')
        names = {"": "All workflows"} | {workflow.name: workflow.name for workflow in found.workflows}
        choice.workflow *= choice.workflow in names
        self._workflows.set_options(names, value=choice.workflow)
        self._workflows.set_visibility(len(found.workflows) > 1)
        self._draw()
        if edition != self._edition or before != self._parts.get(choice.step):
            self._edition = edition
            self._open_side()
        return None

    def _lineage_of(self, name: str) -> set[str]:
        inputs, readers = {each: part.inputs for each, part in self._parts.items()}, dict[str, list[str]]()
        for reader, reads in inputs.items():
            for read in reads:
                readers.setdefault(read, []).append(reader)
        return reached_from([name], inputs, set()) | reached_from([name], readers, set())

    def _draw(self) -> None:
        choice = self._choice
        wanted = self._lineage_of(choice.step) if choice.near and choice.step else self._parts.keys()
        drawn = [p for p in self._parts.values() if p.name in wanted and choice.workflow in ("", *p.workflows)]
        self._drawn = [part.name for part in drawn]
        self._graph.show(list(map(_card, drawn)))
        self._highlight()

    def _highlight(self, lineage: Lineage | None = None) -> None:
        words = self._choice.search.strip().lower()
        self._matches = sorted((name for name in self._drawn if words and words in name.lower()), key=len)
        self._tally.text = f"{len(self._matches):,} of {len(self._drawn):,} match" if words else ""
        if lineage:
            links = (*lineage.upstream, *lineage.downstream)
            columns = {lineage.column, *(end for link in links for end in (link.column, link.reads))}
            self._graph.highlight({each[:at] for each in columns for at, letter in enumerate(each) if letter == "."})
        else:
            self._graph.highlight(self._matches if words else None)

    def _changed(self, lineage: Lineage | None = None) -> None:
        self._highlight(lineage)
        parts.remember("/graph", **asdict(self._choice))

    def _open_side(self) -> None:
        part = self._parts.get(self._choice.step)
        self._graph.select(self._choice.step)
        self._near.set_enabled(bool(part))
        self._side.set_visibility(bool(part))
        with self._side.clear():
            if part:
                readers = [each.name for each in self._parts.values() if part.name in each.inputs]
                StepSide(self._site, part, self._choice, self._changed).build(readers, self._pick)

    def _pick(self, name: str) -> None:
        name *= name in self._parts  # an edit may have removed it
        self._choice.step, self._choice.column = name, ""
        if name and self._choice.workflow not in ("", *self._parts[name].workflows):
            self._workflows.value = ""
        if self._choice.near:
            self._draw()
        self._changed()
        self._open_side()

    def _search(self, words: str | None) -> None:
        self._choice.search = words or ""
        self._changed()

    def _next(self, words: str) -> None:
        """Enter goes through the matches, the shortest name first."""
        self._search(words)
        if matches := self._matches:
            at = matches.index(self._choice.step) + 1 if self._choice.step in matches else 0
            self._pick(matches[at % len(matches)])

    def _narrow(self, workflow: str) -> None:
        if workflow != self._choice.workflow:
            self._choice.workflow = workflow
            self._draw()
            self._pick(self._choice.step * (self._choice.step in self._drawn))

    def _toggle(self) -> None:
        self._choice.near = "yes" * bool(self._near.value)
        self._draw()
        self._changed()


async def _build(site: Site, query: Mapping[str, str]) -> None:
    await site.watch.described()
    choice = Choice(**{field.name: query.get(field.name, "") for field in fields(Choice)})
    explorer = _Explorer(site, choice)

    async def latest() -> tuple[Description | Problem, str]:
        return await site.watch.described(), site.watch.edition

    await follow(latest, lambda found: explorer.show(*found))


VIEW = View("/graph", "Graph", "account_tree", _build)
