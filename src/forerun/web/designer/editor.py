"""A step's SQL, with the error of the latest trial marked where it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from nicegui import ui

from forerun.errors import Place, ProjectError
from forerun.project.editing.secrets import starred
from forerun.run.commands.drafts import Finding
from forerun.web.designer.studio import Studio


def _marks(text: str, path: str, finding: Finding) -> list[dict[str, Any]]:
    problem, lines = finding.problem, text.split("\n")
    if not problem or problem.path != path or not 0 < problem.line <= len(lines):
        return []
    first = sum(len(line) + 1 for line in lines[: problem.line - 1])
    last = first + len(lines[problem.line - 1])
    start = min(first + problem.column - 1, last)
    marks: list[dict[str, Any]] = [
        {"kind": "line", "line": problem.line, "class": "wrong-line"},
        {"kind": "widget", "position": last, "text": starred(problem.message.partition("\n")[0]), "class": "wrong-why"},
    ]
    if problem.column and start < (stop := min(start + finding.width, last)):
        marks.append({"kind": "mark", "from": start, "to": stop, "class": "wrong"})
    return marks


def editor(studio: Studio, path: str, keys: Mapping[str, Callable[[], Any]], line: int = 0) -> None:
    shown = studio.draft.text(path)

    def edit() -> None:
        nonlocal shown
        with studio.editing():
            if studio.draft.text(path) != shown:  # a duplicated tab shares the draft
                raise ProjectError("this step was changed in another tab", Place(path), "select it again")
            studio.draft.write(path, made.value)
            shown = studio.draft.text(path)

    def mark() -> None:
        # Assigning `decorations` would send the text as well, over whatever has been typed meanwhile.
        made.run_method("setDecorations", _marks(made.value, path, studio.finding))

    made = ui.codemirror(shown, on_change=edit, language="SQL", indent="  ", line_wrapping=True, keymap=dict(keys))
    made.set_theme("vscodeLight").classes("editor").props["aria-label"] = "SQL"
    studio.watchers.append(mark)
    if 1 < line <= shown.count("\n") + 1:
        made.reveal_line(line)
