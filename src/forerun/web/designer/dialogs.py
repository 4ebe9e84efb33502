"""Asking for what a new source, step or name needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nicegui import ui
from nicegui.events import UploadEventArguments

from forerun.errors import ForerunError, Place, ProjectError
from forerun.web import parts
from forerun.web.designer.forms import STYLE
from forerun.web.designer.studio import Studio

_FILES = "in files"


class _Dialog:
    """It stays open, and shows why, while `act` refuses."""

    def __init__(self, studio: Studio, title: str, verb: str, act: Callable[[], None]) -> None:
        self._studio, self._act = studio, act
        with ui.context.client.content, ui.dialog(value=True) as self._dialog, parts.box("card asking") as card:
            self._dialog.props["aria-label"] = title
            parts.heading(title)
            self.body, self._refusal = parts.box("form"), parts.box("refusal")
            with parts.box("line"):
                ui.space()
                parts.button("Cancel", self._dialog.close)
                parts.button(verb, self.submit, main=True)
        card.props["style"] = "pointer-events: all"
        self._dialog.on("hide", self._dialog.delete)

    def input(self, label: str, value: str = "", is_first: bool = False) -> ui.input:
        with self.body:
            made = ui.input(label, value=value).props(STYLE + " autofocus" * is_first).classes("field")
        return made.on("keydown.enter", self.submit)

    @contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            with self._refusal.clear():
                yield
        except ForerunError as error:
            with self._refusal:
                parts.problem(error)

    def submit(self) -> None:
        with self.refusing():
            if self._dialog.value:
                self._act()
                self._dialog.close()
                self._studio.changed()


def named(
    studio: Studio, title: str, act: Callable[[str], None], then: Callable[[], None] | None = None, old: str = ""
) -> None:
    """Afterwards it calls `then`, or else shows the source or step of that name."""

    def submit() -> None:
        act(name.value.strip())
        then() if then else studio.show(name.value.strip())

    name = _Dialog(studio, title, "Rename" if old else "Add", submit).input("Name", old, is_first=True)


def confirm(studio: Studio, title: str, verb: str, act: Callable[[], None]) -> ui.element:
    """Gives the place for the reason."""
    return _Dialog(studio, title, verb, act).body


def source(studio: Studio) -> None:
    uploaded: list[Path] = []

    async def receive(event: UploadEventArguments) -> None:
        upload.reset()
        with dialog.refusing():
            place = studio.design.place_for_upload(event.file.name)
            try:
                await event.file.save(place)
            except OSError as error:
                raise ProjectError(f"cannot store the upload: {error.strerror}", Place(event.file.name)) from None
            uploaded[:] = [place]
            name.value = name.value or event.file.name.partition(".")[0]
            path.set_value(event.file.name).set_label("Uploaded").props("readonly").props.pop("hint", None)

    def submit() -> None:
        if uploaded and where.value == _FILES:
            studio.design.add_upload(name.value.strip(), uploaded[0])
        elif where.value != _FILES:
            studio.design.add_table(name.value.strip(), where.value, table.value.strip())
        else:
            studio.design.add_source(name.value.strip(), path.value.strip())
        studio.show(name.value.strip())

    dialog = _Dialog(studio, "New source", "Add", submit)
    name, engines = dialog.input("Name", is_first=True), []
    with dialog.refusing():
        engines = sorted(studio.draft.section("engines").keys() - {"duckdb"})
    with dialog.body:
        where = ui.select([_FILES, *engines], label="Where", value=_FILES).props(STYLE).classes("field")
        where.set_visibility(bool(engines))
    path = dialog.input("Path").bind_visibility_from(where, "value", value=_FILES)
    table = dialog.input("Table").bind_visibility_from(where, "value", lambda chosen: chosen != _FILES)
    path.props["hint"] = "a file, folder or glob on the server, from the project's folder"
    with dialog.body:
        upload = ui.upload(label="Or upload a file, to be saved in data/", auto_upload=True, on_upload=receive)
        upload.props("flat bordered").classes("upload").bind_visibility_from(path, "visible")


async def operator(studio: Studio) -> None:
    def submit() -> None:
        if not chosen.value:
            raise ProjectError("choose an operator")
        studio.design.add_operator(name.value.strip(), trees[chosen.value], studio.selected)
        studio.show(name.value.strip())

    def describe() -> None:
        chosen.props["hint"] = trees[chosen.value]["description"] if chosen.value else ""

    dialog = _Dialog(studio, "New operator step", "Add", submit)
    name = dialog.input("Name", is_first=True)
    with dialog.refusing():
        chosen, trees = ui.select([], label="Operator", with_input=True, on_change=describe), {}
        chosen.props(f"{STYLE} options-dense").classes("field").move(dialog.body)
        trees = await studio.operators()
        chosen.set_options(sorted(trees))
