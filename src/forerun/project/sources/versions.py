"""The versions of a source that stored results were made from, and the rows of its files that have since gone."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from forerun.project.sources import manifest
from forerun.project.sources.data import Part, SourceData
from forerun.store.cache import CacheFile

PREFIX = "version-"


class Difference(NamedTuple):
    kept: list[Part]
    added: list[Part]
    removed: list[Part]
    """Each is read from a copy."""


def version_of(data: SourceData) -> str:
    return manifest.digest(data.columns, data.parts)


class Versions:
    """They are caches: where one is lost, what depends on it is recomputed."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._folder_of = cache(partial(manifest.folder_of, state / "sources"))

    def _file(self, version: str) -> CacheFile[SourceData]:
        return CacheFile(self._state, PREFIX + version, SourceData)

    def _copy_of(self, source: str, part: Part) -> str:
        """A text file is read from a copy anyway."""
        if part.parquet != part.file.path:
            return part.parquet
        return f"{self._folder_of(source)}{os.sep}{manifest.digest(part.file)}.parquet"

    def remember(self, data: SourceData, version: str, most_bytes: int) -> None:
        """Copies the Parquet files of a source of up to `most_bytes`, so that their rows outlast them."""
        self._file(version).write(data)
        if sum(part.file.size for part in data.parts) <= most_bytes:
            for part in data.parts:
                if part.rows and not os.path.exists(copy := self._copy_of(data.name, part)):
                    with suppress(OSError):
                        os.replace(shutil.copyfile(part.parquet, f"{copy}.tmp"), copy)

    def difference(self, version: str, data: SourceData) -> Difference | str:
        """From that version to `data`, or why that is not known."""
        if (old := self._file(version).read()) is None:
            return f"the earlier files of source {data.name} are no longer known"
        if old.columns != data.columns:
            return f"the columns of source {data.name} changed"
        before, now = set(old.parts), set(data.parts)
        removed = [replace(p, parquet=self._copy_of(old.name, p)) for p in old.parts if p.rows and p not in now]
        if not all(os.path.exists(part.parquet) for part in removed):
            return f"a Parquet file of source {data.name} was replaced or removed, and its rows are no longer known"
        filled = [part for part in data.parts if part.rows]
        return Difference([p for p in filled if p in before], [p for p in filled if p not in before], removed)

    def sweep(self, used: Collection[str]) -> set[str]:
        """Forgets all but the versions `used`, and gives the names of the copies that those need."""
        with suppress(OSError):
            for path in (self._state / "cache").glob(f"{PREFIX}*"):
                if path.name.removeprefix(PREFIX) not in used:
                    path.unlink()
        known = filter(None, (self._file(version).read() for version in used))
        return {os.path.basename(self._copy_of(data.name, part)) for data in known for part in data.parts}
