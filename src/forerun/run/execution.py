"""Runs fragments side by side, each as soon as what it needs is there and memory allows."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from threading import Thread
from typing import NamedTuple

import duckdb

from forerun.cost.model import Estimate
from forerun.engines.duckdb import DuckDB, scratch_table
from forerun.errors import ForerunError
from forerun.optimize.fragments import Fragment
from forerun.plan.foreign import Foreign
from forerun.plan.moves import LOCAL, Move
from forerun.plan.nodes import Query, Scan, Shared
from forerun.run.planning import Plan
from forerun.run.progress import Progress
from forerun.sql import quoting
from forerun.sql.generate import generate, numbered

_MOST_AT_ONCE = 4
_SURPRISE = 10
_FEW_ROWS = 10_000
_MOST_REPLANS = 3
_WORTH_REPLANNING_SECONDS = 0.3


class Done(NamedTuple):
    estimate: Estimate
    rows: int
    seconds: float
    own_seconds: float
    """Its share of the time, where others ran beside it."""

    @property
    def surprises(self) -> bool:
        rows = self.rows + _FEW_ROWS, self.estimate.rows + _FEW_ROWS
        return max(rows) > _SURPRISE * min(rows)


@dataclass
class _Job:
    fragment: Fragment
    start: float
    own_seconds: float = 0


class _Built(NamedTuple):
    table: str
    rows: int
    staged: object = None


class Failed(NamedTuple):
    fragment: Fragment
    error: duckdb.Error | ForerunError
    prefix: str
    """What stood before the fragment's query in the statement that failed."""


