"""The designer: the draft's graph, with a toolbar above it and the selected step beside it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from nicegui import app, ui

from forerun.project.editing.design import Design, Item
from forerun.run.commands.drafts import PREVIEW_ROWS
from forerun.run.reports import Rows
from forerun.web import parts
from forerun.web.designer import dialogs
from forerun.web.designer.panel import KINDS, Actions, panel
from forerun.web.designer.studio import Studio
from forerun.web.graph import Card, Graph, Kind
from forerun.web.site import Site, View

_PATH = "/design"


def _counted(rows: Rows, what: str) -> str:
    count = len(rows.rows)
    return f"the first {count} {what}s" if count == PREVIEW_ROWS else f"{count} {what}{'s' * (count != 1)}"


class _Designer:
    def __init__(self, studio: Studio) -> None:
        self._studio, self._draft = studio, studio.draft
        self._cards: list[Card] | None = None
        self._unsaved: list[str] | None = None
        self._from = ""
        """What is being connected."""
        self._toolbar()
        with parts.box("split designer"):
            with parts.box("stage"):
                self._banner = parts.box("banner line")
                self._start = parts.empty("edit", "Nothing here yet", "Add a source, then a step that reads it.")
                self._graph = Graph("The draft's sources and steps", self._pick)
                self._problem = parts.box("trouble")
                self._preview = parts.box("preview", "section")
                self._preview.props["aria-label"] = "Preview"
            self._side = parts.box("side", "aside")
        studio.on_change, studio.show = self._follow, self.show

    def _toolbar(self) -> None:
        studio = self._studio

        def add_sql(name: str) -> None:
            studio.design.add_sql(name, studio.selected)

        with parts.box("toolbar"):
            parts.button("Source", lambda: dialogs.source(studio), "add")
            parts.button("SQL step", lambda: dialogs.named(studio, "New SQL step", add_sql), "add")
            parts.button("Operator", lambda: dialogs.operator(studio), "add")
            parts.button("Workflows", lambda: self.show(""), "schedule")
            self._find = ui.select([], with_input=True, on_change=lambda event: self._found(event.value))
            self._find.props("outlined dense options-dense hide-dropdown-icon aria-keyshortcuts=/")
            self._find.props.update({"placeholder": "Find a step", "aria-label": "Find a step"})
            ui.space()
            self._state = parts.chip("").props("role=status")
            with parts.button("", lambda: None, "history") as self._changes:
                self._menu = ui.menu().classes("changes")
            self._run_button = parts.button("Run", self._run, "play_arrow")
            self._save_button = parts.button("Save", self._save, "save", main=True)

    def _card(self, item: Item, outputs: set[str], changed: set[str], at_fault: str) -> Card:
        key = item.name.lower()
        tone: parts.Tone = "bad" if item.name == at_fault else "warn" if key in changed else "plain"
        subtitle = KINDS[item.kind] + " · output" * (key in outputs) + " · unsaved" * (key in changed)
        if item.kind == "source":
            return Card(key, item.name, subtitle, (), "source", tone)
        kind: Kind = "output" if key in outputs else "step" if item.kind == "sql" else "python"
        return Card(key, item.name, subtitle, item.reads, kind, tone)

    def _each_card(self) -> Iterator[Card]:
        outputs = {key for keys in self._studio.outputs.values() for key in keys}
        changed, at_fault = self._studio.design.changed(self._studio.items), self._studio.at_fault
        yield from (self._card(item, outputs, changed, at_fault) for item in self._studio.items.values())

    def _follow(self) -> None:
        studio, problem = self._studio, self._studio.finding.problem
        if self._graph.is_deleted:
            return studio.watchers.clear()
        if (cards := list(self._each_card())) != self._cards:
            self._cards = cards
            self._graph.show(cards)
            self._graph.set_visibility(bool(cards))
            self._side.set_visibility(bool(cards))
            self._start.set_visibility(not cards)
            self._run_button.set_visibility(bool(cards))
            self._find.set_options(sorted(card.title for card in cards))
        words, tone = (
            ("checking…", "plain")
            if studio.is_checking
            else ("has an error", "bad")
            if problem
            else ("no errors", "good")
        )
        self._state.set_text(words).classes(replace=f"chip {tone}")
        if not studio.is_checking:
            self._show_problem()
        return self._list_changes()

    def _show_problem(self) -> None:
        problem, at = self._studio.finding.problem, self._studio.at_fault
        with self._problem.clear():
            if problem:
                with parts.problem(problem):
                    if at and at != self._studio.selected:
                        parts.button(f"Show {at}", lambda: self.show(at, problem.line))

    def _list_changes(self) -> None:
        if (unsaved := sorted(self._draft.changes)) == self._unsaved:
            return
        self._unsaved = unsaved
        self._changes.set_text(f"{len(unsaved)} unsaved").set_visibility(bool(unsaved))
        self._run_button.set_enabled(not unsaved)
        warning = "(event) => event.preventDefault()" if unsaved else "null"
        self._graph.client.run_javascript(f"void (window.onbeforeunload = {warning})")
        with self._menu.clear():
            for path in unsaved:
                with parts.box("line"):
                    ui.label(path).classes("mono grow")
                    before, after = self._draft.changes[path]
                    parts.chip("new" if before is None else "removed" if after is None else "edited")
                    parts.icon_button("undo", f"Undo {path}", partial(self._undo, [path]))
            parts.button("Undo all", partial(self._undo, unsaved))

    def _undo(self, paths: list[str]) -> None:
        self._menu.close()
        for path in paths:
            self._draft.undo(path)
        self.show(self._studio.selected)

    def show(self, name: str, line: int = 0) -> None:
        if self._graph.is_deleted:
            return
        studio = self._studio
        self._draft.refresh()
        studio.items, studio.is_checking, self._from = studio.design.items(), True, ""
        studio.selected = item.name if (item := studio.items.get(name.lower())) else ""
        studio.watchers.clear()
        self._banner.clear()
        self._preview.clear()
        self._graph.select(studio.selected.lower())
        with self._side.clear():
            parts.remember(_PATH, step=studio.selected)
            panel(studio, Actions(self._show_rows, self._connect, self._save), line)
        self._follow()
        studio.look()

    async def _found(self, name: str | None) -> None:
        if name:
            self._find.value = None
            await self._pick(name)

    async def _pick(self, name: str) -> None:
        studio, read = self._studio, self._from
        if read and (reader := studio.items.get(name.lower())) and reader.name != read:
            with studio.editing():
                operator = str(self._draft.setting("steps", reader.owner or reader.name, "operator")).lower()
                trees = await studio.operators() if reader.kind == "operator" else {}
                studio.selected = reader.name
                studio.columns |= (await studio.attempt("columns")).columns
                shared = [each for each in studio.columns_of(read) if each in studio.columns_of(*reader.reads)]
                studio.design.connect(read, name, shared, len(trees[operator]["inputs"]) if operator in trees else 1)
        self.show(name)

    def _connect(self) -> None:
        self._from = self._studio.selected
        with self._banner.clear():
            ui.label(f"Select the step that is to read {self._from}").classes("grow")
            parts.button("Cancel", lambda: self.show(self._from))

    async def _show_rows(self) -> None:
        name = self._studio.selected
        with self._preview.clear():
            with parts.box("card-head"):
                parts.heading(f"Preview of {name}").classes("clip")
                note = ui.label().classes("muted grow")
                parts.icon_button("close", "Close the preview", lambda: self._preview.clear())
            body = parts.box("preview-rows")
        with parts.loading(body):
            finding = await self._studio.attempt("rows")
            if body.is_deleted:
                return
            if finding.problem:
                self._preview.clear()
                self._studio.adopt(finding)
                return
            assert finding.rows
            note.text = _counted(finding.rows, "row")
            parts.rows(finding.rows)
            if finding.failing and finding.failing.rows:
                note.text += f"; {_counted(finding.failing, 'failing row')} below"
                parts.heading("Rows that fail a check").classes("pad")
                parts.rows(finding.failing)

    def _run(self) -> None:
        """Of the saved project, to be watched on the overview."""
        self._studio.site.requests.start("")
        ui.navigate.to("/")

    def _write(self) -> None:
        if saved := self._draft.save():
            ui.notify(f"Saved {', '.join(saved[:4])}{', …' * (len(saved) > 4)}", type="positive")

    async def _save(self) -> None:
        """The whole project is checked first, as an edit can break a step that reads the edited one."""
        studio, page = self._studio, self._graph.client.content
        if not self._draft.changes:
            ui.notify("There is nothing to save")
            return
        self._save_button.props("loading")
        finding = await studio.attempt("everything")
        if not self._save_button.is_deleted:
            self._save_button.props(remove="loading")
        with page:
            if finding.problem:
                studio.stop()
                studio.adopt(finding)
                with dialogs.confirm(studio, "The project has an error", "Save anyway", self._write):
                    parts.problem(finding.problem)
            else:
                with studio.editing():
                    self._write()


async def _build(site: Site, query: Mapping[str, str]) -> None:
    """A draft belongs to a browser's tab, and outlasts a reload and a visit to another view."""
    await ui.context.client.connected()
    ui.html(Path(__file__).with_name("style.css").read_text(), sanitize=False, tag="style")
    design = app.storage.tab.get("design") or app.storage.tab.setdefault("design", Design(site.root))
    design.draft.refresh()
    studio, line = Studio(site, design), parts.number(query, "line")
    studio.items = await asyncio.to_thread(design.items)

    def wanted() -> str:
        return query.get("step") or design.name_at(studio.items, query.get("file"), line)

    if query.keys() & {"step", "file"} and wanted().lower() not in studio.items:
        studio.adopt(await studio.attempt("columns"))  # only running Python tells of its steps
    _Designer(studio).show(wanted(), line)


VIEW = View(_PATH, "Designer", "edit", _build)
