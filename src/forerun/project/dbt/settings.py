"""What a forerun.toml beside dbt_project.yml may say."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import structs

from forerun.errors import did_you_mean
from forerun.project.config import Config, StepSettings, WorkflowSettings
from forerun.project.dbt.records import Node
from forerun.project.workflows import MAIN

_HINT = "beside dbt_project.yml, forerun.toml holds workflows, their schedules, and which models are outputs"


def refuse_others(config: Config) -> None:
    settings = config.settings
    for section in (name for name in ("params", "engines", "sources") if getattr(settings, name)):
        raise config.error(f"a dbt project has no [{section}]", section, hint=_HINT)
    for name, step in settings.steps.items():
        if structs.replace(step, output=None) != StepSettings():
            raise config.error('only "output" can be set for a dbt model', "steps", name, hint=_HINT)
    for name in (name for name, workflow in settings.workflows.items() if workflow.params):
        raise config.error("a dbt project has vars, not params", "workflows", name, "params", hint=_HINT)


def _named(config: Config, nodes: Sequence[Node], name: str, *keys: str) -> Node:
    outputs = {node.name.lower(): node for node in nodes if node.is_output}
    if name.lower() not in outputs:
        raise config.error(f'no model named "{name}"', *keys, name, hint=did_you_mean(name, outputs))
    return outputs[name.lower()]


def outputs_by_workflow(config: Config, nodes: Sequence[Node]) -> dict[str, list[Node] | None]:
    """None for a workflow that is the whole project."""
    return {
        name: None if each.outputs is None else [_named(config, nodes, o, "workflows", name) for o in each.outputs]
        for name, each in (config.settings.workflows or {MAIN: WorkflowSettings()}).items()
    }


def unstored(config: Config, nodes: Sequence[Node]) -> set[str]:
    """The ids of the models that nobody reads, once forerun.toml names those that people do."""
    marks = {_named(config, nodes, name, "steps").id: step.output for name, step in config.settings.steps.items()}
    listed = list(outputs_by_workflow(config, nodes).values())
    read = {*(id for id, mark in marks.items() if mark), *(node.id for outputs in listed for node in outputs or ())}
    names_all = any(marks.values()) or None not in listed
    return {
        n.id for n in nodes if n.resource == "model" and n.id not in read and (names_all or marks.get(n.id) is False)
    }
