"""Workflows: which steps are their outputs, with which params, and which of them a call selects."""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from forerun.errors import ProjectError, did_you_mean
from forerun.project.config import TableTarget, WorkflowSettings
from forerun.project.definition import Definition
from forerun.project.members import Step
from forerun.project.params import Typed, as_sql
from forerun.project.timing import Timing, timing_of
from forerun.store.ledger import FAILING, KEPT, LATEST, PREVIOUS, ROLES

MAIN = "main"
EXPORT_FORMATS = {".parquet": "parquet", ".csv": "csv", ".tsv": "tsv", ".jsonl": "json", ".ndjson": "json"}
_RESERVED = {"information_schema", "pg_catalog", "_forerun", "previous", "failing"}


@dataclass(frozen=True)
class Workflow:
    name: str
    outputs: tuple[str, ...]
    params: Mapping[str, object]
    """By lower-case name."""
    timing: Timing = field(default_factory=Timing)
    others: tuple[str, ...] = ()
    """The outputs that something else than the plan builds, such as a dbt project's views and snapshots."""

    @property
    def shown(self) -> tuple[str, ...]:
        """The user's outputs, without those that hold failing rows, kept steps and histories."""
        return tuple(key for key in self.outputs if not key.startswith(ROLES))

    def params_of(self, step: Step) -> dict[str, str]:
        """The params that `step` names, as SQL. Python code may do without one whose mention has no width."""
        for mention in step.references.params:
            if mention.name.lower() not in self.params and mention.width:
                advice = f"set it under [params] in forerun.toml, or pass --param {mention.name}=VALUE"
                where = f' in workflow "{self.name}"' * (self.name != MAIN)
                message = f"no value for the param ${mention.name}{where}"
                raise ProjectError(message, step.place(mention), did_you_mean(mention.name, self.params) or advice)
        names = sorted({mention.name for mention in step.references.params if mention.name.lower() in self.params})
        return {name: as_sql(self.params[name.lower()]) for name in names}

    def export_path(self, root: Path, step: Step) -> Path | None:
        if not isinstance(step.settings.to, str):
            return None
        return Path(os.path.abspath(root / os.path.expanduser(step.settings.to.replace("{workflow}", self.name))))

    def target(self, step: Step) -> TableTarget | None:
        if not isinstance(to := step.settings.to, TableTarget):
            return None
        return TableTarget(engine=to.engine, table=to.table.replace("{workflow}", self.name))


def export_format(path: Path) -> str | None:
    name = path.name.lower()
    return EXPORT_FORMATS.get(os.path.splitext(name if ".parquet" in name else name.removesuffix(".gz"))[1])


def narrowed(project: Definition, workflow: Workflow, outputs: Collection[str]) -> Workflow:
    """With these outputs, and what must be stored along with them."""
    chosen = set(outputs)
    while project.has_added_steps and (added := set(_stored_along(project, chosen)) - chosen):
        chosen |= added
    return replace(workflow, outputs=tuple(key for key in project.order if key in chosen))


def _stored_along(project: Definition, outputs: Collection[str]) -> Iterator[str]:
    """The failing rows, the latest generation and the kept rows of all that `outputs` read."""
    for key in project.upstream(outputs):
        yield from project.steps.keys() & {FAILING + key, LATEST + key.removeprefix(PREVIOUS)}
        if key.startswith(KEPT):
            yield key


def workflows_of(
    project: Definition, overrides: Mapping[str, object], published: Mapping[str, Collection[str]]
) -> list[Workflow]:
    """`published` holds the outputs that each workflow has in the warehouse: one that gains a reader stays."""
    declared = dict(project.settings.workflows)
    marked = [key for key, step in project.steps.items() if step.settings.output or step.settings.to]
    for step in (step for step in project.steps.values() if step.settings.to and step.settings.output is False):
        raise project.config.error(
            f'"{step.name}" is written elsewhere too, so it is an output', "steps", step.name, "output"
        )
    listed = {name.lower() for settings in declared.values() for name in settings.outputs or ()}
    unlisted = [key for key in marked if key not in listed]
    if not declared:
        declared[MAIN] = WorkflowSettings()
    elif unlisted and all(settings.outputs is not None for settings in declared.values()):
        main = declared.get(MAIN, WorkflowSettings(outputs=[]))
        declared[MAIN] = structs.replace(main, outputs=[*(main.outputs or ()), *unlisted])
    workflows: dict[str, Workflow] = {}
    for name, settings in declared.items():
        if not name or name.lower() in _RESERVED or name.lower().startswith("_forerun") or name.lower() in workflows:
            raise project.config.error(f'the name "{name}" is taken, so a workflow cannot have it', "workflows", name)
        if settings.outputs is None:
            kept = {*marked, *published.get(name.lower(), ())}
            chosen = {
                k
                for k, s in project.steps.items()
                if s.settings.output is not False
                and not k.startswith(ROLES)
                and (k in kept or all(r.startswith((FAILING, LATEST, PREVIOUS)) for r in project.readers[k]))
            }
        else:
            chosen = {project.step(output, "workflows", name, output).name.lower() for output in settings.outputs}
        params = {key.lower(): value for key, value in (*project.settings.params.items(), *settings.params.items())}
        for key, value in overrides.items():
            params[key.lower()] = value.like(params.get(key.lower())) if isinstance(value, Typed) else value
        timing = timing_of(project.config, name)
        for output in timing.milestones.keys() - chosen:
            raise project.config.error(f'"{output}" is not an output of this workflow', "workflows", name, "milestones")
        workflows[name.lower()] = narrowed(project, Workflow(name, (), params, timing), chosen)
    _check_exports(project, list(workflows.values()))
    _check_targets(project, list(workflows.values()))
    return list(workflows.values())


