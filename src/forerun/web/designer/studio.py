"""What the parts of the designer share: the draft, what is selected, and what the latest trial found."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nicegui import background_tasks, ui

from forerun.errors import ForerunError
from forerun.project.editing.design import Design, Item
from forerun.run.commands.cataloguing import operators
from forerun.run.commands.drafts import Finding, Trial, Wants, try_out
from forerun.run.reports import Problem
from forerun.web.site import Site

_TYPING_SECONDS = 0.35


def tell(error: ForerunError) -> None:
    ui.notify(str(error), type="negative", multi_line=True, classes="told", timeout=8000, close_button="Close")


class Studio:
    def __init__(self, site: Site, design: Design) -> None:
        self.site, self.design, self.draft = site, design, design.draft
        self.items: dict[str, Item] = {}
        self.selected = ""
        self.finding = Finding()
        self.is_checking = True
        self.columns: dict[str, list[tuple[str, str]]] = {}
        """As last known: while the draft is broken, no trial finds any."""
        self.outputs: dict[str, list[str]] = {}
        self.on_change: Callable[[], None] = lambda: None
        """Called after an edit, and when a trial has ended."""
        self.show: Callable[[str], None] = lambda name: None
        """Selects a source or step, and builds its panel anew."""
        self.watchers: list[Callable[[], None]] = []
        """The parts of the panel that follow the trials."""
        self._trial: asyncio.Task[Any] | None = None
        self._operators: dict[str, dict[str, Any]] = {}

    async def operators(self) -> dict[str, dict[str, Any]]:
        """Their metadata trees, by lower-case name."""
        if not self._operators:
            found = await self.site.ask(operators, self.site.root)
            self._operators = {tree["name"].lower(): tree for tree in found.operators}
        return self._operators

    @property
    def at_fault(self) -> str:
        """The source or step in which the latest trial found its problem."""
        problem = self.finding.problem
        return self.design.name_at(self.items, problem.path, problem.line) if problem else ""

    def columns_of(self, *keys: str) -> list[str]:
        return list(dict.fromkeys(name for key in keys for name, _ in self.columns.get(key.lower(), ())))

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Around a change to the draft. One that is refused is told of."""
        try:
            yield
        except ForerunError as error:
            tell(error)
        else:
            self.changed()

    def changed(self) -> None:
        self.items, self.is_checking = self.design.items(), True
        self.on_change()
        self.look(_TYPING_SECONDS)

    def look(self, delay: float = 0) -> None:
        """Has the selected step checked, in place of any check that is under way."""

        async def later() -> None:
            await asyncio.sleep(delay)
            self.adopt(await self.attempt("columns"))

        self.stop()
        self._trial = background_tasks.create(later())

    def stop(self) -> None:
        if self._trial:
            self._trial.cancel()

    async def attempt(self, wants: Wants) -> Finding:
        try:
            name = self.selected if self.selected.lower() in self.items and wants != "everything" else ""
            return await self.site.ask(try_out, Trial.of(self.draft, name, wants))
        except ForerunError as error:
            return Finding(Problem.of(error))

    def adopt(self, finding: Finding) -> None:
        self.finding, self.is_checking = finding, False
        self.columns |= finding.columns
        if finding.coded is not None:
            self.outputs = finding.outputs
            if finding.coded != self.design.coded:
                self.design.coded = finding.coded
                self.items = self.design.items()
        self.on_change()
        for watcher in self.watchers:
            watcher()
