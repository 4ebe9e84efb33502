"""Passes over text files and workbooks: one to learn what their columns hold, one to write them as Parquet."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import duckdb

from forerun.errors import ProjectError
from forerun.plan.names import folded
from forerun.project.sources import kinds, readings, widening
from forerun.project.sources.delimited import open_delimited
from forerun.project.sources.kinds import Kind
from forerun.project.sources.listing import SourceFile, file_format
from forerun.project.sources.manifest import Column, Shape
from forerun.project.sources.raw import Job, Raw, RawColumn, Scan
from forerun.project.sources.readings import Reading
from forerun.project.sources.records import open_records
from forerun.sql import quoting

# Smaller files are surveyed whole and written many to a statement; larger ones are guessed at and written alone.
_LARGE_BYTES = 1 << 20
_GUESS_ROWS = 4096
_UNDIVIDED_BYTES = 16 << 20
_STATEMENT_BYTES = 512 << 20  # room for the buffers of the JSON reader, which cannot spill
_BATCH_BYTES = 64 << 20
_BATCH_FILES = 500
_MOST_OPTIMIZED_COLUMNS = 300
_SPACES = " \N{NO-BREAK SPACE}"
_REFUSED = "forerun refused a value"
_BAD_INPUT = (duckdb.InvalidInputException, duckdb.ConversionException)


@dataclass
class Draft:
    """A file while its source is being loaded."""

    file: SourceFile
    shape: Shape = field(default=Shape(()))
    rows: int = 0
    copy: str = ""
    guessed: bool = False  # only the first rows are behind `shape`
    raw: Raw | None = None

    def opened(self, job: Job) -> Raw:
        """The file, opened on first use."""
        if self.raw is None:
            match file_format(self.file.path):
                case "xlsx":
                    from forerun.project.sources.workbook import open_workbook

                    self.raw = open_workbook(job, self.file.path)
                case "json" | "jsonl":
                    self.raw = open_records(job, self.file.path)
                case _:
                    self.raw = open_delimited(job, self.file.path)
        return self.raw


def survey(job: Job, drafts: Sequence[Draft]) -> None:
    """Find the shape of each file. A large one that starts plainly is taken on trust, and checked as it is written."""

    def look(job: Job, batch: Sequence[Draft]) -> None:
        if batch[0].file.size <= _LARGE_BYTES:
            _attempt(job, batch, lambda batch: _survey(job, batch))
            return
        _attempt(job, batch, lambda batch: _survey(job, batch, _GUESS_ROWS))
        batch[0].guessed = batch[0].rows == _GUESS_ROWS
        if batch[0].guessed and None in _shortcuts(job, batch[0].shape):
            complete_survey(job, batch[0])

    list(_each(job, [[draft] for draft in drafts], lambda job, batch: batch[0].opened(job)))
    list(_each(job, _batches(job, [draft for draft in drafts if draft.opened(job).scan.columns]), look))


def complete_survey(job: Job, draft: Draft) -> None:
    """Replace a guess by what the whole file holds."""
    _attempt(job, [draft], lambda batch: _survey(job, batch))
    draft.guessed = False


def write_guessed(job: Job, drafts: Sequence[Draft], folder: Path) -> Sequence[Draft]:
    """Write the copy of each file in one pass, up to one with a value that its first rows gave no sign of.

    Returns that file and those after it.
    """
    confirmed = 0
    with suppress(*_BAD_INPUT):
        for _ in _each(job, [[draft] for draft in drafts], partial(_write, folder=folder)):
            drafts[confirmed].guessed = False
            confirmed += 1
    return drafts[confirmed:]


def write(job: Job, drafts: Iterable[Draft], folder: Path) -> None:
    """Write the copy of each file, by the readings in its shape."""
    batches = _batches(job, drafts)
    list(_each(job, batches, lambda job, batch: _attempt(job, batch, partial(_write, job, folder=folder))))


def first_value(job: Job, draft: Draft, column: int, test: str) -> str | None:
    """The first trimmed value of a column for which `test`, SQL about `text`, holds."""
    raw = draft.opened(job)
    texts = f"(SELECT nullif(trim(v{column}), '') AS text FROM {raw.scan.over([raw.path])})"
    found = job.connection.execute(f"FROM {texts} WHERE text IS NOT NULL AND {test} LIMIT 1").fetchall()
    return found[0][0] if found else None


def _batches(job: Job, drafts: Iterable[Draft]) -> list[list[Draft]]:
    batches: list[list[Draft]] = []
    filling: dict[tuple[Scan, object], tuple[list[Draft], int]] = {}
    for draft in drafts:
        key = draft.opened(job).scan, draft.shape.readings
        batch, size = filling.get(key, ([], 0))
        if draft.file.size > _LARGE_BYTES:
            batches.append([draft])
            continue
        if not batch or size > _BATCH_BYTES or len(batch) == _BATCH_FILES:
            batches.append(batch := [])
            size = 0
        batch.append(draft)
        filling[key] = batch, size + draft.file.size
    return batches


def _is_undivided(file: SourceFile) -> bool:
    """Whether `file` has a statement to itself, and DuckDB gives it one thread. A workbook takes too much memory."""
    return _LARGE_BYTES < file.size <= _UNDIVIDED_BYTES and file_format(file.path) != "xlsx"


def _each(job: Job, batches: Sequence[list[Draft]], work: Callable[[Job, list[Draft]], object]) -> Iterator[object]:
    """Do `work` for each batch, and yield or raise in their order. Undivided files go side by side."""
    [(threads, memory, zone)] = job.connection.execute("""
        SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit')),
            current_setting('TimeZone')""").fetchall()
    at_once = min(threads, memory // _STATEMENT_BYTES)

    def apart(batch: list[Draft]) -> None:
        with job.connection.cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false; SET SESSION errors_as_json = false")
            cursor.execute(f"SET SESSION TimeZone = {quoting.string(zone)}")
            work(replace(job, connection=cursor), batch)

    for is_undivided, group in groupby(batches, lambda batch: _is_undivided(batch[0].file)):
        if len(run := list(group)) > 1 and is_undivided and at_once > 1:
            with ThreadPoolExecutor(at_once) as pool:
                yield from pool.map(apart, run)
        else:
            yield from (work(job, batch) for batch in run)


def _attempt(job: Job, batch: Sequence[Draft], work: Callable[[Sequence[Draft]], None]) -> None:
    """Do `work`; if a file is at fault, find it, and either read it another way or say what is wrong."""
    try:
        work(batch)
    except _BAD_INPUT as error:
        if len(batch) > 1:
            _attempt(job, batch[: len(batch) // 2], work)
            _attempt(job, batch[len(batch) // 2 :], work)
            return
        outcome = _misfit(job, batch[0]) if _REFUSED in str(error) else batch[0].opened(job).explain(error)
        if isinstance(outcome, ProjectError):
            raise outcome from None
        batch[0].raw = outcome
        _attempt(job, batch, work)


def _shortcuts(job: Job, shape: Shape) -> list[str | None]:
    """For each column, a cheap test that a value is like those seen."""
    tests: list[str | None] = []
    for index, column in enumerate(shape.columns):
        declared, seen = job.declared.get(folded(column.name)), Kind(column.kinds)
        reading = shape.readings[index] if shape.readings else None
        if column.type or (declared == "VARCHAR" and seen):
            tests.append("true")
        elif declared and seen & Kind.TEXT:
            tests.append(None)  # Under a declared type, 007 does not settle how the rest of the column is spelled.
        else:
            tests.append(kinds.adds_nothing(f"v{index}", seen, reading is not None and reading.type != "VARCHAR"))
    return tests


def _survey(job: Job, batch: Sequence[Draft], limit: int | None = None) -> None:
    scan = batch[0].opened(job).scan
    unseen = tuple(Column(column.name, column.type) for column in scan.columns)
    before = Shape(batch[0].shape.columns if batch[0].guessed else unseen)
    cells = ", ".join(
        "NULL::VARCHAR" if test == "true" else f"CASE WHEN {test or 'false'} THEN NULL ELSE v{index} END"
        for index, test in enumerate(_shortcuts(job, before))
    )
    rows = f"(FROM {scan.over([draft.opened(job).path for draft in batch])}{f' LIMIT {limit}' if limit else ''})"
    # Stacking the columns keeps the statement small however wide the file is.
    found = job.connection.execute(f"""
        SELECT file, position, bit_or({kinds.classify("text", job.spec.date_format)}), count(*)
        FROM (
            SELECT file, position, trim(cell) AS text
            FROM (SELECT file, unnest([{cells}]) AS cell, unnest(range({len(scan.columns)})) AS position FROM {rows})
            WHERE position = 0 OR cell IS NOT NULL)
        GROUP BY file, position""").fetchall()
    seen = {(file, position): (bits, count) for file, position, bits, count in found}
    for file, draft in enumerate(batch):
        raw = draft.opened(job)
        bits = [seen.get((file, index), (0,))[0] | old.kinds for index, old in enumerate(before.columns)]
        draft.shape = Shape(tuple(map(_column, scan.columns, bits)), raw.commas_expected)
        draft.rows = seen.get((file, 0), (0, 0))[1]


def _column(column: RawColumn, bits: int) -> Column:
    if column.quoted and bits & (kinds.NUMBERS & ~Kind.DIGIT_DATE | Kind.BOOLEAN):
        bits |= Kind.TEXT
    return Column(column.name, column.type, int(bits), column.named)


def _write(job: Job, batch: Sequence[Draft], folder: Path) -> None:
    """DuckDB's search for common subexpressions grows with the square of the columns, and has little to find."""
    if len(batch[0].shape.columns) > _MOST_OPTIMIZED_COLUMNS:
        job.connection.execute("PRAGMA disable_optimizer")
    try:
        _copy(job, batch, folder)
    finally:
        job.connection.execute("PRAGMA enable_optimizer")


