"""A node of linear algebra: its feeds out of DuckDB, and its result back in."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from forerun.engines.arrays import sums
from forerun.engines.arrays.blocks import Array, dense
from forerun.engines.arrays.evaluation import LONGEST_CHAIN, Evaluation
from forerun.engines.arrays.spaces import Chunk, Machine, Space
from forerun.engines.arrays.tall import Part, Tall, Value, looked_up, whole
from forerun.engines.arrow import INCOMING, from_numbers, offer, to_numbers
from forerun.engines.duckdb import DuckDB
from forerun.frames import CodeFailed
from forerun.plan.foreign import Feed, Linear
from forerun.plan.terms import Term
from forerun.sql import quoting
from forerun.sql.generate import numbered

CHUNK_ROWS = 1 << 16
_CHUNK_CELLS = 1 << 21
_LEAST_CHUNK_ROWS = 512
_BLOCKS_PER_LANE = 16
"""About how many a pass has in memory."""


def _stacked(batch: pa.RecordBatch, columns: range) -> Array:
    block = np.empty((len(batch), len(columns)), order="F")
    for at, column in enumerate(columns):
        block[:, at] = to_numbers(batch.column(column), np.nan)
    return block


def _sparse(batch: pa.RecordBatch, width: int) -> Any:
    from scipy.sparse import csr_array

    starts = to_numbers(batch.column(0).offsets, 0, np.int32)
    rows = slice(starts[0], starts[-1])
    places, values = to_numbers(batch.column(0).values, 0, np.int64), to_numbers(batch.column(1).values, np.nan)
    return csr_array((values[rows].copy(), places[rows].copy(), starts - starts[0]), shape=(len(batch), width))


def _unpacked(packed: pa.Array) -> Array:
    values = to_numbers(packed, np.nan)
    return values[2:].reshape(int(values[0]), int(values[1]))


def _packed(matrix: Array) -> pa.Array:
    values = np.concatenate([matrix.shape, matrix.ravel()])
    return pa.ListArray.from_arrays(from_numbers(np.array([0, len(values)], np.int32)), from_numbers(values))


def _keys(chunk: Chunk) -> pa.Array:
    return _keys(chunk.parent).take(from_numbers(chunk.values)) if chunk.parent else chunk.keys


class Program:
    """`selects` give the node's inputs, with numbered columns."""

    def __init__(self, engine: DuckDB, node: Linear, selects: Sequence[str], stack: ExitStack) -> None:
        self._engine, self._node, self._selects, self._stack = engine, node, selects, stack
        self._machine = Machine(engine.threads, engine.memory, engine.spill, stack)
        self._evaluation = Evaluation(self._leaf)
        self._tall = cache(self._matrix_of)

    def _query(self, select: str) -> duckdb.DuckDBPyRelation:
        return self._stack.enter_context(self._engine.working()).sql(select)

    def _batches(self, position: int, width: int, order: int | None = None) -> pa.RecordBatchReader:
        select = self._selects[position] if order is None else f"FROM ({self._selects[position]}) ORDER BY c{order}"
        cells = min(_CHUNK_CELLS, self._engine.memory // (8 * _BLOCKS_PER_LANE * self._engine.threads))
        return self._query(select).to_arrow_reader(min(CHUNK_ROWS, max(_LEAST_CHUNK_ROWS, cells // max(1, width))))

    def _chunks(self, position: int, feed: Feed) -> Iterator[Chunk]:
        start, own = 0, len(feed.columns)
        # Most operations never build the columns that are looked up.
        width = feed.sparse_width or own + sum(len(lookup.columns) for lookup in feed.lookups) // 4
        for number, batch in enumerate(self._batches(position, width, feed.position)):
            values = _stacked(batch, range(own)) if feed.sparse_width is None else _sparse(batch, feed.sparse_width)
            indexes = [to_numbers(batch.column(lookup.number), 0, np.int64).copy() for lookup in feed.lookups]
            keys = None if feed.key is None else pa.concat_arrays([batch.column(feed.key)])
            yield Chunk(number, start, len(batch), values, indexes, keys)
            start += len(batch)

    def _table(self, position: int) -> Array:
        """Row 0 stands for no match."""
        width = self._node.inputs[position].width
        ((height,),) = self._query(f"SELECT count(*) FROM ({self._selects[position]})").fetchall()
        table = np.full((height + 1, width - 1), np.nan)
        for batch in self._batches(position, 8 * width):
            table[to_numbers(batch.column(0), 0, np.int64)] = _stacked(batch, range(1, width))
        return table

    def _matrix_of(self, position: int) -> Tall:
        node, feed = self._node, self._node.feeds[position]
        streams = node.streams and position == 0 and feed.position is None and node.program.height <= LONGEST_CHAIN
        tables = [self._table(lookup.input) for lookup in feed.lookups]
        chunks = self._chunks(position, feed)
        space = Space(self._machine, chunks, [len(table) for table in tables], kept=not (node.is_sum or streams))
        if feed.sparse_width is not None:
            return Tall.of(space, feed.sparse_width, lambda chunk: chunk.values)
        parts = [Part(np.array(feed.columns, np.intp), lambda chunk: chunk.values)] if feed.columns else []
        parts += [looked_up(np.array(lookup.columns), tables[at], at) for at, lookup in enumerate(feed.lookups)]
        return Tall(space, sum(len(part.columns) for part in parts), tuple(parts))

    def _leaf(self, term: Term) -> Any:
        if term.operation in ("cells", "sparse"):
            position, columns = term.options[:2]
            tall = self._tall(position)
            is_whole = term.operation == "sparse" or columns == tuple(range(tall.width))
            return tall if is_whole else tall.columns(np.array(columns, np.intp))
        rows = self._batches(term.options[0], 1).read_all()
        several = [tuple(_unpacked(column[row].values) for column in rows.columns) for row in range(len(rows))]
        return sums.merged(several) if term.operation == "merged" else several[0]

    def _labels(self, value: Value, start: int, stop: int, chunk: Chunk | None) -> pa.Array:
        labels = self._node.labels
        if isinstance(labels, Term):
            space = self._evaluation.value(labels).space
            if chunk and isinstance(value, Tall) and value.space is space:
                return _keys(chunk)
            if space.count != value.shape[0]:
                raise CodeFailed("the rows of a matrix no longer match its key", self._node.program.place)
            return pa.concat_arrays([_keys(each)[rows] for each, rows in space.spanning(start, stop)])
        return from_numbers(np.arange(start, stop))

    def _blocks(self, value: Value) -> Iterator[tuple[Chunk | None, int, Array]]:
        """Each with its chunk, if it has one, and the number of its first row."""
        if isinstance(value, Tall):
            return value.space.each(lambda _, chunk: (chunk, chunk.start, dense(value.block(chunk))))
        array = whole(value)
        return ((None, start, array[start : start + CHUNK_ROWS]) for start in range(0, len(array), CHUNK_ROWS))

    def _tables(self, value: Any) -> Iterator[list[pa.Array]]:
        if self._node.is_packed:
            yield [_packed(whole(part)) for part in value]
            return
        for chunk, start, block in self._blocks(value):
            if block.shape[1] != self._node.width - 1:
                raise ValueError(f"a matrix has {block.shape[1]} columns, not {self._node.width - 1}")
            if len(block):
                yield [self._labels(value, start, start + len(block), chunk), *map(from_numbers, block.T)]

    def run(self, table: str) -> None:
        """Adds the node's rows to `table`."""
        connection, labels = self._stack.enter_context(self._engine.working()), self._node.labels
        values = "*"
        if isinstance(labels, tuple):
            values = f"[{', '.join(map(quoting.string, labels))}][c0 + 1], * EXCLUDE (c0)"
        is_large = any(feed.columns or feed.lookups for feed in self._node.feeds)
        with (
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
            threadpool_limits(1 if is_large else None),
        ):
            value = self._evaluation.value(self._node.program)
            try:
                for columns in self._tables(value):
                    offer(connection, pa.Table.from_arrays(columns, numbered(len(columns))))
                    connection.execute(f"INSERT INTO {table} SELECT {values} FROM {INCOMING}")
            except ValueError as error:
                raise CodeFailed(f"a matrix operation failed: {error}", self._node.program.place) from None
