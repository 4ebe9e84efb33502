"""One connection, on which a failed statement spoils nothing else."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import duckdb

from forerun.engines.duckdb import connect
from forerun.engines.postgres.server import OWN_WORDS, Server
from forerun.engines.protocol import EngineError, QueryFailed
from forerun.sql import quoting
from forerun.sql.diagnostics import Complaint

with suppress(ImportError):  # a plan can weigh the engine without the driver; `Server.connect` says how to get it
    import adbc_driver_manager as adbc
    from adbc_driver_manager._lib import _blocking_call

_T = TypeVar("_T")

_OLDEST_VERSION = 14
_DRAIN_SECONDS = 0.1
_BATCH_BYTES = 1 << 20
_SETTINGS = {
    "client_encoding": "UTF8",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "jit": "off",  # compiling generated SQL takes longer than it saves
    "idle_in_transaction_session_timeout": "0",  # the snapshot is held while DuckDB works
}
_FACTS = """
SELECT current_setting('server_version_num')::int / 10000,
    current_setting('transaction_read_only') = 'off' AND has_database_privilege(current_database(), 'TEMP'),
    pg_is_in_recovery(),
    current_setting('server_encoding') = 'UTF8',
    concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()),
        extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()), current_database(), current_user)"""


class Facts(NamedTuple):
    version: int
    can_write: bool
    standby: bool
    is_utf8: bool
    history: str
    """Changes with a restart, a crash or a failover, after which a transaction's number may be given out again."""


class Refused(QueryFailed):
    """The server's answer to a statement."""

    def __init__(self, title: str, cause: str, sqlstate: str = "") -> None:
        super().__init__(f"{title} failed: {cause}")
        self.cause, self.sqlstate = cause, sqlstate


