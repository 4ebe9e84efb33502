"""An operator's inputs, as the data frames of each call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from forerun.engines.arrow import to_numbers
from forerun.engines.duckdb import DuckDB, scratch_table
from forerun.engines.python.dataframes import Cutter, Kind, as_given, to_frame
from forerun.plan.foreign import Apply, positions
from forerun.sql import quoting
from forerun.sql.generate import numbered

_BATCH_ROWS = 1 << 17
_BATCH_BYTES = 4 << 20
"""A batch is held about six times over on its way through an operator."""
_PIECE_ROWS = 1 << 11
NO_ROWS = 0
"""The number of the one call that an operator with no partitions or rows is given, to learn its columns."""


def _runs(batches: Iterable[pa.RecordBatch], kind: Kind) -> Iterator[tuple[int, Cutter, int, int]]:
    for batch in batches:
        numbers = to_numbers(batch.columns[-1], 0, np.int64)
        cutter = Cutter(pa.Table.from_batches([batch.remove_column(batch.num_columns - 1)]), kind)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]):
            yield int(numbers[start]), cutter, start, stop


def _grouped(batches: Iterable[pa.RecordBatch], kind: Kind) -> Iterator[tuple[int, Any]]:
    """A frame for each number in the last column, by which the rows are sorted."""
    for number, found in groupby(_runs(batches, kind), lambda run: run[0]):
        if len(runs := list(found)) == 1:
            _, cutter, start, stop = runs[0]
            yield number, cutter.frame(start, stop)
        else:
            yield number, to_frame(pa.concat_tables(cutter.rows[start:stop] for _, cutter, start, stop in runs), kind)


class Partitions:
    """`selects` give the inputs, with numbered columns. Only the partition at hand is held in Python."""

    def __init__(
        self, engine: DuckDB, node: Apply, kinds: Sequence[Kind], selects: Sequence[str], stack: ExitStack
    ) -> None:
        self._engine, self._node, self._kinds, self._stack = engine, node, kinds, stack
        self.batch_rows = _BATCH_ROWS
        """How many rows make a batch, going by the size of the latest."""
        self._connection = stack.enter_context(engine.working())
        self._parted = {at: self._staged(select) for at, select in enumerate(selects) if node.keys(at)}
        self.keys = self._staged(self._numbered_keys()) if self._parted else ""
        """The table that holds each partition's keys and its `number`."""
        self._readers = [self._read(at, select) for at, select in enumerate(selects)]

    def _staged(self, select: str) -> str:
        self._connection.execute(f"CREATE TABLE {(table := scratch_table())} AS {select}").fetchall()
        self._stack.callback(self._connection.execute, f"DROP TABLE {table}")
        return table

    def _numbered_keys(self) -> str:
        names = ", ".join(numbered(len(self._node.traits.partition)))
        keys = " UNION ALL ".join(
            f"SELECT {', '.join(f'c{index}' for index in self._node.keys(at))} FROM {table}"
            for at, table in self._parted.items()
        )
        distinct = f"SELECT DISTINCT * FROM ({keys}) AS t({names})"
        return f"SELECT *, row_number() OVER (ORDER BY {names}) AS number FROM ({distinct})"

    def _read(self, position: int, select: str) -> pa.RecordBatchReader:
        """A parted input has the partition's number as its last column."""
        node, names = self._node, self._node.names[position]
        values = [
            f"{as_given(f't.c{index}', type, self._kinds[position])} AS {quoting.name(names[index])}"
            for index, type in enumerate(node.inputs[position].types)
        ]
        source, order = f"({select}) AS t", [f"t.c{index}" for index in positions(names, node.traits.order)]
        if position in self._parted:
            on = " AND ".join(f"t.c{i} IS NOT DISTINCT FROM k.c{j}" for j, i in enumerate(node.keys(position)))
            source = f"{self._parted[position]} AS t JOIN {self.keys} AS k ON {on}"
            values, order = [*values, "k.number"], ["k.number", *order, "t.rowid"]
        sql = f"SELECT {', '.join(values)} FROM {source}" + (f" ORDER BY {', '.join(order)}" if order else "")
        if order:  # a sort that is being read holds its memory, which storing the results needs
            sql = f"FROM {self._staged(sql)}"
        return self._stack.enter_context(self._engine.working()).sql(sql).to_arrow_reader(_PIECE_ROWS)

    def _batches(self, position: int) -> Iterator[pa.RecordBatch]:
        pieces: list[pa.RecordBatch] = []
        rows = size = 0
        for piece in chain(filter(len, self._readers[position]), [None]):
            if pieces and (piece is None or rows >= _BATCH_ROWS or size >= _BATCH_BYTES):
                self.batch_rows = min(_BATCH_ROWS, rows * _BATCH_BYTES // max(1, size))
                whole, pieces, rows, size = pa.Table.from_batches(pieces).combine_chunks(), [], 0, 0
                yield from whole.to_batches()
            if piece is not None:
                pieces.append(piece)
                rows, size = rows + len(piece), size + piece.get_total_buffer_size()

    def _constant(self, position: int) -> pa.Table:
        """All of an input that is handed whole, and none of another."""
        reader = self._readers[position]
        if position in self._parted:
            return pa.Table.from_batches([], reader.schema.remove(len(reader.schema) - 1))
        is_streamed = self._node.traits.rowwise and position == 0
        return pa.Table.from_batches([], reader.schema) if is_streamed else reader.read_all()

    def _streamed(self) -> Iterator[tuple[int, dict[int, Any]]]:
        """For each call, its number and the frames of the inputs that have rows for it."""
        if self._node.traits.rowwise:
            for batch in self._batches(0):
                yield 1, {0: to_frame(pa.Table.from_batches([batch]), self._kinds[0])}
        elif not self._parted:
            yield 1, {}
        groups = {at: _grouped(self._batches(at), self._kinds[at]) for at in self._parted}
        waiting = {at: found for at in groups if (found := next(groups[at], None))}
        while waiting:
            number = min(number for number, _ in waiting.values())
            due = {at: waiting.pop(at)[1] for at in list(waiting) if waiting[at][0] == number}
            yield number, due
            waiting |= {at: found for at in due if (found := next(groups[at], None))}

    def calls(self, at_least_one: bool) -> Iterator[tuple[int, list[Any]]]:
        """For each call, the number of its partition and its arguments."""
        constants = [Cutter(self._constant(at), kind) for at, kind in enumerate(self._kinds)]
        is_empty = True
        for number, due in self._streamed():
            is_empty = False
            yield number, [due[at] if at in due else each.whole() for at, each in enumerate(constants)]
        if is_empty and at_least_one:
            yield NO_ROWS, [each.whole() for each in constants]
