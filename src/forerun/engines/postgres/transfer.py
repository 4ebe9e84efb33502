"""Moving rows between PostgreSQL and DuckDB."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import count
from types import TracebackType

import duckdb

from forerun.engines.postgres import wire
from forerun.engines.postgres.session import Session
from forerun.engines.protocol import QueryFailed, Schema
from forerun.sql import quoting
from forerun.sql.generate import numbered

_MOST_INLINED_CHARACTERS = 100_000_000
_numbers = count()


def scratch_name() -> str:
    """For a temporary table, on either side."""
    return f"forerun_{next(_numbers)}"


class Fetch:
    """A result that streams into DuckDB while the context is open."""

    def __init__(self, session: Session, select: str, types: Sequence[str], into: duckdb.DuckDBPyConnection) -> None:
        self._session, self._select, self._types, self._into = session, select, types, into
        self._name = scratch_name()
        self._streaming: ExitStack | None = None
        self._held = False

    def __enter__(self) -> str:
        columns = list(zip(numbered(len(self._types)), self._types, strict=True))
        leaving = ", ".join(f"{wire.leaving(name, type)} AS {name}" for name, type in columns)
        sql = f"SELECT {leaving} FROM ({self._select}\n) AS fetched({', '.join(name for name, _ in columns)})"
        with ExitStack() as stack:
            stack.enter_context(self._session.atomic(keep=False))
            self._stream = stack.enter_context(self._session.stream(sql))
            self._into.register(self._name, self._stream)
            stack.callback(self._unregister)
            self._streaming = stack.pop_all()
        return (
            f"SELECT {', '.join(f'{wire.arriving(name, type)} AS {name}' for name, type in columns)} FROM {self._name}"
        )

    def make_way(self) -> None:
        """Frees the connection for another statement. Rows that were not read yet wait in a table of the same name."""
        streaming, self._streaming = self._streaming, None
        if streaming:
            held = scratch_name()
            with streaming:
                if self._stream.is_valid:
                    self._into.execute(f"CREATE TEMP TABLE {held} AS FROM {self._name}")
                    self._held = True
            if self._held:
                self._into.execute(f"ALTER TABLE {held} RENAME TO {self._name}")

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        streaming, self._streaming = self._streaming, None
        if streaming:
            streaming.__exit__(kind, error, traceback)
        elif self._held:
            drop(self._into, self._name)

    def _unregister(self) -> None:
        with suppress(duckdb.Error):
            self._into.unregister(self._name)


def drop(connection: duckdb.DuckDBPyConnection, temporary: str) -> None:
    """If the connection's transaction has failed, the table goes with that."""
    with suppress(duckdb.Error):
        connection.execute(f"DROP TABLE IF EXISTS temp.{temporary}")


def sendings(title: str, schema: Schema) -> list[wire.Sending]:
    """For the columns c0, c1 and so on."""
    found = []
    for value, (name, type) in zip(numbered(len(schema)), schema, strict=True):
        if not (sending := wire.sending(value, type)):
            raise QueryFailed(f'{title} has no type for column "{name}", a {type}', hint="cast it in the step")
        found.append(sending)
    return found


def load(session: Session, schema: Schema, select: str, source: duckdb.DuckDBPyConnection) -> tuple[str, int]:
    """A new temporary table with the rows of a DuckDB SELECT in their order, and their number."""
    table = scratch_name()
    columns = list(zip((quoting.name(name) for name, _ in schema), sendings(session.title, schema), strict=True))
    definitions = ", ".join(f"{name} {sending.type if sending.binary else 'text'}" for name, sending in columns)
    session.run(f"CREATE TEMPORARY TABLE {table} ({definitions})")
    values = ", ".join(f"{sending.binary or sending.text} AS {name}" for name, sending in columns)
    rows = session.copy_in(
        table, source.sql(f"SELECT {values} FROM ({select}\n) t({', '.join(numbered(len(schema)))})")
    )
    if casts := [f"ALTER {name} TYPE {s.type} USING {name}::{s.type}" for name, s in columns if not s.binary]:
        session.run(f"ALTER TABLE pg_temp.{table} {', '.join(casts)}")
    return f"pg_temp.{table}", rows


def inlined(title: str, schema: Schema, table: str, source: duckdb.DuckDBPyConnection) -> str:
    """A subquery that spells out the rows of a DuckDB table. The planner counts the elements of a constant array."""
    columns, names = sendings(title, schema), ", ".join(numbered(len(schema)))
    lists = ", ".join(
        f"coalesce(list({column.text} ORDER BY position), []) AS l{at}" for at, column in enumerate(columns)
    )
    texts = ", ".join(wire.array_text(f"l{at}") for at in range(len(columns)))
    rows = f"(SELECT rowid, * FROM {table}) AS t(position, {names})"
    (arrays,) = source.execute(f"SELECT {texts} FROM (SELECT {lists} FROM {rows})").fetchall()
    if sum(map(len, arrays)) > _MOST_INLINED_CHARACTERS or any("\0" in array for array in arrays):
        raise QueryFailed(f"cannot send these rows to {title}: they hold the character NUL, or too much text")
    unnested = ", ".join(
        f"unnest({quoting.string(array)}::{'text' if column.type.endswith(']') else column.type}[])"
        for array, column in zip(arrays, columns, strict=True)
    )
    typed = ", ".join(f"c{at}::{column.type} AS c{at}" for at, column in enumerate(columns))
    return f"(SELECT {typed} FROM ROWS FROM ({unnested}) AS sent({names}))"
