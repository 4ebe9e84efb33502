"""What all views of one server share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from forerun.schedule.scheduler import Scheduler
from forerun.web.workers import Workers


class Site:
    def __init__(self, root: Path, is_read_only: bool, scheduler: Scheduler) -> None:
        self.root, self.is_read_only, self.scheduler = root.absolute(), is_read_only, scheduler
        self.workers = Workers()
        self.ask = self.workers.ask

    @property
    def can_design(self) -> bool:
        return not self.is_read_only and not (self.root / "dbt_project.yml").exists()


class View(NamedTuple):
    path: str
    title: str
    icon: str
    build: Callable[[Site, Mapping[str, str]], Awaitable[None]]
    """Is given the query of the address. A `ForerunError` that it raises is shown in the view's place."""
