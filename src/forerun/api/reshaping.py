"""NumPy's functions that move the cells of a `Matrix` and keep their values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from forerun.api.matrix import FUNCTIONS, Matrix, fitting, matrix
from forerun.api.session import mistake
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.terms import ONE, Axis

F = TypeVar("F", bound=Callable[..., Any])


def implements(*functions: Callable[..., Any]) -> Callable[[F], F]:
    def register(own: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, own))
        return own

    return register


def term_axis(x: Matrix, axis: int) -> int:
    if not (isinstance(axis, int | np.integer) and -x.ndim <= axis < x.ndim):
        raise mistake(f"{x!r} has no axis {axis}")
    return int(axis) % x.ndim + 2 - x.ndim


def whole(name: str, operands: Sequence[Matrix], axes: Sequence[Axis], **keywords: object) -> Matrix:
    """A function of whole matrices that has one result."""
    rows, columns = (ONE, ONE, *axes)[-2:]
    (term,) = algebra.called(name, [each.term for each in operands], [(rows, columns)], caller(), **keywords)
    return Matrix(term, len(axes))


def _moved(name: str, x: Matrix, axes: Sequence[Axis], **keywords: object) -> Matrix:
    return Matrix(whole(name, [x], axes, **keywords).term, len(axes), x.is_test)


def shorter(x: Matrix) -> Axis:
    """The shorter of a matrix's axes. A table is taken to have more rows than the other axis has entries."""
    return Axis(min((axis.size for axis in x.axes if axis.size is not None), default=None))


implements(np.shape)(lambda x: x.shape)
implements(np.ndim)(lambda x: x.ndim)
implements(np.size)(lambda x: x.size)
implements(np.transpose)(lambda x, axes=None: x if axes is not None and tuple(axes) == (0, 1) else x.T)
implements(np.copy)(lambda x: x)


@implements(np.ravel)
def ravel(x: Matrix) -> Matrix:
    if x.ndim == 2 and 1 not in (x.term.shape[0].size, x.term.width):
        return _moved("ravel", x, [Axis(x.size if isinstance(x.size, int) else None)])
    return Matrix(x.term if x.term.shape[0].size == 1 else algebra.transposed(x.term), 1, x.is_test)


@implements(np.squeeze)
def squeeze(x: Matrix) -> Matrix:
    long = sum(axis.size != 1 for axis in x.axes)
    return x if long == 2 else Matrix(ravel(x).term, long, x.is_test)


@implements(np.expand_dims)
def expand_dims(x: Matrix, axis: int) -> Matrix:
    return x[None] if axis % (x.ndim + 1) == 0 else x[:, None]


@implements(np.reshape)
def reshape(x: Matrix, shape: Any) -> Matrix:
    wanted = shape if isinstance(shape, tuple | list) else [shape]
    sizes = [-1 if isinstance(size, Matrix) else int(size) for size in wanted]
    if len(sizes) > 2 or (len(sizes) == 2 and 1 not in sizes):
        raise mistake("a Matrix can be reshaped only to a vector, a row or a column")
    flat = ravel(x)
    if -1 not in sizes and flat.term.width not in (None, np.prod(sizes)):
        raise mistake(f"cannot reshape {x!r} to {tuple(sizes)}")
    if len(sizes) < 2:
        return flat if sizes else flat[0]
    return flat[:, None] if sizes[1] == 1 else flat[None, :]


@implements(np.hstack)
def hstack(arrays: Sequence[Any]) -> Matrix:
    operands = [matrix(each) for each in arrays]
    with fitting("put side by side", *operands):
        if len({each.ndim == 2 for each in operands}) > 1:
            raise algebra.Mismatch
        term = algebra.side_by_side([each.term for each in operands], caller())
    return Matrix(term, max(1, operands[0].ndim), all(each.is_test for each in operands))


@implements(np.column_stack)
def column_stack(arrays: Sequence[Any]) -> Matrix:
    return hstack([Matrix(each.as_column, 2, each.is_test) for each in map(matrix, arrays)])


@implements(np.vstack)
def vstack(arrays: Sequence[Any]) -> Matrix:
    return hstack([Matrix(each.term, 2, each.is_test).T for each in map(matrix, arrays)]).T


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int = 0) -> Matrix:
    return hstack(arrays) if term_axis(matrix(arrays[0]), axis) else vstack(arrays)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Matrix:
    ndim = max(matrix(each).ndim for each in arrays)
    if ndim == 2:
        raise mistake("a matrix has two axes at most")
    if not ndim:
        return hstack(arrays)
    return column_stack(arrays) if axis % 2 else vstack(arrays)


def _ordered(name: str, x: Matrix, axis: int | None = -1) -> Matrix:
    """The entries along `axis` lose their labels."""
    x, axis = (ravel(x), -1) if axis is None else (x, axis)
    along = term_axis(x, axis)
    axes = [Axis(each.size) if at == along else each for at, each in enumerate(x.axes, 2 - x.ndim)]
    return _moved(name, x, axes, axis=along) if name == "sort" else whole(name, [x], axes, axis=along)


implements(np.sort)(partial(_ordered, "sort"))
implements(np.argsort)(partial(_ordered, "argsort"))


@implements(np.diagonal)
def diagonal(x: Matrix) -> Matrix:
    if x.ndim != 2:
        raise mistake(f"{x!r} has no diagonal")
    rows, columns = x.axes
    if rows.size is not None and columns.size is not None:
        return _moved("diagonal", x, [columns if rows.size == columns.size else shorter(x)])
    return _moved("diagonal", x, [Axis()])


@implements(np.diag)
def diag(x: Matrix) -> Matrix:
    return _moved("diag", x, x.axes * 2) if x.ndim == 1 else diagonal(x)


def _triangle(name: str, x: Matrix, k: int = 0) -> Matrix:
    if x.ndim != 2:
        raise mistake(f"{name} needs two axes, not {x!r}")
    return _moved(name, x, x.axes, k=k)


implements(np.triu)(partial(_triangle, "triu"))
implements(np.tril)(partial(_triangle, "tril"))
