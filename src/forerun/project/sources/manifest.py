"""What is known of a source's files, kept beside their copies so that an unchanged file is never opened again."""

from __future__ import annotations

import hashlib
import os
import re
import uuid
from pathlib import Path

import msgspec

from forerun.project.sources.listing import SourceFile
from forerun.project.sources.readings import Reading

FORMAT_VERSION = 4  # goes up whenever a file would be read, or its copy written, differently
FILE_NAME = "manifest.json"


class Column(msgspec.Struct, frozen=True, array_like=True):
    """A column of one file: either of a type that the file gives it, or text of some kinds."""

    name: str
    type: str = ""
    kinds: int = 0
    named: bool = True


class Shape(msgspec.Struct, frozen=True, array_like=True):
    """All that decides how a file is read. Most files of a source share one."""

    columns: tuple[Column, ...]
    commas_expected: bool = False
    readings: tuple[Reading | None, ...] = ()  # how each text column of the copy was read
    hides_nan: bool = False  # Parquet whose footer may not tell whether a column holds NaN


class Entry(msgspec.Struct, array_like=True):
    """One file."""

    file: SourceFile
    shape: int  # its position among the manifest's shapes
    rows: int = 0
    copy: str = ""  # a file name; empty for Parquet and for a file with no rows
    keys: dict[str, str | None] = {}  # from key=value folders


class Access(msgspec.Struct, frozen=True, array_like=True):
    """How to read Parquet of one shape. DuckDB casts a scan's files to the types of the first, so these must agree."""

    types: tuple[str, ...] = ()
    values: tuple[str | None, ...] = ()  # SQL for each column of the source; None where the file has none


class Manifest(msgspec.Struct):
    """One source, as last loaded."""

    settings: str = ""
    columns: tuple[tuple[str, str], ...] = ()
    shapes: list[Shape] = []
    accesses: list[Access] = []  # one for each shape
    entries: list[Entry] = []


def digest(*facts: object) -> str:
    """A short name for `facts`."""
    return hashlib.sha256(msgspec.msgpack.encode((FORMAT_VERSION, facts))).hexdigest()[:24]


def folder_of(cache: Path, source: str) -> Path:
    """Where a source's copies are kept."""
    suffix = hashlib.sha256(ascii(source).encode()).hexdigest()[:8]
    return Path(os.path.abspath(cache)) / f"{re.sub('[^A-Za-z0-9_-]', '_', source)[:40]}-{suffix}"


def read(folder: Path, settings: str) -> Manifest:
    """What is known under these `settings`, less the files whose copy has gone."""
    try:
        manifest = msgspec.json.decode((folder / FILE_NAME).read_bytes(), type=Manifest)
        present = {"", *os.listdir(folder)}
    except (OSError, msgspec.DecodeError):
        return Manifest(settings)
    if manifest.settings != settings:
        return Manifest(settings)
    kept = [entry for entry in manifest.entries if entry.copy in present]
    if len(kept) < len(manifest.entries):
        manifest.entries, manifest.columns = kept, ()
    return manifest


def write(folder: Path, scratch: Path, manifest: Manifest) -> None:
    """Replace the manifest in one step."""
    aside = scratch / uuid.uuid4().hex
    aside.write_bytes(msgspec.json.encode(manifest))
    aside.replace(folder / FILE_NAME)
