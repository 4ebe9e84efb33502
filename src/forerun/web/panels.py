"""Parts of a view that fill later, or keep up with something."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from nicegui import background_tasks, ui

from forerun.errors import ForerunError
from forerun.run.reports import Problem
from forerun.web import parts

T = TypeVar("T")


class Panel(ui.element):
    """Shows what the latest `load` builds. An earlier one that is still waiting is given up."""

    _task: asyncio.Task[None] | None = None

    def load(self, build: Callable[[], Awaitable[object]]) -> None:
        async def fill(place: ui.element) -> None:
            with parts.loading(place):
                await build()

        self._give_up()
        with self.clear():
            self._task = background_tasks.create(fill(parts.box("filling")))

    def _give_up(self) -> None:
        if self._task:
            self._task.cancel()

    def _handle_delete(self) -> None:
        self._give_up()
        super()._handle_delete()


async def follow(get: Callable[[], Awaitable[T]], show: Callable[[T], object], seconds: float = 1) -> None:
    """Calls `show` now, and whenever `get` gives something else, for as long as the view is open."""
    shown = await get()
    show(shown)

    async def look() -> None:
        nonlocal shown
        if (found := await get()) != shown and not timer.is_deleted:
            show(shown := found)

    timer = ui.timer(seconds, look, immediate=False)


async def live(get: Callable[[], Awaitable[T]], draw: Callable[[T], object], seconds: float = 1) -> None:
    """A part that is drawn anew with each change. An error stands in its place while that lasts."""
    place = parts.box("contents")

    async def attempt() -> T | Problem:
        try:
            return await get()
        except ForerunError as error:
            return Problem.of(error)

    def show(found: T | Problem) -> None:
        with place.clear():
            parts.problem(found) if isinstance(found, Problem) else draw(found)

    await follow(attempt, show, seconds)
