"""Inputs for fields. Each hands on its value when it is left, or when a choice is made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nicegui import ui

from forerun.project.editing.fields import Field
from forerun.project.editing.secrets import is_secret
from forerun.web.designer.studio import Studio

STYLE = "outlined dense stack-label"
Put = Callable[[Any], None]
Offer = Callable[[], Sequence[str]]


def _names(studio: Studio, label: str, value: list[str], put: Put, offer: Offer) -> ui.select:
    made = ui.select(
        list(dict.fromkeys([*offer(), *value])),
        label=label,
        value=value,
        multiple=True,
        with_input=True,
        new_value_mode="add-unique",
    )

    def follow() -> None:
        if (options := list(dict.fromkeys([*offer(), *made.value]))) != made.options:
            made.set_options(options)

    studio.watchers.append(follow)
    return made.on_value_change(lambda event: put(event.value or None)).props("use-chips options-dense")


def _typed(studio: Studio, label: str, field: Field, value: object, put: Put) -> ui.input:
    shown = field.shown(value)
    made = ui.input(label, value=shown, placeholder=field.shown(field.default) if field.default not in ([], {}) else "")

    def commit() -> None:
        nonlocal shown
        if made.value != shown:
            with studio.editing():
                put(field.read(made.value))
                shown = made.value

    if "\n" in shown:
        made.props("type=textarea autogrow")
    # Quasar holds "blur" back, so that a quick click on Save would overtake it.
    return made.on("focusout", commit).on("keydown.enter", commit).props("spellcheck=false")


def control(studio: Studio, field: Field, value: Any, put: Put, offer: Offer = list) -> None:
    """`put` changes the draft. `offer` gives the names to choose from."""

    def choose(chosen: Any) -> None:
        with studio.editing():
            put(chosen)

    label = field.name + " *" * field.is_required
    made: ui.input | ui.select
    if is_secret(field.name, value):
        made = ui.input(label, value="a secret: edit it in forerun.toml").props("readonly")
    elif (kind := field.kind(value)) == "names":
        made = _names(studio, label, value or [], choose, offer)
    elif kind == "choice":
        default = "default" if field.default is None else f"default ({field.shown(field.default)})".replace('"', "")
        words = [default, *(field.shown(each).strip('"') for each in field.choices)]
        values = dict(zip(words, (None, *field.choices), strict=True))
        made = ui.select(words, label=label, value=words[0 if value is None else 1 + field.choices.index(value)])
        made.on_value_change(lambda event: choose(values[event.value])).props("options-dense")
    else:
        made = _typed(studio, label, field, value, put)
    made.props(STYLE).classes("field").props.update({"hint": field.description} if field.description else {})


def table(studio: Studio, keys: Sequence[str], fields: Iterable[Field], offer: Offer = list) -> None:
    """A form for the table of forerun.toml that `keys` lead to."""
    values = studio.draft.section(*keys)
    for field in fields:

        def put(value: Any, name: str = field.name) -> None:
            studio.draft.update(keys, {name: value})

        control(studio, field, values.get(field.name), put, offer)
