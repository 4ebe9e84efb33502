"""The Python that a command runs: the functions that DuckDB calls, and the nodes that are not SQL."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import duckdb
import pyarrow as pa

from forerun.cost.statistics import Statistics
from forerun.engines.duckdb import create_table
from forerun.engines.protocol import RunsPython
from forerun.engines.python.functions import FAILED, Function
from forerun.engines.python.interrupts import Interrupts
from forerun.engines.python.operators import Application, Body
from forerun.engines.python.signature import Signature
from forerun.engines.python.workers import Workers
from forerun.errors import ForerunError
from forerun.plan.foreign import Apply, Foreign, Linear
from forerun.run.context import Context

_LIBRARIES_AND_BATCHES_BYTES = 160_000_000


class Python:
    """Operators run one at a time, as the user's code may not be safe in threads."""

    def __init__(self, context: Context, statistics: Statistics) -> None:
        self._engine, self._statistics = context.engine, statistics
        self._engine.leave_room(_LIBRARIES_AND_BATCHES_BYTES)
        code = context.project.code
        self._setting = code.setting if code else None
        self._workers = Workers(self._engine.threads, self._setting)
        self._functions: dict[str, Function] = {}
        self.bodies: dict[str, Body] = {}
        """By the version of their nodes."""
        self._turn = threading.Lock()
        self._interrupts = Interrupts()
        self._engine.on_interrupt += [self._interrupts.send, self._workers.close]
        self._engine.on_close.append(self._workers.close)

    def declare(self, signature: Signature) -> None:
        """Lets SQL call the function."""
        name, connection = signature.name.lower(), self._engine.connection
        if (old := self._functions.get(name)) is None or old.signature is not signature:
            if old:
                connection.remove_function(old.signature.name)
            function = Function(signature, connection, self._workers, self._interrupts)
            self._functions[name] = self._statistics.functions[name] = function

    def forget_results(self) -> None:
        """A script may have changed what its functions read since they were last called."""
        self._workers.forget()
        for function in self._functions.values():
            function.forget()

    def offer(self, engines: Sequence[RunsPython]) -> None:
        """Lets other engines call the pure functions too."""
        for engine in engines:
            for function in self._functions.values():
                if function.signature.pure:
                    engine.declare(function.signature, self._setting)

    def cause_of(self, error: Exception) -> ForerunError | None:
        """What a function did, where that is why DuckDB failed."""
        return next((f.error for f in self._functions.values() if f"{FAILED}{f.signature.name};" in str(error)), None)

    @contextmanager
    def _running(self) -> Iterator[ExitStack]:
        with self._turn, ExitStack() as stack, self._interrupts.reaching():
            try:
                yield stack
            except (pa.ArrowException, OSError) as error:  # what DuckDB raises midway comes through Arrow's reader
                kind = duckdb.OutOfMemoryException if "Out of Memory" in str(error) else duckdb.Error
                raise kind(str(error)) from None

    def discover(self, node: Apply, selects: Sequence[str], table: str) -> Apply:
        with self._running() as stack:
            return Application(self._engine, node, self.bodies[node.version], selects, stack).discover(table)

    def run(self, node: Foreign, selects: Sequence[str], table: str) -> None:
        """Makes `table`, with numbered columns, from the inputs that `selects` give."""
        with self._running() as stack:
            if isinstance(node, Apply):
                Application(self._engine, node, self.bodies[node.version], selects, stack).run(table)
            elif isinstance(node, Linear):
                from forerun.engines.arrays.engine import Program

                create_table(stack.enter_context(self._engine.working()), table, node.types)
                Program(self._engine, node, selects, stack).run(table)
