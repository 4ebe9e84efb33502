"""A `forerun verify` that goes on in the background, whichever page is open."""

from __future__ import annotations

import asyncio
import time
from pathlib import Path

from forerun.errors import ForerunError
from forerun.run.commands import inspecting
from forerun.run.reports import Problem, Verification
from forerun.web.workers import Workers


class Verifier:
    def __init__(self, root: Path, workers: Workers) -> None:
        self._root, self._workers = root, workers
        self._task: asyncio.Task[None] | None = None
        self.result: Verification | Problem | None = None
        self.ended = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._task and not self._task.done())

    def start(self, workflow: str = "") -> None:
        if not self.is_busy:
            self.result = None
            self._task = asyncio.create_task(self._verify(workflow))

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    def dismiss(self) -> None:
        self.result = None

    async def _verify(self, workflow: str) -> None:
        try:
            self.result = await self._workers.ask(inspecting.verify, self._root, workflow)
        except ForerunError as error:
            self.result = Problem.of(error)
        self.ended = time.time()
