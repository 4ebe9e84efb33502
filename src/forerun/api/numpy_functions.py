"""NumPy's functions on a `Matrix`, each in terms of a few operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from forerun.api.matrix import FUNCTIONS, Matrix, cell_by_cell, fitting, matrix
from forerun.api.session import mistake
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.terms import ONE, Axis

F = TypeVar("F", bound=Callable[..., Any])
Along = int | None


def implements(*functions: Callable[..., Any]) -> Callable[[F], F]:
    def register(own: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, own))
        return own

    return register


def _axis(x: Matrix, axis: int) -> int:
    """The axis of the term."""
    if not -x.ndim <= axis < x.ndim:
        raise mistake(f"{x!r} has no axis {axis}")
    return axis % x.ndim + 2 - x.ndim


def _reduced(name: str, x: Matrix, axis: Along = None, *, keepdims: bool = False, dtype: Any = None) -> Matrix:
    is_test, term = name in ("any", "all"), x.term
    if axis is None and name in ("argmin", "argmax", "median", "nanmedian") and x.ndim == 2:
        return Matrix(_reduced(name, ravel(x)).term, 2 * keepdims)
    if axis is None:
        for each in [1] if x.ndim < 2 else (1, 0) if term.operation == "transpose" else (0, 1):
            term = algebra.reduced(name, term, each, caller())
        return Matrix(term, x.ndim * keepdims, is_test)
    term = algebra.reduced(name, term, along := _axis(x, axis), caller())
    return Matrix(algebra.transposed(term) if along and not keepdims else term, x.ndim - (not keepdims), is_test)


for _name in "sum prod min max nanmin nanmax argmin argmax any all median nanmedian".split():
    implements(getattr(np, _name))(partial(_reduced, _name))
FUNCTIONS.update({np.amin: FUNCTIONS[np.min], np.amax: FUNCTIONS[np.max]})
FUNCTIONS.update({np.shape: lambda x: x.shape, np.ndim: lambda x: x.ndim, np.transpose: lambda x: x.T})
for _name in ("ones_like", "zeros_like"):
    implements(getattr(np, _name))(partial(cell_by_cell, _name))


def _count(x: Matrix, axis: Along, keepdims: bool, skip: bool) -> Any:
    return np.sum(~np.isnan(x), axis, keepdims=keepdims) if skip else x.size if axis is None else x.shape[axis]


def _mean(x: Matrix, axis: Along = None, *, keepdims: bool = False, skip: bool = False) -> Any:
    return _reduced("sum", x.fill_missing() if skip else x, axis, keepdims=keepdims) / _count(x, axis, keepdims, skip)


def _variance(x: Matrix, axis: Along = None, *, ddof: int = 0, keepdims: bool = False, skip: bool = False) -> Any:
    squares = np.square(x - _mean(x, axis, keepdims=True, skip=skip))
    total = _reduced("sum", matrix(np.where(np.isnan(x), 0, squares) if skip else squares), axis, keepdims=keepdims)
    freedom = _count(x, axis, keepdims, skip) - ddof
    return total / (np.where(freedom > 0, freedom, np.nan) if skip else np.maximum(freedom, 0))


FUNCTIONS.update({np.mean: _mean, np.var: _variance, np.std: lambda *a, **k: np.sqrt(_variance(*a, **k))})
FUNCTIONS.update({np.nanmean: partial(_mean, skip=True), np.nanvar: partial(_variance, skip=True)})
FUNCTIONS[np.nanstd] = lambda *a, **k: np.sqrt(_variance(*a, **k, skip=True))
FUNCTIONS[np.nansum] = lambda x, *a, **k: _reduced("sum", x.fill_missing(), *a, **k)
FUNCTIONS[np.count_nonzero] = lambda x, *a, **k: _reduced("sum", x != 0, *a, **k)
FUNCTIONS[np.round] = FUNCTIONS[np.around] = lambda x, decimals=0: cell_by_cell("round", x, decimals)
FUNCTIONS[np.where] = lambda condition, x, y: cell_by_cell("where", condition, x, y)
FUNCTIONS[np.dot] = lambda a, b: matrix(a) @ matrix(b) if matrix(a).ndim and matrix(b).ndim else matrix(a) * b
FUNCTIONS[np.outer] = lambda a, b: ravel(matrix(a))[:, None] * ravel(matrix(b))
FUNCTIONS[np.trace] = lambda x: np.sum(np.diagonal(x))


@implements(np.clip)
def clip(x: Matrix, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    raised = x if low is None else np.maximum(x, low)
    return raised if high is None else np.minimum(raised, high)


@implements(np.nan_to_num)
def nan_to_num(x: Matrix, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = np.finfo(float).max
    filled = x.fill_missing(nan)
    filled = matrix(np.where(x == np.inf, largest if posinf is None else posinf, filled))
    return np.where(x == -np.inf, -largest if neginf is None else neginf, filled)


@implements(np.cov)
def covariance(m: Matrix, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    columns = [
        each[:, None] if each.ndim == 1 else each.T if rowvar else each
        for each in map(matrix, [m] if y is None else [m, y])
    ]
    x = hstack(columns) if y is not None else columns[0]
    centred = x - x.mean(axis=0)
    result = centred.T @ centred / np.maximum(x.shape[0] - (int(not bias) if ddof is None else ddof), 0)
    return np.squeeze(result)


@implements(np.corrcoef)
def correlation(x: Matrix, y: Any = None, rowvar: bool = True) -> Any:
    if (found := covariance(x, y, rowvar)).ndim == 0:
        return found / found
    spread = np.sqrt(np.diagonal(found))
    return np.clip(found / spread[:, None] / spread, -1, 1)


def whole(name: str, operands: Sequence[Matrix], axes: Sequence[Axis], **keywords: object) -> Matrix:
    """A function of whole matrices that has one result."""
    shape = (ONE, ONE, *axes)[-2:]
    (term,) = algebra.called(name, [each.term for each in operands], [(shape[0], shape[1])], caller(), **keywords)
    return Matrix(term, len(axes))


@implements(np.ravel)
def ravel(x: Matrix) -> Matrix:
    if x.ndim == 2 and 1 not in (x.term.shape[0].size, x.term.width):
        return whole("ravel", [x], [Axis(x.size if isinstance(x.size, int) else None)])
    return Matrix(x.term if x.term.shape[0].size == 1 else algebra.transposed(x.term), 1, x.is_test)


@implements(np.squeeze)
def squeeze(x: Matrix) -> Matrix:
    long = sum(axis.size != 1 for axis in x.axes)
    return x if long == 2 else Matrix(ravel(x).term, long, x.is_test)


@implements(np.reshape)
def reshape(x: Matrix, shape: Any) -> Matrix:
    shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    if len(sizes) > 2 or (len(sizes) == 2 and 1 not in sizes):
        raise mistake("a Matrix can be reshaped only to a vector, a row or a column")
    flat = ravel(x)
    with fitting("reshape between", x, matrix(np.zeros([max(0, size) for size in sizes]))):
        algebra.same(flat.axes[0], Axis(None if -1 in sizes else max(sizes)))
    return flat if len(sizes) == 1 else flat[:, None] if sizes[1] == 1 else flat[None, :]


@implements(np.hstack)
def hstack(arrays: Sequence[Any]) -> Matrix:
    operands = [matrix(each) for each in arrays]
    with fitting("put side by side", *operands):
        if len({each.ndim == 2 for each in operands}) > 1:
            raise algebra.Mismatch
        return Matrix(algebra.side_by_side([each.term for each in operands], caller()), max(1, operands[0].ndim))


@implements(np.column_stack)
def column_stack(arrays: Sequence[Any]) -> Matrix:
    return hstack([Matrix(matrix(each).as_column) for each in arrays])


@implements(np.vstack)
def vstack(arrays: Sequence[Any]) -> Matrix:
    return hstack([Matrix(matrix(each).term).T for each in arrays]).T


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], axis: int = 0) -> Matrix:
    return hstack(arrays) if _axis(matrix(arrays[0]), axis) else vstack(arrays)


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Matrix:
    return hstack(arrays) if not matrix(arrays[0]).ndim else column_stack(arrays) if axis else vstack(arrays)


def _along(name: str, x: Matrix, axis: Along = -1) -> Matrix:
    x, axis = (ravel(x), -1) if axis is None else (x, axis)
    axes = [
        Axis(each.size) if at + 2 - x.ndim == _axis(x, axis) and name != "cumsum" else each
        for at, each in enumerate(x.axes)
    ]
    return whole(name, [x], axes, axis=_axis(x, axis))


FUNCTIONS.update({np.sort: partial(_along, "sort"), np.argsort: partial(_along, "argsort")})
FUNCTIONS[np.cumsum] = lambda x, axis=None: _along("cumsum", x, axis)


@implements(np.diag, np.diagonal)
def diagonal(x: Matrix) -> Matrix:
    if x.ndim == 1:
        return whole("diag", [x], x.axes * 2)
    return whole("diagonal", [x], [x.axes[1] if x.axes[0].size == x.axes[1].size is not None else shorter(x)])


def shorter(x: Matrix) -> Axis:
    """The shorter of a matrix's axes. A table is taken to have more rows than the other axis has entries."""
    sizes = [axis.size for axis in x.axes if axis.size is not None]
    return Axis(min(sizes) if sizes else None)
