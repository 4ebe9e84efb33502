"""Checking and previewing a draft. With its own caches and no warehouse, it neither holds up nor misleads a run."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from forerun.errors import ForerunError
from forerun.project.config import FILE_NAME
from forerun.project.copies import copy_code
from forerun.project.definition import Definition
from forerun.project.editing import files, settings
from forerun.project.editing.design import Item, source_of
from forerun.project.editing.draft import Draft
from forerun.run.context import Context, opened
from forerun.run.options import Options
from forerun.run.reports import Problem, Rows
from forerun.sql import quoting
from forerun.store.ledger import FAILING, PREVIOUS, ROLES, own_name

PREVIEW_ROWS = 100
Wants = Literal["columns", "rows", "everything"]
"""The last is what `forerun check` does."""


class Trial(msgspec.Struct, frozen=True):
    """A question about a draft, in a form that another process can take."""

    root: str
    scratch: str
    changed: dict[str, bytes | None]
    name: str = ""
    """The source or step to look at."""
    wants: Wants = "columns"

    @staticmethod
    def of(draft: Draft, name: str = "", wants: Wants = "columns") -> Trial:
        """An upload is read from where it waits."""
        changed = {path: each.after for path, each in draft.changes.items() if not isinstance(each.after, Path)}
        for path, change in draft.changes.items():
            if isinstance(change.after, Path):
                text = files.text_of(FILE_NAME, changed[FILE_NAME]) if FILE_NAME in changed else draft.text(FILE_NAME)
                text = settings.update(text, ("sources", source_of(path)), {"path": str(change.after)})
                changed[FILE_NAME] = text.encode()
        return Trial(str(draft.root), str(draft.scratch), changed, name, wants)


class Finding(msgspec.Struct):
    problem: Problem | None = None
    width: int = 1
    """Of the problem's place, in characters."""
    coded: list[Item] | None = None
    """None where the project could not be loaded."""
    outputs: dict[str, list[str]] = {}
    """By workflow."""
    columns: dict[str, list[tuple[str, str]]] = {}
    """Names and types, of the step and all that it reads, as far as they were found."""
    rows: Rows | None = None
    failing: Rows | None = None
    """Those that fail the step's checks."""


@contextmanager
def opened_with(root: Path, changed: Mapping[str, bytes | None], scratch: Path) -> Iterator[Context]:
    """The project as it would be with the `changed` files."""
    scratch.mkdir(parents=True, exist_ok=True)  # `.forerun/` may be deleted at any time
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as code:
        copy_code(root, Path(code), (), changed)
        options = Options(code=Path(code), state=scratch / "state", warehouse=scratch / "none.duckdb", is_script=True)
        with opened(root, options) as context:
            yield context


def coded_steps(project: Definition) -> Iterator[Item]:
    for key, step in project.steps.items():
        if step.use and (step.path != FILE_NAME or step.use.output):
            name, is_python = own_name(step.name), step.path != FILE_NAME
            owner = "" if is_python else name.removesuffix(f"_{step.use.code.outputs[step.use.output]}")
            yield Item(name, "python" if is_python else "operator", step.path, reads_of(project, key), owner)


def reads_of(project: Definition, key: str) -> tuple[str, ...]:
    """The user's own sources and steps that a step reads in the same run."""
    reads = (own_name(each.removeprefix(FAILING)) for each in project.inputs[key] if not each.startswith(PREVIOUS))
    return tuple(dict.fromkeys(reads))


def _preview(context: Context, key: str) -> Rows:
    from forerun.run.commands.querying import query, rows_of

    step, table = context.project.steps.get(key), f"FROM {quoting.name(context.project.name_of(key))}"
    is_ordered = step and (step.references.is_ordered or step.use)
    return rows_of(query(context, table if is_ordered else f"{table} LIMIT {PREVIEW_ROWS}").limit(PREVIEW_ROWS))


def _look_at(context: Context, trial: Trial, finding: Finding) -> None:
    from forerun.run.computing import Computer

    project, key = context.project, trial.name.lower()
    if not project.has(key):
        project.step(trial.name)
    keys = [key, *project.steps.keys() & {FAILING + key}]
    workflow = next((w for w in context.all_workflows if key in project.upstream(w.outputs)), context.all_workflows[0])
    lifter = Computer(context).lifter(workflow)
    try:
        lifter.lift(keys)
    finally:
        finding.columns = {k: list(query.schema) for k, query in lifter.queries.items() if not k.startswith(ROLES)}
        lifter.relations.save_lifted()
    if trial.wants == "rows":
        context.options = replace(context.options, workflow=[workflow.name])
        finding.rows = _preview(context, key)
        if keys[1:]:
            finding.failing = failing = _preview(context, keys[1])
            own = len(finding.rows.columns)
            failing.columns = [*failing.columns[:own], *(f"fails {check}" for check in failing.columns[own:])]


def try_out(trial: Trial) -> Finding:
    """It runs the project's code and may change the working directory, so a server calls it in another process."""
    from forerun.run.commands.checking import check

    finding = Finding()
    try:
        with opened_with(Path(trial.root), trial.changed, Path(trial.scratch)) as context:
            project = context.project
            finding.coded = list(coded_steps(project))
            finding.outputs = {each.name: list(each.shown) for each in context.all_workflows}
            if trial.name:
                _look_at(context, trial, finding)
            if trial.wants == "everything":
                check(context)
    except ForerunError as error:
        finding.problem, finding.width = Problem.of(error), error.place.width if error.place else 1
    return finding
