"""What the scheduler needs to know of a project. It is found in another process, as loading a project takes memory."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec

from forerun.project.copies import code_files, copy_code
from forerun.project.dbt import is_dbt_project
from forerun.project.dbt.memory import version_of_files
from forerun.project.timing import Timing
from forerun.project.workflows import Workflow
from forerun.run.context import Context, opened
from forerun.run.options import Options
from forerun.store.cache import code_version, key_of
from forerun.store.ledger import file_version


class Watched(msgspec.Struct, frozen=True):
    name: str
    timing: Timing
    outputs: tuple[str, ...]
    sources: tuple[str, ...]
    """The keys of `Outline.paths` that it reads."""
    is_blind: bool
    """Whether it reads anything whose change only a run can see, such as a database."""


class Outline(msgspec.Struct, frozen=True):
    signature: str
    workflows: list[Watched]
    """Those with a schedule."""
    paths: dict[str, tuple[str, bool]]
    """By name, the path of each thing to watch, and whether it is a source."""
    modules: list[str]
    hook: str | list[str] | None
    copy: str
    """A folder with the project's code as it was."""


def signature_of(root: Path, modules: Iterable[str]) -> str:
    """Changes with any edit."""
    own = sorted((path, file_version(root / path)) for path in set(code_files(root, modules)))
    return key_of(code_version(), own, is_dbt_project(root) and version_of_files(root))


def _watched(context: Context, workflow: Workflow, paths: dict[str, tuple[str, bool]]) -> Watched:
    """Adds to `paths` what the workflow reads."""
    project, own, is_blind = context.project, dict[str, tuple[str, bool]](), False
    for key in sorted(project.upstream([*workflow.outputs, *workflow.others])):
        if step := project.steps.get(key):
            patterns = list(context.inputs.patterns(workflow, step))
            own |= {f"file {pattern}": (pattern, False) for pattern in patterns if "://" not in pattern}
            is_blind |= bool(step.volatility or step.settings.always or step.table) or any(
                "://" in each for each in patterns
            )
        elif (source := project.sources[key]).is_outside:
            is_blind = True
        else:
            own[source.name] = source.path, True
    paths |= own
    return Watched(workflow.name, workflow.timing, (*workflow.shown, *workflow.others), tuple(own), is_blind)


def survey(root: Path) -> Outline:
    """Raises where `forerun check` would. Else it keeps a copy of the code, to run if a later edit breaks it."""
    while True:
        before = signature_of(root, ())
        outline = _outline(root)
        if signature_of(root, ()) == before:  # else what was copied may not be what was checked
            return outline


def _outline(root: Path) -> Outline:
    from forerun.run.commands.checking import check

    with opened(root, Options()) as context:
        project, paths = context.project, dict[str, tuple[str, bool]]()
        units = (unit for step in project.steps.values() for code in step.code for unit in code.units)
        modules = sorted({unit.partition(":")[0] for unit in units})
        signature = signature_of(project.root, modules)
        check(context)
        scheduled = [each for each in context.workflows if each.timing.cron or each.timing.is_continuous]
        workflows = [_watched(context, each, paths) for each in scheduled]
        copy = project.state / "good" / f"{signature}-{os.urandom(4).hex()}"
        copy_code(project.root, copy, modules, {})
        return Outline(signature, workflows, paths, modules, project.settings.on_failure, str(copy))


def sweep_copies(outline: Outline) -> None:
    for folder in Path(outline.copy).parent.iterdir():
        if str(folder) != outline.copy:
            shutil.rmtree(folder, ignore_errors=True)
