"""Noticing what arrives in the sources' files."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from forerun.errors import ForerunError
from forerun.project.sources import listing
from forerun.project.sources.listing import SourceFile
from forerun.schedule.outline import Outline
from forerun.store.cache import key_of
from forerun.store.journal import Journal

Files = dict[str, tuple[int, str]]
"""By path, the size and the version."""
_BYTES_PER_UNCOUNTED_ROW = 100


class Arrival(NamedTuple):
    source: str
    bytes: float
    rows: float


def _rows(path: str, start: int, size: int) -> float:
    """How many a file has from byte `start` on. A file that cannot be read yet has none."""
    try:
        if (format := listing.file_format(path)) == "parquet":
            from pyarrow.parquet import read_metadata

            return float(read_metadata(path).num_rows)
        if format not in ("csv", "tsv", "jsonl"):
            return (size - start) / _BYTES_PER_UNCOUNTED_ROW
        is_packed = path.lower().endswith(".gz")
        with gzip.open(path) if is_packed else open(path, "rb") as stream:
            stream.seek(0 if is_packed else start)
            has_header = format != "jsonl" and not start
            return max(0, sum(1 for line in stream if line.strip()) - has_header)
    except (OSError, ValueError, EOFError, zlib.error):
        return 0


def _new_parts(before: Files, files: Files) -> Iterator[tuple[str, int, int]]:
    """Each changed file, with its new bytes. A text file that grew is taken to have been appended to."""
    for path, (size, version) in files.items():
        had, was = before.get(path, (0, ""))
        if version != was:
            is_appended = had < size and listing.file_format(path) != "parquet"
            yield path, had if is_appended else 0, size


class Arrivals:
    def __init__(self, root: Path, journal: Journal) -> None:
        self._root, self._journal = root, journal
        self._known: dict[str, Files] = {}
        self._listed: dict[str, tuple[SourceFile, ...]] = {}
        self._unsaved: set[str] = set()

    def size(self, source: str) -> int:
        return sum(size for size, _ in self._known.get(source, {}).values())

    def _list(self, name: str, path: str, is_source: bool) -> tuple[SourceFile, ...]:
        try:
            return listing.list_files(self._root, name, path) if is_source else listing.match_files(self._root, path)
        except (ForerunError, OSError):  # a run will say what is wrong
            return ()

    def poll(self, outline: Outline, now: float) -> Iterator[Arrival]:
        """What is there when a source is first seen is no arrival, for the forecast."""
        counting = [each for each in outline.workflows if each.timing.threshold and each.timing.threshold.rows]
        for name, (path, is_source) in outline.paths.items():
            if (listed := self._list(name, path, is_source)) == self._listed.get(name):
                continue
            before = self._known[name] if name in self._known else self._journal.note(f"files {name}", Files)
            files = {file.path: (file.size, key_of(file)) for file in listed}
            self._listed[name], self._known[name] = listed, files
            if files == before:
                continue
            self._unsaved.add(name)
            parts = list(_new_parts(before or {}, files))
            size = sum(end - start for _, start, end in parts)
            if before is not None:
                self._journal.add_arrival(now, name, size)
            is_counted = any(name in workflow.sources for workflow in counting)
            yield Arrival(name, size, sum(_rows(*part) for part in parts) if is_counted else 0)

    def save(self) -> None:
        """Once what arrived is noted as pending: killed in between, the scheduler counts it twice and misses none."""
        for name in self._unsaved:
            self._journal.set_note(f"files {name}", self._known[name])
        self._unsaved.clear()
