"""What runs in an executor's Python. It has a DuckDB of its own, on which the code of a local run does the work."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import duckdb
import psutil
import pyarrow as pa

from forerun.engines.arrow import INCOMING, offer
from forerun.engines.duckdb import DuckDB, create_table, scratch_table
from forerun.engines.spark import values
from forerun.engines.spark.reports import Reads, Unfit, Untracked, told
from forerun.errors import ForerunError
from forerun.frames import CodeFailed
from forerun.sql.diagnostics import Complaint

_BATCH_ROWS = 65_536
_NOT_IMPORTED = (" failed: ModuleNotFoundError", " failed: ImportError")


class Parcel(Protocol):
    """The user's code, with whatever it needs of the project."""

    @property
    def root(self) -> Path | None: ...

    @property
    def reads(self) -> Reads: ...

    def opened(self) -> AbstractContextManager[Any]: ...


class Loose:
    """Code that belongs to no project."""

    def __init__(self, pickled: bytes) -> None:
        self.pickled, self.root = pickled, None
        self.reads: Reads = {}

    def opened(self) -> AbstractContextManager[Any]:
        return nullcontext(pickle.loads(self.pickled))


class Bench:
    """A DuckDB with one core's share of the machine. Its tables have numbered columns."""

    def __init__(self, timezone: str, stack: ExitStack) -> None:
        self.stack = stack
        spill = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="forerun-")))
        memory = psutil.virtual_memory().total // (2 * (os.cpu_count() or 1))
        self.engine = DuckDB(timezone, f"{max(memory, 1 << 28)}B", 1, spill)
        stack.callback(self.engine.close)
        self.connection = self.engine.connection

    def table(self, types: Sequence[str], rows: Iterable[pa.Table | pa.RecordBatch] = ()) -> str:
        create_table(self.connection, table := scratch_table(), types)
        for some in rows:
            self.add(table, some)
        return table

    def add(self, table: str, rows: pa.Table | pa.RecordBatch) -> None:
        offer(self.connection, rows)
        self.connection.execute(f"INSERT INTO {table} FROM {INCOMING}")

    def batches(self, select: str, types: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """As Spark takes them."""
        schema = values.arrow_schema(types, self.connection)
        for batch in self.connection.sql(select).to_arrow_reader(_BATCH_ROWS):
            yield from values.conformed(pa.Table.from_batches([batch]), schema).to_batches()


Work = Callable[[Bench, Any, Iterator[Any]], Iterator[Any]]
"""From the user's code and the batches of one of Spark's partitions, the batches of its result."""


class Task(NamedTuple):
    work: Work
    timezone: str
    parcel: Parcel | None
    tracked: Reads
    """What the code may read, as the run has a record of it."""

    def check_reads(self) -> None:
        reads = self.parcel.reads if self.parcel else {}
        if any(not seen.items() <= self.tracked.get(reader, {}).items() for reader, seen in reads.items()):
            raise Untracked(reads)


@contextmanager
def _unfit() -> Iterator[None]:
    """Failures that are not the fault of the user's code."""
    try:
        yield
    except values.Unmovable as error:
        raise Unfit(f"cannot give a result to Spark: {error}") from None
    except duckdb.Error as error:
        raise Unfit(f"DuckDB failed on a worker: {Complaint.of(error).message}") from None
    except CodeFailed as error:
        if any(sign in error.message for sign in _NOT_IMPORTED):
            raise Unfit(f"on a worker, {error.message}", hint="install that package on each Spark worker") from None
        raise


def perform(pickled: bytes, batches: Iterator[Any]) -> Iterator[Any]:
    """No batch leaves before what was read for it is checked."""
    task: Task = pickle.loads(pickled)
    try:
        with _unfit(), ExitStack() as stack:
            bench = Bench(task.timezone, stack)
            try:
                try:
                    code = stack.enter_context(task.parcel.opened()) if task.parcel else None
                except Exception as error:
                    raise Unfit(f"a worker cannot load the code: {type(error).__name__}: {error}") from None
                for result in task.work(bench, code, batches):
                    task.check_reads()
                    yield result
            except Exception:
                task.check_reads()  # a file that only the worker lacks is no fault of the code
                raise
            task.check_reads()
    except (ForerunError, Untracked) as error:
        raise told(error, f"{task.parcel.root}/" if task.parcel and task.parcel.root else "") from None
