"""Noting what a run does: for the page while it goes on, and for the history."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from forerun.run.progress import Progress
from forerun.store.history import Span
from forerun.store.running import Note


class Recorder(Progress):
    """Passes every event on to `shown`."""

    def __init__(self, shown: Progress) -> None:
        self._shown, self._start = shown, time.perf_counter()
        self.at = time.time()
        self._spans: list[Span] = []
        self._stage = Span("loading the project", 0, 0, is_stage=True)
        self._path: Path | None = None
        self._file: BinaryIO | None = None

    @contextmanager
    def telling(self, path: Path) -> Iterator[None]:
        """The file is made at the first event, so a run with nothing to do writes none."""
        self._path = path
        try:
            yield
        finally:
            file, self._file, self._path = self._file, None, None
            if file:
                with suppress(OSError), file:
                    path.unlink()

    def _tell(self, note: Note) -> None:
        with suppress(OSError):  # no run fails for want of it
            if self._path and not self._file:
                self._file = self._path.open("wb", buffering=0)
                self._tell(Note("began", str(os.getpid()), self.at))
            if self._file:
                self._file.write(msgspec.json.encode(note) + b"\n")

    @property
    def _now(self) -> float:
        return round(time.perf_counter() - self._start, 4)

    def _begin(self, words: str) -> None:
        """Ends the stage that is going on. With no `words`, no other begins."""
        if self._stage.label:
            self._spans.append(msgspec.structs.replace(self._stage, seconds=round(self._now - self._stage.start, 4)))
        self._stage = Span(words, self._now, 0, is_stage=True)

    def spans(self) -> list[Span]:
        self._begin("")
        return sorted(self._spans, key=lambda span: span.start)

    def stage(self, words: str) -> None:
        self._begin(words)
        self._tell(Note("stage", words))
        self._shown.stage(words)

    def planned(self, fragments: int) -> None:
        self._tell(Note("planned", number=fragments))
        self._shown.planned(fragments)

    def started(self, label: str) -> None:
        self._begin("")
        self._tell(Note("started", label))
        self._shown.started(label)

    def finished(self, label: str, rows: int | None, seconds: float) -> None:
        self._spans.append(Span(label, round(self._now - seconds, 4), round(seconds, 4), rows))
        self._tell(Note("finished", label))
        self._shown.finished(label, rows, seconds)
