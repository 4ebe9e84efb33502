"""forerun.toml, validated."""

from __future__ import annotations

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from forerun.errors import Place, ProjectError, did_you_mean
from forerun.project.sources.spec import SourceSpec

FILE_NAME = "forerun.toml"


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


Count = Annotated[int, Meta(ge=1)]
Price = Annotated[float, Meta(ge=0)]


class EngineSettings(_Table, frozen=True):
    type: Annotated[str | None, Meta(description="`postgres`, `spark`, or a type that another package adds")] = None
    url: Annotated[str, Meta(description="where it is; `${NAME}` is taken from the environment, only to connect")] = ""
    options: Annotated[
        dict[str, str | int | float | bool],
        Meta(description="more for the connection, also with `${NAME}`; for Spark, its settings"),
    ] = {}
    cores: Annotated[
        Count | None,
        Meta(description="how many work on a statement, for the cost model; by default 1, or the n of `local[n]`"),
    ] = None
    memory: Annotated[
        str | None, Meta(description="a join or a grouping that needs more is taken to spill; by default no limit")
    ] = None
    price: Annotated[Price, Meta(description="what an hour of its work costs")] = 0
    move_price: Annotated[Price, Meta(description="what moving a gigabyte in or out costs")] = 0


class TableTarget(_Table, frozen=True):
    engine: Annotated[str, Meta(description="the name of an engine")]
    table: Annotated[str, Meta(description="written as in SQL; `{workflow}` stands for the workflow's name")]


class Check(_Table, frozen=True):
    not_null: Annotated[str | list[str], Meta(description="columns that must hold no NULL")] = []
    unique: Annotated[str | list[str], Meta(description="columns whose values no two rows may share")] = []
    holds: Annotated[str | None, Meta(description="a condition in SQL that no row may make false")] = None
    on_fail: Annotated[Literal["fail", "warn", "drop", "mend"], Meta(description="what happens when rows fail it")] = (
        "fail"
    )
    set: Annotated[
        dict[str, str | int | float | bool], Meta(description="for `mend`, the SQL of each column's new value")
    ] = {}


class Amount(_Table, frozen=True):
    rows: Annotated[Count | None, Meta(description="so many new rows")] = None
    bytes: Annotated[str | int | None, Meta(description='so much new data, such as `"1GB"`')] = None
    time: Annotated[str | None, Meta(description="so long since the first of it came")] = None


class StepSettings(_Table, frozen=True):
    output: Annotated[bool | None, Meta(description="whether it becomes a table; by default, if no step reads it")] = (
        None
    )
    to: Annotated[str | TableTarget | None, Meta(description="a file, or a table on an engine, to write as well")] = (
        None
    )
    engine: Annotated[str | None, Meta(description="the engine that runs its nodes, as far as they can run there")] = (
        None
    )
    meta: Annotated[
        dict[str, Any], Meta(description="any table of your own; `--select meta.KEY=VALUE` selects by it")
    ] = {}
    depends_on: Annotated[
        list[str], Meta(description="files or globs that it reads unseen; they need not exist yet")
    ] = []
    always: Annotated[bool, Meta(description="runs it, and all that reads it, every time")] = False
    checks: Annotated[list[Check], Meta(description="conditions on its rows, applied in order")] = []
    keep: Annotated[
        Literal["memory", "disk"] | None, Meta(description="stores its rows, whatever the optimizer would choose")
    ] = None
    initial: Annotated[str | None, Meta(description="the SELECT that `previous.<step>` holds before the first run")] = (
        None
    )
    operator: Annotated[str | None, Meta(description="makes a step with no file from this operator")] = None
    inputs: Annotated[list[str], Meta(description="the sources and steps that the operator reads, in its order")] = []
    args: Annotated[dict[str, Any], Meta(description='the operator\'s arguments; `"$name"` is that param')] = {}


