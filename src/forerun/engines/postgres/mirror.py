"""Parquet files that hold exactly a table's rows, kept up by fetching only the parts that changed.

A file is never rewritten, and the manifest is replaced last, so a killed run leaves only files that nothing names.
"""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import msgspec

from forerun.engines.postgres import generations
from forerun.engines.postgres.session import Session
from forerun.engines.postgres.tables import Snapshot, Table
from forerun.engines.postgres.transfer import Fetch
from forerun.engines.protocol import EngineError, Schema
from forerun.engines.versions import digest
from forerun.errors import Place, RunError
from forerun.plan import types
from forerun.sql import quoting

_MANIFEST = ".manifest.json"
_SCRATCH = ".scratch"
_PREFIX = "rows-"
_WAIT_SECONDS = 0.2  # at a time, so that Ctrl-C gets through


class _Entry(msgspec.Struct, frozen=True):
    rows: int
    checksum: str
    sizes: dict[str, int]
    """Of its files, by name."""


class _Manifest(msgspec.Struct, frozen=True):
    schema: Schema = ()
    version: str = ""
    cuts: list[int] = []
    spans: list[generations.Span] = []
    entries: dict[int, _Entry] = {}


def refresh(
    session: Session, table: Table, folder: Path, into: duckdb.DuckDBPyConnection
) -> tuple[list[Path], sqlite3.Connection]:
    """The files, and a lock that keeps other processes from deleting them until it is closed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with closing(_lock(folder / ".writing", _WAIT_SECONDS)) as writing:
            while not _taken(writing):
                pass
            scratch = folder / _SCRATCH
            shutil.rmtree(scratch, ignore_errors=True)
            try:
                known = _read(folder)
                manifest = _brought_up(session, table, known, folder, into)
                if manifest != known:
                    scratch.mkdir(exist_ok=True)
                    (scratch / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
                    os.replace(scratch / _MANIFEST, folder / _MANIFEST)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
            files = [folder / name for _, entry in sorted(manifest.entries.items()) for name in entry.sizes]
            return files, _swept_and_held(folder, files)
    except (OSError, sqlite3.Error, duckdb.IOException) as error:
        hint = "check that the disk has room and the folder is writable, then run again"
        cause = getattr(error, "strerror", error)
        raise RunError(f"cannot keep a copy of {table.name}: {cause}", Place(str(folder)), hint) from None


def reading(files: Sequence[Path], schema: Schema) -> str:
    """A DuckDB SELECT of the rows in some of a mirror's files, with the names and types of `schema`."""
    if not files:
        return f"SELECT {', '.join(f'NULL::{type} AS {quoting.name(name)}' for name, type in schema)} LIMIT 0"
    columns = ", ".join(f"{quoting.name(name)}::{type} AS {quoting.name(name)}" for name, type in schema)
    return f"SELECT {columns} FROM {_parquet(files)}"


def _parquet(files: Sequence[Path]) -> str:
    patterns = ("".join(f"[{c}]" if c in "*?[" else c for c in str(file)) for file in files)
    return f"read_parquet([{', '.join(map(quoting.string, patterns))}], hive_partitioning = false)"


def _lock(path: Path, seconds: float) -> sqlite3.Connection:
    """SQLite's file locks are portable, and end with their process however that ends."""
    return sqlite3.connect(path, timeout=seconds, isolation_level=None, check_same_thread=False)


def _taken(lock: sqlite3.Connection) -> bool:
    try:
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


def _swept_and_held(folder: Path, files: Sequence[Path]) -> sqlite3.Connection:
    lock = _lock(folder / ".reading", 0)
    if _taken(lock):
        for file in set(folder.glob(f"{_PREFIX}*.parquet")).difference(files):
            with suppress(OSError):
                file.unlink()
        lock.rollback()
    lock.execute("BEGIN")
    lock.execute("SELECT * FROM sqlite_master").fetchall()
    return lock


def _read(folder: Path) -> _Manifest:
    """Without the entries whose files are gone or cut short."""
    try:
        manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
    except (FileNotFoundError, msgspec.DecodeError):
        return _Manifest()
    sizes = {entry.name: entry.stat().st_size for entry in os.scandir(folder)}
    whole = {key: entry for key, entry in manifest.entries.items() if entry.sizes.items() <= sizes.items()}
    return manifest if whole == manifest.entries else msgspec.structs.replace(manifest, version="", entries=whole)


