"""Following edits to the project, and falling back on its last good version."""

from __future__ import annotations

from pathlib import Path

from forerun.errors import ProjectError, RunError
from forerun.project.dbt import is_dbt_project
from forerun.schedule.alerts import Announcer
from forerun.schedule.jobs import Job, Perform
from forerun.schedule.outline import Outline, signature_of, sweep_copies
from forerun.store.journal import Journal

_RESURVEY_SECONDS = 60
"""A broken project is checked again this often, as what mends it may be data or a file that is not watched."""
_SURVEY_TIMEOUT = 300


class Reloader:
    def __init__(self, root: Path, journal: Journal, perform: Perform, announcer: Announcer) -> None:
        self._root, self._journal, self._perform, self._announcer = root, journal, perform, announcer
        self.outline = journal.note("outline", Outline)
        """Of the last version that passed `check`."""
        self._refused, self._refused_at = journal.note("broken", tuple[str, float]) or ("", 0.0)
        self._invalid: tuple[str, float, str] | None = None
        """While no version has passed: the latest one's signature, when it was tried, and its error."""

    @property
    def is_broken(self) -> bool:
        return bool(self._refused)

    def current(self, now: float) -> Outline:
        """The same object until an edit passes `check`. Raises where no version ever has."""
        known = self.outline if self.outline and Path(self.outline.copy).is_dir() else None
        signature = signature_of(self._root, known.modules if known else ())
        if known:
            self._announcer.hook = known.hook
            if signature == known.signature:
                if self.is_broken:
                    self._announcer.tell("", "reloaded", "the edit that broke the project is undone")
                    self._refuse("", 0)
                return known
            if signature == self._refused and now - self._refused_at < _RESURVEY_SECONDS:
                return known
        elif self._invalid and signature == self._invalid[0] and now - self._invalid[1] < _RESURVEY_SECONDS:
            raise ProjectError(self._invalid[2])
        outcome = self._perform(Job("survey", str(self._root), timeout=_SURVEY_TIMEOUT), lambda: None)
        if outcome.outline:
            self._adopt(outcome.outline)
            if known:
                self._announcer.tell("", "reloaded", "the project was edited, and is loaded again")
            return outcome.outline
        problem = outcome.problem
        assert problem
        if not known:
            if problem.exit_status != ProjectError.exit_status:
                raise RunError(problem.text)
            self._invalid = signature, now, problem.text
            raise ProjectError(problem.text)
        if signature != self._refused:
            fallback = ", so its last good version runs" * (not is_dbt_project(self._root))  # dbt reads the files
            message = f"an edit broke the project{fallback}: {problem.text}"
            self._announcer.tell("", "broken", message)
        self._refuse(signature, now)
        return known

    def _adopt(self, outline: Outline) -> None:
        self._journal.set_note("outline", outline)
        sweep_copies(outline)
        self._refuse("", 0)
        self.outline, self._announcer.hook = outline, outline.hook

    def _refuse(self, signature: str, now: float) -> None:
        self._journal.set_note("broken", (signature, now))
        self._refused, self._refused_at = signature, now
