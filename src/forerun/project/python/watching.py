"""The files and environment variables that a project's code reads as it runs."""

from __future__ import annotations

import glob
import os
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from forerun.errors import ProjectError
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
                return f"{os.path.exists(name)} {os.path.isdir(name)}"
            case "own":
                return ""
            case "folder":
                return key_of(sorted(os.listdir(name)) if os.path.isdir(name) else None)
            case "file":
                return listing.version(listing.match_files(Path("/"), name))
        return os.urandom(8).hex()
    except OSError as error:
        return str(error.errno)
    except ProjectError as error:
        return error.message
    finally:
        _busy.now = was


@cache
def _relative(path: str, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


class Watcher:
    """A read belongs to the nearest function of the project on the stack. `files` are the project's, as they load."""

    def __init__(self, root: Path, files: Collection[str]) -> None:
        self._root, self._files = root, files
        self._written: set[str] = set()
        self._appended: set[str] = set()
        self._ignored = (*installed_folders(), *_DEVICES, os.path.join(root, ".forerun", ""))
        self._starters = WeakKeyDictionary[threading.Thread, str]()
        self._suspected: Reads = {}
        self.reads: Reads = {}

    def reader(self, directly: bool = False, through_forerun: bool = False) -> str | None:
        """In a thread that runs none of the project's functions, it is the one that started the thread."""
        frame: FrameType | None = sys._getframe(1)
        while frame and (path := frame.f_code.co_filename) not in self._files:
            is_import = path.startswith("<frozen importlib")
            is_foreruns = path.startswith(_OWN) and path != __file__ and not through_forerun
            if is_import or is_foreruns or (directly and "site-packages" in path):
                return None
            frame = frame.f_back
        if frame is None:
            return self._starters.get(threading.current_thread()) if self._starters else None
        return f"{_relative(path, self._root)}:{frame.f_code.co_qualname.partition('.')[0]}"

    def note(self, kind: str, name: Any, directly: bool = False) -> None:
        """With `directly`, not where an installed package does it."""
        if getattr(_busy, "now", False) or not isinstance(name, str | bytes | os.PathLike):
            return
        if reader := self.reader(directly):
            self.record(reader, kind, os.fsdecode(name))

    def record(self, reader: str, kind: str, name: str) -> None:
        if kind in ("file", "folder", "presence", "written", "appended"):
            kind, name = ("other", "a URL") if "://" in name else (kind, os.path.abspath(name))
            if name in self._written or os.path.join(name, "").startswith(self._ignored):
                return
        if kind in ("written", "appended"):
            (self._written if kind == "written" else self._appended).add(name)
        elif (thing := f"{kind} {name}") not in (known := self.reads.setdefault(reader, {})):
            known[thing] = version_of(thing)
        if kind == "written" or name in self._appended:  # a file that the code keeps for itself, such as a cache
            for reads in [reads for reads in list(self.reads.values()) if f"file {name}" in reads]:
                reads[f"own {name}"] = ""

    def note_thread(self, thread: threading.Thread) -> None:
        if reader := self.reader():
            self._starters[thread] = reader

    def suspect(self, reader: str, paths: Iterable[str]) -> None:
        """Those of `paths` that exist count as read, unless the code is seen to write them."""
        if reader not in self._suspected:
            full = [os.path.abspath(self._root / os.path.expanduser(path)) for path in paths]
            things = [f"file {path}" for path in full if os.path.isfile(path) or ("*" in path and glob.glob(path))]
            self._suspected[reader] = {thing: version_of(thing) for thing in things}

    def all_reads(self) -> Reads:
        """All that was read or may have been, once the code has run."""
        written = {f"file {path}" for path in self._written | self._appended}
        suspected = {
            reader: {k: version for k, version in reads.items() if k not in written} | self.reads.get(reader, {})
            for reader, reads in self._suspected.items()
        }
        return self.reads | suspected

    def start(self) -> None:
        _listen()
        _watchers.append(self)

    def stop(self) -> None:
        with suppress(ValueError):
            _watchers.remove(self)


def _note(kind: str, name: Any, directly: bool = False) -> None:
    for watcher in _watchers:
        watcher.note(kind, name, directly)


def note_for_caller(kind: str, name: str) -> None:
    """For what forerun reads because a project's function has asked it to."""
    for watcher in _watchers:
        if reader := watcher.reader(through_forerun=True):
            watcher.record(reader, kind, name)


def _is_folder(path: Any) -> bool:
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except (OSError, TypeError, ValueError):
        return False


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if not _watchers:
        return
    if event == "open":
        if args[2] & (os.O_TRUNC | os.O_EXCL):
            _note("written", args[0])
        elif args[2] & os.O_WRONLY:
            _note("appended", args[0])
        elif not _is_folder(args[0]):
            _note("file", args[0])
    elif event in ("os.listdir", "os.scandir"):
        _note("folder", args[0] or ".")
    elif event == "sqlite3.connect" and args[0] != ":memory:":
        _note("file", f"{os.fsdecode(args[0]).removeprefix('file:').partition('?')[0]}*")
    elif event == "socket.connect":
        _note("other", "a socket")
    elif event in ("subprocess.Popen", "os.system"):
        _note("other", "another program", directly=True)


def _wrapped(function: Callable[..., Any], before: Callable[..., None]) -> Callable[..., Any]:
    @wraps(function)
    def watched(*args: Any, **options: Any) -> Any:
        if _watchers and args:
            before(*args)
        return function(*args, **options)

    return watched


def _expanded(path: Any) -> None:
    """Polars and Arrow read files in native code, where no event is raised, but first they expand `~` in Python."""
    frame: FrameType | None = sys._getframe(2)
    callers = []
    while frame and frame.f_globals.get("__name__", "").startswith(_NATIVE_READERS):
        callers.append(frame.f_code.co_qualname.lower())
        frame = frame.f_back
    if callers:
        kind = "written" if any("write" in name or "sink" in name for name in callers) else "file"
        _note(kind, Path(path).expanduser() if str(path).startswith("~") else path)


def _variable(environment: object, name: str) -> None:
    if name not in _SHELLS_OWN:
        _note("variable", name)


def _started(thread: threading.Thread) -> None:
    for watcher in _watchers:
        watcher.note_thread(thread)


def _presence(path: Any) -> None:
    _note("presence", path, directly=True)


def _measured(path: Any) -> None:
    _note("presence" if _is_folder(path) else "file", path, directly=True)


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so all this stays, and does nothing while no watcher is started."""
    sys.addaudithook(_audit)
    for owner, names, before in (
        (type(os.environ), ["__getitem__"], _variable),
        (threading.Thread, ["start"], _started),
        (os.path, ["expanduser"], _expanded),
        (os.path, ["exists", "isfile", "isdir"], _presence),
        (os.path, ["getsize", "getmtime"], _measured),
        (Path, ["exists", "is_file", "is_dir"], _presence),
    ):
        for name in names:
            setattr(owner, name, _wrapped(getattr(owner, name), before))
