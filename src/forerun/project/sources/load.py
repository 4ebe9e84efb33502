"""Loading a source: parse the files that are new, keep them as Parquet, and give all of them one schema."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb
from msgspec.structs import replace

from forerun import limits
from forerun.errors import Place, ProjectError, RunError
from forerun.plan.names import folded
from forerun.project.sources import folders, manifest, parquet, parsing, raw, schema, widening, writers
from forerun.project.sources.data import Part, SourceData
from forerun.project.sources.listing import SourceFile, file_format, shown
from forerun.project.sources.manifest import Access, Entry, Manifest, Shape
from forerun.project.sources.parsing import Draft
from forerun.project.sources.raw import Job
from forerun.project.sources.readings import Reading
from forerun.project.sources.schema import Unified
from forerun.project.sources.spec import SourceSpec
from forerun.sql import quoting

__all__ = ["Part", "SourceData", "load", "sweep"]

_SCRATCH = "scratch-"
_ABANDONED_SECONDS = 3600


def load(
    connection: duckdb.DuckDBPyConnection,
    root: Path,
    name: str,
    spec: SourceSpec,
    files: Sequence[SourceFile],
    cache: Path,
) -> SourceData:
    """The source that `files` make up. Only files that `cache` does not know are opened."""
    [(zone,)] = connection.execute("SELECT current_setting('TimeZone')").fetchall()
    settings = manifest.digest(duckdb.__version__, zone, os.fsencode(os.path.abspath(root)), spec.parsing())
    folder = manifest.folder_of(cache, name)
    known = manifest.read(folder, settings)
    if not known.columns or [entry.file for entry in known.entries] != list(files):
        _check_options(connection, name, spec)
        declared = {folded(key): widening.declared(connection, name, key, text) for key, text in spec.columns.items()}
        try:
            connection.execute("SET SESSION errors_as_json = false")  # a reader's errors are told apart by their text
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder, ignore_cleanup_errors=True) as scratch:
                job = Job(connection, root, name, spec, declared, Path(scratch))
                known = _refresh(job, files, known, folder)
                manifest.write(folder, job.scratch, known)
        except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise _failure(root, name, files, folder, error) from None
        finally:
            connection.execute("SET SESSION errors_as_json = true")
    return SourceData(name, known.columns, _parts(known, folder))


def sweep(cache: Path, names: Collection[str], loaded: Iterable[SourceData], needed: Collection[str] = ()) -> None:
    """Delete the copies of sources that are not in `names`, and the outdated but not `needed` ones of the `loaded`."""
    kept = {manifest.folder_of(cache, name).name for name in names}
    for entry in _entries(cache):
        if entry.name not in kept:
            shutil.rmtree(entry.path, ignore_errors=True)
    for source in loaded:
        used = {manifest.FILE_NAME, *(os.path.basename(part.parquet) for part in source.parts)}
        for entry in _entries(manifest.folder_of(cache, source.name)):
            with suppress(OSError):
                if not entry.name.startswith(_SCRATCH):
                    if entry.name not in used and entry.name not in needed:
                        os.unlink(entry.path)
                # A query, which takes no lock, may be loading right now.
                elif time.time() - entry.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(entry.path)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _parts(known: Manifest, folder: Path) -> tuple[Part, ...]:
    names = [folded(name) for name, _ in known.columns]
    hiding = not {"file_index", "file_row_number"}.isdisjoint(names)
    parts = []
    for entry in known.entries:
        path = f"{folder}{os.sep}{entry.copy}" if entry.copy else entry.file.path if _in_place(entry.file) else ""
        keys = tuple(map({folded(key): value for key, value in entry.keys.items()}.get, names)) if entry.keys else ()
        parts.append(Part(entry.file, path, entry.rows, known.accesses[entry.shape], keys, hiding))
    return tuple(parts)


def _in_place(file: SourceFile) -> bool:
    return file_format(file.path) == "parquet"


def _refresh(job: Job, files: Sequence[SourceFile], known: Manifest, folder: Path) -> Manifest:
    old = {entry.file: Draft(entry.file, known.shapes[entry.shape], entry.rows, entry.copy) for entry in known.entries}
    drafts = [old.get(file) or Draft(file) for file in files]
    new = [draft for draft in drafts if draft.file not in old]
    for draft in new:
        if re.search("[\ud800-\udfff]", draft.file.path):
            raise ProjectError("this file's name is not UTF-8", Place(ascii(draft.file.path)), "rename it")
    writers.refuse_unfinished(job, (draft.file for draft in new))
    footers = parquet.inspect(job, [draft.file.path for draft in new if _in_place(draft.file)])
    for draft in new:
        if _in_place(draft.file):
            draft.shape, draft.rows = footers[draft.file.path]
    parsing.survey(job, [draft for draft in new if not _in_place(draft.file)])

    keys = [folders.keys_of(job, file.path) for file in files]
    columns = _write_copies(job, drafts, keys, known.settings, folder)
    types = tuple((column.name, column.type) for column in columns.values())
    _check_casts(job, columns, new if types == known.columns else drafts, folder)

    shapes: dict[tuple[Shape, bool], int] = {}
    entries = [
        Entry(draft.file, shapes.setdefault((draft.shape, not draft.copy), len(shapes)), draft.rows, draft.copy, own)
        for draft, own in zip(drafts, keys, strict=True)
    ]
    filled = {entry.shape for entry in entries if entry.rows}
    accesses = [schema.access(job, columns, *shape) if at in filled else Access() for shape, at in shapes.items()]
    return Manifest(known.settings, types, [shape for shape, _ in shapes], accesses, entries)


def _write_copies(
    job: Job, drafts: Sequence[Draft], keys: Sequence[dict[str, str | None]], settings: str, folder: Path
) -> dict[str, Unified]:
    """Bring every copy in line with the unified schema, and return that."""
    texts = [draft for draft in drafts if draft.rows and not _in_place(draft.file)]
    while True:
        guessed = [draft for draft in texts if draft.guessed]
        try:
            columns = schema.unify(job, drafts, keys)
            limits.check_columns(len(columns), f'source "{job.name}"', job.place(drafts[-1].file.path))
            plans: dict[Shape, tuple[Reading | None, ...]] = {}
            for draft in texts:
                if draft.shape not in plans:
                    plans[draft.shape] = schema.plan(job, columns, draft)
        except ProjectError:
            # The rows not yet seen may settle the doubt.
            if not guessed:
                raise
            for draft in guessed:
                parsing.complete_survey(job, draft)
            continue
        stale = [draft for draft in texts if not draft.copy or _outdated(draft.shape, plans[draft.shape])]
        for draft in guessed or stale:
            draft.shape = replace(draft.shape, readings=plans[draft.shape])
            draft.copy = manifest.digest(settings, draft.file, draft.shape.readings) + ".parquet"
        if not guessed:
            parsing.write(job, stale, folder)
            return columns
        # A wrong guess may widen a column, so nothing else is written until each is confirmed.
        if unconfirmed := parsing.write_guessed(job, guessed, folder):
            parsing.complete_survey(job, unconfirmed[0])
            for draft in unconfirmed:
                draft.copy = ""


def _outdated(shape: Shape, wanted: tuple[Reading | None, ...]) -> bool:
    return any(
        had != new and column.kinds for column, had, new in zip(shape.columns, shape.readings, wanted, strict=True)
    )


def _check_casts(job: Job, columns: dict[str, Unified], drafts: Sequence[Draft], folder: Path) -> None:
    """Raise if a file's Parquet holds a value that the source's type for it would change."""
    groups: dict[tuple[Shape, bool], dict[str, str]] = {}
    for draft in drafts:
        if draft.rows:
            path = str(folder / draft.copy) if draft.copy else draft.file.path
            groups.setdefault((draft.shape, not draft.copy), {})[path] = draft.file.path
    for shape, files in groups.items():
        for name, inner, type_ in schema.stored(*shape):
            if column := columns.get(folded(name)):
                parquet.check_cast(job, files, name, inner, type_, column.type)


def _check_options(connection: duckdb.DuckDBPyConnection, name: str, spec: SourceSpec) -> None:
    def wrong(option: str, hint: str) -> ProjectError:
        message = f'source "{name}" has {option} = {getattr(spec, option)!r}, which forerun cannot use'
        return ProjectError(message, Place("forerun.toml"), hint)

    if spec.separator is not None and (len(spec.separator) != 1 or spec.separator in '"\r\n\0'):
        raise wrong("separator", 'give one character, such as ";" or "\\t"')
    if not isinstance(spec.header, bool | None) and spec.header < 1:
        raise wrong("header", "give the header's line number, from 1, or false where there is none")
    try:
        "".encode(spec.encoding)
    except (LookupError, TypeError, ValueError):
        raise wrong("encoding", 'give a name such as "utf-8", "utf-16", "cp1252" or "latin-1"') from None
    if spec.date_format is not None:
        try:
            connection.execute(f"SELECT try_strptime('', {quoting.string(spec.date_format)})")
        except duckdb.Error as error:
            raise wrong("date_format", raw.reason(error)) from None
        if "%" not in spec.date_format:
            raise wrong("date_format", 'write it as for strptime, such as "%d/%m/%Y"')


def _failure(root: Path, name: str, files: Sequence[SourceFile], folder: Path, error: Exception) -> Exception:
    for file in files:
        if not os.access(file.path, os.R_OK):
            return ProjectError(f'a file of source "{name}" has gone or cannot be read', Place(shown(root, file.path)))
    if isinstance(error, duckdb.OutOfMemoryException):
        hint = "raise memory_limit in forerun.toml, or lower threads"
        return RunError(f'ran out of memory reading source "{name}"', hint=hint)
    # DuckDB wraps the system's reason for a failed write in JSON.
    wrapped = re.search(r'": ([^"]+)","errno"', str(error))
    cause = error.strerror if isinstance(error, OSError) else wrapped[1] if wrapped else raw.reason(error)
    hint = "check that the disk has room and the folder is writable, then run again"
    return RunError(f'cannot keep a parsed copy of source "{name}": {cause}', Place(shown(root, str(folder))), hint)
