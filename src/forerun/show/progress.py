"""A run's progress: a live display on a terminal, plain lines elsewhere."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from forerun.run.progress import Progress
from forerun.show.tables import count, duration, printable

if TYPE_CHECKING:
    import rich.progress

_NOTABLE_SECONDS = 1


class _Lines(Progress):
    def finished(self, label: str, rows: int | None, seconds: float) -> None:
        is_part = " of " in label  # such as "shared part of x": an output is "workflow.step"
        if is_part and rows is not None and seconds < _NOTABLE_SECONDS:
            return
        outcome = f"stopped {label}" if rows is None else f"built {label}: {count(rows, 'row')}"
        print(printable(f"{outcome} in {duration(seconds)}"), file=sys.stderr, flush=True)


class _Live(Progress):
    """It starts with the first event, so a run with nothing to do does not load it."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._running: list[str] = []
        self._total = 0

    @cached_property
    def _bar(self) -> rich.progress.Progress:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        words = progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
        columns = (
            progress.SpinnerColumn(),
            progress.BarColumn(20),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
        )
        bar = progress.Progress(*columns, words, console=Console(stderr=True), transient=True, expand=True)
        bar.add_task("", total=None)
        return self._stack.enter_context(bar)

    def stage(self, words: str) -> None:
        self._bar.update(self._bar.task_ids[0], description=printable(words))

    def planned(self, fragments: int) -> None:
        self._total += fragments
        self._bar.update(self._bar.task_ids[0], total=self._total)

    def started(self, label: str) -> None:
        self._running.append(label)
        self.stage(", ".join(self._running))

    def finished(self, label: str, rows: int | None, seconds: float) -> None:
        self._running.remove(label)
        self._bar.advance(self._bar.task_ids[0])
        self.stage(", ".join(self._running))


@contextmanager
def display() -> Iterator[Progress]:
    """Progress goes to standard error, which leaves standard output to the report."""
    with ExitStack() as stack:
        yield _Live(stack) if sys.stderr.isatty() else _Lines()
