"""Telling people what the scheduler did: the journal, a line of text, and the project's hook."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from forerun.store.journal import ALERTS, Event, Journal

_HOOK_SECONDS = 60


class Announcer:
    def __init__(self, root: Path, journal: Journal, listener: Callable[[Event], None]) -> None:
        self._root, self._journal, self._listener = root, journal, listener
        self.hook: str | list[str] | None = None
        self.counts: Counter[tuple[str, str]] = Counter()
        self._running: list[threading.Thread] = []

    def tell(self, event: Event, is_urgent: bool = True) -> None:
        self._journal.add_event(event)
        self.counts[event.workflow, event.kind] += 1
        self._listener(event)
        if self.hook and is_urgent and event.kind in ALERTS:
            self._running = [thread for thread in self._running if thread.is_alive()]
            self._running.append(threading.Thread(target=self._call, args=(self.hook, event)))
            self._running[-1].start()

    def _call(self, hook: str | list[str], event: Event) -> None:
        """The event reaches the command only through variables, so nothing in a message is ever run."""
        told = {"EVENT": event.kind, "WORKFLOW": event.workflow, "MESSAGE": event.message.replace("\0", "")[:4000]}
        variables = os.environ | {f"FORERUN_{name}": value for name, value in told.items()}
        try:
            subprocess.run(
                hook,
                shell=isinstance(hook, str),
                cwd=self._root,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,
                timeout=_HOOK_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:  # the command may hold a secret, so it is not quoted
            cause = (
                getattr(error, "strerror", None)
                or f"status {getattr(error, 'returncode', 'unknown, as it took too long')}"
            )
            self._listener(Event(event.at, event.workflow, "hook", f"on_failure did not succeed: {cause}"))

    def wait(self) -> None:
        for thread in self._running:
            thread.join()
