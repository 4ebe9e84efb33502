"""A matrix program on the cluster. This machine runs its loops and its small terms, and each sum is a job."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from forerun.engines.arrays import sums
from forerun.engines.arrays.engine import Program
from forerun.engines.arrays.evaluation import Evaluation
from forerun.engines.arrays.spaces import Array, Machine
from forerun.engines.arrays.tall import Tall, Wide, whole
from forerun.engines.spark import client
from forerun.engines.spark.blocks import Layout
from forerun.engines.spark.jobs import Jobs, detached
from forerun.engines.spark.tasks import Bench, Work
from forerun.plan.foreign import Linear
from forerun.plan.terms import ONE, Numbers, Term

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_BLOCK_BYTES = 8 << 20
_BYTES = ("BLOB",)


def _as_value(rows: pa.Table) -> pa.RecordBatch:
    """A table as one value, which Spark holds and hands over without looking at its rows."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows)
    return pa.record_batch({"c0": pa.array([sink.getvalue().to_pybytes()], pa.binary())})


def _as_tables(batch: pa.RecordBatch | pa.Table) -> Iterator[pa.Table]:
    return (pa.ipc.open_stream(value.as_buffer()).read_all() for value in batch.column(0))


def _blocks(bench: Bench, code: None, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(each.nbytes for each in waiting) >= _BLOCK_BYTES:
            yield _as_value(pa.Table.from_batches(waiting))
            waiting = []
    if waiting:
        yield _as_value(pa.Table.from_batches(waiting))


class _Program(Program):
    """An input that is not given has no rows."""

    def __init__(self, bench: Bench, node: Linear, given: Mapping[int, Any]) -> None:
        tables = [bench.table(child.types, given.get(at, ())) for at, child in enumerate(node.inputs)]
        super().__init__(bench.engine, node, [f"SELECT * FROM {table}" for table in tables], bench.stack)

    def value(self, term: Term) -> Any:
        with np.errstate(all="ignore"):
            return self._evaluation.value(term)

    def steer(self, layout: Layout, total: Callable[[int, Term], Any]) -> None:
        self._evaluation = _Steering(self._machine, self._leaf, layout, total)


class _Share(NamedTuple):
    """What a task does with its rows of a feed."""

    node: Linear
    feed: int
    lookups: Mapping[int, pa.Table]
    is_blocked: bool

    def program(self, bench: Bench, batches: Iterator[pa.RecordBatch]) -> _Program:
        rows = (table for batch in batches for table in _as_tables(batch)) if self.is_blocked else batches
        return _Program(bench, self.node, {self.feed: rows, **{at: [table] for at, table in self.lookups.items()}})

    def rows(self, bench: Bench, code: None, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        self.program(bench, batches).run(table := bench.table(self.node.types))
        yield from bench.batches(f"FROM {table}", self.node.types)

    def partial(self, bench: Bench, code: None, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Its matrices, each as its shape and then its cells. No rows have no least value, so they give nothing."""
        program, term = self.program(bench, batches), self.node.program
        if term.operation != "reduce" or all(program.value(term.args[0]).shape):
            value = program.value(term)
            parts = [whole(part) for part in (value if self.node.is_sum else [value])]
            yield _as_value(pa.table({"c0": [np.concatenate([part.shape, part.ravel()]) for part in parts]}))


def _merged(term: Term, results: list[tuple[Array, ...]]) -> Any:
    if term.operation == "moments":
        return sums.merged(results)
    name = term.options[0] if term.operation == "reduce" else "sum"
    return np.asarray(getattr(np, name)([result[0] for result in results], axis=0), float)


class _Steering(Evaluation):
    """The value of a spread term is a term again, with numbers in place of whatever is small."""

    def __init__(
        self, machine: Machine, leaf: Callable[[Term], Any], layout: Layout, total: Callable[[int, Term], Any]
    ) -> None:
        super().__init__(machine, leaf)
        self._spread, self._total, self._numbers = layout.spread, total, count()

    def _constant(self, value: Any) -> Term:
        values = whole(value) if isinstance(value, Tall | Wide) else value
        return Term("constant", (), (Numbers(values, str(next(self._numbers))),), (ONE, ONE))

    def _compute(self, term: Term, args: list[Any]) -> Any:
        feeds = [self._spread[each].feed for each in (term, *term.args) if each in self._spread]
        if not feeds:
            return super()._compute(term, args)
        if term.operation == "keep":
            return args[0]
        own = term.over([arg if isinstance(arg, Term) else self._constant(arg) for arg in args])
        return own if term in self._spread else self._total(feeds[0], own)


class Run:
    """`selects` give the node's inputs on Spark."""

    def __init__(self, jobs: Jobs, node: Linear, layout: Layout, selects: Sequence[str]) -> None:
        self._jobs, self._session, self._node, self._layout = jobs, jobs.session, detached(node), layout
        self._selects = selects
        self._frames: dict[int, DataFrame] = {}
        self._small: dict[int, pa.Table] = {}

    def _share(self, feed: int, program: Term, labels: Term | None = None) -> _Share:
        lookups = {lookup.input: self._small[lookup.input] for lookup in self._node.feeds[feed].lookups}
        node = replace(self._node, program=program, labels=labels, streams=self._node.streams and bool(labels))
        return _Share(node, feed, lookups, self._layout.passes[feed] > 1)

    def _mapped(self, share: _Share, work: Work, types: Sequence[str]) -> DataFrame:
        if share.feed not in self._frames:
            with self._session.working() as spark:
                frame = spark.sql(self._selects[share.feed])
            if share.is_blocked:
                frame = self._session.computed(self._jobs.mapped(frame, _blocks, _BYTES))
            self._frames[share.feed] = frame
        return self._jobs.mapped(self._frames[share.feed], work, types)

    def _total(self, feed: int, term: Term) -> Any:
        self._session.check()
        share, results = self._share(feed, term), list[tuple[Array, ...]]()
        for piece in client.tables(self._mapped(share, share.partial, _BYTES)):
            for table in _as_tables(piece):
                parts = [packed.values.to_numpy() for packed in table.column(0)]
                results.append(tuple(part[2:].reshape(int(part[0]), int(part[1])) for part in parts))
        if results:
            return _merged(term, results)
        with self._jobs.bench() as bench:
            return share.program(bench, iter(())).value(term)

    def kept(self) -> tuple[str, int]:
        """A relation with the node's rows, and their number."""
        node, layout = self._node, self._layout
        with self._session.working(), self._jobs.bench() as bench:
            small = [at for at in range(len(node.inputs)) if at not in layout.passes]
            self._small = self._jobs.shared(node, self._selects, small, bench)
            program = _Program(bench, node, {at: [table] for at, table in self._small.items()})
            program.steer(layout, self._total)
            if rows := layout.spread.get(node.program):
                assert isinstance(node.labels, Term)
                share = self._share(rows.feed, program.value(node.program), program.value(node.labels))
                return self._session.kept(self._mapped(share, share.rows, node.types))
            program.run(table := bench.table(node.types))
            return self._jobs.sent(bench, table, node.types)
