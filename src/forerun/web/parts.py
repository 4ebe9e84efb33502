"""The small pieces that views are made of. Each shows what it is given as text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal
from urllib.parse import urlencode

from nicegui import ui
from nicegui.events import ClickEventArguments, Handler
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from forerun.errors import ForerunError
from forerun.project.editing.secrets import starred
from forerun.run.reports import Problem, Rows

Tone = Literal["plain", "good", "warn", "bad", "accent"]
_LONGEST_CELL = 300


def box(classes: str, tag: str = "div") -> ui.element:
    return ui.element(tag).classes(classes)


def address(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def remember(path: str, **query: object) -> None:
    """Puts what is shown into the address bar, so that it can be shared, and builds nothing anew."""
    ui.navigate.history.replace(address(path, **query))


def heading(words: str) -> ui.element:
    return ui.html(words, sanitize=_escaped, tag="h2")


def _escaped(words: str) -> str:
    return words.replace("&", "&amp;").replace("<", "&lt;")


@contextmanager
def card(title: str, note: str = "") -> Iterator[ui.element]:
    """Gives the row of its title, for buttons."""
    with box("card", "section") as section:
        section.props["aria-label"] = title
        with box("card-head") as head:
            heading(title)
            ui.label(note).classes("muted grow")
        yield head


def chip(words: str, tone: Tone = "plain") -> ui.label:
    return ui.label(words).classes(f"chip {tone}")


def button(
    words: str, on_click: Handler[ClickEventArguments], icon: str | None = None, main: bool = False
) -> ui.button:
    made = ui.button(words, on_click=on_click, icon=icon, color="primary" if main else None)
    return made.props("no-caps unelevated").classes("button" if main else "button quiet")


def icon_button(icon: str, label: str, on_click: Handler[ClickEventArguments] | None = None) -> ui.button:
    made = ui.button(icon=icon, on_click=on_click, color=None).props("flat dense").classes("icon-button")
    made.props.update({"aria-label": label, "title": label})
    return made


def empty(icon: str, title: str, hint: str = "") -> ui.element:
    """Enter it to add a link or a button."""
    with box("empty") as made:
        ui.icon(icon)
        ui.label(title).classes("title")
        if hint:
            ui.label(hint).classes("muted")
    return made


def problem(error: ForerunError | Problem) -> ui.element:
    """As the commands print it: the cause, the place and the next step."""
    headline, _, rest = starred(error.text if isinstance(error, Problem) else str(error), is_python=True).partition(
        "\n"
    )
    with box("problem").props("role=alert") as made:
        ui.label(headline).classes("title")
        if rest:
            ui.label(rest).classes("mono")
    return made


@contextmanager
def loading(place: ui.element) -> Iterator[None]:
    """Around code that awaits an answer and fills `place` with it. An error is shown there instead."""
    with place.clear():
        place.props["aria-busy"] = "true"
        try:
            yield
        except ForerunError as error:
            problem(error)
        finally:
            if not place.is_deleted:
                place.props.pop("aria-busy", None)


def code(text: str, language: str = "sql") -> ui.html:
    text = starred(text, language == "python")
    marked = highlight(text, get_lexer_by_name(language), HtmlFormatter(nowrap=True))  # which escapes the text
    return ui.html(marked, sanitize=False, tag="pre").classes("code").props("tabindex=0")


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Iterable[int] = (), page: int = 0
) -> ui.table:
    """`right` are the positions of the columns of numbers. With `page`, so many rows are shown at a time."""
    numeric = set(right)
    columns = [
        {"name": f"c{at}", "field": f"c{at}", "label": header, "align": "right" if at in numeric else "left"}
        for at, header in enumerate(headers)
    ]
    cells: list[dict[str, Any]] = [
        {"id": number, **{f"c{at}": str(value) for at, value in enumerate(row)}} for number, row in enumerate(rows)
    ]
    made = ui.table(columns=columns, rows=cells, pagination=page if 0 < page < len(cells) else None)
    return made.props("flat dense :rows-per-page-options=[]").classes("table")


def _cell(value: object) -> str:
    text = "NULL" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…"


def rows(found: Rows) -> ui.element:
    if not found.rows:
        return ui.label(f"No rows. Columns: {', '.join(found.columns)}").classes("muted pad")
    numeric = [at for at, kind in enumerate(found.types) if kind.endswith(("INT", "INTEGER", "DOUBLE", "FLOAT"))]
    numeric += [at for at, kind in enumerate(found.types) if kind.startswith("DECIMAL")]
    return table(found.columns, (list(map(_cell, row)) for row in found.rows), numeric).classes("rows")


def warning(words: str) -> ui.label:
    return ui.label(words).classes("warning").props("role=status")


def tile(title: str, figure: str, note: str, tone: str = "plain") -> None:
    with box(f"card tile {tone}"):
        ui.label(title).classes("muted")
        ui.label(figure).classes("figure")
        ui.label(note).classes("toned clip")


def number(query: Mapping[str, str], name: str) -> int:
    """0 for what is not a modest whole number."""
    return int(query[name]) if re.fullmatch(r"[0-9]{1,12}", query.get(name, "")) else 0


def tabs(names: Iterable[str], first: str, on_change: Callable[[str], object]) -> ui.tabs:
    with ui.tabs().props("dense align=left no-caps").classes("tabs") as made:
        for name in names:
            ui.tab(name, name.capitalize())
    made.value = first
    return made.on_value_change(lambda event: on_change(str(event.value)))


def select(label: str, options: dict[str, str], value: str, on_change: Callable[[str], object]) -> ui.select:
    made = ui.select(options, value=value, with_input=True, on_change=lambda event: on_change(event.value or ""))
    made.props["aria-label"] = label
    return made.props("outlined dense options-dense")


def link_rows(made: ui.table, addresses: Sequence[str]) -> None:
    """The first cell of each row becomes a link."""
    made.rows = [{**row, "address": address} for row, address in zip(made.rows, addresses, strict=True)]
    made.add_slot("body-cell-c0", '<q-td :props="props"><a :href="props.row.address">{{ props.value }}</a></q-td>')


def chip_column(made: ui.table, column: int, tones: Sequence[Tone]) -> None:
    made.rows = [{**row, "tone": tone} for row, tone in zip(made.rows, tones, strict=True)]
    cell = """<q-td :props="props"><span :class="['chip', props.row.tone]">{{ props.value }}</span></q-td>"""
    made.add_slot(f"body-cell-c{column}", cell)


def choose_rows(made: ui.table, on_choice: Callable[[int], object]) -> None:
    """A row is chosen by a click, or by Enter on its first cell."""
    made.add_slot("body-cell-c0", '<q-td :props="props"><button class="bare-button">{{ props.value }}</button></q-td>')
    made.on("row-click", lambda event: on_choice(event.args), js_handler="(_, row) => emit(row.id)")


def _branches(value: object, path: str) -> list[dict[str, Any]]:
    items = value.items() if isinstance(value, Mapping) else enumerate(value if isinstance(value, list) else (), 1)
    found = []
    for position, (name, each) in enumerate(items):
        is_deep = isinstance(each, Mapping) or (
            isinstance(each, list) and any(isinstance(i, dict | list) for i in each)
        )
        shown = "" if is_deep else ", ".join(map(_cell, each)) if isinstance(each, list) else _cell(each)
        id = f"{path}.{position}"
        found.append({"id": id, "label": str(name), "value": shown, "children": _branches(each, id) if is_deep else []})
    return found


def tree(branches: Mapping[str, object]) -> ui.tree:
    made = ui.tree(_branches(branches, "")).props("dense no-transition").classes("tree pad").expand()
    made.add_slot(
        "default-header", '<span class="muted">{{ props.node.label }}</span><span>{{ props.node.value }}</span>'
    )
    return made
