"""The steps that forerun adds around a user's: for its checks, its `keep`, and its earlier rows.

They are ordinary steps, named by their role and the user's step, so they are rewritten and maintained like any other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from forerun.errors import ProjectError
from forerun.project import checks
from forerun.project.config import FILE_NAME, StepSettings
from forerun.sql import quoting
from forerun.store.ledger import FAILING, KEPT, LATEST, PREVIOUS, UNCHECKED

if TYPE_CHECKING:
    from forerun.project.definition import Definition, Step


def _added(project: Definition, name: str, sql: str, *keys: str, settings: StepSettings | None = None) -> Step:
    """`keys` lead to the line of forerun.toml that asks for it."""
    place = project.config.error("", *keys).place
    try:
        step = project.make_step(name, FILE_NAME, sql)
    except ProjectError as error:
        raise ProjectError(error.message.replace("the step", f'"{keys[-1]}"'), place, error.hint) from None
    return replace(step, line=place, settings=settings or StepSettings())


def _around(project: Definition, step: Step) -> Iterator[Step]:
    """The last one has the user's name. What says where the rows go moves to that."""
    settings, name, keys = step.settings, step.name, ("steps", step.name)
    checks.validate(project.config, name, settings.checks)
    roles = [UNCHECKED] * checks.changes_rows(settings.checks) + [KEPT] * (
        settings.keep == "disk" and not settings.output
    )
    names = [*(role + name for role in roles), name]
    inner = structs.replace(settings, output=None, to=None, meta={}, keep=None, checks=[])
    yield replace(step, name=names[0], settings=inner) if roles else step
    for role, read, own in zip(roles, names, names[1:], strict=False):
        sql = checks.passing_rows(settings.checks, read) if role == UNCHECKED else f"FROM {quoting.name(read)}"
        outer = structs.replace(settings, depends_on=[], always=False) if own == name else None
        yield replace(
            _added(project, own, sql, *keys, "checks" if role == UNCHECKED else "keep", settings=outer),
            keeps_order=read,
        )
    if settings.checks:
        read = names[0] if checks.changes_rows(settings.checks) else name
        yield _added(project, FAILING + name, checks.failing_rows(settings.checks, read), *keys, "checks")


def with_associative_steps(project: Definition, steps: dict[str, Step]) -> Iterator[Step]:
    mentioned = {m.name.lower() for step in steps.values() for m in step.references.tables}
    for key, step in steps.items():
        yield from _around(project, step) if step.settings.checks or step.settings.keep else [step]
        if PREVIOUS + key in mentioned or step.settings.initial:
            itself, keys = f"FROM {quoting.name(step.name)}", ("steps", step.name, "initial")
            yield _added(project, PREVIOUS + step.name, step.settings.initial or f"{itself} LIMIT 0", *keys)
            yield _added(project, LATEST + step.name, itself, *keys)