class Session:
    """With `snapshot`, it is one transaction that is never committed. Statements belong inside `atomic`."""

    def __init__(self, server: Server, timezone: str, snapshot: bool) -> None:
        self.title, self._server, self._snapshot = server.title, server, snapshot
        self._connection: adbc.AdbcConnection | None = server.connect()
        self._local = connect()
        self._guard = threading.Lock()
        self._ended = "it was closed"
        try:
            self.facts = self._start(timezone)
        except BaseException:
            self.close()
            raise

    def _start(self, timezone: str) -> Facts:
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; " * self._snapshot
        settings = {**_SETTINGS, "TimeZone": timezone}
        try:
            self.run(begin + "; ".join(f"SET {name} = {quoting.string(value)}" for name, value in settings.items()))
            facts = Facts(*self.rows(_FACTS)[0])
        except adbc.Error as error:
            raise EngineError(f"cannot start work on {self.title}: {self._refusal(error).cause}") from None
        if facts.version < _OLDEST_VERSION:
            raise EngineError(f"{self.title} is PostgreSQL {facts.version}; forerun needs {_OLDEST_VERSION} or later")
        # Where the server's system has this, it stops the statement of a run that was killed.
        with suppress(Refused), self.atomic():
            self.run("SET client_connection_check_interval = '1s'")
        return facts

    @contextmanager
    def atomic(self, keep: bool = True) -> Iterator[None]:
        """Statements that take effect together or not at all. A failure leaves as Refused or EngineError."""
        try:
            self.run("SAVEPOINT work" if self._snapshot else "BEGIN ISOLATION LEVEL READ COMMITTED")
            yield
            if keep:
                self.run("RELEASE work" if self._snapshot else "COMMIT")
        except BaseException as error:
            refusal = self._refusal(error) if _is_the_servers(error) else None
            self._undo(refusal.cause if refusal else "")
            if not refusal:
                raise
            raise (refusal if self._connection else self._lost()) from None
        if not keep:
            self._undo("")

    def run(self, sql: str) -> int:
        """The number of rows that the last of the statements touched."""
        with self._statement(sql) as statement:
            return int(self._waiting(statement.execute_update))

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """A small result. DuckDB reads it, which spares the import of pyarrow."""
        with self.stream(sql, copy=False) as stream:
            self._local.register("answer", stream)
            return self._local.execute("FROM answer").fetchall()

    @contextmanager
    def stream(self, sql: str, copy: bool = True) -> Iterator[adbc.ArrowArrayStreamHandle]:
        """Until it has been read to its end, the connection can do nothing else."""
        with self._statement(sql) as statement:
            options = {"use_copy": str(copy).lower(), "batch_size_hint_bytes": str(_BATCH_BYTES)}
            statement.set_options(**{f"adbc.postgresql.{name}": value for name, value in options.items()})
            stream, _ = self._waiting(statement.execute_query)
            try:
                yield stream
            finally:
                stream.release()

    def copy_in(self, temporary: str, rows: duckdb.DuckDBPyRelation) -> int:
        """The driver converts nothing: each column must have the binary form of the table's column of its name."""
        with self._statement("") as statement:
            options = {"target_table": temporary, "temporary": "true", "mode": adbc.INGEST_OPTION_MODE_APPEND}
            statement.set_options(**{f"adbc.ingest.{name}": value for name, value in options.items()})
            statement.bind_stream(rows.__arrow_c_stream__())
            try:
                return int(self._waiting(statement.execute_update))
            except adbc.Error as error:
                if "ArrowArrayStreamGetNext" in str(error):
                    raise duckdb.Error(str(error).partition("Input/output error. ")[2] or str(error)) from None
                raise

    def cancel(self) -> None:
        with self._guard, suppress(adbc.Error):
            if self._connection:
                self._connection.cancel()

    def finish(self, sql: str) -> None:
        """Closes after `sql`, which does at once what the server would do a moment after the connection has ended."""
        with suppress(adbc.Error, EngineError):
            self.run(sql)
        self.close()

    def close(self, why: str = "it was closed") -> None:
        """The server undoes what was not committed, and drops the temporary tables."""
        with self._guard:
            connection, self._connection = self._connection, None
        if connection:
            self._ended = why
            self._local.close()
            connection.close()

    @contextmanager
    def _statement(self, sql: str) -> Iterator[adbc.AdbcStatement]:
        if not self._connection:
            raise self._lost()
        if "\0" in sql:  # the driver would end the statement there
            raise Refused(self.title, "PostgreSQL cannot hold the character NUL")
        with adbc.AdbcStatement(self._connection) as statement:
            if sql:
                statement.set_sql_query(sql)
            yield statement

    def _waiting(self, call: Callable[[], _T]) -> _T:
        """Lets Ctrl-C cancel the statement, as the driver's own DB-API does, but without swallowing the signal."""

        def stop() -> None:
            _thread.interrupt_main()
            self.cancel()

        return _blocking_call(call, (), {}, stop)

    def _undo(self, cause: str) -> None:
        """libpq first reads what is left of an abandoned result. If that takes long, the server is told to stop."""
        undo = "ROLLBACK TO work; RELEASE work" if self._snapshot else "ROLLBACK"
        for impatient in (self._snapshot, False):
            if not self._connection:
                return
            timer = threading.Timer(_DRAIN_SECONDS, self.cancel)
            try:
                if impatient:
                    timer.start()
                self.run(undo)
                return
            except adbc.Error as error:
                cause = cause or self._refusal(error).cause
            finally:
                timer.cancel()
                if timer.is_alive():
                    timer.join()
        self.close(cause)

    def _lost(self) -> EngineError:
        return EngineError(f"lost the connection to {self.title}: {self._ended}", hint="run again")

    def _refusal(self, error: BaseException) -> Refused:
        if isinstance(error, adbc.Error):
            details = {_text(key): _text(value) for key, value in error.details}
            return Refused(self.title, self._server.cause(str(error), details), error.sqlstate or "")
        assert isinstance(error, duckdb.Error)
        return Refused(self.title, self._server.cause(Complaint.of(error).message, {}))


def _is_the_servers(error: BaseException) -> bool:
    """A failure in the middle of a result reaches its reader, which is DuckDB."""
    if isinstance(error, duckdb.Error):
        return any(sign in Complaint.of(error).message for sign in ("[libpq]", OWN_WORDS))
    return isinstance(error, adbc.Error)


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
