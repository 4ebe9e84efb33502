"""What all commands share: their common options, and how results and errors leave the process."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn, TextIO

import click
import msgspec

from forerun.cli import completion
from forerun.errors import ForerunError, ProjectError
from forerun.project.params import Typed
from forerun.run.options import Options
from forerun.run.reports import Problem
from forerun.show.tables import printable

Command = Callable[..., None]
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_SIGNS_OF_A_PROJECT = ("steps", "forerun.toml", "dbt_project.yml")

WORKFLOW = click.option(
    "--workflow",
    "-w",
    multiple=True,
    metavar="NAME",
    help="Only this workflow. May be repeated.",
    shell_complete=completion.workflows,
)
SELECT = click.option(
    "--select",
    "-s",
    multiple=True,
    metavar="STEP",
    help="Only these outputs: step, +step, step+, a glob, or meta.KEY=VALUE.",
    shell_complete=completion.steps,
)
PARAM = click.option(
    "--param",
    "-p",
    "params",
    multiple=True,
    metavar="NAME=VALUE",
    help="Set a param. May be repeated.",
    shell_complete=completion.params,
)
WAREHOUSE = click.option(
    "--warehouse",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Use this DuckDB file, and write no `to` files.",
)
AS_WRITTEN = click.option("--as-written", is_flag=True, help="Run each step as its text, with no rewrite.")
SEARCH = click.option(
    "--search",
    type=click.Choice(["heuristic", "exhaustive"]),
    default="heuristic",
    show_default=True,
    help="How to look for the cheapest plan.",
)
INCREMENTAL = click.option("--incremental", is_flag=True, help="Compute deltas even where recomputing looks quicker.")
ENGINE = click.option(
    "--engine", metavar="NAME", help="Put there every node that can run there.", shell_complete=completion.engines
)
DISABLE = click.option(
    "--disable",
    multiple=True,
    metavar="RULE",
    help="Leave this rule out. May be repeated.",
    shell_complete=completion.rules,
)
EXCLUDE = click.option("--exclude", multiple=True, metavar="NODES", help="dbt: leave these nodes out.")
FULL_REFRESH = click.option("--full-refresh", is_flag=True, help="dbt: also rebuild incremental models from nothing.")
_OF_DBT = (
    click.option("--vars", metavar="YAML", help="dbt: set variables."),
    click.option("--target", "-t", metavar="NAME", help="dbt: the profile's target."),
    click.option(
        "--profiles-dir", type=click.Path(file_okay=False, path_type=Path), help="dbt: where profiles.yml is."
    ),
)


def DBT(function: Command) -> Command:
    """The options that say how dbt reads a project."""
    return functools.reduce(lambda decorated, option: option(decorated), reversed(_OF_DBT), function)


@dataclass(frozen=True)
class Call:
    root: Path
    options: Options
    json: bool
    out: TextIO
    """Standard output. What the user's code prints goes to standard error."""

    def show(self, report: object, lines: Iterable[str]) -> None:
        if self.json:
            click.echo(_ENCODER.encode(report), self.out)
        else:
            click.echo(printable("\n".join(lines), keep="\n"), self.out)


_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def complain(problem: Problem) -> None:
    click.echo(click.style("error: ", fg="red", bold=True) + printable(problem.text, keep="\n"), err=True)


def _one_by_one(words: Iterable[str]) -> Iterator[str]:
    """`--select a b` is `--select a --select b`, as in dbt, unless `b` is a project's folder."""
    option = last = ""
    for word in words:
        if word.startswith("-"):
            option = word * (word in ("--select", "-s", "--exclude"))
        elif option and last != option and not any(os.path.exists(f"{word}/{sign}") for sign in _SIGNS_OF_A_PROJECT):
            yield option
        yield (last := word)


class Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Looking for cycles while the process imports, and again as it exits, takes a fifth of a short run."""
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        return super().__call__(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        """A wrong call that asks for JSON gets that too."""
        wants_json, context.args = "--json" in context.args, list(_one_by_one(context.args))
        try:
            return super().invoke(context)
        except click.UsageError as error:
            if wants_json:
                _fail(ProjectError(error.format_message()), json=True)
            raise


def _fail(error: ForerunError, json: bool) -> NoReturn:
    complain(problem := Problem.of(error))
    if json:
        click.echo(_ENCODER.encode({"errors": [problem]}))
    sys.exit(error.exit_status)


class _Interrupted(ForerunError):
    exit_status = 130


@contextmanager
def _interruptible() -> Iterator[None]:
    """Turns Ctrl-C and SIGTERM into `_Interrupted`, whichever error DuckDB has made of them."""
    signals: list[int] = []

    def stop(number: int, frame: object) -> NoReturn:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)  # a second one also ends code that is blocked; a kill loses nothing
        raise KeyboardInterrupt

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    except (Exception, KeyboardInterrupt):
        if signals:
            raise _Interrupted("interrupted", hint="the outputs are those of the last run that committed") from None
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _params(pairs: Iterable[str]) -> dict[str, object]:
    params: dict[str, object] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals:
            raise ProjectError(f'--param "{name}" has no value', hint="write it as --param NAME=VALUE")
        params[name.strip().removeprefix("$")] = Typed(value)
    return params


def command(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Gives a command the project's folder, `--json` and `options`, and turns errors into messages."""

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def call(folder: Path, json: bool, **given: Any) -> None:
            common = {field.name: given.pop(field.name) for field in fields(Options) if field.name in given}
            try:
                common["params"] = _params(common.get("params", ()))
                call = Call(folder, Options(**common), json, sys.stdout)
                with _interruptible(), redirect_stdout(sys.stderr):
                    function(call, **given)
            except ForerunError as error:
                _fail(error, json)

        decorated: Command = click.option("--json", is_flag=True, help="Print one JSON object.")(call)
        for option in reversed(options):
            decorated = option(decorated)
        return click.argument("folder", default=".", type=click.Path(path_type=Path))(decorated)

    return decorate
