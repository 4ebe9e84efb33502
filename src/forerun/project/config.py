"""forerun.toml, validated."""

from __future__ import annotations

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from forerun.errors import Place, ProjectError, did_you_mean
from forerun.project.sources.spec import SourceSpec

FILE_NAME = "forerun.toml"


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


Price = Annotated[float, msgspec.Meta(ge=0)]


class EngineSettings(_Table, frozen=True):
    type: str | None = None
    url: str = ""
    options: dict[str, str | int | float | bool] = {}
    cores: Annotated[int, msgspec.Meta(ge=1)] | None = None
    memory: str | None = None
    price: Price = 0
    move_price: Price = 0


class TableTarget(_Table, frozen=True):
    engine: str
    table: str


class Check(_Table, frozen=True):
    not_null: str | list[str] = []
    unique: str | list[str] = []
    holds: str | None = None
    on_fail: Literal["fail", "warn", "drop", "mend"] = "fail"
    set: dict[str, str | int | float | bool] = {}


class Amount(_Table, frozen=True):
    rows: Annotated[int, msgspec.Meta(ge=1)] | None = None
    bytes: str | int | None = None
    time: str | None = None


class StepSettings(_Table, frozen=True):
    output: bool | None = None
    to: str | TableTarget | None = None
    engine: str | None = None
    meta: dict[str, Any] = {}
    depends_on: list[str] = []
    always: bool = False
    checks: list[Check] = []
    keep: Literal["memory", "disk"] | None = None
    initial: str | None = None
    operator: str | None = None
    inputs: list[str] = []
    args: dict[str, Any] = {}


class WorkflowSettings(_Table, frozen=True):
    outputs: list[str] | None = None
    schedule: str | None = None
    deadline: str | None = None
    milestones: dict[str, str] = {}
    early: bool | str | Amount = True
    buffer: Amount | None = None
    retries: Annotated[int, msgspec.Meta(ge=0, le=100)] = 3
    retry_delay: str = "30s"
    timeout: str | None = None
    params: dict[str, Any] = {}
    meta: dict[str, Any] = {}


class Settings(_Table, frozen=True):
    timezone: str = "UTC"
    memory_limit: str | None = None
    threads: Annotated[int, msgspec.Meta(ge=1, le=4096)] | None = None
    state_folder: str = ".forerun/state"
    on_failure: str | list[str] | None = None
    time_price: Annotated[float, msgspec.Meta(gt=0)] = 1
    params: dict[str, Any] = {}
    engines: dict[str, EngineSettings] = {}
    sources: dict[str, SourceSpec] = {}
    steps: dict[str, StepSettings] = {}
    workflows: dict[str, WorkflowSettings] = {}


_SECTIONS: dict[str, type[msgspec.Struct]] = {
    "engines": EngineSettings,
    "sources": SourceSpec,
    "steps": StepSettings,
    "workflows": WorkflowSettings,
}
SECRET = re.compile(
    r"""(?i)(://[^\s:/@]*:(?=\S*@)|(?:password|token|secret|\.key)[\w.]*["']?\s*=\s*["']?)(?!\$\{)(\S+(?=@)|[^\s"';&]+)"""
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
            if found := re.compile(rf"(?m)^[^#\n]*?(?<![\w-])({re.escape(key)})(?![\w-])").search(
                self._text, self._text.rfind("\n", 0, stop) + 1
            ):
                start, stop = found.span(1)
        return ProjectError(message, Place.within(FILE_NAME, self._text, start, stop - start), hint)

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
