"""Where in the user's own code something happened."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from functools import cache
from types import FrameType

from forerun.errors import ForerunError, Place, RunError

_MOST_FRAMES = 8
_RUNS_STEPS = "forerun.run.lifting"


class CodeFailed(RunError):
    """The user's code raised, or gave what it had not declared."""


class Misguessed(RunError):
    """An operator's columns are not those that it gave before."""


@cache
def installed_folders() -> tuple[str, ...]:
    """Those of Python, of its packages and of forerun."""
    folders = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    return tuple(os.path.join(folder, "") for folder in (*folders, os.path.dirname(__file__)))


def is_users(path: str) -> bool:
    is_package = "site-packages" in path or path.endswith((".pyx", ".pxi")) or path.startswith("<frozen")
    return not (is_package or path.startswith(installed_folders()))


def place_at(path: str, line: int) -> Place:
    linecache.checkcache(path)
    shown = os.path.relpath(path) if path.startswith(os.path.join(os.getcwd(), "")) else path
    return Place(shown, line, 0, linecache.getline(path, line).rstrip())


def caller() -> Place | None:
    """The line of the user's code that is running. The program that started a project's run does not count."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        frame = None if frame.f_globals.get("__name__") == _RUNS_STEPS else frame.f_back
    return place_at(frame.f_code.co_filename, frame.f_lineno) if frame else None


def definition_of(function: Callable[..., object]) -> Place:
    """The line of its `def`."""
    import inspect

    code = inspect.unwrap(function).__code__
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    decorators = next((count for count, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
    return place_at(code.co_filename, code.co_firstlineno + decorators)


def blamed(
    error: BaseException, subject: str, place: Place | None = None, kind: type[ForerunError] = CodeFailed
) -> ForerunError:
    """`error` with the user's own frames, and none of forerun's or a library's."""
    if isinstance(error, ForerunError):
        error.place = error.place or place
        return error
    cause = f"{type(error).__name__}: {error}".removesuffix(": ").strip()
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    places = [(frame.name, place_at(frame.filename, frame.lineno or 0)) for frame in frames[::-1][:_MOST_FRAMES]]
    if isinstance(error, SyntaxError) and error.filename and is_users(error.filename):
        cause = error.msg
        places.insert(0, ("", place_at(error.filename, error.lineno or 0)._replace(column=error.offset or 0)))
    callers = [f"called by {name}, {at.path}:{at.line}: {at.excerpt.strip()}" for name, at in places[1:]]
    return kind(f"{subject} failed: {cause}", places[0][1] if places else place, "\n".join(callers))
