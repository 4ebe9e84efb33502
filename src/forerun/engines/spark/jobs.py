"""Sending Python to the executors, and keeping track of what the user's code reads there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

import cloudpickle
import pyarrow as pa

from forerun.engines.duckdb import connect
from forerun.engines.python.workers import Setting
from forerun.engines.spark import transfer, values
from forerun.engines.spark.reports import NOT_INSTALLED, Untracked
from forerun.engines.spark.session import Session
from forerun.engines.spark.tasks import Bench, Loose, Parcel, Task, Work
from forerun.plan.foreign import Foreign
from forerun.plan.nodes import Scan
from forerun.sql.generate import numbered

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructType

T = TypeVar("T")
F = TypeVar("F", bound=Foreign)
MOST_SHARED_BYTES = 96 << 20
"""Of the tables that every task is given. Spark Connect takes no message over 128 MB."""
_MOST_TRIES = 4


@runtime_checkable
class Portable(Setting, Protocol):
    """A setting whose code can run on another machine."""

    def pack(self, code: object) -> Parcel: ...

    def differs(self, thing: str, version: str) -> bool: ...


def detached(node: F) -> F:
    """Without the plan below it, which a task has no use for."""
    return replace(
        node, sources=tuple(Scan("", "", tuple(zip(numbered(n.width), n.types, strict=True))) for n in node.inputs)
    )


def schema_there(types: Sequence[str]) -> StructType:
    from pyspark.sql.pandas.types import from_arrow_schema

    with connect() as connection:
        return from_arrow_schema(values.arrow_schema(types, connection), prefer_timestamp_ntz=True)


def _entry(pickled: bytes) -> Callable[[Iterator[Any]], Iterator[Any]]:
    """Spark pickles it by value, so that it still runs where forerun is missing."""
    wanted, words = version("forerun"), NOT_INSTALLED

    def entry(batches: Iterator[Any]) -> Iterator[Any]:
        try:
            if (found := version("forerun")) != wanted:
                raise ImportError(f"it has version {found}, and this machine {wanted}")
            from forerun.engines.spark.tasks import perform
        except ImportError as error:
            raise RuntimeError(words + str(error)) from None
        yield from perform(pickled, batches)

    return entry


class Jobs:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._setting: Portable | None = None
        self._tracked: dict[str, dict[str, str]] = {}
        self.edition = 0
        """What `entry` gave under an earlier one would refuse reads that are tracked by now."""

    def pack(self, code: object, name: str, setting: Setting | None) -> Parcel:
        try:
            if isinstance(setting, Portable):
                self._setting = setting
                return setting.pack(code)
            return Loose(cloudpickle.dumps(code))
        except Exception as error:
            raise self.session.failed(f"cannot send {name} to the workers: {error}") from None

    def entry(self, work: Work, parcel: Parcel | None = None) -> Callable[[Iterator[Any]], Iterator[Any]]:
        """A function of batches, for Spark to call."""
        try:
            return _entry(cloudpickle.dumps(Task(work, self.session.timezone, parcel, self._tracked)))
        except RecursionError:
            raise self.session.failed("a program is too deep to send to the workers") from None

    def mapped(self, frame: DataFrame, work: Work, types: Sequence[str], parcel: Parcel | None = None) -> DataFrame:
        return frame.mapInArrow(self.entry(work, parcel), schema_there(types))

    def tracking(self, attempt: Callable[[], T]) -> T:
        """Tries again once what the code read there is found to be the same here, and is on record."""
        for _ in range(_MOST_TRIES):
            try:
                return attempt()
            except Untracked as stop:
                assert self._setting
                for reader, reads in stop.reads.items():
                    for thing in (thing for thing in reads if self._setting.differs(thing, reads[thing])):
                        what = thing.removeprefix("other ")
                        why = f"{reader} uses {what}, which may not be the same on the workers as here"
                        raise self.session.failed(why) from None
                    self._tracked.setdefault(reader, {}).update(reads)
                self._setting.absorb(stop.reads)
                self.edition += 1
        raise self.session.failed("the code reads more files or variables on the workers than forerun can follow")

    @contextmanager
    def bench(self) -> Iterator[Bench]:
        """For the work that is done on this machine."""
        with ExitStack() as stack:
            yield Bench(self.session.timezone, stack)

    def sent(self, bench: Bench, table: str, types: Sequence[str]) -> tuple[str, int]:
        """A relation there with the rows of one of the bench's tables, and their number."""
        ((rows,),) = bench.connection.execute(f"SELECT count(*) FROM {table}").fetchall()
        return transfer.send(self.session, f"FROM {table}", types, bench.connection), rows

    def _gathered(self, select: str, types: Sequence[str], bench: Bench, room: int) -> pa.Table:
        """The rows of a small input, if they take no more than `room` bytes."""
        most = room // (8 * len(types))
        some = f"SELECT * FROM ({select}) LIMIT {most + 1}"
        with transfer.fetch(self.session, some, types, bench.connection) as fetched:
            rows = bench.connection.sql(fetched).to_arrow_table()
        if len(rows) > most or rows.nbytes > room:
            raise self.session.failed(f"the inputs that each task needs whole take over {MOST_SHARED_BYTES >> 20} MB")
        return rows

    def shared(
        self, node: Foreign, selects: Sequence[str], positions: Sequence[int], bench: Bench
    ) -> dict[int, pa.Table]:
        """Some inputs of a node, by position, to be broadcast with its tasks."""
        tables: dict[int, pa.Table] = {}
        for at in positions:
            room = MOST_SHARED_BYTES - sum(table.nbytes for table in tables.values())
            tables[at] = self._gathered(selects[at], node.inputs[at].types, bench, room)
        return tables
