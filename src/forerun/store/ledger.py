"""The record of what the warehouse holds and what it was made from."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec

from forerun.store.cache import CacheFile, key_of

FORMAT = 1


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a step's rows follow from. Its id is the hash of this."""

    parts: dict[str, str]
    """A version for each thing, under the words that `status` uses for it."""
    inputs: dict[str, str] = {}
    """The id of the recipe of each step that it reads."""


class Export(msgspec.Struct, frozen=True):
    path: str
    version: str
    """Empty from the commit of its table until the file is in place."""


class Published(msgspec.Struct, frozen=True, omit_defaults=True):
    workflow: str
    name: str
    recipe: str
    rows: int
    checksum: str
    clock: str
    """The time that the run's steps saw."""
    export: Export | None = None
    damage: str = ""
    """What another program has done to the table."""


class Ledger(msgspec.Struct):
    outputs: list[Published] = []
    recipes: dict[str, Recipe] = {}
    files: list[str] = []
    """Every file that `to` has written, also for outputs that have since gone elsewhere: these may be replaced."""

    def by_key(self) -> dict[tuple[str, str], Published]:
        return {(output.workflow.lower(), output.name.lower()): output for output in self.outputs}

    def names(self) -> dict[str, set[str]]:
        """The lower-case names of the outputs of each workflow."""
        found: dict[str, set[str]] = {}
        for workflow, name in self.by_key():
            found.setdefault(workflow, set()).add(name)
        return found

    def with_outputs(self, outputs: list[Published], recipes: dict[str, Recipe]) -> Ledger:
        """With `outputs` in place of any of their names."""
        return self.updated(list((self.by_key() | Ledger(outputs).by_key()).values()), recipes)

    def updated(self, outputs: list[Published], recipes: dict[str, Recipe]) -> Ledger:
        """With `outputs` as its only ones, and just the recipes that those reach."""
        known, kept = self.recipes | recipes, {}
        stack = [output.recipe for output in outputs]
        while stack:
            if (id := stack.pop()) not in kept:
                kept[id] = known[id]
                stack.extend(known[id].inputs.values())
        files = {*self.files, *(output.export.path for output in outputs if output.export)}
        return Ledger(outputs, kept, sorted(files))


def file_version(path: str | Path) -> str:
    """Empty for a missing file."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ino}:{status.st_ctime_ns}"


class _Copy(msgspec.Struct):
    version: str
    ledger: Ledger


class LedgerCopy:
    """The ledger as forerun last left it. While the warehouse's file is untouched, nobody has to open that."""

    def __init__(self, state: Path, warehouse: Path) -> None:
        self._file = CacheFile(state, f"ledger-{key_of(str(warehouse))[:8]}", _Copy)
        self._warehouse = warehouse

    def _version(self) -> str:
        return f"{file_version(self._warehouse)} {file_version(f'{self._warehouse}.wal')}"

    def current(self) -> Ledger | None:
        if not self._warehouse.exists():
            return Ledger()
        copy = self._file.read()
        return copy.ledger if copy and copy.version == self._version() else None

    def latest(self) -> Ledger | None:
        """The last one noted, even if the warehouse has changed since."""
        return copy.ledger if (copy := self._file.read()) else None

    def note(self, ledger: Ledger) -> None:
        self._file.write(_Copy(self._version(), ledger))
