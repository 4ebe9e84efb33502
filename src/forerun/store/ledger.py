"""The record of what the warehouse holds and what it was made from."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import msgspec

from forerun.errors import RunError
from forerun.store.cache import CacheFile, key_of

FORMAT = 1
STATES = "_forerun"
"""The schema of the ledger and the states."""
GONE = "its table is gone"
FAILING, KEPT, LATEST, PREVIOUS, TESTS, UNCHECKED = ROLES = (
    "failing.",
    "kept.",
    "latest.",
    "previous.",
    "tests.",
    "unchecked.",
)
"""What the names of the steps that forerun adds start with."""
EARLY = "_forerun early "
"""Before a workflow's name, the owner of what its early runs have built."""


def own_name(step: str) -> str:
    """The name that the user knows a step by, where it is only a stage of theirs."""
    return step.removeprefix(UNCHECKED).removeprefix(KEPT)


def is_hidden(workflow: str, name: str) -> bool:
    return workflow.startswith(EARLY) or name.lower().startswith(ROLES)


def place_of(workflow: str, name: str) -> tuple[str, str]:
    """The schema and the name of a table. A workflow's own schema holds only its published outputs."""
    return (STATES, f"{workflow}.{name}") if is_hidden(workflow, name) else (workflow, name)


class DeltaFailed(RunError):
    """A delta could not be computed or applied, so nothing was published. Recomputing may still succeed."""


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


class Elsewhere(msgspec.Struct, frozen=True, omit_defaults=True):
    """A table on another engine."""

    engine: str
    table: str
    version: str = ""
    """Empty from the commit until the table is in place."""
    columns: tuple[tuple[str, str], ...] = ()
    """Given where the rows are only there, and the warehouse has no table for them."""

    def __str__(self) -> str:
        return f"{self.table} on {self.engine}"


class Checksum(NamedTuple):
    """Rows can be added to it and taken from it."""

    rows: int
    hashes: str
    """The sum of the rows' hashes."""
    columns: str


class Basis(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a table's rows were computed from, so that a later run can find their delta."""

    plan: str
    sources: dict[str, str]
    """The version of each source that its definition reads."""
    generations: list[str]
    """Those of the states and outputs that its definition reads."""
    states: list[str]
    """The names of all the states below it."""
    rows: int = 0
    """How many rows its sources had when its states were chosen."""
    recipe: str = ""


class Seen(NamedTuple):
    """Two versions of what a history is fed by. The second is quick to tell, and while it holds, so does the first."""

    rows: str
    files: str = ""


class Turn(msgspec.Struct, frozen=True):
    """A generation of a step's history."""

    number: int
    since: str
    arrivals: dict[str, Seen]
    """The version of each thing whose change begins another."""


class Published(msgspec.Struct, frozen=True, omit_defaults=True):
    """An output, or with the workflow `STATES`, a state."""

    workflow: str
    name: str
    recipe: str
    checksum: Checksum
    clock: str
    """The time that the run's steps saw."""
    export: Export | None = None
    """For a state, the file that holds it in place of a table."""
    damage: str = ""
    """What another program has done to the table."""
    basis: Basis | None = None
    generation: str = ""
    """New whenever its rows may be."""
    deleted: int = 0
    """How many rows have been deleted from its table since that was written."""
    idle: int = 0
    """How many runs in a row have found nothing to change in it."""
    label: str = ""
    strategy: str = ""
    why: str = ""
    row_bytes: int = 0
    """These four describe a state to people."""
    elsewhere: Elsewhere | None = None
    turn: Turn | None = None
    counts: list[int] = []
    """For failing rows, how many fail each check."""
    alias: tuple[str, str] | None = None
    """The schema and the name of its table, where the project chooses them."""

    @property
    def place(self) -> tuple[str, str]:
        return self.alias or place_of(self.workflow, self.name)

    @property
    def away(self) -> Elsewhere | None:
        """Its table, where that is not in the warehouse."""
        return self.elsewhere if self.elsewhere and self.elsewhere.columns else None

    @property
    def rows(self) -> int:
        return self.checksum.rows


class Ledger(msgspec.Struct):
    outputs: list[Published] = []
    recipes: dict[str, Recipe] = {}
    files: list[str] = []
    """Every file that `to` has written, also for outputs that have since gone elsewhere: these may be replaced."""
    states: list[Published] = []
    periods: dict[str, dict[str, float]] = {}
    """By workflow and output, the start of the latest period that the scheduler has published, in Unix time."""

    def by_key(self) -> dict[tuple[str, str], Published]:
        return {(output.workflow.lower(), output.name.lower()): output for output in self.outputs}

    def owned_by(self, owner: str) -> dict[str, Published]:
        """By key."""
        return {output.name.lower(): output for output in self.outputs if output.workflow.lower() == owner.lower()}

    def names(self) -> dict[str, set[str]]:
        """The lower-case names of the outputs of each workflow."""
        found: dict[str, set[str]] = {}
        for workflow, name in self.by_key():
            found.setdefault(workflow, set()).add(name)
        return found

    def with_outputs(
        self, records: list[Published], recipes: dict[str, Recipe], gone: Collection[Published] = ()
    ) -> Ledger:
        """With the outputs and states `records` in place of any of their names, and without the outputs `gone`."""
        states = {state.name: state for state in (*self.states, *records) if state.workflow == STATES}
        outputs = {key: each for key, each in self.by_key().items() if each not in gone} | Ledger(
            [record for record in records if record.workflow != STATES]
        ).by_key()
        return msgspec.structs.replace(self, states=list(states.values())).updated(list(outputs.values()), recipes)

    def checked(self, checksum: Callable[[Published], Checksum | None]) -> Ledger:
        """With the damage that the checksum of each table shows. There is none for a table that is gone."""

        def checked(each: Published) -> Published:
            if each.away or (each.workflow == STATES and each.export):
                return each
            found = checksum(each)
            damage = "its table was changed by another program" * (found != each.checksum) if found else GONE
            return each if damage == each.damage else msgspec.structs.replace(each, damage=damage)

        outputs, states = list(map(checked, self.outputs)), list(map(checked, self.states))
        return msgspec.structs.replace(self, outputs=outputs, states=states)

    def versions(self) -> set[str]:
        """The versions of sources that anything stored was made from."""
        return {v for each in (*self.outputs, *self.states) if each.basis for v in each.basis.sources.values()}

    def updated(self, outputs: list[Published], recipes: dict[str, Recipe]) -> Ledger:
        """With `outputs` as its only ones, and just the recipes and states that those reach."""
        known, kept = self.recipes | recipes, {}
        stack = [output.recipe for output in outputs]
        while stack:
            if (id := stack.pop()) not in kept:
                kept[id] = known[id]
                stack.extend(known[id].inputs.values())
        files = {*self.files, *(output.export.path for output in outputs if output.export)}
        needed = {name for output in outputs if output.basis for name in output.basis.states}
        return Ledger(
            outputs, kept, sorted(files), [state for state in self.states if state.name in needed], self.periods
        )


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
