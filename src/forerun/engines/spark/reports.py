"""How a task tells why it stopped. Only the text of an exception comes back from an executor."""

from __future__ import annotations

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping

from forerun.errors import ForerunError, Place, RunError
from forerun.frames import CodeFailed, Misguessed

Reads = Mapping[str, Mapping[str, str]]
"""By file and function, the version of each thing that it read."""
NOT_INSTALLED = "a worker cannot import forerun: "
_REPORT = re.compile(r"forerun reports <([\w+/=]+)>")
_KINDS = {kind.__name__: kind for kind in (CodeFailed, Misguessed)}
_LONGEST = 4000


class Unfit(RunError):
    """The workers cannot do what this machine may."""


class Untracked(Exception):
    """The code has read what the run has no record of."""

    def __init__(self, reads: Reads) -> None:
        self.reads = reads


def told(error: ForerunError | Untracked, root: str) -> RuntimeError:
    """`root` is taken off the paths of the user's files."""
    report: dict[str, object]
    if isinstance(error, Untracked):
        report = {"reads": error.reads}
    else:
        place = error.place and error.place._replace(path=error.place.path.removeprefix(root))
        hint = error.hint.replace(f", {root}", ", ")
        report = {"kind": type(error).__name__, "parts": (error.message[:_LONGEST], place, hint[:_LONGEST])}
    return RuntimeError(f"forerun reports <{b64encode(json.dumps(report).encode()).decode()}>")


def heard(text: str) -> ForerunError | Untracked | None:
    """What a task told, if Spark's error holds that."""
    if missing := re.search(f"{NOT_INSTALLED}.*", text):
        return Unfit(missing[0], hint="install the same version of forerun in the Python that each Spark worker runs")
    if not (found := _REPORT.search(text)):
        return None
    report = json.loads(b64decode(found[1]))
    if "reads" in report:
        return Untracked(report["reads"])
    message, place, hint = report["parts"]
    kind = {**_KINDS, Unfit.__name__: Unfit}.get(report["kind"], RunError)
    return kind(message, place and Place(*place), hint)
