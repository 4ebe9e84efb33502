"""Importing a project's modules from their source, for one command. Python's own cache can miss a quick edit."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from forerun.frames import is_users

FOLDERS = ("steps", "operators")


def module_name(path: str) -> str:
    return path[: -len(".py")].removesuffix("/__init__").replace("/", ".")


class _Source(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Alias(SourceFileLoader):
    """A file beside a step, imported by its bare name, is the same module as under its full one."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.name)


class Modules:
    """`files` are the Python files under `FOLDERS`, from the root."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.root = root
        self.loaded: set[str] = set()
        """The full paths of the files that have been imported."""
        self._beside = {Path(path).stem: module_name(path) for path in reversed(files)}
        self._names: set[str] = set()
        self._hidden: dict[str, ModuleType] = {}
        self._search_path = list(sys.path)

    def shown(self, file: str | Path) -> str:
        return Path(os.path.relpath(file, self.root)).as_posix()

    def _folders(self) -> list[Path]:
        """The root, and those that the project's code has added to `sys.path`."""
        added = [os.path.abspath(self.root / entry) for entry in sys.path if entry not in self._search_path]
        return [self.root, *(Path(folder) for folder in added if is_users(os.path.join(folder, "")))]

    def _home(self, top: str) -> tuple[str, Path] | None:
        """The full name of a top-level module, and the folder that it is found from."""
        if top in sys.stdlib_module_names or top == "forerun":
            return None
        if top in FOLDERS:
            return top, self.root
        for folder in (folders := self._folders()):
            if (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file():
                return top, folder
        if top in self._beside:
            found = self._beside[top], self.root
        elif holding := [folder for folder in folders if (folder / top).is_dir()]:
            found = top, holding[0]
        else:
            return None
        others = [entry for entry in self._search_path if os.path.abspath(entry) != str(self.root)]
        installed = PathFinder.find_spec(top, others)
        return None if installed and installed.origin else found

    def locate(self, name: str) -> tuple[str, Path] | None:
        """The full name and the file or folder of a module of the project."""
        top, dot, rest = name.partition(".")
        if not top or not (home := self._home(top)):
            return None
        name = home[0] + dot + rest
        base = home[1].joinpath(*name.split("."))
        found = next((p for p in (base / "__init__.py", base.with_name(f"{base.name}.py"), base) if p.exists()), None)
        return (name, found) if found else None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (found := self.locate(name)):
            return None
        self._names.add(name)
        full, file = found
        if full != name:
            return ModuleSpec(name, _Alias(full, str(file)))
        if file.is_dir():
            (spec := ModuleSpec(name, None, is_package=True)).submodule_search_locations = [str(file)]
            return spec
        self.loaded.add(str(file))
        return spec_from_file_location(name, file, loader=_Source(name, str(file)))

    def open(self) -> None:
        """What the calling program has imported under the same names is put aside meanwhile."""
        if self not in sys.meta_path:
            own = {entry.removesuffix(".py") for entry in os.listdir(self.root)} | self._beside.keys()
            taken = [name for name in sys.modules if name.partition(".")[0] in own and name != "__main__"]
            self._hidden = {name: sys.modules.pop(name) for name in taken if self.locate(name.partition(".")[0])}
            sys.meta_path.insert(0, self)

    def close(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
            for name in self._names:
                sys.modules.pop(name, None)
            sys.modules.update(self._hidden)
            sys.path[:] = self._search_path
