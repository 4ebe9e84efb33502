"""Runs fragments side by side, each as soon as what it needs is there and memory allows."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import duckdb

from forerun.engines.duckdb import DuckDB
from forerun.optimize.fragments import Fragment
from forerun.plan.nodes import Aggregate, Join, Node, Shared, SidedJoin, Window
from forerun.plan.traverse import until_shared, walk
from forerun.run.planning import Plan
from forerun.run.progress import Progress
from forerun.sql import quoting
from forerun.sql.generate import generate

_MOST_AT_ONCE = 4
_scratch_numbers = count()


def scratch_table() -> str:
    """A new name for a table that lives in memory, and spills from there, until the engine closes."""
    return f'memory.main."kept {next(_scratch_numbers)}"'


class Done(NamedTuple):
    rows: int
    seconds: float
    alone: bool


class Failed(NamedTuple):
    fragment: Fragment
    error: duckdb.Error
    prefix: str
    """What stood before the fragment's query in the statement that failed."""


@dataclass
class Outcome:
    done: dict[Fragment, Done] = field(default_factory=dict)
    rows: dict[int, int] = field(default_factory=dict)
    """The number of rows of each result that was built."""
    failed: dict[int, Failed] = field(default_factory=dict)
    """The results that failed, or need a fragment that did."""


class Execution:
    """Builds result `i` of `plan` into `tables[i]`, then calls `finish` with it on the same connection.

    Results of one group stand or fall together: after a failure, the rest of its group is not built.
    """

    def __init__(
        self,
        engine: DuckDB,
        plan: Plan,
        tables: Sequence[str],
        groups: Sequence[object],
        progress: Progress,
        finish: Callable[[duckdb.DuckDBPyConnection, int], None] = lambda connection, result: None,
    ) -> None:
        self._engine, self._plan, self._tables, self._groups = engine, plan, tables, groups
        self._progress, self._finish = progress, finish
        self._outcome = Outcome()
        self._stored: dict[Shared, tuple[str, Sequence[str]]] = {}
        self._waiting = list(plan.fragments)
        self._running: dict[Future[int | Failed], tuple[Fragment, str, float]] = {}
        self._crowded: set[Fragment] = set()
        self._must_be_alone: set[Fragment] = set()
        self._readers = Counter(shared for fragment in plan.fragments for shared in fragment.needs)
        self._memory = {fragment: self._memory_of(fragment) for fragment in plan.fragments}

    def run(self) -> Outcome:
        self._progress.planned(len(self._waiting))
        workers = min(self._engine.threads, _MOST_AT_ONCE)
        with ThreadPoolExecutor(workers) as pool:
            try:
                while self._waiting or self._running:
                    while len(self._running) < workers and (fragment := self._next()):
                        self._start(pool, fragment)
                    for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                        self._end(future)
            except BaseException:
                while wait(self._running, timeout=0.02).not_done:  # one may be between two statements
                    self._engine.interrupt()
                raise
        return self._outcome

    def _memory_of(self, fragment: Fragment) -> float:
        """About how many bytes its hash tables and sorts hold."""

        def held(node: Node) -> float:
            if isinstance(node, Join | SidedJoin):
                return sum(sorted(map(self._plan.model.bytes, node.inputs))[:-1])
            return self._plan.model.bytes(node) if isinstance(node, Aggregate | Window) else 0

        return 3 * sum(map(held, walk([fragment.query.node], until_shared)))

    def _next(self) -> Fragment | None:
        running = [fragment for fragment, _, _ in self._running.values()]
        if not self._must_be_alone.isdisjoint(running):
            return None
        room = self._engine.memory / 2 - sum(self._memory[fragment] for fragment in running)
        ready = (fragment for fragment in self._waiting if fragment.needs <= self._stored.keys())
        return next(
            (f for f in ready if not running or (self._memory[f] < room and f not in self._must_be_alone)), None
        )

    def _start(self, pool: ThreadPoolExecutor, fragment: Fragment) -> None:
        self._waiting.remove(fragment)
        table = scratch_table() if fragment.result is None else self._tables[fragment.result]
        self._progress.started(self._plan.label(fragment))
        self._running[pool.submit(self._build, fragment, table)] = fragment, table, time.perf_counter()
        if len(self._running) > 1:
            self._crowded.update(other for other, _, _ in self._running.values())

    def _build(self, fragment: Fragment, table: str) -> int | Failed:
        statement, names = generate(fragment.query, self._stored.__getitem__), fragment.query.names
        columns = f"({', '.join(map(quoting.name, names))})" if names else ""
        prefix = f"CREATE OR REPLACE TABLE {table}{columns} AS "
        try:
            with self._engine.working() as connection:
                for setup in statement.setup:
                    connection.execute(setup)
                rows: int = connection.execute(prefix + statement.query).fetchall()[0][0]
                if fragment.result is not None:
                    self._finish(connection, fragment.result)
                return rows
        except duckdb.Error as error:
            return Failed(fragment, error, prefix)

    def _end(self, future: Future[int | Failed]) -> None:
        fragment, table, start = self._running.pop(future)
        result, seconds = future.result(), time.perf_counter() - start
        self._progress.finished(self._plan.label(fragment), None if isinstance(result, Failed) else result, seconds)
        if not isinstance(result, Failed):
            self._outcome.done[fragment] = Done(result, seconds, fragment not in self._crowded)
            if fragment.result is not None:
                self._outcome.rows[fragment.result] = result
            if fragment.shared:
                self._stored[fragment.shared] = table, fragment.query.names
            self._release(fragment)
        elif isinstance(result.error, duckdb.OutOfMemoryException) and fragment in self._crowded:
            self._crowded.remove(fragment)
            self._must_be_alone.add(fragment)
            self._waiting.insert(0, fragment)
            self._progress.planned(1)
        else:
            self._abandon(result)

    def _release(self, fragment: Fragment) -> None:
        for shared in fragment.needs:
            self._readers[shared] -= 1
            if not self._readers[shared] and shared in self._stored and self._stored[shared][0] not in self._tables:
                self._engine.connection.execute(f"DROP TABLE {self._stored[shared][0]}")

    def _abandon(self, failure: Failed) -> None:
        """Fails all that needs the fragment, and drops the work that only the failed groups wanted."""
        lost = [failure.fragment]
        missing = {failure.fragment.shared}
        for fragment in self._waiting:
            if not missing.isdisjoint(fragment.needs):
                lost.append(fragment)
                missing.add(fragment.shared)
        self._outcome.failed |= {fragment.result: failure for fragment in lost if fragment.result is not None}
        groups = {self._groups[result] for result in self._outcome.failed}
        wanted: set[Shared] = set()
        kept = []
        for fragment in reversed(self._waiting):
            own = fragment.result is not None and self._groups[fragment.result] not in groups
            if fragment not in lost and (own or fragment.shared in wanted):
                kept.append(fragment)
                wanted |= fragment.needs
            else:
                self._release(fragment)
        self._waiting = kept[::-1]
        self._release(failure.fragment)
