"""Unsaved changes to a project's files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from forerun.errors import Place, ProjectError
from forerun.project.config import FILE_NAME
from forerun.project.copies import code_files
from forerun.project.definition import STATE_FOLDER
from forerun.project.editing import files, settings
from forerun.project.editing.files import Change
from forerun.project.workflows import MAIN
from forerun.store.cache import make_folder


class Draft:
    """It remembers each file as it was read, which is how a save knows that another program has changed one."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.changes: dict[str, Change] = {}
        """By path from the root."""
        self._read: dict[str, bytes | None] = {}
        self.refresh()

    def refresh(self) -> None:
        """Takes up what other programs have done to the files that have no unsaved change."""
        self._read.clear()
        self._listed = {Path(path).as_posix() for path in code_files(self.root)}

    @property
    def paths(self) -> list[str]:
        """Of the code and the settings, as they would be once saved."""
        gone = {path for path, change in self.changes.items() if not isinstance(change.after, bytes)}
        return sorted((self._listed | self.changes.keys()) - gone)

    def _original(self, path: str) -> bytes | None:
        if path in self.changes:
            return self.changes[path].before
        if path not in self._read:
            self._read[path] = files.read(self.root, path)
        return self._read[path]

    def text(self, path: str) -> str:
        contents = self.changes[path].after if path in self.changes else self._original(path)
        return files.text_of(path, contents if isinstance(contents, bytes) else None)

    def _change(self, path: str, after: bytes | None) -> None:
        files.inside(self.root, path)
        self._read[path] = before = self._original(path)
        self.changes[path] = Change(before, after)
        if after == before:
            del self.changes[path]

    def write(self, path: str, text: str) -> None:
        self._change(path, files.like(path, self._original(path), text))

    def create(self, path: str, text: str) -> None:
        """Whatever has come to stand at `path` by the time of the save is refused."""
        self._read[path] = None
        self.write(path, text)

    def delete(self, path: str) -> None:
        self._change(path, None)

    def move(self, path: str, to: str) -> None:
        contents = files.like(path, self._original(path), self.text(path))
        files.inside(self.root, to)
        self.delete(path)
        self._read[to] = None
        self._change(to, contents)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        before = dict(self.changes)
        try:
            yield
        except BaseException:
            self.changes = before
            raise

    def undo(self, path: str) -> None:
        self.changes.pop(path, None)
        self.refresh()

    def setting(self, *keys: str) -> Any:
        return settings.get(self.text(FILE_NAME), *keys)

    def section(self, *keys: str) -> dict[str, Any]:
        return settings.section(self.text(FILE_NAME), *keys)

    def update(self, keys: Sequence[str], values: Mapping[str, Any]) -> None:
        """None removes a key. The table of a source or a step goes with its last key, unless it has comments."""
        if list(keys[:1]) == ["steps"] and len(keys) == 2 and isinstance(to := values.get("to"), str):
            self._refuse_outside(to)
        before = self.text(FILE_NAME)
        text = settings.update(before, keys, values)
        if len(keys) == 2 and keys[0] in ("sources", "steps") and settings.get(text, *keys) == {}:
            text = settings.without_bare(text, *keys)
        if text.strip() or self._original(FILE_NAME) is not None:
            if text != before:
                self.write(FILE_NAME, text)
        else:
            self.delete(FILE_NAME)

    def _refuse_outside(self, to: str) -> None:
        for workflow in self.section("workflows") or [MAIN]:
            try:
                files.inside(self.root, os.path.expanduser(to.replace("{workflow}", workflow)))
            except ProjectError as error:
                hint = "a run would write there: set that in forerun.toml, with another program"
                raise ProjectError(error.message, error.place, hint) from None

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        state = self.root / STATE_FOLDER
        try:
            make_folder(state)
            return tempfile.TemporaryDirectory(prefix="draft-", dir=state, ignore_cleanup_errors=True)
        except OSError as error:
            raise ProjectError(f"cannot write here: {error.strerror}", Place(STATE_FOLDER)) from None

    @property
    def scratch(self) -> Path:
        """A folder for uploads and trials, which goes with the draft."""
        return Path(self._scratch.name)

    def save(self) -> list[str]:
        """Gives the paths that it has written or removed."""
        files.write(self.root, self.changes)
        saved, self.changes = self.changes, {}
        for change in saved.values():
            if isinstance(change.after, Path):
                change.after.unlink(missing_ok=True)
        self._read |= {path: each.after for path, each in saved.items() if not isinstance(each.after, Path)}
        self._listed = {Path(path).as_posix() for path in code_files(self.root)}
        return sorted(saved)
