"""A text file or workbook, opened: its column names, and SQL for its values as text."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb

from forerun.errors import Place, ProjectError
from forerun.project.sources.listing import shown
from forerun.project.sources.spec import SourceSpec
from forerun.sql import quoting
from forerun.sql.diagnostics import Complaint


@dataclass(frozen=True)
class Job:
    """What every stage of loading one source needs."""

    connection: duckdb.DuckDBPyConnection
    root: Path
    name: str
    spec: SourceSpec
    declared: dict[str, str]  # checked types, by column name in lower case
    scratch: Path

    def place(self, path: str, line: int = 0, excerpt: str = "") -> Place:
        """A line of one of the source's files."""
        return Place(shown(self.root, path), line, 0, excerpt.rstrip("\r\n"))

    def setting(self, option: str) -> str:
        """The hint to set `option`."""
        return f"set {option} under [sources.{self.name}] in forerun.toml"


class RawColumn(NamedTuple):
    """A column of an opened file."""

    name: str
    type: str = ""  # where the file's format gives it one that is not to be inferred from text
    quoted: bool = False  # a JSON string, which is no number however it is spelled
    named: bool = True


class Scan(NamedTuple):
    """A table function whose columns are c0, c1 and so on. Files with equal scans are read together."""

    function: str
    options: str
    columns: tuple[RawColumn, ...]
    values: tuple[str, ...]
    where: str = "true"
    trim: bool = False

    def over(self, paths: Sequence[str]) -> str:
        """A subquery for the rows of `paths`, with the position of each row's file as `file`."""
        values = ", ".join(f"{value} AS v{index}" for index, value in enumerate(self.values))
        names = ", ".join(f"c{index}" for index in range(len(self.values)))
        reader = f"{self.function}({file_list(paths)}, hive_partitioning = false{self.options}) AS raw({names})"
        return f"(SELECT raw.file_index AS file, {values} FROM {reader} WHERE {self.where})"


@dataclass(frozen=True)
class Raw:
    """An opened file."""

    path: str  # the file itself, or a copy that DuckDB can read
    scan: Scan
    locate: Callable[[int, str], Place]  # where a column, by position, first has a value
    explain: Callable[[duckdb.Error], Raw | ProjectError]  # after a failed read: a way to retry, or why not
    commas_expected: bool = False  # whether 1,5 is taken for a number, and 1.234 therefore in doubt


def parquet_reader(paths: Sequence[str]) -> str:
    """Most writers leave NaN out of a column's bounds, so a filter that trusted those would lose or gain rows."""
    return f"read_parquet({file_list(paths)}, hive_partitioning = false, can_have_nan = true)"


def file_list(paths: Sequence[str]) -> str:
    """`paths` as SQL that names exactly those files: DuckDB takes every path for a glob."""
    return "[" + ", ".join(quoting.string(re.sub(r"[\[*?]", r"[\g<0>]", path)) for path in paths) + "]"


def compression(path: str) -> str:
    """The reader's option for `path`. DuckDB itself would overlook .GZ."""
    return "compression = 'gzip'" if _is_packed(path) else "compression = 'uncompressed'"


def reason(error: Exception) -> str:
    """The first line of a library's error, without the name of its class."""
    return re.sub(r"^[A-Za-z ]+ Error: ", "", Complaint.of(error).message)


@contextmanager
def open_bytes(job: Job, path: str) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """The unpacked contents of `path`."""
    try:
        stream = gzip.GzipFile(path) if _is_packed(path) else open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise ProjectError(f"cannot read this file: {error.strerror}", job.place(path)) from None
    try:
        with stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ProjectError(f"this file is damaged: {error}", job.place(path), "copy or export it again") from None


@contextmanager
def open_text(job: Job, path: str) -> Iterator[io.TextIOWrapper]:
    """The text of `path`, with every kind of line end as \\n."""
    try:
        with open_bytes(job, path) as stream:
            yield io.TextIOWrapper(stream, "utf-8-sig" if is_utf8(job.spec) else job.spec.encoding)
    except UnicodeError:
        raise wrong_encoding(job, path) from None


def wrong_encoding(job: Job, path: str, line: int = 0) -> ProjectError:
    """The error for bytes that are not text in the source's encoding."""
    hint = "save it as UTF-8, or " + job.setting('its encoding, such as encoding = "cp1252" or "utf-16",')
    return ProjectError(f"this file is not {job.spec.encoding} text", job.place(path, line), hint)


def is_utf8(spec: SourceSpec) -> bool:
    """Whether DuckDB can read the source's bytes as they are."""
    return re.sub("[-_]", "", spec.encoding.lower()) in ("utf8", "utf8sig")


def _is_packed(path: str) -> bool:
    return path.lower().endswith(".gz")
