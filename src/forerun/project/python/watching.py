"""The files and environment variables that a project's code reads as it runs."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from forerun.frames import installed_folders
from forerun.project.sources import listing
from forerun.store.cache import key_of

Reads = dict[str, dict[str, str]]
"""By file and function, the version of each thing that it read."""
_OWN = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "")
_DEVICES = ("/proc/", "/sys/", "/dev/")
_SHELLS_OWN = {"_", "PWD", "OLDPWD", "SHLVL"}
_NATIVE_READERS = ("polars", "pyarrow")
_busy = threading.local()
_watchers: list[Watcher] = []


def version_of(thing: str) -> str:
    """A variable's value may be a secret, so only a hash of it is kept."""
    kind, _, name = thing.partition(" ")
    _busy.now, was = True, getattr(_busy, "now", False)
    try:
        match kind:
            case "variable":
                return key_of(name, os.environ.get(name))
            case "presence":
                return str(os.path.exists(name))
            case "folder":
                return key_of(sorted(os.listdir(name)) if os.path.isdir(name) else None)
            case "file":
                return listing.version(listing.match_files(Path("/"), name))
        return os.urandom(8).hex()
    except OSError as error:
        return str(error.errno)
    finally:
        _busy.now = was


class Watcher:
    """A read belongs to the nearest function of the project on the stack. `files` are the project's, as they load."""

    def __init__(self, root: Path, files: Collection[str]) -> None:
        self._root, self._files = root, files
        self._written: set[str] = set()
        self._ignored = (*installed_folders(), *_DEVICES, os.path.join(root, ".forerun", ""))
        self.reads: Reads = {}

    def _reader(self, frame: FrameType | None, directly: bool, through_forerun: bool) -> str | None:
        while frame and (path := frame.f_code.co_filename) not in self._files:
            is_import = path.startswith("<frozen importlib")
            if is_import or (path.startswith(_OWN) and path != __file__ and not through_forerun):
                return None
            if directly and "site-packages" in path:
                return None
            frame = frame.f_back
        if frame is None:
            return None
        return f"{Path(path).relative_to(self._root).as_posix()}:{frame.f_code.co_qualname.partition('.')[0]}"

    def note(self, kind: str, name: Any, directly: bool = False, through_forerun: bool = False) -> None:
        if getattr(_busy, "now", False) or not isinstance(name, str | bytes | os.PathLike):
            return
        if not (reader := self._reader(sys._getframe(1), directly, through_forerun)):
            return
        name = os.fsdecode(name)
        if kind in ("file", "folder", "presence", "written"):
            kind, name = ("other", "a URL") if "://" in name else (kind, os.path.abspath(name))
            if name in self._written or name.startswith(self._ignored):
                return
        if kind == "written":
            self._written.add(name)
        elif (thing := f"{kind} {name}") not in (known := self.reads.setdefault(reader, {})):
            known[thing] = version_of(thing)

    def start(self) -> None:
        _listen()
        _watchers.append(self)

    def stop(self) -> None:
        with suppress(ValueError):
            _watchers.remove(self)


def _note(kind: str, name: Any, directly: bool = False) -> None:
    for watcher in _watchers:
        watcher.note(kind, name, directly)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if not _watchers:
        return
    if event == "open":
        is_replaced = args[2] & (os.O_TRUNC | os.O_EXCL)
        _note("written" if is_replaced else "file", None if args[2] & os.O_WRONLY and not is_replaced else args[0])
    elif event in ("os.listdir", "os.scandir"):
        _note("folder", args[0] or ".")
    elif event == "sqlite3.connect" and args[0] != ":memory:":
        _note("file", f"{os.fsdecode(args[0]).removeprefix('file:').partition('?')[0]}*")
    elif event == "socket.connect":
        _note("other", "a socket")
    elif event in ("subprocess.Popen", "os.system"):
        _note("other", "another program", directly=True)


def _wrapped(function: Callable[..., Any], before: Callable[..., None]) -> Callable[..., Any]:
    def watched(*args: Any, **options: Any) -> Any:
        if _watchers and args:
            before(*args)
        return function(*args, **options)

    return watched


def _expanded(path: Any) -> None:
    """Polars and Arrow read files in native code, where no event is raised, but first they expand `~` in Python."""
    if sys._getframe(2).f_globals.get("__name__", "").startswith(_NATIVE_READERS):
        _note("file", Path(path).expanduser() if str(path).startswith("~") else path)


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so all this stays, and does nothing while no watcher is started."""
    sys.addaudithook(_audit)
    environment: Any = type(os.environ)
    environment.__getitem__ = _wrapped(
        environment.__getitem__, lambda _, name: None if name in _SHELLS_OWN else _note("variable", name)
    )
    os.path.expanduser = _wrapped(os.path.expanduser, _expanded)
    os.path.exists = _wrapped(os.path.exists, lambda path: _note("presence", path, directly=True))
    os.path.isfile = _wrapped(os.path.isfile, lambda path: _note("presence", path, directly=True))
    for method in ("exists", "is_file"):
        setattr(Path, method, _wrapped(getattr(Path, method), lambda path: _note("presence", path, directly=True)))
