"""The names that a shell offers for an option's value. None of the project's code is run to find them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

import click

from forerun.errors import ForerunError
from forerun.project.config import Config, Settings

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _offering(names: Callable[[Path, Settings], Iterable[str]]) -> Completer:
    def complete(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
        # While an option lacks its value, click leaves the folder among the unparsed arguments.
        root = Path(context.args[0] if context.args else context.params.get("folder") or ".").expanduser()
        try:
            return sorted({name for name in names(root, Config(root).settings) if name.startswith(typed)})
        except (ForerunError, OSError):
            return []

    return complete


@_offering
def workflows(root: Path, settings: Settings) -> Iterable[str]:
    return settings.workflows or ["main"]


@_offering
def steps(root: Path, settings: Settings) -> Iterable[str]:
    return [*(path.stem for path in root.glob("steps/**/[!.]*.sql")), *settings.steps]


@_offering
def params(root: Path, settings: Settings) -> Iterable[str]:
    return [*settings.params, *(name for each in settings.workflows.values() for name in each.params)]


@_offering
def engines(root: Path, settings: Settings) -> Iterable[str]:
    return ["duckdb", *settings.engines]


@_offering
def rules(root: Path, settings: Settings) -> Iterable[str]:
    import forerun.run.planning  # noqa: F401 - importing a rule registers it
    from forerun.optimize.rule import RULES

    return RULES
