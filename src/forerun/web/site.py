"""What all views of one server share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, tzinfo
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from forerun.errors import ForerunError
from forerun.project.config import Config
from forerun.project.dbt import is_dbt_project
from forerun.project.definition import STATE_FOLDER
from forerun.schedule.requests import Requests
from forerun.schedule.scheduler import Scheduler
from forerun.store.history import History
from forerun.store.journal import Journal
from forerun.web.verification import Verifier
from forerun.web.watch import Watch
from forerun.web.workers import Workers


class Site:
    def __init__(self, root: Path, is_read_only: bool, scheduler: Scheduler) -> None:
        self.root, self.is_read_only, self.scheduler = root.absolute(), is_read_only, scheduler
        self.workers = Workers()
        self.ask = self.workers.ask
        self.state = self.root / STATE_FOLDER
        self.history, self.journal = History(self.state), Journal(self.state)
        self.watch = Watch(self.root, self.workers)
        self.requests, self.verifier = Requests(self.root), Verifier(self.root, self.workers)

    @property
    def is_idle(self) -> bool:
        return not (self.requests.is_busy or self.verifier.is_busy)

    @property
    def zone(self) -> tzinfo:
        """The project's, or UTC while its settings cannot be read."""
        with suppress(ForerunError, KeyError, ValueError, OSError):
            return ZoneInfo(Config(self.root).settings.timezone)
        return UTC

    @property
    def can_design(self) -> bool:
        return not self.is_read_only and not is_dbt_project(self.root)


class View(NamedTuple):
    path: str
    title: str
    icon: str
    build: Callable[[Site, Mapping[str, str]], Awaitable[None]]
    """Is given the query of the address. A `ForerunError` that it raises is shown in the view's place."""