def _brought_up(
    session: Session, table: Table, known: _Manifest, folder: Path, into: duckdb.DuckDBPyConnection
) -> _Manifest:
    schema, version = table.remote.schema, table.remote.version
    if known.schema != schema or not known.entries:
        known = _Manifest(schema, cuts=generations.slices(table))
    elif version and version == known.version:
        return known
    if not table.members:
        files = _fetched(session, table, "0", "true", folder, into).get(0, [])
        entries = {0: _placed(files, "", known.entries.get(0), folder, into)} if files else {}
        return _Manifest(schema, entries=entries)

    with session.atomic():
        snapshot = Snapshot.of(session)
        spans, parts = generations.survey(session, table, known.spans, known.cuts, snapshot)
    checksums = {key: digest(session.facts.history, table.meaning, part.checksum) for key, part in parts.items()}
    entries = {key: entry for key, entry in known.entries.items() if entry.checksum == checksums.get(key)}
    if stale := {key: part for key, part in parts.items() if key not in entries}:
        key_there = generations.part_of_row(spans, known.cuts, snapshot)
        first, last = min(p.first_page for p in stale.values()), max(p.last_page for p in stale.values())
        wanted = f"ctid >= '({first},0)' AND ctid < '({last + 1},0)' AND {key_there} IN ({', '.join(map(str, stale))})"
        fetched = _fetched(session, table, key_there, wanted if entries else "true", folder, into)
        for key, part in stale.items():
            if key in fetched:
                entries[key] = _placed(fetched[key], checksums[key], known.entries.get(key), folder, into)
            if key not in entries or entries[key].rows != part.rows or fetched.keys() != stale.keys():
                message = f"{table.name} on {session.title} showed different rows within one snapshot"
                raise EngineError(message, hint="run again; if a row policy is the cause, read it through a view")
    return _Manifest(schema, version, known.cuts, spans, entries)


def _fetched(
    session: Session, table: Table, key: str, condition: str, folder: Path, into: duckdb.DuckDBPyConnection
) -> dict[int, list[Path]]:
    """The new files of each part, still in the scratch folder. Parquet's own intervals stop at milliseconds."""
    scratch, columns = folder / _SCRATCH, table.columns
    select = f"SELECT {', '.join(column.value for column in columns)}, {key} FROM {table.name} WHERE {condition}"
    part = f"part_{os.urandom(4).hex()}"
    stored = ", ".join(
        f"c{at}::{column.type.replace(types.INTERVAL, types.VARCHAR)} AS {quoting.name(column.name)}"
        for at, column in enumerate(columns)
    )
    with Fetch(session, select, [*(column.type for column in columns), types.INTEGER], into) as rows:
        into.execute(
            f"COPY (SELECT {stored}, c{len(columns)} AS {part} FROM ({rows})) "
            f"TO {quoting.string(str(scratch))} (FORMAT parquet, PARTITION_BY ({part}))"
        )
    return {int(each.name.partition("=")[2]): sorted(each.iterdir()) for each in scratch.glob(f"{part}=*")}


def _placed(
    files: Sequence[Path], checksum: str, old: _Entry | None, folder: Path, into: duckdb.DuckDBPyConnection
) -> _Entry:
    """The old files stay if they hold the same rows, as they do after a restart of the server."""
    ((rows,),) = into.execute(f"SELECT count(*) FROM {_parquet(files)}").fetchall()
    if old and old.rows == rows:
        # As text, because 0.0 equals -0.0.
        sides = (f"SELECT COLUMNS(*)::VARCHAR FROM {_parquet(s)}" for s in (files, [folder / n for n in old.sizes]))
        if not into.execute(f"FROM ({' EXCEPT ALL '.join(sides)}) LIMIT 1").fetchall():
            return _Entry(rows, checksum, old.sizes)
    moved = [file.replace(folder / f"{_PREFIX}{os.urandom(8).hex()}.parquet") for file in files]
    return _Entry(rows, checksum, {file.name: file.stat().st_size for file in moved})
