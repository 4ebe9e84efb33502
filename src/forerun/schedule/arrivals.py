"""Noticing what arrives in the sources' files."""

from __future__ import annotations

import gzip
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from forerun.errors import ForerunError
from forerun.project.sources import listing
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
            return max(0, sum(1 for line in stream if line.strip()) - (format != "jsonl" and not start))
    except (OSError, ValueError, EOFError):
        return 0


class Arrivals:
    def __init__(self, root: Path, journal: Journal) -> None:
        self._root, self._journal = root, journal
        self._known: dict[str, Files | None] = {}
        self._unsaved: set[str] = set()

    def size(self, source: str) -> int:
        return sum(size for size, _ in (self._known.get(source) or {}).values())

    def poll(self, outline: Outline, now: float) -> Iterator[Arrival]:
        """What is there when a source is first seen is no arrival, for the forecast."""
        counted = {s for w in outline.workflows if w.timing.threshold and w.timing.threshold.rows for s in w.sources}
        for name, (path, is_source) in outline.paths.items():
            try:
                found = (
                    listing.list_files(self._root, name, path) if is_source else listing.match_files(self._root, path)
                )
            except (ForerunError, OSError):  # a run will say what is wrong
                found = ()
            files = {file.path: (file.size, key_of(file)) for file in found}
            if name not in self._known:
                self._known[name] = self._journal.note(f"files {name}", Files)
            if files == (before := self._known[name]):
                continue
            self._known[name] = files
            self._unsaved.add(name)
            sizes = {p: (before or {}).get(p, (0, ""))[0] for p in files if files[p] != (before or {}).get(p)}
            starts = {
                p: had if had < files[p][0] and os.path.splitext(p)[1] != ".parquet" else 0 for p, had in sizes.items()
            }
            size = sum(files[p][0] - start for p, start in starts.items())
            if before is not None:
                self._journal.add_arrival(now, name, size)
            yield Arrival(
                name, size, sum(_rows(p, start, files[p][0]) for p, start in starts.items()) if name in counted else 0
            )

    def save(self) -> None:
        """Once what arrived is noted as pending: killed in between, the scheduler counts it twice and misses none."""
        while self._unsaved:
            self._journal.set_note(f"files {(name := self._unsaved.pop())}", self._known[name])