class WorkflowSettings(_Table, frozen=True):
    outputs: Annotated[
        list[str] | None, Meta(description="the names of steps; by default those marked as outputs or read by none")
    ] = None
    schedule: Annotated[
        str | None,
        Meta(description='when a period\'s data is complete: cron such as `"0 2 * * *"`, `"@daily"` or `"continuous"`'),
    ] = None
    deadline: Annotated[
        str | None, Meta(description='how long after that, or after an arrival, the outputs are due, such as `"4h"`')
    ] = None
    milestones: Annotated[
        dict[str, str], Meta(description='earlier deadlines for single outputs, such as `{ revenue = "30m" }`')
    ] = {}
    early: Annotated[
        bool | str | Amount,
        Meta(description="whether to plan early runs; or their times in cron; or the amount that sets one off"),
    ] = True
    buffer: Annotated[Amount | None, Meta(description="the amount that a continuous workflow waits for")] = None
    retries: Annotated[int, Meta(ge=0, le=100, description="how often a failed run is tried again")] = 3
    retry_delay: Annotated[
        str, Meta(description="the wait before the first retry; it doubles each time, up to an hour")
    ] = "30s"
    timeout: Annotated[
        str | None, Meta(description="a run that takes longer is stopped, with what it started, and has failed")
    ] = None
    params: Annotated[dict[str, Any], Meta(description="values that overrule `[params]`")] = {}
    meta: Annotated[dict[str, Any], Meta(description="any table of your own")] = {}


class Settings(_Table, frozen=True):
    timezone: Annotated[
        str, Meta(description='of the clock, of schedules and of TIMESTAMPTZ values, such as `"Europe/Rome"`')
    ] = "UTC"
    memory_limit: Annotated[
        str | None, Meta(description='such as `"8GB"` or `"50%"`; the default follows the machine')
    ] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=4096)] | None,
        Meta(description="for DuckDB and Python functions; by default one a core, as memory allows"),
    ] = None
    state_folder: Annotated[str, Meta(description="where large, idle state goes as Parquet")] = ".forerun/state"
    on_failure: Annotated[
        str | list[str] | None, Meta(description="a command that the scheduler runs on a failure or a missed deadline")
    ] = None
    time_price: Annotated[
        float, Meta(gt=0, description="what an hour of waiting is worth, against the engines' prices")
    ] = 1
    params: Annotated[dict[str, Any], Meta(description="the values that steps read as `$name`")] = {}
    engines: Annotated[dict[str, EngineSettings], Meta(description="other engines than DuckDB, by name")] = {}
    sources: Annotated[dict[str, SourceSpec], Meta(description="where sources are and how they are read, by name")] = {}
    steps: Annotated[dict[str, StepSettings], Meta(description="the settings of steps, by name")] = {}
    workflows: Annotated[
        dict[str, WorkflowSettings], Meta(description="sets of outputs with their params and schedules, by name")
    ] = {}


_SECTIONS: dict[str, type[msgspec.Struct]] = {
    "engines": EngineSettings,
    "sources": SourceSpec,
    "steps": StepSettings,
    "workflows": WorkflowSettings,
}
_IN_A_WORD = re.compile(r"[\w-]")
SECRET = re.compile(
    r"""(?i)(://[^\s:/@]*:(?=\S*@)|(?:password|token|secret|(?:\.|api_?)key)[\w.]*["']?\s*=\s*["']?)(?!\$\{)(\S+(?=@)|[^\s"';&]+)"""
)
"""Errors quote the file's lines, so a password that was typed into it is starred out."""
_IN_TOML = {"str": "text", "int": "a whole number", "bool": "true or false", "array": "a list", "object": "a table"}


