"""A project's code, packed for a machine that may not have the project's folder."""

from __future__ import annotations

import linecache
import os
import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, suppress
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from forerun.project.python.modules import Modules, module_name
from forerun.project.python.watching import Reads, Watcher

_one_thread = threading.Lock()


def _pickled(code: object, modules: Modules) -> bytes:
    """With the values of its globals where they can be pickled, so that what a module read as it loaded comes too."""
    own = {
        module
        for module in list(sys.modules.values())
        if getattr(module, "__dict__", {}).get("__file__") in modules.loaded
    }
    with _one_thread, suppress(Exception), ExitStack() as stack:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(code))
    return bytes(cloudpickle.dumps(code))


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
        self.root, self._code = modules.root, _pickled(code, modules)
        paths = _importable(modules, files)
        self._sources = {str(path): path.read_bytes() for path in paths}
        full = [module_name(path.relative_to(self.root).as_posix()).split(".") for path in paths]
        names = {".".join(parts[: at + 1]) for parts in full for at in range(len(parts))} | {p.stem for p in paths}
        self._located = {name: found for name in names if (found := modules.locate(name))}
        self.reads: Reads = {}
        """What the code has read since it was opened."""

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

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """The code. Afterwards the process is as it was, since it may go on to run another project's."""
        watcher = Watcher(self.root, self._sources)
        self.reads = watcher.reads
        for path, source in self._sources.items():
            with suppress(SyntaxError, UnicodeError):
                linecache.cache[path] = (len(source), None, decode_source(source).splitlines(True), path)
        hidden = {name: sys.modules.pop(name) for name in self._located if name in sys.modules}
        sys.meta_path.insert(0, self)
        watcher.start()
        try:
            with chdir(self.root if os.access(self.root, os.X_OK) else "."):
                yield pickle.loads(self._code)
        finally:
            watcher.stop()
            sys.meta_path.remove(self)
            for name in self._located:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)
