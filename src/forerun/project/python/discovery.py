"""Importing a project's Python files to see what they define."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import chdir
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from msgspec import structs

from forerun.api.functions import MARK
from forerun.api.operators import Operator
from forerun.engines.python.signature import Signature
from forerun.errors import Place, ProjectError
from forerun.frames import blamed
from forerun.project.python.described import Described, Description
from forerun.project.python.modules import Modules, module_name
from forerun.project.python.reach import Reached, Sources, files_of_package
from forerun.project.python.watching import Watcher
from forerun.sql.references import READS_DATE, READS_TIME, is_file_name
from forerun.store.cache import key_of
from forerun.store.ledger import file_version

GROUP = "forerun.operators"
_LIBRARY = "forerun.library"
_UNDER_LIBRARY = ("sklearn", "gensim", "scipy")
Found = tuple[str, str, Operator | Signature]
"""A module's name, an attribute of it, and what that holds."""


def imported(modules: Modules, name: str) -> Any:
    modules.open()
    place = Place(found[1].relative_to(modules.root).as_posix()) if (found := modules.locate(name)) else None
    with chdir(modules.root):
        try:
            return import_module(name)
        except (Exception, SystemExit) as error:
            raise blamed(error, f"importing {place.path if place else name}", place, ProjectError) from None


def definition_in(value: object) -> Operator | Signature | None:
    return (
        value if isinstance(value, Operator) else mark() if (mark := getattr(value, "__dict__", {}).get(MARK)) else None
    )


def _defined(module: Any) -> Iterator[Found]:
    for attribute, value in list(vars(module).items()):
        if callable(value) and (found := definition_in(value)):
            yield module.__name__, attribute, found


def installed_operators(modules: Modules) -> Iterator[Found]:
    """The library's, then other packages'. An entry point names an operator, or a module of them."""
    yield from _defined(import_module(_LIBRARY))
    for entry in entry_points(group=GROUP):
        yield from (found for found in _defined(imported(modules, entry.module)) if entry.attr in (None, found[1]))


def project_definitions(modules: Modules, files: Sequence[str]) -> Iterator[Found]:
    """Each once: those of `files`, and of the project's modules that these import."""
    for path in files:
        if "." in path[: -len(".py")] or not path.endswith(".py"):
            raise ProjectError("Python cannot import a file of this name", Place(path), "use no dot but that of .py")
        imported(modules, module_name(path))
    own = (
        {
            m.__name__: m
            for m in list(sys.modules.values())
            if getattr(m, "__dict__", {}).get("__file__") in modules.loaded
        }
        if files
        else {}
    )
    seen: set[int] = set()
    for found in (found for _, module in sorted(own.items()) for found in _defined(module)):
        if id(found[2]) not in seen:
            seen.add(id(found[2]))
            yield found


class _Describer:
    def __init__(self, modules: Modules, watcher: Watcher) -> None:
        self._modules, self._watcher, self.sources = modules, watcher, Sources(modules)
        self.files: dict[str, str] = {}
        self.mentioned: dict[str, set[str]] = {}

    def _reached(self, found: Found, home: str) -> Reached:
        if (located := self._modules.locate(found[0])) is None:
            return Reached(packages={home.partition(".")[0]})
        reached = self.sources.reached(located[1].relative_to(self._modules.root).as_posix(), found[1])
        reached.packages.add(home.partition(".")[0] if not self._modules.locate(home) else "forerun")
        return reached

    def describe(self, found: Found) -> Described:
        module, attribute, thing = found
        home = (thing.code if isinstance(thing, Operator) else thing.call).__module__
        reached = self._reached(found, home)
        names = set().union(*(unit.names for unit in reached.units))
        uses_library = (
            home.startswith(_LIBRARY) or any(_LIBRARY in name for name in reached.imports) or "library" in names
        )
        packages = sorted({*reached.packages, *(_UNDER_LIBRARY if uses_library else ())})
        versions = {path: file_version(path) for package in packages for path in files_of_package(package)}
        self.files |= versions
        paths = {unit.path for unit in reached.units}
        reads = sorted((k, sorted(v.items())) for k, v in self._watcher.reads.items() if k.partition(":")[0] in paths)
        self.mentioned[f"{module}:{attribute}"] = names - {attribute}
        calls = reached.words(r"(?i)\b(\w+)\s*\(") + [
            w for w in reached.words(r"\w+") if w.lower() in READS_DATE | READS_TIME and "_" in w
        ]
        common: dict[str, Any] = {
            "name": thing.name,
            "module": module,
            "attribute": attribute,
            "place": thing.place,
            "digest": key_of(home, thing.name, attribute, reached.source, versions, reads),
            "pure": thing.pure,
            "clock": reached.clock,
            "units": tuple(sorted({f"{unit.path}:{unit.name}" for unit in reached.units})),
        }
        files = [word for word in reached.words(r"'([^'\n]+)'") if is_file_name(word)]
        if isinstance(thing, Signature) or not thing.is_lazy:
            common["files"] = tuple(files if "duckdb" in reached.packages else ())
        else:
            common |= {
                "calls": tuple(sorted({c.lower() for c in calls})),
                "params": tuple(reached.words(r"\$(\w+)")),
                "files": tuple(files),
            }
        if isinstance(thing, Signature):
            return Described(kind="function", **common)
        return Described(
            kind="step" if thing.is_lazy else "operator",
            inputs=tuple(thing.inputs),
            outputs=thing.outputs,
            arguments={name: each.default is each.empty for name, each in thing.arguments.items()},
            is_step=home.startswith("steps."),
            **common,
        )


def describe(
    modules: Modules, watcher: Watcher, files: Sequence[str], wanted: Collection[str], question: str
) -> Description:
    """`wanted` are the lower-case names of the operators that forerun.toml names."""
    versions = {str(modules.root / path): file_version(modules.root / path) for path in files}
    describer, own = _Describer(modules, watcher), list(project_definitions(modules, files))
    found = [describer.describe(each) for each in own]
    mentioned = set[str]().union(*describer.mentioned.values())
    found = [
        structs.replace(each, is_used=each.attribute in mentioned or each.name.lower() in wanted) for each in found
    ]
    chosen = {each.name.lower(): each for each in found if each.kind != "function" and each.name.lower() in wanted}
    for each in installed_operators(modules) if set(wanted) - chosen.keys() else ():
        if isinstance(each[2], Operator) and (name := each[2].name.lower()) in wanted and name not in chosen:
            chosen[name] = describer.describe(each)
    read = {str(modules.root / path) for path in describer.sources.files} | modules.loaded
    versions = {path: file_version(path) for path in read} | versions | describer.files
    return Description(
        question, versions, {k: v for reads in watcher.reads.values() for k, v in reads.items()}, found, chosen
    )