def read_text(root: Path, path: str) -> str:
    """A file of the project's code."""
    try:
        return (root / path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        place = Place(path, error.object.count(b"\n", 0, error.start) + 1)
        raise ProjectError("this file is not UTF-8", place, "save it as UTF-8") from None
    except OSError as error:
        raise ProjectError(f"cannot read this file: {error.strerror}", Place(path)) from None


class Config:
    """The settings, and the text that they came from."""

    def __init__(self, root: Path) -> None:
        self._text = read_text(root, FILE_NAME) if (root / FILE_NAME).exists() else ""
        try:
            text, self._text = self._text, SECRET.sub(lambda found: found[1] + "*" * len(found[2]), self._text)
            document = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise self._syntax_error(str(error)) from None
        for section, kind in _SECTIONS.items():
            if isinstance(tables := document.get(section), dict):
                self._refuse_twins(tables, section)
                document[section] = {name: self._convert(table, kind, section, name) for name, table in tables.items()}
        self.settings: Settings = self._convert(document, Settings)
        self._refuse_twins(self.settings.params, "params")
        amounts = {("engines", name, "memory"): engine.memory for name, engine in self.settings.engines.items()}
        for keys, limit in (amounts | {("memory_limit",): self.settings.memory_limit}).items():
            if limit is not None and not re.fullmatch(
                rf"(?i)\s*\d+(\.\d+)?\s*([kmgt](i?b)?{'|%' * (len(keys) == 1)})\s*", limit
            ):
                raise self.error(f'"{limit}" is not an amount of memory', *keys, hint='write it like "8GB"')

    def error(self, message: str, *keys: str, hint: str = "") -> ProjectError:
        """An error at the last of `keys`, each of which is looked for after the one before."""
        start = stop = 0
        for key in keys:
            if (found := self._find(key, self._text.rfind("\n", 0, stop) + 1)) >= 0:
                start, stop = found, found + len(key)
        return ProjectError(message, Place.within(FILE_NAME, self._text, start, stop - start), hint)

    def _find(self, word: str, start: int) -> int:
        """Where it next stands whole and in no comment, or -1. Each step with checks asks, so this must be quick."""
        text = self._text
        while (start := text.find(word, start)) >= 0:
            before, stop = text[text.rfind("\n", 0, start) + 1 : start], start + len(word)
            if "#" not in before and not _IN_A_WORD.search(before[-1:] + text[stop : stop + 1]):
                break
            start += 1
        return start

    def _refuse_twins(self, names: Iterable[str], section: str) -> None:
        seen: dict[str, str] = {}
        for name in names:
            if (other := seen.setdefault(name.lower(), name)) != name:
                raise self.error(f'[{section}] has both "{other}" and "{name}"', name, hint="names ignore letter case")

    def _syntax_error(self, message: str) -> ProjectError:
        found = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", message)
        if not found:
            return ProjectError(f"invalid TOML: {message}", Place(FILE_NAME))
        line, column = int(found[2]), int(found[3])
        excerpt = self._text.split("\n")[line - 1]
        # A no-break space or a curly quote, pasted from a page, looks like the real thing.
        odd = "" if (character := excerpt[column - 1 : column]).isascii() else unicodedata.name(character, "")
        hint = f"the character there is a {odd.lower()}" * bool(odd)
        return ProjectError(f"invalid TOML: {found[1]}", Place(FILE_NAME, line, column, excerpt), hint)

    def _convert(self, table: object, kind: type[msgspec.Struct], *keys: str) -> Any:
        where = f" in [{'.'.join(keys)}]" if keys else ""
        for key in table if isinstance(table, dict) else ():
            if key not in kind.__struct_fields__:
                hint = did_you_mean(key, kind.__struct_fields__) or f"the keys are: {', '.join(kind.__struct_fields__)}"
                raise self.error(f'unknown key "{key}"{where}', *keys, key, hint=hint)
        try:
            return msgspec.convert(table, kind, from_attributes=True)
        except msgspec.ValidationError as error:
            cause, _, path = str(error).partition(" - at `$.")
            key = re.split(r"[`.\[]", path)[0]
            cause = re.sub(r"`(\w+)( \| null)?`", lambda found: _IN_TOML.get(found[1], found[1]), cause)
            subject = f'"{key}"{where}' if key else f"[{'.'.join(keys)}]"
            raise self.error(
                f"wrong value for {subject}: {cause[0].lower()}{cause[1:]}", *keys, *filter(None, [key])
            ) from None