def _copy(job: Job, batch: Sequence[Draft], folder: Path) -> None:
    first = batch[0]
    scan = first.opened(job).scan
    tests = _shortcuts(job, first.shape) if first.guessed else [None] * len(scan.columns)
    values = ", ".join(
        f"{_value(job, scan, index, reading, test)} AS c{index}"
        for index, (reading, test) in enumerate(zip(first.shape.readings, tests, strict=True))
    )
    rows = scan.over([draft.opened(job).path for draft in batch])
    aside = job.scratch / uuid.uuid4().hex
    target = quoting.string(str(aside))
    if len(batch) == 1:
        [(first.rows,)] = job.connection.execute(
            f"COPY (SELECT {values} FROM {rows}) TO {target} (FORMAT parquet)"
        ).fetchall()
        aside.replace(folder / first.copy)
        return
    # A partitioned write shuffles rows unless it is given something to sort them by.
    job.connection.execute(f"""
        COPY (SELECT {values}, file, row_number() OVER () AS position FROM {rows})
        TO {target} (FORMAT parquet, PARTITION_BY (file), ORDER_BY (position))""")
    for file, draft in enumerate(batch):
        pieces = list(os.scandir(aside / f"file={file}"))
        if len(pieces) == 1:
            os.replace(pieces[0].path, folder / draft.copy)
        else:
            _copy(job, [draft], folder)


