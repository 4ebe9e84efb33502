"""PostgreSQL as a source, an engine and a target."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb

from forerun.engines.postgres import mirror, tables, targets, transfer
from forerun.engines.postgres.dialect import HASH_JOINS, PostgresDialect
from forerun.engines.postgres.server import Server
from forerun.engines.postgres.session import Session
from forerun.engines.postgres.targets import Staged
from forerun.engines.protocol import Address, Dialect, QueryFailed, Remote, Schema, Speeds
from forerun.errors import RunError
from forerun.sql import quoting
from forerun.sql.generate import numbered

# A temporary table takes a transaction's number, which changes the version of every table on the server.
_ALWAYS_INLINED_ROWS = 10_000
_MOST_INLINED_ROWS = 200_000
_MOST_HASHED_ROWS = 50_000


def connect(address: Address) -> PostgresEngine:
    return PostgresEngine(address.name, address.url, address.timezone)


class PostgresEngine:
    """Reads share one connection and its snapshot. Targets have another, which sees the tables as they are now."""

    speeds = Speeds(0.1, 0.005, 4e-8, 2e-9, 6, 1e-7, 1.1e-7, 3e-7, 1.5e-7)

    def __init__(self, name: str, url: str, timezone: str) -> None:
        self.name = name
        self._dialect = PostgresDialect(timezone)
        self.dialect: Dialect = self._dialect
        self._server, self._timezone = Server(name, url), timezone
        self._reader: Session | None = None
        self._writer: Session | None = None
        self._fetch: transfer.Fetch | None = None
        self._tables: dict[str, tables.Table] = {}
        self._unread = self._loops = True
        self._locks = ExitStack()

    @property
    def can_keep(self) -> bool:
        """Whether the account can make temporary tables, which `keep` needs."""
        return self._connected().facts.can_write

    @property
    def most_sent_rows(self) -> int | None:
        """How many rows `send` takes, if there is a limit."""
        return None if self.can_keep else _MOST_INLINED_ROWS

    def describe(self, table: str, columns: Mapping[str, str] | None = None) -> Remote:
        """`columns` declares DuckDB types for some columns, in place of those that they would get."""
        remote = self._described(table, columns).remote
        return remote if remote.rows > _MOST_HASHED_ROWS else remote._replace(version=self._contents(remote))

    def _contents(self, remote: Remote) -> str:
        """Any commit on the server changes the version that it can tell, so a small table goes by its rows."""
        if not remote.version:  # a view may take any time, and may not give the same twice
            return ""
        rows = f"(SELECT * FROM {remote.relation} AS t LIMIT {2 * _MOST_HASHED_ROWS}) AS r"
        with suppress(QueryFailed), self._reading().atomic():
            ((count, total),) = self._reading().rows(
                f'SELECT count(*), sum(hashtextextended(ROW(r.*)::text COLLATE "C", 0))::text FROM {rows}'
            )
            if count < 2 * _MOST_HASHED_ROWS:
                return f"{count} rows that hash to {total}"
        return remote.version

    def sample(self, remote: Remote, rows: int) -> str:
        if table := self._tables.get(remote.relation):
            return tables.sample(table, rows)
        return f"SELECT * FROM {remote.relation} AS t({', '.join(numbered(len(remote.schema)))}) LIMIT {rows}"

    @contextmanager
    def fetch(self, select: str, types: Sequence[str], into: duckdb.DuckDBPyConnection) -> Iterator[str]:
        """Let DuckDB's errors leave through the context: those that are the server's become its own."""
        fetch = transfer.Fetch(self._planning_for(select), select, types, into)
        with fetch as rows:
            self._fetch = fetch
            yield rows

    def send(self, select: str, types: Sequence[str], source: duckdb.DuckDBPyConnection) -> str:
        schema, held = tuple(zip(numbered(len(types)), types, strict=True)), transfer.scratch_name()
        try:
            ((rows,),) = source.execute(f"CREATE TEMP TABLE {held} AS {select}").fetchall()
            if rows <= (self.most_sent_rows or _ALWAYS_INLINED_ROWS):
                return transfer.inlined(self._server.title, schema, held, source)
            session = self._keeping(f"take more than {_MOST_INLINED_ROWS:,} rows")
            with session.atomic():
                table, _ = transfer.load(session, schema, f"FROM {held}", source)
                session.run(f"ANALYZE {table}")
            return table
        finally:
            transfer.drop(source, held)

    def keep(self, select: str, types: Sequence[str]) -> tuple[str, int]:
        self._planning_for(select)
        session, table = self._keeping("keep rows"), f"pg_temp.{transfer.scratch_name()}"
        with session.atomic():
            rows = session.run(f"CREATE TEMPORARY TABLE {table} ({', '.join(numbered(len(types)))}) AS {select}")
            session.run(f"ANALYZE {table}")
        return table, rows

    def mirror(
        self, table: str, folder: Path, into: duckdb.DuckDBPyConnection, columns: Mapping[str, str] | None = None
    ) -> list[Path]:
        """Parquet files that together hold the table's rows, and stay at least until the engine closes.

        A path always holds the same rows. Read them through `mirror.reading`, since intervals are stored as text.
        """
        described = self._described(table, columns)
        files, lock = mirror.refresh(self._reading(), described, folder, into)
        self._locks.callback(lock.close)
        return files

    def target_version(self, table: str) -> str:
        """Empty if it is missing; else what `publish` gave, unless something has changed or replaced it since."""
        return targets.version(self._writing(), table)

    def stage(
        self, table: str, schema: Schema, select: str, source: duckdb.DuckDBPyConnection, replaces: str | None = None
    ) -> Staged:
        """Loads the rows of a DuckDB SELECT aside. `replaces` is the version that forerun last gave the table."""
        return targets.stage(self._writing(), table, schema, select, source, replaces, changes=False)

    def stage_changes(
        self, table: str, schema: Schema, changes_select: str, source: duckdb.DuckDBPyConnection, version: str
    ) -> Staged:
        """Its last column is true to add the row, and false to remove one equal row from the table at `version`."""
        return targets.stage(self._writing(), table, schema, changes_select, source, version, changes=True)

    def publish(self, staged: Sequence[Staged]) -> list[str]:
        """Puts all in place in one transaction, and gives each table's new version."""
        for each in staged:
            if each.alters and self._holds(each.name):
                self._reading().close(f"its snapshot had to end for the columns of {each.name} to change")
        return targets.publish(self._writing(), staged) if staged else []

    def interrupt(self) -> None:
        for session in (self._reader, self._writer):
            if session:
                session.cancel()

    def close(self) -> None:
        self._locks.close()
        for session, undo in ((self._reader, "ROLLBACK"), (self._writer, "DISCARD TEMP")):
            if session:
                session.finish(undo)
        self._server.close()

    def _connected(self) -> Session:
        self._reader = self._reader or Session(self._server, self._timezone, snapshot=True)
        self._dialect.is_utf8 = self._reader.facts.is_utf8
        return self._reader

    def _reading(self) -> Session:
        self._unread = False
        if self._fetch:
            self._fetch.make_way()
        return self._connected()

    def _planning_for(self, select: str) -> Session:
        session, wanted = self._reading(), not select.startswith(HASH_JOINS)
        if wanted != self._loops:
            with session.atomic():
                session.run(f"SET LOCAL enable_nestloop = {wanted}")
            self._loops = wanted
        return session

    def _writing(self) -> Session:
        self._writer = self._writer or Session(self._server, self._timezone, snapshot=False)
        return self._writer

    def _keeping(self, wish: str) -> Session:
        if not self.can_keep:
            hint = "that needs a primary server, and an account that may write and has the TEMPORARY privilege"
            raise QueryFailed(f"{self._server.title} is read-only, so it cannot {wish}", hint=hint)
        return self._reading()

    def _described(self, table: str, columns: Mapping[str, str] | None) -> tables.Table:
        first = self._unread
        try:
            described = tables.describe(self._reading(), table, columns or {})
        except tables.Rewritten:
            if not first:
                raise
            self._connected().close()
            self._reader = None
            described = tables.describe(self._reading(), table, columns or {})
        self._tables[described.remote.relation] = described
        return described

    def _holds(self, name: str) -> bool:
        """Whether the table is a source too, so that altering it would wait for this engine's own snapshot."""
        if self._reader:
            with suppress(RunError), self._reading().atomic():
                own = f"pid = pg_backend_pid() AND relation = to_regclass({quoting.string(name)})"
                return bool(self._reader.rows(f"SELECT 1 FROM pg_locks WHERE {own}"))
        return False
