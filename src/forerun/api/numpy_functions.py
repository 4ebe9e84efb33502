"""NumPy's functions that compute on a `Matrix`, each in terms of a few operations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from forerun.api.matrix import Matrix, cell_by_cell, matrix
from forerun.api.reshaping import hstack, implements, ravel, term_axis, whole
from forerun.api.session import mistake
from forerun.frames import caller
from forerun.plan import algebra

Along = int | tuple[int, ...] | None
_IN_STAGES = ("sum", "prod", "min", "max", "nanmin", "nanmax", "any", "all")
"""Over all the cells, these are the same of each column, then of those results."""
_AT_ONCE = ("argmin", "argmax", "median", "nanmedian")


def _one_axis(x: Matrix, axis: Along) -> int | None:
    """None for all of them."""
    if not isinstance(axis, tuple):
        return axis
    if not axis or len({term_axis(x, each) for each in axis}) < len(axis):
        raise mistake(f"{x!r} cannot be reduced along the axes {axis}")
    return axis[0] if len(axis) == 1 else None


def _reduced(name: str, x: Matrix, axis: Along = None, *, keepdims: bool = False) -> Matrix:
    is_test = name in ("any", "all") or (x.is_test and name.removeprefix("nan") in ("min", "max"))
    if (axis := _one_axis(x, axis)) is not None:
        term = algebra.reduced(name, x.term, along := term_axis(x, axis), caller())
        return Matrix(algebra.transposed(term) if along and not keepdims else term, x.ndim - (not keepdims), is_test)
    term = ravel(x).term if name in _AT_ONCE else x.term
    stages = (1, 0) if term.operation == "transpose" else (0, 1)
    for each in stages if x.ndim == 2 and name in _IN_STAGES else [1]:
        term = algebra.reduced(name, term, each, caller())
    return Matrix(term, x.ndim * keepdims, is_test)


for _name in (*_IN_STAGES, *_AT_ONCE):
    implements(getattr(np, _name))(partial(_reduced, _name))
implements(np.amin)(partial(_reduced, "min"))
implements(np.amax)(partial(_reduced, "max"))


def _count(x: Matrix, axis: Along, keepdims: bool, skips_nan: bool) -> Any:
    if skips_nan:
        return np.sum(~np.isnan(x), axis, keepdims=keepdims)
    return x.size if (along := _one_axis(x, axis)) is None else x.shape[along]


def _sum(skips_nan: bool, x: Matrix, axis: Along = None, *, keepdims: bool = False) -> Matrix:
    return _reduced("sum", x.fill_missing() if skips_nan else x, axis, keepdims=keepdims)


def _mean(skips_nan: bool, x: Matrix, axis: Along = None, *, keepdims: bool = False) -> Any:
    return _sum(skips_nan, x, axis, keepdims=keepdims) / _count(x, axis, keepdims, skips_nan)


def _variance(skips_nan: bool, x: Matrix, axis: Along = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = np.square(x - _mean(skips_nan, x, axis, keepdims=True))
    total = np.sum(np.where(np.isnan(x), 0, squares) if skips_nan else squares, axis, keepdims=keepdims)
    freedom = _count(x, axis, keepdims, skips_nan) - ddof
    return total / (np.where(freedom > 0, freedom, np.nan) if skips_nan else np.maximum(freedom, 0))


def _deviation(skips_nan: bool, x: Matrix, axis: Along = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(_variance(skips_nan, x, axis, ddof=ddof, keepdims=keepdims))


implements(np.nansum)(partial(_sum, True))
_MOMENTS: dict[str, Callable[..., Any]] = {"mean": _mean, "var": _variance, "std": _deviation}
for _name, _own in _MOMENTS.items():
    implements(getattr(np, _name))(partial(_own, False))
    implements(getattr(np, f"nan{_name}"))(partial(_own, True))


@implements(np.average)
def average(x: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(x, axis)
    x, weights = matrix(x), matrix(weights)
    if weights.ndim < x.ndim and axis is not None and term_axis(x, axis) == 0:
        weights = weights[:, None]
    return np.sum(x * weights, axis) / np.sum(np.ones_like(x) * weights, axis)


@implements(np.count_nonzero)
def count_nonzero(x: Matrix, axis: Along = None, *, keepdims: bool = False) -> Any:
    return np.sum(x != 0, axis, keepdims=keepdims)


@implements(np.ptp)
def peak_to_peak(x: Matrix, axis: Along = None, *, keepdims: bool = False) -> Any:
    return np.max(x, axis, keepdims=keepdims) - np.min(x, axis, keepdims=keepdims)


@implements(np.quantile)
def quantile(x: Matrix, q: float, axis: int | None = None) -> Matrix:
    if not np.isscalar(q):
        raise mistake("a Matrix gives one quantile at a time")
    along = None if axis is None else term_axis(x, axis)
    return whole(
        "quantile", [x], [x.term.shape[1 - along]] if along is not None and x.ndim == 2 else [], q=q, axis=along
    )


@implements(np.cumsum)
def running_sum(x: Matrix, axis: int | None = None) -> Matrix:
    x, axis = (ravel(x), -1) if axis is None else (x, axis)
    return whole("cumsum", [x], x.axes, axis=term_axis(x, axis))


@implements(np.diff)
def differences(x: Matrix, *, axis: int = -1) -> Any:
    return x[..., 1:] - x[..., :-1] if term_axis(x, axis) else x[1:] - x[:-1]


@implements(np.where)
def where(condition: Any, x: Any, y: Any) -> Matrix:
    return cell_by_cell("where", condition, x, y, is_test=matrix(x).is_test and matrix(y).is_test)


@implements(np.isclose)
def is_close(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Matrix:
    return cell_by_cell("isclose", a, b, rtol, atol, is_test=True)


@implements(np.clip)
def clip(x: Matrix, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    raised = x if low is None else np.maximum(x, low)
    return raised if high is None else np.minimum(raised, high)


@implements(np.nan_to_num)
def nan_to_num(x: Matrix, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    largest = np.finfo(float).max
    filled = where(x == np.inf, largest if posinf is None else posinf, x.fill_missing(nan))
    return where(x == -np.inf, -largest if neginf is None else neginf, filled)


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    return matrix(a) @ matrix(b) if matrix(a).ndim and matrix(b).ndim else matrix(a) * b


implements(np.ones_like)(lambda x: cell_by_cell("ones_like", x, is_test=x.is_test))
implements(np.zeros_like)(lambda x: cell_by_cell("zeros_like", x, is_test=x.is_test))
implements(np.full_like)(lambda x, fill_value: np.ones_like(x) * fill_value)
implements(np.round, np.around)(lambda x, decimals=0: cell_by_cell("round", x, decimals))
implements(np.allclose)(lambda a, b, rtol=1e-5, atol=1e-8: is_close(a, b, rtol, atol).all())
implements(np.percentile)(lambda x, q, axis=None: quantile(x, np.divide(q, 100), axis))
implements(np.outer)(lambda a, b: ravel(matrix(a))[:, None] * ravel(matrix(b)))
implements(np.trace)(lambda x: np.sum(np.diagonal(x)))


@implements(np.cov)
def covariance(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    def as_columns(x: Matrix) -> Matrix:
        return x[:, None] if x.ndim == 1 else x.T if rowvar else x

    x = as_columns(matrix(m)) if y is None else hstack([as_columns(matrix(m)), as_columns(matrix(y))])
    centred, lost = x - x.mean(axis=0), int(not bias) if ddof is None else ddof
    return np.squeeze(centred.T @ centred / np.maximum(x.shape[0] - lost, 0))


@implements(np.corrcoef)
def correlation(x: Matrix, y: Any = None, rowvar: bool = True) -> Any:
    if (found := covariance(x, y, rowvar)).ndim == 0:
        return found / found
    spread = np.sqrt(np.diagonal(found))
    return np.clip(found / spread[:, None] / spread, -1, 1)