def _value(job: Job, scan: Scan, index: int, reading: Reading | None, guard: str | None) -> str:
    """SQL for a column of the copy. With a `guard`, a value that fails it raises."""
    column, value = scan.columns[index], f"v{index}"
    if reading is None:
        return f"CAST({value} AS {widening.storable(column.type)})"
    text, refuse = f"nullif(trim({value}), '')", f"error('{_REFUSED}')"
    if reading.type == "VARCHAR":
        padded = " OR ".join(f"{end}({value}, '{space}')" for space in _SPACES for end in ("prefix", "suffix"))
        trimmed = f"CASE WHEN {padded} THEN nullif(trim({value}, '{_SPACES}'), '') ELSE {value} END"
        typed = trimmed if scan.trim else value
    elif folded(column.name) in job.declared:
        exact = readings.convert_declared(text, reading, job.spec)
        typed = f"CASE WHEN {text} IS NOT NULL THEN coalesce({exact}, {refuse}) END"
    else:
        typed = readings.convert(value if guard else text, reading, job.spec)
    if guard and guard != "true":
        blank = "" if guard == "false" else f"WHEN {value} = '' THEN {value if reading.type == 'VARCHAR' else 'NULL'}"
        typed = f"CASE WHEN {guard} THEN {typed} WHEN {value} IS NULL THEN NULL {blank} ELSE {refuse} END"
    return f"CAST({typed} AS {widening.storable(reading.type)})"


def _misfit(job: Job, draft: Draft) -> ProjectError:
    """The error for the first value that its declared type cannot hold."""
    for index, (column, reading) in enumerate(zip(draft.shape.columns, draft.shape.readings, strict=True)):
        if reading and folded(column.name) in job.declared:
            unfit = f"({readings.convert_declared('text', reading, job.spec)}) IS NULL"
            if (value := first_value(job, draft, index, unfit)) is not None:
                message = f'"{value}" in column "{column.name}" does not fit its declared type {reading.type}'
                hint = "mend the value, or " + job.setting("another type, nulls, decimal or date_format")
                return ProjectError(message, draft.opened(job).locate(index, value), hint)
    return ProjectError("this file changed while it was being read", job.place(draft.file.path), "run again")