@dataclass
class Outcome:
    done: dict[Fragment, Done] = field(default_factory=dict)
    rows: dict[int, int] = field(default_factory=dict)
    """The number of rows of each result that was built."""
    failed: dict[int, Failed] = field(default_factory=dict)
    """The results that failed, or need a fragment that did."""
    staged: dict[int, object] = field(default_factory=dict)
    """The results that wait on another engine to be published."""
    replans: int = 0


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
        self._running: dict[Future[_Built | Failed], _Job] = {}
        self._crowded: set[Fragment] = set()
        self._alone: dict[Fragment, int] = {}
        """Those that ran out of memory, each with the threads of its next try."""
        self._estimates: dict[Fragment, Estimate] = {}
        self._waiting: list[Fragment] = []
        self._readers: Counter[Shared] = Counter()
        self._surprises: set[Shared] = set()
        self._accounted = time.perf_counter()

    def run(self) -> Outcome:
        self._take_on(self._plan.fragments)
        workers = min(self._engine.threads, _MOST_AT_ONCE)
        with ThreadPoolExecutor(workers) as pool:
            try:
                while self._waiting or self._running:
                    while len(self._running) < workers and (fragment := self._next()):
                        self._start(pool, fragment)
                    for future in wait(self._running, return_when=FIRST_COMPLETED).done:
                        self._end(future)
                    if self._surprises:
                        self._plan_again()
            except BaseException:
                # Not `_running`: Ctrl-C can land between submitting a job and noting it there.
                (closing := Thread(target=pool.shutdown, kwargs={"cancel_futures": True})).start()
                while closing.is_alive():  # a job may be between two statements
                    self._engine.interrupt()
                    closing.join(0.02)
                raise
        return self._outcome

    def _take_on(self, fragments: Mapping[Fragment, Estimate]) -> None:
        self._progress.planned(len(fragments))
        self._estimates |= fragments
        self._waiting += fragments
        self._readers.update(shared for fragment in fragments for shared in fragment.needs)

    def _plan_again(self) -> None:
        """Searches anew for the fragments that depend on one far from its estimate, now that its rows are there."""
        changed, affected = set(self._surprises), []
        for fragment in self._waiting:
            if not changed.isdisjoint(fragment.needs):
                affected.append(fragment)
                changed.update([fragment.shared] if fragment.shared else [])
        read = {shared for fragment in affected for shared in fragment.needs} - {f.shared for f in affected}
        if not read <= self._stored.keys():
            return  # once the rest of what they read is there
        growth = max(
            self._outcome.done[f].rows / self._estimates[f].rows
            for f in self._outcome.done
            if f.shared in self._surprises
        )
        self._surprises.clear()
        at_stake = max(1, growth) * sum(self._estimates[fragment].seconds for fragment in affected)
        if at_stake > _WORTH_REPLANNING_SECONDS and self._outcome.replans < _MOST_REPLANS:
            rows = {fragment.shared: done.rows for fragment, done in self._outcome.done.items()}
            fragments = self._plan.again(affected, {shared: (self._stored[shared][0], rows[shared]) for shared in read})
            self._outcome.replans += 1
            self._progress.planned(-len(affected))
            self._waiting = [fragment for fragment in self._waiting if fragment not in affected]
            coming = {f.shared for f in (*self._waiting, *(job.fragment for job in self._running.values()))}
            there = coming | self._stored.keys()
            self._take_on({f: e for f, e in fragments.items() if f.result is not None or f.shared not in there})

    def _next(self) -> Fragment | None:
        running = [job.fragment for job in self._running.values()]
        if not self._alone.keys().isdisjoint(running):
            return None
        room = self._engine.memory / 2 - sum(self._estimates[fragment].memory for fragment in running)
        for fragment in self._waiting:
            if fragment.needs <= self._stored.keys():
                if not running or (self._estimates[fragment].memory < room and fragment not in self._alone):
                    return fragment
        return None

    def _account(self) -> float:
        """Shares the time since the last call among the running jobs, and gives the time now."""
        since, self._accounted = self._accounted, time.perf_counter()
        for job in self._running.values():
            job.own_seconds += (self._accounted - since) / len(self._running)
        return self._accounted

    def _start(self, pool: ThreadPoolExecutor, fragment: Fragment) -> None:
        self._waiting.remove(fragment)
        table = scratch_table() if fragment.result is None else self._tables[fragment.result]
        table, begun = (fragment.is_copy and self._plan.relations.ahead.claim(fragment.node)) or (table, None)
        self._progress.started(self._plan.label(fragment))
        if fragment in self._alone:
            self._engine.use_threads(self._alone[fragment])
        job = _Job(fragment, self._account())
        self._running[pool.submit(self._build, fragment, table, begun)] = job
        if len(self._running) > 1:
            self._crowded.update(other.fragment for other in self._running.values())

    def _build(self, fragment: Fragment, table: str, begun: Future[int] | None) -> _Built | Failed:
        query, prefix, own = fragment.query, "", None
        try:
            if begun:
                return _Built(table, begun.result())
            with self._engine.working() as connection:
                if isinstance(node := query.node, Foreign | Move):
                    own = self._outside_sql(fragment, table, connection)
                    if fragment.result is None or own.staged:
                        return own
                    query = replace(
                        query, node=Scan(own.table, "", tuple(zip(numbered(node.width), node.types, strict=True)))
                    )
                statement = generate(query, self._stored.__getitem__)
                columns = f"({', '.join(map(quoting.name, query.names))})" if query.names else ""
                prefix = f"CREATE OR REPLACE TABLE {table}{columns} AS "
                for setup in statement.setup:
                    connection.execute(setup)
                rows: int = connection.execute(prefix + statement.query).fetchall()[0][0]
                if own:
                    connection.execute(f"DROP TABLE {own.table}")
                if fragment.result is not None:
                    self._finish(connection, fragment.result)
                return _Built(table, rows)
        except (duckdb.Error, ForerunError) as error:
            return Failed(fragment, error, prefix)

    def _outside_sql(self, fragment: Fragment, table: str, connection: duckdb.DuckDBPyConnection) -> _Built:
        """The rows of a node that Python or another engine computes, with numbered columns."""
        node, relations, stored = fragment.query.node, self._plan.relations, self._stored.__getitem__
        own = table if fragment.result is None else scratch_table()
        if isinstance(node, Foreign):
            relations.python.run(node, [generate(Query(child, ()), stored).query for child in node.inputs], own)
            return _Built(own, connection.execute(f"SELECT count(*) FROM {own}").fetchall()[0][0])
        from forerun.run.elsewhere import placing

        assert isinstance(node, Move)
        if fragment.result is not None and node.target != LOCAL:
            staged, count = placing.stage(relations, fragment.query, stored, table)
            return _Built(table, count, staged)
        relation, rows = placing.move(relations, node, stored, connection, own)
        return _Built(relation, round(self._estimates[fragment].rows) if rows is None else rows)

    def _end(self, future: Future[_Built | Failed]) -> None:
        now, job = self._account(), self._running.pop(future)
        fragment, result, seconds = job.fragment, future.result(), now - job.start
        self._progress.finished(
            self._plan.label(fragment), None if isinstance(result, Failed) else result.rows, seconds
        )
        if fragment in self._alone:
            self._engine.use_threads(self._engine.threads)
        if not isinstance(result, Failed):
            done = self._outcome.done[fragment] = Done(self._estimates[fragment], result.rows, seconds, job.own_seconds)
            if fragment.result is not None:
                self._outcome.rows[fragment.result] = result.rows
                self._outcome.staged |= {fragment.result: result.staged} if result.staged else {}
            if fragment.shared:
                self._stored[fragment.shared] = result.table, fragment.query.names
                if done.surprises and self._plan.key:
                    self._surprises.add(fragment.shared)
            self._release(fragment)
        elif isinstance(result.error, duckdb.OutOfMemoryException) and (threads := self._threads_to_retry(fragment)):
            self._crowded.discard(fragment)
            self._alone[fragment] = threads
            self._waiting.insert(0, fragment)
            self._progress.planned(1)
        else:
            self._abandon(result)

    def _threads_to_retry(self, fragment: Fragment) -> int:
        """Alone first, then on ever fewer, as each thread holds rows that cannot spill. None after one."""
        threads = self._alone.get(fragment, self._engine.threads)
        return threads if fragment in self._crowded else (threads + 2) // 4

    def _release(self, fragment: Fragment) -> None:
        for shared in fragment.needs:
            self._readers[shared] -= 1
            if not self._readers[shared] and shared in self._stored and self._stored[shared][0] not in self._tables:
                if not isinstance(shared.input, Move) or shared.input.target == LOCAL:
                    self._engine.connection.execute(f"DROP TABLE {self._stored.pop(shared)[0]}")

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
