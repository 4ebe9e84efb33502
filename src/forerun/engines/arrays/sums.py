"""Sums over a table's rows, in one pass. For looked-up columns, the other side is summed by the row that it meets."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np

from forerun.engines.arrays.spaces import Array, Chunk
from forerun.engines.arrays.tall import Part, Tall, cell_by_cell, dense, side_by_side, times
from forerun.errors import RunError

_MOST_ROWS_PER_CHUNK_ROW = 4


class NotExact(RunError):
    """A rewrite does not hold for these values, as infinities do not cancel."""


def finite(values: Array) -> Array:
    if np.isinf(values).any():
        raise NotExact("a matrix holds an infinity")
    return values


def _scattered(total: Array, rows: Array, others: Array, table: Array) -> None:
    """Adds row `others[i]` of `table` to row `rows[i]` of `total`."""
    if total.shape[1] > 1 and len(total) <= _MOST_ROWS_PER_CHUNK_ROW * len(rows):
        from scipy.sparse import coo_array

        total += coo_array((np.ones(len(rows)), (rows, others)), shape=(len(total), len(table))) @ table
    else:
        for column in range(total.shape[1]):
            np.add.at(total[:, column], rows, table[:, column].take(others))


class _Pair:
    """One part's transpose times another. If either is looked up, `left` is."""

    def __init__(self, left: Part, right: Part, lanes: int) -> None:
        self._left, self._right = left, right
        self._is_counted = left.table is not None and left.lookup == right.lookup
        height = len(left.columns) if left.table is None else len(left.table)
        self._totals = [np.zeros((height, 1 if self._is_counted else len(right.columns))) for _ in range(lanes)]
        self._used = np.zeros(height, bool) if left.table is not None and np.isnan(left.table).any() else None

    def add(self, lane: int, chunk: Chunk) -> None:
        left, right, total = self._left, self._right, self._totals[lane]
        if left.table is None:
            total += dense(times(left.block(chunk).T, right.block(chunk)))
            return
        rows = chunk.indexes[left.lookup]
        if self._used is not None:
            self._used[rows] = True
        if self._is_counted:
            np.add.at(total[:, 0], rows, 1.0)
        elif right.table is not None:
            _scattered(total, rows, chunk.indexes[right.lookup], right.table)
        elif total.shape[1] == 1:
            np.add.at(total[:, 0], rows, dense(right.block(chunk))[:, 0])
        else:
            _scattered(total, rows, np.arange(chunk.rows), dense(right.block(chunk)))

    def result(self) -> Array:
        total: Array = sum(self._totals[1:], self._totals[0])
        if self._left.table is None:
            return total
        if self._is_counted and self._right.table is not None:
            used = total[:, 0] > 0
            return np.asarray(self._left.table[used].T @ (total[used] * self._right.table[used]))
        finite(total)
        return np.asarray(
            self._left.table.T @ total if self._used is None else self._left.table[self._used].T @ total[self._used]
        )


def crossed(left: Tall, right: Tall) -> Array:
    """`left.T @ right`, of two matrices with the same rows."""
    machine = left.space.machine
    machine.require(left.width, right.width)
    pairs = []
    for (i, a), (j, b) in product(enumerate(left.parts), enumerate(right.parts)):
        if left is not right or i <= j:
            is_flipped = b.table is not None and (a.table is None or len(b.table) < len(a.table))
            pairs.append((a, b, is_flipped, _Pair(*((b, a) if is_flipped else (a, b)), len(machine.lanes))))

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


def ones(like: Tall) -> Tall:
    return Tall.of(like.space, 1, lambda chunk: np.ones((chunk.rows, 1)))


def down(name: str, tall: Tall) -> Array:
    """NumPy's reduction of that name over each column."""
    if name == "sum":
        return crossed(ones(tall), tall)
    function: Callable[..., Array] = getattr(np, name)
    if name in ("argmin", "argmax"):

        def best(_: int, chunk: Chunk) -> Array:
            at = function(block := dense(tall.block(chunk)), axis=0, keepdims=True)
            return np.stack([np.take_along_axis(block, at, 0)[0], at[0] + chunk.start])

        found = np.array(
            [each for each in tall.space.each(lambda n, c: best(n, c) if c.rows else None) if each is not None]
        )
        found = found.reshape(-1, 2, tall.width)
        return np.take_along_axis(found[:, 1], function(found[:, 0], axis=0, keepdims=True), 0)
    if name in ("median", "nanmedian"):
        return np.hstack(
            [function(tall.columns(np.array([at])).gathered(), axis=0, keepdims=True) for at in range(tall.width)]
        )
    blocks = tall.space.each(lambda _, c: function(dense(tall.block(c)), axis=0) if c.rows else None)
    return function(
        np.array([block for block in blocks if block is not None]).reshape(-1, tall.width), axis=0, keepdims=True
    )


def moments(tall: Tall, full: bool) -> tuple[Array, ...]:
    """The count; a value from each column; and of the cells less that value, the sums and the sums of products.

    Subtracting it first keeps a small spread around a large mean. Unless `full`, the products are only the squares.
    """
    first = tall.space.chunk(0)
    sample = np.sort(dense(tall.block(first))[:1024], axis=0) if first else np.zeros((1, tall.width))
    shift = finite(sample[[len(sample) // 2]])
    centred = cell_by_cell(lambda cells, by: finite(cells) - by, [tall, shift])
    assert isinstance(centred, Tall)
    if full:
        both = side_by_side([ones(tall), centred])
        own = [part for part in both.parts if part.table is None]
        merged = Part(np.concatenate([p.columns for p in own]), lambda c: np.hstack([dense(p.block(c)) for p in own]))
        both = Tall(both.space, both.width, (merged, *(part for part in both.parts if part.table is not None)))
        sums = crossed(both, both)
        return sums[:1, :1], shift, sums[:1, 1:], finite(sums[1:, 1:])
    squares = cell_by_cell(np.square, [centred])
    assert isinstance(squares, Tall)
    sums = down("sum", side_by_side([ones(tall), centred, squares]))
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
