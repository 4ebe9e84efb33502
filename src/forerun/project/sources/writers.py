"""A text file that ends in the middle of a line, as its writer has more to come."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from forerun.errors import RunError
from forerun.project.sources.listing import SourceFile, file_format
from forerun.project.sources.raw import Job


def _lacks_line_end(file: SourceFile) -> bool:
    if file_format(file.path) not in ("csv", "tsv", "jsonl") or file.path.lower().endswith(".gz"):
        return False
    with open(file.path, "rb") as stream:
        stream.seek(max(0, file.size - 2))
        return not {*b"\r\n"}.intersection(stream.read(2))


def refuse_unfinished(job: Job, files: Iterable[SourceFile]) -> None:
    """Many finished files lack a last line end too, so only one that a process holds open for writing is refused."""
    if not (doubtful := {os.path.realpath(file.path): file.path for file in files if _lacks_line_end(file)}):
        return
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            for held in process.open_files():
                if held.path in doubtful and getattr(held, "mode", "r") != "r":
                    message = f"this file ends in mid-line, and {process.name()} (PID {process.pid}) is writing it"
                    raise RunError(message, job.place(doubtful[held.path]), "run again once the line is whole")
