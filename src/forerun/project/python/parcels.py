"""A project's code, packed for a machine that may not have the project's folder."""

from __future__ import annotations

import linecache
import os
import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import cached_property
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from forerun.engines.pickling import pickled
from forerun.project.python.modules import Modules, module_name
from forerun.project.python.watching import Reads, Watcher

_one_thread = threading.Lock()


def _own(modules: Modules) -> set[ModuleType]:
    loaded = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
    return {module for module in loaded if vars(module).get("__file__") in modules.loaded}


def _packed(code: object, own: set[ModuleType]) -> bytes:
    """With the values of its globals where they can be pickled, so that what a module read as it loaded comes too."""
    with _one_thread, suppress(Exception), ExitStack() as stack:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return pickled(code)
    return pickled(code)


def _importable(modules: Modules, files: Sequence[str]) -> set[Path]:
    """Also what a function imports only when it is called."""
    root = modules.root
    found = {*map(Path, modules.loaded), *(root / file for file in files), *root.glob("*.py")}
    for folder in root.iterdir():
        if folder.name.isidentifier() and folder.is_dir() and next(folder.glob("*.py"), None):
            found.update(folder.rglob("*.py"))
    return {path for path in found if path.is_file()}


class Parcel(Loader):
    """Its modules keep the paths that they have here, so errors and reads name the user's own files."""

    def __init__(self, code: object, modules: Modules, files: Sequence[str]) -> None:
        own, paths = _own(modules), _importable(modules, files)
        self.root, self._code = modules.root, _packed(code, own)
        self._sources = {str(path): path.read_bytes() for path in paths}
        dotted = [*(module_name(modules.shown(path)) for path in paths), *(module.__name__ for module in own)]
        full = [name.split(".") for name in dotted]
        names = {".".join(parts[: at + 1]) for parts in full for at in range(len(parts))} | {p.stem for p in paths}
        self._located = {name: found for name in names if (found := modules.locate(name))}
        self._imported: dict[str, ModuleType] = {}

    @cached_property
    def _watcher(self) -> Watcher:
        for path, source in self._sources.items():
            with suppress(SyntaxError, UnicodeError):
                linecache.cache[path] = (len(source), None, decode_source(source).splitlines(True), path)
        return Watcher(self.root, self._sources)

    @property
    def reads(self) -> Reads:
        return self._watcher.reads

    @cached_property
    def code(self) -> Any:
        """To be asked for, and run, while it is open."""
        return pickle.loads(self._code)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._located:
            return None
        file = self._located[name][1]
        is_package = file.name == "__init__.py" or str(file) not in self._sources
        spec = ModuleSpec(name, self, origin=str(file), is_package=is_package)
        spec.has_location = str(file) in self._sources
        return spec

    def exec_module(self, module: ModuleType) -> None:
        full, file = self._located[module.__name__]
        if full != module.__name__:
            sys.modules[module.__name__] = import_module(full)
        elif str(file) in self._sources:
            exec(compile(self._sources[str(file)], file, "exec", dont_inherit=True), vars(module))

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        before = {name: sys.modules.pop(name) for name in self._located if name in sys.modules}
        sys.modules.update(modules)
        return before

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Afterwards the process is as it was, since it may go on to run another project's code."""
        hidden = self._swap(self._imported)
        sys.meta_path.insert(0, self)
        self._watcher.start()
        try:
            with chdir(self.root if os.access(self.root, os.X_OK) else "."):
                yield
        finally:
            self._watcher.stop()
            sys.meta_path.remove(self)
            self._imported = self._swap(hidden)
