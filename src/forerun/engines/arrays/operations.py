"""The operations of terms, on arrays and on matrices that come in blocks of rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from forerun.engines.arrays import sums
from forerun.engines.arrays.blocks import Array, dense, times
from forerun.engines.arrays.pairing import aligned, cell_by_cell, side_by_side
from forerun.engines.arrays.spaces import Chunk
from forerun.engines.arrays.tall import Tall, Value, Wide, transposed, whole

_COPIES_FOR_SVD = 4
_OWN: dict[str, Callable[..., Any]] = {
    "fill": lambda cells, value: np.where(np.isnan(cells), value, cells),
    "round": lambda cells, digits: np.round(cells, int(digits.item())),
    "finite": sums.finite,
    "diag": lambda cells: np.diag(cells[0]),
    "diagonal": lambda cells: np.diagonal(cells).copy(),
    "nonzero": np.flatnonzero,
    "positions": lambda count, of: np.arange(*slice(*of).indices(int(count.item()))),
}


@cache
def _function(name: str) -> Callable[..., Any]:
    found: Callable[..., Any] | None = _OWN.get(name) or getattr(np, name, None) or getattr(np.linalg, name, None)
    return found or getattr(import_module("scipy.special"), name)


def real(values: Any) -> Array:
    """As doubles along two axes."""
    if np.iscomplexobj(values):
        if np.any(np.imag(values)):
            raise ValueError("the result has complex numbers; for a symmetric matrix, use np.linalg.eigh")
        values = np.real(values)
    return np.atleast_2d(np.asarray(values, dtype=float))


def mapped(name: str, values: Sequence[Value]) -> Value:
    function = _function(name)
    return cell_by_cell(lambda *blocks: np.asarray(function(*blocks), dtype=float), values)


def product(left: Value, right: Value) -> Value:
    if isinstance(left, Tall):
        return left.times(whole(right) if isinstance(right, Tall | Wide) else right)
    if isinstance(right, Wide):
        return transposed(product(right.tall, transposed(left)))
    if isinstance(left, Wide):
        return sums.crossed(left.tall, aligned(right, left.tall.space))
    if isinstance(right, Tall) and isinstance(left, np.ndarray):
        return sums.crossed(aligned(left.T, right.space), right)
    return dense(times(left, whole(right) if isinstance(right, Tall) else right))


def _by_chunk(tall: Tall, work: Callable[[Array, Chunk], Array]) -> list[Array]:
    """For each chunk that has rows."""
    found = tall.space.each(lambda _, chunk: work(dense(tall.block(chunk)), chunk) if chunk.rows else None)
    return [each for each in found if each is not None]


def _place_of_extreme(function: Callable[..., Array], tall: Tall) -> Array:
    def best(block: Array, chunk: Chunk) -> Array:
        at = function(block, axis=0, keepdims=True)
        return np.vstack([np.take_along_axis(block, at, 0), at + chunk.start])

    values, places = np.reshape(_by_chunk(tall, best), (-1, 2, tall.width)).transpose(1, 0, 2)
    return np.take_along_axis(places, function(values, axis=0, keepdims=True), 0)


def _down(name: str, tall: Tall) -> Any:
    function = _function(name)
    if name == "sum":
        return sums.column_sums(tall)
    if name in ("argmin", "argmax"):
        return _place_of_extreme(function, tall)
    if name in ("median", "nanmedian"):
        return [function(tall.columns(np.array([at])).gathered()) for at in range(tall.width)]
    partial = _by_chunk(tall, lambda block, _: function(block, axis=0))
    return function(np.reshape(partial, (len(partial), tall.width)), axis=0)


def reduced(name: str, axis: int, value: Value) -> Value:
    function = _function(name)
    if isinstance(value, Wide):
        return transposed(reduced(name, 1 - axis, value.tall))
    if not isinstance(value, Tall):
        return real(function(dense(value), axis=axis, keepdims=True))
    if axis == 0:
        return real(_down(name, value))
    if name == "sum":
        return value.times(np.ones((value.width, 1)))
    return Tall.of(value.space, 1, lambda chunk: real(function(dense(value.block(chunk)), axis=1, keepdims=True)))


def compressed(tall: Tall) -> Tall:
    from scipy.sparse import csr_array

    return Tall.of(tall.space, tall.width, lambda chunk: csr_array(tall.block(chunk)))


def stacked(values: Sequence[Value]) -> Value:
    """Side by side."""
    if space := next((value.space for value in values if isinstance(value, Tall)), None):
        return side_by_side([aligned(value, space) for value in values])
    return np.hstack([whole(value) for value in values])


def taken(value: Value, indexes: Array, across: bool) -> Value:
    if isinstance(value, Wide):
        return transposed(taken(value.tall, indexes, not across))
    if not np.array_equal(chosen := indexes.astype(np.intp), indexes):
        raise IndexError("an index must be a whole number")
    if isinstance(value, Tall):
        return value.columns(np.arange(value.width)[chosen]) if across else value.rows(chosen)
    return dense(value)[:, chosen] if across else dense(value)[chosen]


def among(rows: Tall, of: slice) -> Tall:
    """A column that is 1 in the rows of a slice that runs forwards."""
    start, stop, step = of.indices(rows.space.count)

    def tested(chunk: Chunk) -> Array:
        places = np.arange(chunk.start, chunk.stop)[:, None]
        return real((places >= start) & (places < stop) & ((places - start) % step == 0))

    return Tall.of(rows.space, 1, tested)


def _large_svd(tall: Tall) -> tuple[Value, ...]:
    """From the triangle of a QR decomposition, which is found block by block."""
    triangle: Any = np.zeros((0, tall.width))
    for block in tall.space.each(lambda _, chunk: np.linalg.qr(dense(tall.block(chunk)), mode="r")):
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    _, values, right = np.linalg.svd(triangle, full_matrices=False)
    inverses = np.divide(1, values, out=np.zeros_like(values), where=values > 0)
    return tall.times(right.T * inverses), values[None], right


def called(name: str, values: Sequence[Value], keywords: Mapping[str, Any]) -> tuple[Value, ...]:
    """The results of a function of whole matrices."""
    if name == "svd" and isinstance(tall := values[0], Tall):
        height, width = tall.shape
        if height > width and not tall.space.machine.fits(_COPIES_FOR_SVD * height, width):
            return _large_svd(tall)
    result = _function(name)(*map(whole, values), **keywords)
    return tuple(map(real, result if isinstance(result, tuple) else [result]))
