"""A project's Python code for one command. While nothing that it depends on has changed, it is not imported."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from forerun.project.python.described import Described, Description
from forerun.project.python.modules import Modules
from forerun.project.python.watching import Reads, Watcher, version_of
from forerun.store.cache import CacheFile, key_of
from forerun.store.ledger import file_version

if TYPE_CHECKING:
    from forerun.project.python.parcels import Parcel


class _Seen(msgspec.Struct):
    epoch: str
    """New when this record is, as nothing is then known of what the stored outputs have read."""
    reads: Reads = {}
    changes: dict[str, int] = {}
    """How often what each function had read was found changed."""


class Setting:
    """Runs the project's code in this process, or once pickled, in a worker."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.root, self.files = root, files
        self.modules = Modules(root, files)
        self.watcher = Watcher(root, self.modules.loaded)
        self._functions: dict[str, Any] | None = None
        """While it is open, those that the calling script had declared."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Setting, (self.root, self.files)

    def open(self) -> None:
        if self._functions is None:
            from forerun.api.functions import declared

            self._functions = dict(declared)
            self.modules.open()
            self.watcher.start()

    def enter(self) -> None:
        os.chdir(self.root)
        self.open()

    def drain(self) -> Reads:
        return self.watcher.reads

    def absorb(self, drained: Reads) -> None:
        for reader, reads in drained.items():
            known = self.watcher.reads.setdefault(reader, {})
            known.update({thing: version for thing, version in reads.items() if thing not in known})

    def pack(self, code: object) -> Parcel:
        """For a worker on another machine."""
        from forerun.project.python.parcels import Parcel

        return Parcel(code, self.modules, self.files)

    def differs(self, thing: str, version: str) -> bool:
        """Whether what such a worker has read is something else here."""
        return version_of(thing) != version

    def close(self) -> None:
        self.watcher.stop()
        self.modules.close()
        if self._functions is not None:
            from forerun.api.functions import declared

            declared.clear()
            declared.update(self._functions)
            self._functions = None


class Code:
    """`operators` are those that forerun.toml names."""

    def __init__(self, root: Path, state: Path, files: Sequence[str], operators: Collection[str]) -> None:
        self.setting = Setting(root, files)
        self._seen_file, self._nonce = CacheFile(state, "python-reads", _Seen), os.urandom(8).hex()
        wanted, cache = sorted({name.lower() for name in operators}), CacheFile(state, "python", Description)
        question = key_of(str(root), files, wanted)
        known = cache.read()
        if not (known and known.question == question and _is_current(known) and len(known.chosen) == len(wanted)):
            from forerun.project.python.discovery import describe

            self.setting.open()
            try:
                known = describe(self.setting.modules, self.setting.watcher, files, wanted, question)
            except BaseException:
                self.setting.close()
                raise
            cache.write(known)
        self.found, self.chosen = known.found, known.chosen
        self.files = list(known.files)
        """The full paths of the modules that the code depends on, those of packages too."""
        self._units = {unit for each in self.found for unit in each.units}

    @cached_property
    def _seen(self) -> _Seen:
        seen = self._seen_file.read() or _Seen(self._nonce)
        for reader, reads in list(seen.reads.items()):
            if any(version_of(thing) != version for thing, version in reads.items()):
                seen.changes[reader] = seen.changes.get(reader, 0) + 1
                del seen.reads[reader]
        return seen

    def _is_part(self, reader: str, code: Described) -> bool:
        """A method, or a function that a decorator hides, goes with its file."""
        if reader == code.reader or reader in code.units:
            return True
        return reader not in self._units and any(unit.startswith(f"{reader.partition(':')[0]}:") for unit in code.units)

    def read_by(self, code: Described) -> set[str]:
        """What it is on record as having read, without the files that it also writes."""
        found = {thing for reader, reads in self._seen.reads.items() if self._is_part(reader, code) for thing in reads}
        return {thing for thing in found if f"own {thing.partition(' ')[2]}" not in found}

    def versions(self, code: Described) -> dict[str, str]:
        """Of all that it depends on, under the words that `status` uses."""
        changes = [each for each in sorted(self._seen.changes.items()) if self._is_part(each[0], code)]
        parts = {
            f"the code of {code.name}": code.digest,
            f"something that {code.name} reads": key_of(self._seen.epoch, changes),
        }
        return parts | ({"the date": date.today().isoformat()} if code.clock == "date" else {})

    def version(self, code: Described, always: bool) -> str:
        """What runs every time has another one in each run."""
        return key_of(self.versions(code), self._nonce if always or code.volatility else "")

    def load(self, code: Described) -> Any:
        """The operator, or the function's signature."""
        from forerun.project.python.discovery import definition_in, imported

        self.setting.open()
        self.setting.watcher.suspect(code.reader, code.literals)
        return definition_in(getattr(imported(self.setting.modules, code.module), code.attribute))

    def remember(self) -> None:
        """Called before outputs are committed, so that none is stored without the record of what it read."""
        for reader, reads in self.setting.watcher.all_reads().items():
            self._seen.reads[reader] = reads | self._seen.reads.get(reader, {})
        self._seen_file.write(self._seen)


def _is_current(known: Description) -> bool:
    return all(file_version(path) == version for path, version in known.files.items()) and all(
        version_of(thing) == version for thing, version in known.reads.items()
    )
