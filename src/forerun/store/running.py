"""What a run is doing now, in a file that it appends to and that any other process can read."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

Work = Literal["run", "verify"]


class Note(msgspec.Struct, array_like=True):
    kind: Literal["began", "stage", "planned", "started", "finished"]
    words: str = ""
    number: float = 0


class Running(msgspec.Struct):
    process: int
    since: float
    stage: str = "starting"
    planned: int = 0
    done: int = 0
    building: list[str] = []


def path_of(state: Path, work: Work) -> Path:
    return state / f"{work}.progress"


def running(state: Path, work: Work) -> Running | None:
    """None also where the process was killed and has left its file behind."""
    import psutil

    with suppress(OSError, ValueError, psutil.Error):
        whole_lines = path_of(state, work).read_bytes().rpartition(b"\n")[0]
        first, *notes = msgspec.json.Decoder(Note).decode_lines(whole_lines)
        found = Running(int(first.words), first.number)
        for note in notes:
            _follow(found, note)
        process = psutil.Process(found.process)
        # The id may have gone to a later process. Start times are known to about a second.
        if process.status() != psutil.STATUS_ZOMBIE and process.create_time() < found.since + 2:
            return found
    return None


def _follow(found: Running, note: Note) -> None:
    match note.kind:
        case "stage":
            found.stage = note.words
        case "planned":
            found.planned += int(note.number)
        case "started":
            found.stage = "building"
            found.building.append(note.words)
        case "finished":
            found.building.remove(note.words)
            found.done += 1