def check_overrides(project: Definition, overrides: Mapping[str, object]) -> None:
    """A misspelt param would otherwise change nothing, in silence."""
    names = {mention.name.lower() for step in project.steps.values() for mention in step.references.params}
    for name in overrides:
        if name.lower() not in names:
            raise ProjectError(f"no step reads the param ${name}", hint=did_you_mean(name, names))


def _check_exports(project: Definition, workflows: Sequence[Workflow]) -> None:
    taken: dict[Path, str] = {}
    read = {os.path.abspath(project.root / os.path.expanduser(source.path)) for source in project.sources.values()}
    read.add(str(project.root / "data"))
    globs = [pattern for pattern in read if glob.has_magic(pattern)]
    for workflow in workflows:
        for step in (project.steps[key] for key in workflow.outputs):
            if (path := workflow.export_path(project.root, step)) is None:
                continue
            if export_format(path) is None:
                message = f'cannot tell the format of "{step.settings.to}"'
                hint = f"end it in {', '.join(EXPORT_FORMATS)}"
            elif path in taken:
                message = f'{taken[path]} and {workflow.name}.{step.name} both go to "{step.settings.to}"'
                hint = "give each its own file; {workflow} in the path stands for the workflow's name"
            elif any(str(p) in read for p in (path, *path.parents)) or any(_fits(path, g) for g in globs):
                message = f'"{step.settings.to}" is among the project\'s sources'
                hint = "write it elsewhere, such as out/"
            else:
                taken[path] = f"{workflow.name}.{step.name}"
                continue
            raise project.config.error(message, "steps", step.name, "to", hint=hint)


def _check_targets(project: Definition, workflows: Sequence[Workflow]) -> None:
    taken = {
        (s.spec.engine, s.spec.table.lower()): f"source {s.name}" for s in project.sources.values() if s.spec.table
    }
    for workflow, step in ((each, project.steps[key]) for each in workflows for key in each.outputs):
        own = f"{workflow.name}.{step.name}"
        if (to := workflow.target(step)) and (other := taken.setdefault((to.engine, to.table.lower()), own)) != own:
            hint = "give each its own table; {workflow} in its name stands for the workflow's"
            raise project.config.error(
                f'{other} and {own} are both the table "{to.table}"', "steps", step.name, "to", hint=hint
            )


def _fits(path: Path, pattern: str) -> bool:
    """`Path.match` takes `**` for one folder, and `fnmatch` takes `*` for any number."""
    return fnmatch.fnmatch(str(path), pattern.replace("**/", "*")) if "**" in pattern else path.match(pattern)


def select(
    project: Definition, workflows: list[Workflow], names: Sequence[str], patterns: Sequence[str]
) -> list[Workflow]:
    """The workflows called `names`, each with the outputs that `patterns` match. Either left empty means all."""
    by_name = {workflow.name.lower(): workflow for workflow in workflows}
    for name in names:
        if name.lower() not in by_name:
            hint = did_you_mean(name, by_name) or f"there are: {', '.join(w.name for w in workflows)}"
            raise ProjectError(f'no workflow named "{name}"', hint=hint)
    chosen = [by_name[key] for key in dict.fromkeys(name.lower() for name in names)] or workflows
    if not patterns:
        return chosen
    keys = {key for text in patterns for pattern in _apart(project, text) for key in _matches(project, pattern)}
    chosen = [narrowed(project, w, keys.intersection(w.shown)) for w in chosen]
    if not any(workflow.outputs for workflow in chosen):
        hint = f"select what reads it with {patterns[0].rstrip('+')}+, or mark it output = true"
        raise ProjectError(f'"{" ".join(patterns)}" selects no output', hint=hint)
    return [workflow for workflow in chosen if workflow.outputs]


def _apart(project: Definition, text: str) -> list[str]:
    """Spaces and commas separate patterns, except within a name or a value of `meta`."""
    whole = project.has(text) or project.has(text.strip("+")) or re.fullmatch(r"\+?meta\.[^=]*=[^=]*", text)
    return [text] if whole else re.split(r"[\s,]+", text.strip())


def _matches(project: Definition, pattern: str) -> Iterator[str]:
    if project.has(pattern):
        yield pattern.lower()
        return
    core = pattern.strip("+")
    if project.has(core):
        found = [core.lower()]
    elif core.startswith("meta."):
        path, _, wanted = core.removeprefix("meta.").partition("=")
        found = [key for key, step in project.steps.items() if _has(step.settings.meta, path.split("."), wanted)]
    else:
        found = fnmatch.filter(project.readers, core.lower()) or [project.step(core).name.lower()]
    yield from found
    yield from project.upstream(found) if pattern.startswith("+") else ()
    yield from project.downstream(found) if pattern.endswith("+") else ()


def _has(tree: object, path: Sequence[str], wanted: str) -> bool:
    if path:
        return isinstance(tree, dict) and path[0] in tree and _has(tree[path[0]], path[1:], wanted)
    return any(str(item).lower() == wanted.lower() for item in (tree if isinstance(tree, list) else [tree]))
