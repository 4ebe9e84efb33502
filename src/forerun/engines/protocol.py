"""What forerun asks of an engine other than the embedded one.

Types are always spelled as DuckDB prints them, and values mean what they mean in DuckDB.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from forerun.errors import RunError
from forerun.plan.nodes import Node, Query

if TYPE_CHECKING:
    import duckdb

Schema = tuple[tuple[str, str], ...]


class EngineError(RunError):
    """The engine cannot be reached, or refuses the account. No other plan on it would do better."""


class QueryFailed(RunError):
    """The engine failed on one statement, and can run others."""


class Remote(NamedTuple):
    """A table, a view or some files that an engine can read."""

    relation: str
    """What stands for it in a FROM clause there. It has the columns of `schema`, in that engine's types for them."""
    schema: Schema
    rows: int
    """An estimate."""
    version: str = ""
    """The same only while its rows surely are. Empty where the engine cannot tell."""


class Dialect(Protocol):
    """Needs no connection, so that a plan can weigh an engine without starting it."""

    def supports(self, node: Node) -> bool:
        """Whether the engine gives what DuckDB gives for this one node, whatever its inputs hold."""

    def holds(self, type: str) -> bool:
        """Whether values of the type can be moved there and back unchanged."""

    def select(self, query: Query) -> str:
        """One SELECT with the columns c0, c1 and so on. Its nodes are supported, and its scans read relations there."""


class Engine(Protocol):
    """It connects when it is first used. All its reads see one snapshot. One thread uses it at a time."""

    name: str
    dialect: Dialect

    def describe(self, table: str) -> Remote:
        """`table` is as the user wrote it in forerun.toml."""

    def sample(self, remote: Remote, rows: int) -> str:
        """A quick SELECT of about so many rows from all over `remote`."""

    def fetch(self, select: str, types: Sequence[str], into: duckdb.DuckDBPyConnection) -> AbstractContextManager[str]:
        """A DuckDB SELECT with the columns c0, c1 and so on, of exactly `types`, that `into` can run once meanwhile."""

    def send(self, select: str, types: Sequence[str], source: duckdb.DuckDBPyConnection) -> str:
        """A relation there that holds the rows of a DuckDB SELECT as c0, c1 and so on, until the engine closes."""

    def keep(self, select: str, types: Sequence[str]) -> tuple[str, int]:
        """A relation that holds the rows of `select` until the engine closes, and their number."""

    def interrupt(self) -> None:
        """Stops the statement that is running. Any thread may call it."""

    def close(self) -> None:
        """Leaves nothing behind: no table, file or process."""
