"""What forerun asks of an engine other than the embedded one.

Types are always spelled as DuckDB prints them, and values mean what they mean in DuckDB.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from forerun.errors import RunError
from forerun.plan.nodes import Node, Query

if TYPE_CHECKING:
    import duckdb

    from forerun.engines.python.operators import Body
    from forerun.engines.python.signature import Signature
    from forerun.engines.python.workers import Setting
    from forerun.plan.foreign import Foreign

Schema = tuple[tuple[str, str], ...]


class Address(NamedTuple):
    """What an engine is made from. `${…}` in the URL and the options is expanded."""

    name: str
    url: str
    timezone: str
    options: Mapping[str, str]
    scratch: Path
    """A local folder for what may be lost."""
    project: Path
    """The project's folder, for what may not."""


class Speeds(NamedTuple):
    """In seconds. A word is 8 bytes of one row. `forerun calibrate` measures them."""

    start: float = 0
    statement: float = 0.01
    scan_row: float = 0
    scan_word: float = 1e-8
    slowdown: float = 5
    """How many times longer than one core of DuckDB it takes to join, group and sort."""
    fetch_row: float = 1e-7
    fetch_word: float = 1e-7
    send_row: float = 3e-7
    send_word: float = 2e-7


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
    speeds: Speeds

    @property
    def can_keep(self) -> bool:
        """Whether `keep` works for this account."""

    @property
    def most_sent_rows(self) -> int | None:
        """How many rows `send` takes, if there is a limit."""

    def describe(self, table: str, columns: Mapping[str, str] | None = None) -> Remote:
        """`table` is as the user wrote it in forerun.toml, and `columns` are the types declared there."""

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


@runtime_checkable
class Writable(Protocol):
    """An engine that can hold targets. What it stages is unseen until it is published."""

    def stage(
        self, table: str, schema: Schema, select: str, source: duckdb.DuckDBPyConnection, replaces: str | None = None
    ) -> Any:
        """The rows of a DuckDB SELECT. `replaces` is the version that forerun last gave the table."""

    def publish(self, staged: Sequence[Any]) -> list[str]:
        """Each table's new version. No reader sees one half written."""

    def target_version(self, table: str) -> str:
        """Empty if it is missing. It is what `publish` gave only while nothing else has changed the table."""


@runtime_checkable
class Updatable(Protocol):
    """An engine that can change a target in place."""

    def stage_changes(
        self, table: str, schema: Schema, changes_select: str, source: duckdb.DuckDBPyConnection, version: str
    ) -> Any:
        """A last column is true to add the row, and false to remove one equal row from the table at `version`."""


@runtime_checkable
class Mirroring(Protocol):
    """An engine that can fetch only what is new in a change log."""

    def mirror(
        self, table: str, folder: Path, into: duckdb.DuckDBPyConnection, columns: Mapping[str, str] | None = None
    ) -> list[Path]:
        """Parquet files that together hold the table's rows. A path always holds the same rows."""


@runtime_checkable
class Cluster(Protocol):
    """An engine for data that is too large to pass through this machine."""

    def describe_files(self, path: str) -> Remote: ...

    def files(self, remote: Remote) -> Mapping[str, str]:
        """The version of each of its files, by path. Empty where they are not known."""

    def subset(self, remote: Remote, paths: Iterable[str]) -> Remote: ...

    def digest(self, remote: Remote) -> str:
        """Of its rows, in whatever files and order they lie."""

    def stage_there(self, table: str, schema: Schema, select: str) -> tuple[Any, int]:
        """As `Writable.stage`, from a SELECT of its own. Also gives the number of rows."""

    def drop(self, table: str) -> None: ...


@runtime_checkable
class RunsPython(Protocol):
    """An engine that can run the user's code and linear algebra. Only `run` and later SQL start it."""

    def declare(self, signature: Signature, setting: Setting | None) -> None:
        """From now on its dialect supports calls of the function, if it can run that."""

    def takes(self, node: Foreign, body: Body | None, is_pinned: bool) -> bool:
        """`body` is an operator's code."""

    def run(self, node: Foreign, selects: Sequence[str], body: Body | None, setting: Setting | None) -> tuple[str, int]:
        """As `Engine.keep`, for a node over the inputs that SELECTs of its own give."""
