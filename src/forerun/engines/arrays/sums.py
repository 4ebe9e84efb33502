"""Sums over a table's rows, in one pass. For looked-up columns, the other side is summed by the row that it meets."""

from __future__ import annotations

from itertools import product
from typing import Literal

import numpy as np

from forerun.engines.arrays.blocks import Array, dense, times
from forerun.engines.arrays.pairing import cell_by_cell, side_by_side
from forerun.engines.arrays.spaces import Chunk, Space
from forerun.engines.arrays.tall import Part, Tall
from forerun.errors import RunError

_SAMPLE_ROWS = 1024
_MOST_ROWS_PER_CHUNK_ROW = 4


class NotExact(RunError):
    """A rewrite does not hold for these values, as infinities do not cancel."""


def finite(values: Array) -> Array:
    if np.isinf(values).any():
        raise NotExact("a matrix holds an infinity")
    return values


def _add_by_row(total: Array, rows: Array, table: Array, others: Array | None = None) -> None:
    """Adds row `others[i]` of `table`, or else its row `i`, to row `rows[i]` of `total`."""
    is_short = len(total) <= _MOST_ROWS_PER_CHUNK_ROW * len(rows)
    if is_short and total.shape[1] > 1 and others is not None:
        from scipy.sparse import coo_array

        total += coo_array((np.ones(len(rows)), (rows, others)), shape=(len(total), len(table))) @ table
        return
    for at in range(total.shape[1]):
        values = table[:, at] if others is None else table[others, at]
        if is_short:  # unlike add.at, it lets other threads run
            total[:, at] += np.bincount(rows, values, len(total))
        else:
            np.add.at(total[:, at], rows, values)


class _Pair:
    """One part's transpose times another. If either is looked up, `left` is."""

    def __init__(self, left: Part, right: Part, space: Space) -> None:
        self._left, self._right, self._space = left, right, space
        self._is_one_table = left.table is not None and left.lookup == right.lookup
        shape = len(left.columns if left.table is None else left.table), len(right.columns)
        order: Literal["C", "F"] = "F" if right.table is None else "C"
        self._totals = [np.zeros(shape, order=order) for _ in space.machine.lanes if not self._is_one_table]

    def add(self, lane: int, chunk: Chunk) -> None:
        left, right = self._left, self._right
        if left.table is None:
            self._totals[lane] += dense(times(left.block(chunk).T, right.block(chunk)))
        elif right.table is None:
            _add_by_row(self._totals[lane], chunk.indexes[left.lookup], dense(right.block(chunk)))
        elif not self._is_one_table:
            _add_by_row(self._totals[lane], chunk.indexes[left.lookup], right.table, chunk.indexes[right.lookup])

    def result(self) -> Array:
        table, other = self._left.table, self._right.table
        if table is None:
            return sum(self._totals[1:], self._totals[0])
        uses = self._space.uses[self._left.lookup]
        if self._is_one_table and other is not None:
            met = uses[:, None] * other
        else:
            met = finite(sum(self._totals[1:], self._totals[0]))
        start = 0 if uses[0] else 1
        left, right = table[start:], met[start:]
        found: Array = np.sum(self._space.machine.by_rows(left, lambda rows: left[rows].T @ right[rows]), axis=0)
        # A NaN in a row that nothing looked up must not count.
        return table[uses > 0].T @ met[uses > 0] if np.isnan(found).any() else found


def crossed(left: Tall, right: Tall) -> Array:
    """`left.T @ right`, of two matrices with the same rows."""
    left.space.machine.require(left.width, right.width)
    pairs = []
    for (i, a), (j, b) in product(enumerate(left.parts), enumerate(right.parts)):
        if left is not right or i <= j:
            is_flipped = b.table is not None and (a.table is None or len(b.table) < len(a.table))
            pairs.append((a, b, is_flipped, _Pair(b, a, left.space) if is_flipped else _Pair(a, b, left.space)))

    def add(lane: int, chunk: Chunk) -> None:
        for *_, pair in pairs:
            pair.add(lane, chunk)

    list(left.space.each(add))
    result = np.zeros((left.width, right.width))
    for a, b, is_flipped, pair in pairs:
        result[np.ix_(a.columns, b.columns)] = block = pair.result().T if is_flipped else pair.result()
        if left is right and a is not b:
            result[np.ix_(b.columns, a.columns)] = block.T
    return result


def _ones(like: Tall) -> Tall:
    return Tall.of(like.space, 1, lambda chunk: np.ones((chunk.rows, 1)))


def column_sums(tall: Tall) -> Array:
    return crossed(_ones(tall), tall)


def _with_one_own_part(tall: Tall) -> Tall:
    """One product of the columns that are not looked up is faster than several."""
    own = [part for part in tall.parts if part.table is None]
    columns = np.concatenate([part.columns for part in own])
    joined = Part(columns, lambda chunk: np.vstack([dense(part.block(chunk)).T for part in own]).T)
    return Tall(tall.space, tall.width, (joined, *(part for part in tall.parts if part.table is not None)))


def _typical_row(tall: Tall) -> Array:
    """The middle cell of each column, among the first rows."""
    if (first := tall.space.chunk(0)) is None:
        return np.zeros((1, tall.width))
    sample = np.empty((min(first.rows, _SAMPLE_ROWS), tall.width))
    for part in tall.parts:
        if part.table is None:
            sample[:, part.columns] = dense(part.block(first)[: len(sample)])
        else:
            sample[:, part.columns] = part.table[first.indexes[part.lookup][: len(sample)]]
    return np.sort(sample, axis=0)[[len(sample) // 2]]


def moments(tall: Tall, full: bool) -> tuple[Array, ...]:
    """The count; a value from each column; and of the cells less that value, the sums and the sums of products.

    Subtracting it first keeps a small spread around a large mean. Unless `full`, the products are only the squares.
    """
    shift = finite(_typical_row(tall))
    centred = cell_by_cell(lambda cells, by: finite(cells) - by, [tall, shift])
    assert isinstance(centred, Tall)
    if full:
        both = _with_one_own_part(side_by_side([_ones(tall), centred]))
        sums = crossed(both, both)
        return sums[:1, :1], shift, sums[:1, 1:], finite(sums[1:, 1:])
    squares = cell_by_cell(np.square, [centred])
    assert isinstance(squares, Tall)
    sums = column_sums(side_by_side([_ones(tall), centred, squares]))
    return sums[:, :1], shift, sums[:, 1 : 1 + tall.width], finite(sums[:, 1 + tall.width :])


def merged(several: list[tuple[Array, ...]]) -> tuple[Array, ...]:
    """The moments of some tables' union, around the values of the largest."""
    count, shift, first, second = max(several, key=lambda each: each[0].item())
    count, first, second = np.zeros_like(count), np.zeros_like(first), np.zeros_like(second)
    for rows, own, sums, products in (each for each in several if each[0].item()):
        step = own - shift
        if len(products) > 1:
            second += products + step.T * sums + sums.T * step + rows * step.T * step
        else:
            second += products + 2 * step * sums + rows * step * step
        count, first = count + rows, first + sums + rows * step
    return count, shift, first, second
