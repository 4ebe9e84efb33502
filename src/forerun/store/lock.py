"""One run at a time for each warehouse."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from forerun.errors import Place, RunError
from forerun.store.cache import key_of, make_folder

PATIENCE_SECONDS = 5
"""How long a run waits for another program to let go of the warehouse."""


class Locked(RunError):
    """Another process has the lock."""


@contextmanager
def run_lock(state: Path, warehouse: Path, what: str = "run") -> Iterator[None]:
    """SQLite's file lock is portable, and ends with its process however that ends."""
    path = state / f"{what}-{key_of(os.path.realpath(warehouse))[:8]}.lock"
    holder = path.with_suffix(".pid")
    try:
        make_folder(state)
        connection = sqlite3.connect(path, timeout=0.2, isolation_level=None)
    except (OSError, sqlite3.Error) as error:
        raise RunError(f"cannot write here: {getattr(error, 'strerror', error)}", Place(str(state))) from None
    with closing(connection):
        try:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise RunError(f"cannot take the run's lock: {error}", Place(str(path))) from None
            process = f" (process {holder.read_text()})" if holder.exists() else ""
            message = f"another {what} of this project is going on{process}"
            raise Locked(message, Place(warehouse.name), "wait for it to end, or stop it") from None
        with suppress(OSError):
            holder.write_text(str(os.getpid()))
        yield
