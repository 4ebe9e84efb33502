"""What a project folder defines: its sources, steps, macros and workflows, and what reads what."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from forerun import limits
from forerun.errors import Place, ProjectError, did_you_mean
from forerun.project.associative import missing_initial, missing_role, with_associative_steps
from forerun.project.config import FILE_NAME, Config, StepSettings, read_text
from forerun.project.elsewhere import check_engines
from forerun.project.members import Macro, Source, Step, Table
from forerun.project.parsed import Parsed
from forerun.project.sources import listing
from forerun.project.sources.spec import SourceSpec
from forerun.sql import references as known
from forerun.sql.references import References
from forerun.store.ledger import ROLES, own_name

if TYPE_CHECKING:
    from forerun.project.python.code import Code
    from forerun.project.python.steps import Use

STATE_FOLDER = ".forerun"
WAREHOUSE = "warehouse.duckdb"


class _Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def path(self) -> str: ...


Named = TypeVar("Named", bound=_Named)


def _by_name(things: Iterable[Named], taken: Mapping[str, _Named]) -> dict[str, Named]:
    found: dict[str, Named] = {}
    for thing in things:
        if other := found.get(thing.name.lower()) or taken.get(thing.name.lower()):
            hint = f"the other is {other.path}; names ignore letter case and folders, so rename one"
            raise ProjectError(f'two things are named "{thing.name}"', Place(thing.path), hint)
        found[thing.name.lower()] = thing
    return found


def _files(root: Path, folder: str, ending: str = ".sql") -> Iterator[str]:
    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise ProjectError(f"cannot list this folder: {error.strerror}", Place(listing.shown(root, error.filename)))

    for base, folders, files in os.walk(root / folder, onerror=refuse, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(name for name in files if not name.startswith((".", "~$"))):
            path = Path(base, name).relative_to(root).as_posix()
            if name.lower().endswith(ending):
                yield path


def python_files(root: Path) -> list[str]:
    return [path for folder in ("steps", "operators") for path in _files(root, folder, ".py")]


def require_folder(root: Path) -> None:
    if root.is_file():
        raise ProjectError("this is a file, not a project's folder", Place(str(root)), "name the folder")
    if not root.is_dir():
        hint = "make a project with: forerun init FOLDER"
        if len(root.parts) == 1:
            hint = f"a command's first argument is the project's folder; anything else follows an option\n{hint}"
        raise ProjectError("no such folder", Place(str(root)), hint)


class Definition:
    """Sources, steps and macros are keyed by their lower-case names, as SQL finds them."""

    def __init__(
        self,
        root: Path,
        overrides: Mapping[str, object] | None = None,
        may_be_empty: bool = False,
        code: Path | None = None,
        state: Path | None = None,
    ) -> None:
        """`code` is a copy of the project's settings and steps, to be read in place of those in `root`."""
        require_folder(root)
        self.root = Path(os.path.abspath(root))
        self.state = state or self.root / STATE_FOLDER
        self.warehouse = self.root / WAREHOUSE
        self._code = code or self.root
        self.config = Config(self._code)
        self.settings = self.config.settings
        self._overrides = overrides or {}
        check_engines(self.config)
        self.sources = _by_name(self._find_sources(), {})
        self._parsed = Parsed(self.state)
        self.macros = _by_name(self._find_macros(), {})
        self.code = self._find_code()
        try:
            self._link(root, may_be_empty)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Forgets the modules that were imported from the project."""
        if self.code:
            self.code.setting.close()

    def _find_code(self) -> Code | None:
        files = python_files(self._code)
        operators = [each.operator for each in self.settings.steps.values() if each.operator]
        for name, each in self.settings.steps.items():
            if (each.inputs or each.args) and not each.operator:
                raise self.config.error("inputs and args belong to an operator", "steps", name, hint="set operator")
        if not (files or operators):
            return None
        from forerun.project.python.code import Code

        return Code(self._code, self.state, files, operators)

    def _link(self, root: Path, may_be_empty: bool) -> None:
        self.functions = _by_name(
            (c for c in (self.code.found if self.code else ()) if c.kind == "function"), self.macros
        )
        own = _by_name(self._find_steps(), self.sources)
        self.steps = _by_name(with_associative_steps(self, own), self.sources)
        if not (self.steps or self.sources or may_be_empty):
            hint = "steps go in steps/ and sources in data/; forerun init makes a small project"
            if above := next((f for f in self.root.parents if self.root.is_relative_to(f / "steps")), None):
                hint = f'did you mean the folder "{os.path.relpath(above)}"?'
            raise ProjectError("this folder holds no project", Place(str(root)), hint)
        self.has_added_steps = len(self.steps) > len(own)
        self._parsed.save()
        for name in self.settings.steps:
            self.step(name, "steps", name)
        self._connect({key: self.reads(step) for key, step in self.steps.items()})

    def _connect(self, inputs: dict[str, tuple[str, ...]]) -> None:
        self.inputs = inputs
        """The sources and steps that each step reads."""
        self.order = self._ordered()
        """The steps, each after those that it reads."""
        self.readers: dict[str, list[str]] = {key: [] for key in (*self.sources, *self.steps)}
        for key in self.order:
            for read in self.inputs[key]:
                self.readers[read].append(key)

    def step(self, name: str, *keys: str) -> Step:
        """The step called `name`. `keys` lead to where forerun.toml names it, if it does."""
        if name.lower() in self.steps:
            return self.steps[name.lower()]
        hint = did_you_mean(name, (step.name for key, step in self.steps.items() if not key.startswith(ROLES)))
        message = f'"{name}" is a source, not a step' if name.lower() in self.sources else f'no step named "{name}"'
        raise self.config.error(message, *keys, hint=hint) if keys else ProjectError(message, hint=hint)

    def name_of(self, key: str) -> str:
        return (self.steps.get(key) or self.sources[key]).name

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The sources and steps that are read from a table as it stands."""
        both: dict[str, Source | Step] = {**self.sources, **self.steps}
        return {key: each.table for key, each in both.items() if each.table}

    def upstream(self, keys: Iterable[str], stop: Iterable[str] = ()) -> set[str]:
        """`keys` and all that they read, not looking behind `stop`."""
        return reached_from(keys, self.inputs, set(stop))

    def downstream(self, keys: Iterable[str]) -> set[str]:
        return reached_from(keys, self.readers, set())

    def make_step(
        self, name: str, path: str, text: str, references: References | None = None, use: Use | None = None
    ) -> Step:
        references = references or self._parsed.step(path, text)
        settings = self._step_settings.get(name.lower(), StepSettings())
        step = Step(name, path, text, settings, references, self.macros_reached(references), use=use)
        code = [*([use.code] if use else []), *(each for key, each in self.functions.items() if key in step.functions)]
        return replace(step, code=tuple(code)) if code else step

    def has(self, name: str) -> bool:
        return name.lower() in self.steps or name.lower() in self.sources

    def reads(self, step: Step) -> tuple[str, ...]:
        """The keys of the sources and steps that `step` reads, in any workflow."""
        for mention in step.references.tables:
            if not self.has(mention.name):
                raise self._unknown_table(mention.name, step, step.place(mention))
        names = [mention.name for references in step.all_references for mention in references.tables]
        names += [name for references in step.all_references for name in references.files]
        if step.functions & known.READS_TABLE_BY_NAME:
            for params in (
                self.settings.params,
                *(w.params for w in self.settings.workflows.values()),
                self._overrides,
            ):
                given = step.given_by_name({name.lower(): value for name, value in params.items()})
                names += [name for text in given if (name := text.lower().removeprefix("main.")) != step.name.lower()]
        return tuple(sorted({name.lower() for name in names if self.has(name)}))

    def _unknown_table(self, name: str, reader: Step, place: Place) -> ProjectError:
        if error := missing_role(self, name, place):
            return error
        itself = own_name(reader.name).lower()
        own_keys = (key for key in (*self.sources, *self.steps) if key != itself and not key.startswith(ROLES))
        names = sorted(map(self.name_of, own_keys))
        listed = f"there are: {', '.join(names[:20])}{', …' * (len(names) > 20)}\n" * bool(names)
        listed += "a source is a file or folder in data/, and a step is a file in steps/"
        return ProjectError(f'no source or step named "{name}"', place, did_you_mean(name, names) or listed)

    @cached_property
    def _step_settings(self) -> dict[str, StepSettings]:
        return {name.lower(): settings for name, settings in self.settings.steps.items()}

    def _find_sources(self) -> Iterator[Source]:
        declared = {name.lower(): (name, spec) for name, spec in self.settings.sources.items()}
        placed = [
            Source(name, FILE_NAME if spec.engine or spec.kind else spec.path or "", spec)
            for name, spec in self.settings.sources.items()
            if spec.path or spec.engine or spec.kind
        ]
        found = set()
        for name, path in listing.discover(self.root):
            spec = declared.get(name.lower(), (name, SourceSpec()))[1]
            if spec.engine and not spec.path:
                spec = SourceSpec()  # so that the two clash
            if not spec.path or not Path(self.root, spec.path).is_relative_to(self.root / "data"):
                found.add(name.lower())
                yield Source(name, path, spec)
        yield from placed
        for key, (name, spec) in declared.items():
            if not (spec.path or spec.engine or spec.kind) and key not in found:
                hint = f"put its files in data/, or give it a path. {did_you_mean(name, found)}".strip()
                raise self.config.error(f'source "{name}" has no file or folder', "sources", name, hint=hint)
            if bool(spec.key) != bool(spec.order_by) or (spec.deleted and not spec.key):
                raise self.config.error("a change log needs both key and order_by", "sources", name)

    def _find_macros(self) -> Iterator[Macro]:
        for path in _files(self._code, "macros"):
            for definition in self._parsed.macros(path, read_text(self._code, path)):
                yield Macro(definition.name, path, definition)

    def _find_steps(self) -> Iterator[Step]:
        limits.check_steps(len(paths := list(_files(self._code, "steps"))))
        for path in paths:
            if Path(path).name.startswith("_forerun"):
                raise ProjectError('names that start with "_forerun" are reserved', Place(path), "rename the step")
            yield self.make_step(Path(path).stem, path, read_text(self._code, path))
        if self.code:
            from forerun.project.python.steps import python_steps

            others = {*self.sources, *(Path(path).stem.lower() for path in paths)}
            yield from (self.make_step(*draft) for draft in python_steps(self.code, self.config, others))

    @cached_property
    def _macro_calls(self) -> dict[str, list[str]]:
        return {
            key: [name for name in macro.definition.references.functions if name in self.macros and name != key]
            for key, macro in self.macros.items()
        }

    def macros_reached(self, references: References) -> tuple[Macro, ...]:
        if self.macros.keys().isdisjoint(references.functions):
            return ()
        calls = self._macro_calls
        reached = reached_from(self.macros.keys() & set(references.functions), calls, set())
        try:
            return tuple(
                self.macros[key] for key in TopologicalSorter({k: calls[k] for k in sorted(reached)}).static_order()
            )
        except CycleError as error:
            cycle = [self.macros[key] for key in error.args[1][::-1]]
            raise ProjectError(
                f"macros call each other: {' → '.join(m.name for m in cycle)}", Place(cycle[0].path)
            ) from None

    def _ordered(self) -> list[str]:
        try:
            return [key for key in TopologicalSorter(self.inputs).static_order() if key in self.steps]
        except CycleError as error:
            cycle = [self.steps[key] for key in error.args[1][::-1]]
            if missing := missing_initial(cycle):
                raise missing from None
            names = list(dict.fromkeys(own_name(step.name) for step in cycle))
            mention = next((m for m in cycle[0].references.tables if m.name.lower() == cycle[1].name.lower()), None)
            place = cycle[0].place(mention) if mention else Place(cycle[0].path)
            raise ProjectError(
                f"steps read each other in a cycle: {' → '.join([*names, names[0]])}",
                place,
                "a step reads earlier rows as previous.<step>",
            ) from None


def reached_from(start: Iterable[str], edges: Mapping[str, Iterable[str]], stop: set[str]) -> set[str]:
    seen, stack = set(), list(start)
    while stack:
        if (key := stack.pop()) not in seen:
            seen.add(key)
            stack.extend(() if key in stop else edges.get(key, ()))
    return seen
