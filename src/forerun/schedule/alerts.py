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

Listener = Callable[[Event], None]
_HOOK_SECONDS = 60
_LONGEST_MESSAGE = 4000


class Announcer:
    def __init__(self, root: Path, journal: Journal, clock: Callable[[], float], listener: Listener) -> None:
        self._root, self._journal, self._clock, self._listener = root, journal, clock, listener
        self.hook: str | list[str] | None = None
        self.counts: Counter[tuple[str, str]] = Counter()
        self._running: list[threading.Thread] = []

    def tell(self, workflow: str, kind: str, message: str, is_urgent: bool = True) -> None:
        event = Event(self._clock(), workflow, kind, message)
        self._journal.add_event(event)
        self.counts[event.workflow, event.kind] += 1
        self._listener(event)
        if self.hook and is_urgent and event.kind in ALERTS:
            self._running = [thread for thread in self._running if thread.is_alive()]
            self._running.append(threading.Thread(target=self._call, args=(self.hook, event)))
            self._running[-1].start()

    def _call(self, hook: str | list[str], event: Event) -> None:
        """The event reaches the command only through variables, so nothing in a message is ever run."""
        message = event.message.replace("\0", "")[:_LONGEST_MESSAGE]
        told = {"EVENT": event.kind, "WORKFLOW": event.workflow, "MESSAGE": message}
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
        except OSError as error:  # the command may hold a secret, so it is not quoted
            cause = str(error.strerror)
        except subprocess.CalledProcessError as error:
            cause = f"status {error.returncode}"
        except subprocess.TimeoutExpired:
            cause = f"it took over {_HOOK_SECONDS} s"
        else:
            return
        self._listener(Event(event.at, event.workflow, "hook", f"on_failure did not succeed: {cause}"))

    def wait(self) -> None:
        for thread in self._running:
            thread.join()
