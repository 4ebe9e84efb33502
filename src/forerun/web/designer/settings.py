"""The forms for what forerun.toml says of a source, a step, the workflows and the params."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from nicegui import ui

from forerun.project.config import Check, StepSettings, WorkflowSettings
from forerun.project.editing.design import Item
from forerun.project.editing.fields import Field, arguments_of, settings_of
from forerun.project.sources.spec import SourceSpec
from forerun.project.workflows import MAIN
from forerun.web import parts
from forerun.web.designer import dialogs, forms
from forerun.web.designer.studio import Studio

_CHECKS = {"not_null": "Not null", "unique": "Unique", "holds": "Condition"}
_READING = ("columns", "nulls", "date_format", "separator", "header", "encoding", "decimal", "sheet", "trim", "totals")
_STEP = ("output", "to", "keep", "engine", "initial", "depends_on", "always", "meta")
_WORKFLOW = ("outputs", "schedule", "deadline", "early", "buffer", "milestones", "retries", "timeout", "params")


def source(studio: Studio, item: Item) -> None:
    fields, keys = settings_of(SourceSpec), ("sources", item.name)
    given = studio.draft.section(*keys)
    is_local = not given.keys() & {"engine", "kind"}
    names = [
        *(name for name in ("path", "engine", "table") if name in given),
        *(_READING if is_local else _READING[:1]),
    ]
    forms.table(studio, keys, map(fields.__getitem__, names))
    parts.heading("Change log")
    log = map(fields.__getitem__, ("key", "order_by", "deleted"))
    forms.table(studio, keys, log, partial(studio.columns_of, item.name))


def step(studio: Studio, item: Item) -> None:
    forms.table(studio, ("steps", item.name), map(settings_of(StepSettings).__getitem__, _STEP))


def operator(studio: Studio, item: Item, tree: Mapping[str, Any]) -> None:
    keys, draft = ("steps", item.name), studio.draft

    def put_input(at: int, name: str) -> None:
        with studio.editing():
            studio.design.set_input(item.name, at, name, len(tree["inputs"]))

    def put_argument(name: str, value: Any) -> None:
        given = {key: each for key, each in (draft.section(*keys, "args") | {name: value}).items() if each is not None}
        draft.update(keys, {"args": given or None})

    ui.label(tree["description"]).classes("muted")
    inputs = studio.design.inputs_of(item.name, len(tree["inputs"]))
    names = [each.name for each in studio.items.values() if each != item]
    for at, (label, read) in enumerate(zip(tree["inputs"], inputs, strict=True)):
        options = list(dict.fromkeys(filter(None, [*names, read])))
        made = ui.select(options, label=f"{label} *", value=read or None, with_input=True)
        made.on_value_change(lambda event, at=at: put_input(at, event.value or ""))
        hint = tree.get("constraints", {}).get("input", {}).get(label, "an input")
        made.props(f"{forms.STYLE} options-dense").classes("field").props["hint"] = hint

    def offer() -> list[str]:
        return studio.columns_of(*studio.items.get(item.name.lower(), item).reads)

    given = draft.section(*keys, "args")
    for field in arguments_of(tree):
        forms.control(studio, field, given.get(field.name), partial(put_argument, field.name), offer)


def checks(studio: Studio, item: Item) -> None:
    """A check that is still empty stays out of the draft."""
    keys, fields = ("steps", item.name), settings_of(Check)
    given = studio.draft.setting(*keys, "checks")
    own: list[dict[str, Any]] = [each for each in given if isinstance(each, dict)] if isinstance(given, list) else []

    def write() -> None:
        studio.draft.update(keys, {"checks": [each for each in own if each.keys() & _CHECKS.keys()] or None})

    def row(check: dict[str, Any], kind: str) -> None:
        def put(name: str, value: Any) -> None:
            check.pop(name, None) if value is None else check.update({name: value})
            mends.set_visibility(check.get("on_fail") == "mend" or "set" in check)
            write()

        def remove() -> None:
            own[:] = [each for each in own if each is not check]
            box.delete()
            with studio.editing():
                write()

        value = [check[kind]] if kind != "holds" and isinstance(check.get(kind), str) else check.get(kind)
        field = fields[kind]._replace(type="str" if kind == "holds" else "list[str]")
        with listed, parts.box("one-check") as box:
            forms.control(studio, field, value, partial(put, kind), partial(studio.columns_of, item.name))
            on_fail = fields["on_fail"]._replace(description="")
            forms.control(studio, on_fail, check.get("on_fail"), partial(put, "on_fail"))
            parts.icon_button("close", "Remove this check", remove)
            with parts.box("mends") as mends:
                how = fields["set"]._replace(description='the SQL of each new value, such as { net = "0" }')
                forms.control(studio, how, check.get("set"), partial(put, "set"))
            mends.set_visibility(check.get("on_fail") == "mend" or "set" in check)

    def add(kind: str) -> None:
        own.append({})
        row(own[-1], kind)

    ui.label("Checks test a step's rows before anything is published, in this order.").classes("muted")
    listed = parts.box("stack")
    for check in own:
        row(check, next((kind for kind in _CHECKS if kind in check), "holds"))
    with parts.box("line"):
        for kind, words in _CHECKS.items():
            parts.button(words, partial(add, kind), "add")


def workflows(studio: Studio, rebuild: Callable[[], None]) -> None:
    def remove(name: str) -> None:
        with studio.editing():
            studio.draft.update(["workflows"], {name: None})
        rebuild()

    def steps() -> list[str]:
        return [each.name for each in studio.items.values() if each.kind != "source"]

    declared = list(studio.draft.section("workflows"))
    for at, name in enumerate(declared or [MAIN]):
        schedule = studio.draft.setting("workflows", name, "schedule")
        with ui.expansion(name, caption=str(schedule or ""), value=at == 0).classes("workflow"), parts.box("form"):
            fields = map(settings_of(WorkflowSettings).__getitem__, _WORKFLOW)
            forms.table(studio, ("workflows", name), fields, steps)
            if declared:
                parts.button("Remove workflow", partial(remove, name), "delete_outline")
    parts.button("Workflow", lambda: dialogs.named(studio, "New workflow", studio.design.add_workflow, rebuild), "add")


def params(studio: Studio, rebuild: Callable[[], None]) -> None:
    ui.label('SQL reads a param as $name. Write text, or TOML such as 5, "5", 2025-03-01 or [1, 2].').classes("muted")
    forms.table(studio, ["params"], map(Field, studio.draft.section("params")))
    parts.button("Param", lambda: dialogs.named(studio, "New param", studio.design.add_param, rebuild), "add")
