"""The panel beside the graph: the selected source or step, or with none selected, the workflows and params."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from nicegui import background_tasks, ui

from forerun.errors import ForerunError
from forerun.project.editing.design import Item
from forerun.project.editing.secrets import line_with_password
from forerun.web import parts
from forerun.web.designer import dialogs, settings
from forerun.web.designer.editor import editor
from forerun.web.designer.studio import Studio

KINDS = {"source": "source", "sql": "SQL", "operator": "operator", "python": "Python"}


class Actions(NamedTuple):
    preview: Callable[[], Any]
    connect: Callable[[], Any]
    save: Callable[[], Any]


def _tabs(studio: Studio, builders: Mapping[str, Callable[[], None]], first: str = "") -> None:
    """Only the open one is built, so each shows the draft as it is then."""
    lasting = list(studio.watchers)

    def build() -> None:
        studio.watchers[:] = lasting
        with body.clear():
            try:
                builders[str(tabs.value)]()
            except ForerunError as error:
                parts.problem(error)
        if not studio.is_checking:
            for watcher in studio.watchers:
                watcher()

    with ui.tabs().props("dense align=left").classes("tabs") as tabs:
        for name in builders:
            ui.tab(name)
    tabs.set_value(first or next(iter(builders))).on_value_change(build)
    body = parts.box("form pad")
    build()


def _columns(studio: Studio, keys: Callable[[], tuple[str, ...]]) -> None:
    place, shown = parts.box("stack tight"), None

    def fill() -> None:
        nonlocal shown
        if (
            found := [(key, studio.columns[key]) for key in keys() if key in studio.columns and key in studio.items]
        ) != shown:
            shown = found
            with place.clear():
                for key, columns in found:
                    ui.label(f"Columns of {studio.items[key].name}").classes("muted")
                    ui.label(",  ".join(f"{name} {type.lower()}" for name, type in columns)).classes("mono columns")

    studio.watchers.append(fill)
    fill()


def _code(studio: Studio, item: Item, actions: Actions, line: int) -> None:
    text = studio.draft.text(item.path)
    if item.kind != "sql":
        ui.label("Python is edited in its file.").classes("muted")
        parts.code(text, "python")
    elif line_with_password(text):
        ui.label("This step holds a password, so it is edited in its file.").classes("muted")
        parts.code(text)
    else:
        editor(studio, item.path, {"Mod-Enter": actions.preview, "Mod-s": actions.save}, line)
    key = item.name.lower()
    _columns(studio, lambda: (*([] if studio.finding.problem else [key]), *studio.items.get(key, item).reads))


def _source(studio: Studio, item: Item) -> None:
    _columns(studio, lambda: (item.name.lower(),))
    settings.source(studio, item)


def _operator(studio: Studio, item: Item) -> None:
    if item.owner:
        ui.label(f"This is a further output of {item.owner}.").classes("muted")
        parts.button(f"Show {item.owner}", partial(studio.show, item.owner))
        return
    place, name = parts.box("form"), str(studio.draft.setting("steps", item.name, "operator"))

    async def fill() -> None:
        with parts.loading(place):
            if (tree := (await studio.operators()).get(name.lower())) and not place.is_deleted:
                parts.heading(tree["name"])
                settings.operator(studio, item, tree)

    background_tasks.create(fill())
    _columns(studio, lambda: (item.name.lower(),))


def _head(studio: Studio, item: Item, actions: Actions) -> None:
    def remove() -> None:
        with studio.editing():
            studio.design.remove(item.name)
            studio.show("")

    with parts.box("card-head"):
        parts.heading(item.name).classes("clip")
        parts.chip(KINDS[item.kind])
        ui.space()
        if item.kind in ("sql", "operator") and not item.owner:
            rename = partial(
                dialogs.named, studio, "Rename step", partial(studio.design.rename, item.name), old=item.name
            )
            parts.icon_button("drive_file_rename_outline", "Rename", lambda: rename())
        parts.icon_button("delete_outline", "Remove", remove)
        parts.icon_button("close", "Close", lambda: studio.show(""))
    with parts.box("line pad"):
        parts.button("Preview", actions.preview, "table_rows")
        parts.button("Connect", actions.connect, "arrow_forward").props["title"] = "Have another step read this"
        ui.label(item.path).classes("muted mono grow clip path")


def _project(studio: Studio, first: str = "") -> None:
    def again(tab: str) -> None:
        studio.watchers[:] = lasting
        with place.clear():
            _tabs(studio, builders, tab)

    builders: dict[str, Callable[[], None]] = {
        "Workflows": lambda: settings.workflows(studio, lambda: again("Workflows")),
        "Params": lambda: settings.params(studio, lambda: again("Params")),
    }
    with parts.box("card-head"):
        parts.heading("Project")
        ui.label("select a step on the graph to edit it").classes("muted")
    place, lasting = parts.box(""), list(studio.watchers)
    again(first)


def panel(studio: Studio, actions: Actions, line: int = 0) -> None:
    if not (item := studio.items.get(studio.selected.lower())):
        return _project(studio)
    _head(studio, item, actions)
    if item.kind == "source":
        return _tabs(studio, {"Reading": partial(_source, studio, item)})
    first: dict[str, Callable[[], None]] = {"Code": partial(_code, studio, item, actions, line)}
    if item.kind == "operator":
        first = {"Operator": partial(_operator, studio, item)}
    rest = {"Checks": partial(settings.checks, studio, item), "Settings": partial(settings.step, studio, item)}
    return _tabs(studio, {**first, **rest})
