"""The steps that forerun adds around a user's: for its checks, its `keep`, and its earlier rows.

They are ordinary steps, named by their role and the user's step, so they are rewritten and maintained like any other.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from forerun.errors import ForerunError, Place, ProjectError
from forerun.project import checks
from forerun.project.config import FILE_NAME, Config
from forerun.sql import quoting
from forerun.store.ledger import FAILING, KEPT, LATEST, PREVIOUS, ROLES, UNCHECKED, own_name

if TYPE_CHECKING:
    from forerun.project.definition import Definition
    from forerun.project.members import Source, Step

_UNKNOWN_COLUMN = re.compile(r'(?:no column named|Column) "(.*?)"')
_INPUT_WITH_ROLE = re.compile(rf"(?m)^(?:{re.escape(UNCHECKED)}|{re.escape(KEPT)})(?=.* has: )")


def _added(project: Definition, name: str, sql: str, *keys: str) -> Step:
    """`keys` lead to the line of forerun.toml that asks for it."""
    place = project.config.error("", *keys).place
    try:
        return replace(project.make_step(name, FILE_NAME, sql), line=place)
    except ProjectError as error:
        raise ProjectError(error.message.replace("the step", f'"{keys[-1]}"'), place, error.hint) from None


def _stages(project: Definition, step: Step) -> Iterator[Step]:
    """The step's own text, then what drops and mends its rows, then what reads them from disk, as far as needed.

    The last one has the user's name, and the settings that say where the rows go.
    """
    settings, keys = step.settings, ("steps", step.name)
    roles = [UNCHECKED] if checks.changing_rows(settings.checks) else []
    if settings.keep == "disk" and not (settings.output or settings.to):
        roles.append(KEPT)
    if not roles:
        yield step
        return
    names = [*(role + step.name for role in roles), step.name]
    yield replace(step, name=names[0], settings=structs.replace(settings, output=None, to=None, meta={}, keep=None))
    for role, read, name in zip(roles, names, names[1:], strict=False):
        if role == UNCHECKED:
            stage = _added(project, name, checks.passing_rows(settings.checks, step.name, read), *keys, "checks")
        else:
            stage = _added(project, name, f"FROM {quoting.name(read)}", *keys, "keep")
        stage = replace(stage, settings=structs.replace(stage.settings, depends_on=[], always=False))
        references = structs.replace(stage.references, is_ordered=step.references.is_ordered)
        yield replace(stage, references=references, passes_on=read)


def _failing(project: Definition, step: Step) -> Step:
    own = step.settings.checks
    read = UNCHECKED + step.name if checks.changing_rows(own) else step.name
    return _added(project, FAILING + step.name, checks.failing_rows(own, step.name, read), "steps", step.name, "checks")


def _refuse_reserved_names(project: Definition, steps: dict[str, Step]) -> None:
    named: list[Source | Step] = [*project.sources.values(), *steps.values()]
    for each in named:
        if each.name.lower().startswith(ROLES):
            role = each.name.partition(".")[0]
            raise ProjectError(f'names that start with "{role}." are reserved', Place(each.path), "rename it")
    for macro in project.macros.values():
        for mention in macro.definition.references.tables:
            if mention.name.lower().startswith((PREVIOUS, FAILING)):
                raise ProjectError(f"a macro cannot read {mention.name}", Place(macro.path), "read it in a step")


def with_associative_steps(project: Definition, steps: dict[str, Step]) -> Iterator[Step]:
    _refuse_reserved_names(project, steps)
    found: list[Step] = []
    for step in steps.values():
        checks.validate(project.config, step.name, step.settings.checks)
        found += _stages(project, step)
        if step.settings.checks:
            found.append(_failing(project, step))
    yield from found
    mentioned = {mention.name.lower() for step in found for mention in step.references.tables}
    for key, step in steps.items():
        if PREVIOUS + key in mentioned or step.settings.initial:
            itself, keys = f"FROM {quoting.name(step.name)}", ("steps", step.name, "initial")
            yield _added(project, PREVIOUS + step.name, step.settings.initial or f"{itself} LIMIT 0", *keys)
            yield _added(project, LATEST + step.name, itself, *keys)


def missing_role(project: Definition, name: str, place: Place) -> ProjectError | None:
    """For a name such as `failing.x`, where `x` is there but has no such rows."""
    role, _, own = name.lower().partition(".")
    if f"{role}." not in (FAILING, PREVIOUS) or not project.has(own):
        return None
    if own in project.sources:
        hint = f"{own} is a source: only a step has checks and earlier rows"
    else:
        hint = f"step {own} has no checks" if f"{role}." == FAILING else f"no step keeps the earlier rows of {own}"
    return ProjectError(f'no table named "{name}"', place, hint)


def missing_initial(cycle: Sequence[Step]) -> ProjectError | None:
    """For a cycle through the rows that a history starts from."""
    if (history := next((step for step in cycle if step.name.startswith(PREVIOUS)), None)) is None:
        return None
    name = history.name.removeprefix(PREVIOUS)
    mentions = ((step, m) for step in cycle for m in step.references.tables if m.name.lower() == history.name.lower())
    return ProjectError(
        f"nothing says what {history.name} holds before the first run",
        next((step.place(mention) for step, mention in mentions), history.line),
        f'under [steps.{name}], set initial to a SELECT that does not read it, such as "from today limit 0"',
    )


def reword(config: Config, step: Step, error: ForerunError) -> None:
    """Makes an error about the SQL that ran for `step` speak of what the user wrote."""
    if not step.line:
        error.message = error.message.replace(f"step {step.name}", f"step {own_name(step.name)}")
        error.place = error.place and step.as_written(error.place)
        return
    error.hint = _INPUT_WITH_ROLE.sub("", error.hint)
    if column := _UNKNOWN_COLUMN.match(error.message):
        setting = "initial" if step.name.startswith(PREVIOUS) else "checks"
        name = own_name(step.name.removeprefix(FAILING).removeprefix(PREVIOUS))
        error.place = config.error("", "steps", name, setting, column[1]).place
    elif "GROUP BY" in error.message and not step.name.startswith(PREVIOUS):
        error.message = "a check is about one row, so an aggregate in it needs a subquery"
        error.hint = f"such as: (select count(*) from {own_name(step.name.removeprefix(FAILING))}) > 100"
