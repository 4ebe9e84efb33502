"""The latest description of the project, which all open pages share. It is renewed only while one is open."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from forerun.errors import ForerunError, RunError
from forerun.project.definition import STATE_FOLDER
from forerun.run.commands.describing import Description, describe
from forerun.run.reports import Problem
from forerun.schedule.outline import signature_of
from forerun.store.history import History
from forerun.store.ledger import file_version
from forerun.store.running import running
from forerun.web.workers import Workers

T = TypeVar("T")
_QUIET_SECONDS, _QUIET_SECONDS_OUTSIDE = 3, 300
_REST = 20
"""With no edit and no run, the sources are looked at after a pause of so many times what a look takes."""
_PATIENCE_SECONDS = 0.2
_KEPT_ANSWERS = 32


class Watch:
    def __init__(self, root: Path, workers: Workers) -> None:
        self._root, self._workers = root, workers
        self.latest: Description | Problem | None = None
        self._renewal: asyncio.Task[None] | None = None
        self._stamp = ("", "")
        self._due = self._took = 0.0
        self._answers: dict[str, asyncio.Task[Any]] = {}

    async def described(self) -> Description | Problem:
        """Where a look takes long, this gives the description before it, and a later call gives the new one."""
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        if self.latest is None:
            await asyncio.shield(self._renewal)
        elif self._took < _PATIENCE_SECONDS:
            await asyncio.wait([self._renewal], timeout=_PATIENCE_SECONDS)
        assert self.latest is not None
        return self.latest

    @property
    def edition(self) -> str:
        """Changes once `latest` follows an edit."""
        return self._stamp[0]

    def _look(self) -> tuple[str, str]:
        return signature_of(self._root, ()), file_version(History(self._root / STATE_FOLDER).path)

    async def _renew(self) -> None:
        stamp, start = await asyncio.to_thread(self._look), time.monotonic()
        if stamp == self._stamp and start < self._due:
            return
        found: Description | Problem
        try:
            found = await self._workers.ask(describe, self._root)
        except ForerunError as error:
            # A run may hold what has to be read. What was known before it is then the best there is.
            is_held = isinstance(error, RunError) and running(self._root / STATE_FOLDER, "run")
            found = self.latest if self.latest and is_held else Problem.of(error)
        self._took = time.monotonic() - start
        quiet = _QUIET_SECONDS_OUTSIDE if isinstance(found, Description) and found.asks_outside else _QUIET_SECONDS
        self._due = time.monotonic() + max(quiet, _REST * self._took)
        if found != self.latest or stamp[0] != self._stamp[0]:
            self.latest = found
            self._answers.clear()
        self._stamp = stamp

    async def recall(self, function: Callable[..., T], *args: object) -> T:
        """As `ask`, but the answer is kept for as long as the project, its runs and what is stale stay the same."""
        signature = await asyncio.to_thread(signature_of, self._root, ())
        key = repr((signature, function.__module__, function.__name__, args))
        known = self._answers.pop(key, None)
        if not known or (known.done() and (known.cancelled() or known.exception())):
            known = asyncio.create_task(self._workers.ask(function, self._root, *args))
            known.add_done_callback(lambda task: task.cancelled() or task.exception())  # nobody may be waiting
        self._answers = dict([*self._answers.items(), (key, known)][-_KEPT_ANSWERS:])
        answer: T = await asyncio.shield(known)
        return answer
