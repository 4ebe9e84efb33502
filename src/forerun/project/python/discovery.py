"""Importing a project's Python files to see what they define."""

from __future__ import annotations

import os
import re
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
from forerun.project.python.described import CALL, PARAM, Described, Description
from forerun.project.python.modules import Modules, module_name
from forerun.project.python.native import unseen_input
from forerun.project.python.packages import Releases, files_of_package
from forerun.project.python.reach import Reached, Sources
from forerun.project.python.watching import Watcher
from forerun.sql.references import READS_DATE, READS_TIME, is_file_name
from forerun.store.cache import key_of
from forerun.store.ledger import file_version

GROUP = "forerun.operators"
_LIBRARY = "forerun.library"
_UNDER_LIBRARY = ("sklearn", "gensim", "scipy")
_QUOTED = r"'([^'\n]+)'"
_FILE_NAME = re.compile(r"[\w ~/.*=@+-]*[\w*]\.[A-Za-z]\w{0,11}")
Found = tuple[str, str, Operator | Signature]
"""A module's name, an attribute of it, and what that holds."""


def imported(modules: Modules, name: str) -> Any:
    modules.open()
    place = Place(modules.shown(found[1])) if (found := modules.locate(name)) else None
    with chdir(modules.root):
        try:
            return import_module(name)
        except (Exception, SystemExit) as error:
            raise blamed(error, f"importing {place.path if place else name}", place, ProjectError) from None


def definition_in(value: object) -> Operator | Signature | None:
    if isinstance(value, Operator):
        return value
    mark = getattr(value, "__dict__", {}).get(MARK)
    return mark() if mark else None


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
    everything = list(sys.modules.values()) if files else []
    own = {
        each.__name__: each for each in everything if getattr(each, "__dict__", {}).get("__file__") in modules.loaded
    }
    seen: set[int] = set()
    for found in (found for _, module in sorted(own.items()) for found in _defined(module)):
        if id(found[2]) not in seen:
            seen.add(id(found[2]))
            yield found


def _as_sql(reached: Reached) -> dict[str, Any]:
    """What a lazy step's strings would name if they were SQL."""
    clocks = [word for word in reached.words(r"\w+_\w+") if word.lower() in READS_DATE | READS_TIME]
    return {
        "calls": tuple(sorted({call.lower() for call in (*reached.words(CALL), *clocks)})),
        "params": tuple(reached.words(PARAM)),
        "files": tuple(filter(is_file_name, reached.words(_QUOTED))),
    }


def _literals(reached: Reached) -> tuple[str, ...]:
    """From the root, and from the folder of each file that builds paths on `__file__`."""
    texts = {*reached.words(r"\A.{1,250}\Z"), *reached.words(_QUOTED)}
    names = [text for text in texts if _FILE_NAME.fullmatch(text) and "://" not in text]
    folders = {"", *(os.path.dirname(unit.path) for unit in reached.units if "__file__" in unit.variables)}
    return tuple(sorted({os.path.join(folder, name) for folder in folders for name in names}))


class _Describer:
    def __init__(self, modules: Modules, watcher: Watcher) -> None:
        self._modules, self._watcher, self.sources = modules, watcher, Sources(modules)
        self.files: dict[str, str] = {}
        """The versions of the packages' files."""
        self.used: set[str] = set()
        self._releases = Releases()

    def _reached(self, found: Found, home: str) -> Reached:
        reached = self.sources.reached(*found[:2])
        if not self._modules.locate(home):
            reached.packages.add(home.partition(".")[0])
        names = [home, *reached.imports, *(f"forerun.{name}" for unit in reached.units for name in unit.names)]
        if any(name.startswith(_LIBRARY) for name in names):
            reached.packages.update(_UNDER_LIBRARY)
        return reached

    def _digest(self, found: Found, home: str, reached: Reached) -> str:
        packages, root = sorted(reached.packages), self._modules.root
        files = [path for package in packages for path in files_of_package(package)]
        files += [str(root / package / "__init__.py") for package in packages]  # these would hide the package
        files += [str(root / f"{package}.py") for package in packages]
        self.files |= (versions := {path: file_version(path) for path in files})
        paths = {unit.path for unit in reached.units}
        reads = sorted((k, sorted(v.items())) for k, v in self._watcher.reads.items() if k.partition(":")[0] in paths)
        present = {path: version for path, version in versions.items() if version}
        releases = self._releases.under(packages)
        self.files |= {release.folder: file_version(release.folder) for release in releases.values()}
        installed = sorted((name, release.version) for name, release in releases.items())
        return key_of(home, found[2].name, found[1], reached.source, present, installed, reads)

    def describe(self, found: Found) -> Described:
        module, attribute, thing = found
        home = (thing.code if isinstance(thing, Operator) else thing.call).__module__
        reached = self._reached(found, home)
        self.used |= reached.used - {attribute}
        function = Described(
            name=thing.name,
            kind="function",
            module=module,
            attribute=attribute,
            place=thing.place,
            digest=self._digest(found, home, reached),
            pure=thing.pure,
            clock=reached.clock,
            unseen=unseen_input(reached),
            units=tuple(sorted({f"{unit.path}:{unit.name}" for unit in reached.units})),
            literals=_literals(reached),
        )
        if isinstance(thing, Signature):
            return function
        return structs.replace(
            function,
            kind="step" if thing.is_lazy else "operator",
            inputs=tuple(thing.inputs),
            outputs=thing.outputs,
            arguments={name: each.default is each.empty for name, each in thing.arguments.items()},
            is_step=home.startswith("steps."),
            **(_as_sql(reached) if thing.is_lazy else {}),
        )


def describe(
    modules: Modules, watcher: Watcher, files: Sequence[str], wanted: Collection[str], question: str
) -> Description:
    """`wanted` are the lower-case names of the operators that forerun.toml names."""
    versions = {str(modules.root / path): file_version(modules.root / path) for path in files}
    describer, own = _Describer(modules, watcher), list(project_definitions(modules, files))
    found = [describer.describe(each) for each in own]
    used = describer.used
    found = [structs.replace(each, is_used=each.attribute in used or each.name.lower() in wanted) for each in found]
    chosen = {each.name.lower(): each for each in found if each.kind != "function" and each.name.lower() in wanted}
    for each in installed_operators(modules) if set(wanted) - chosen.keys() else ():
        if isinstance(each[2], Operator) and (name := each[2].name.lower()) in wanted and name not in chosen:
            chosen[name] = describer.describe(each)
    read = {str(modules.root / path) for path in describer.sources.files} | modules.loaded
    versions = {path: file_version(path) for path in read} | versions | describer.files
    reads = {thing: version for some in watcher.reads.values() for thing, version in some.items()}
    return Description(question, versions, reads, found, chosen)
