"""`numpy.linalg` on a `Matrix`."""

from __future__ import annotations

from typing import Any

import numpy as np

from forerun.api.matrix import Matrix, fitting, matrix
from forerun.api.reshaping import implements, shorter, whole
from forerun.api.session import mistake
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.terms import ONE, Axis


def _two_axes(name: str, a: Any) -> Matrix:
    if (x := matrix(a)).ndim != 2:
        raise mistake(f"{name} needs a matrix with two axes, not {x!r}")
    return x


def _square(name: str, a: Any) -> tuple[Matrix, Axis]:
    x = matrix(a)
    if x.ndim != 2 or (None not in (sizes := [axis.size for axis in x.axes]) and sizes[0] != sizes[1]):
        raise mistake(f"{name} needs a square matrix, not {x!r}")
    return x, Axis(algebra.same(*x.axes).size)


class Several(tuple[Matrix, ...]):
    """The results of a decomposition, also under NumPy's names for them."""

    def __getattr__(self, name: str) -> Matrix:
        places = {"eigenvalues": 0, "eigenvectors": 1, "U": 0, "S": 1, "Vh": 2, "Q": 0, "R": 1}
        if name not in places:
            raise AttributeError(name)
        return self[places[name]]


def _several(name: str, x: Matrix, *results: tuple[Axis, ...], **keywords: object) -> Several:
    shapes = [(axes[0], axes[1]) if len(axes) == 2 else (ONE, axes[0]) for axes in results]
    terms = algebra.called(name, [x.term], shapes, caller(), **keywords)
    return Several(Matrix(term, len(axes)) for term, axes in zip(terms, results, strict=True))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Matrix:
    (x, size), y = _square("solve", a), matrix(b)
    with fitting("solve", x, y):
        algebra.same(size, y.as_column.shape[0])
    result = whole("solve", [x, Matrix(y.as_column)], [x.axes[1], y.as_column.shape[1]])
    return result if y.ndim == 2 else result[:, 0]


@implements(np.linalg.lstsq)
def least_squares(a: Any, b: Any, rcond: float | None = None) -> tuple[Matrix, ...]:
    x, y = _two_axes("lstsq", a), matrix(b)
    with fitting("fit", x, y):
        algebra.same(x.axes[0], y.as_column.shape[0])
    shapes = [(x.axes[1], y.as_column.shape[1]), (ONE, Axis()), (ONE, ONE), (ONE, shorter(x))]
    terms = algebra.called("lstsq", [x.term, y.as_column], shapes, caller(), rcond=rcond)
    solution, *others = map(Matrix, terms, (2, 1, 0, 1))
    return solution if y.ndim == 2 else solution[:, 0], *others


@implements(np.linalg.inv)
def inverse(a: Any) -> Matrix:
    x, _ = _square("inv", a)
    return whole("inv", [x], x.axes[::-1])


@implements(np.linalg.pinv)
def pseudo_inverse(a: Matrix) -> Matrix:
    return whole("pinv", [_two_axes("pinv", a)], a.axes[::-1])


@implements(np.linalg.cholesky)
def cholesky(a: Matrix) -> Matrix:
    return whole("cholesky", [_square("cholesky", a)[0]], a.axes)


@implements(np.linalg.det)
def determinant(a: Matrix) -> Matrix:
    return whole("det", [_square("det", a)[0]], [])


@implements(np.linalg.eigh)
def symmetric_eigen(a: Matrix, UPLO: str = "L") -> Several:
    x, size = _square("eigh", a)
    return _several("eigh", x, (size,), (x.axes[0], size), UPLO=UPLO)


@implements(np.linalg.eig)
def eigen(a: Matrix) -> Several:
    x, size = _square("eig", a)
    return _several("eig", x, (size,), (x.axes[0], size))


implements(np.linalg.eigvalsh)(lambda a: symmetric_eigen(a)[0])
implements(np.linalg.eigvals)(lambda a: eigen(a)[0])
implements(np.linalg.svdvals)(lambda a: np.linalg.svd(a, compute_uv=False))
implements(np.linalg.matrix_rank)(lambda a: whole("matrix_rank", [a], []))


@implements(np.linalg.svd)
def singular_values(a: Matrix, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """Of a table's matrix, `U` is always the thin one: the full one would have a column for each row."""
    rows, columns = _two_axes("svd", a).axes
    is_full = full_matrices and compute_uv and None not in (rows.size, columns.size)
    inner = (Axis(rows.size), Axis(columns.size)) if is_full else (shorter(a), shorter(a))
    found = _several("svd", a, (rows, inner[0]), (shorter(a),), (inner[1], columns), full_matrices=is_full)
    return found if compute_uv else found[1]


@implements(np.linalg.qr)
def qr(a: Matrix) -> Several:
    rows, columns = _two_axes("qr", a).axes
    return _several("qr", a, (rows, shorter(a)), (shorter(a), columns))


@implements(np.linalg.norm)
def norm(x: Matrix, ord: Any = None, axis: int | None = None, keepdims: bool = False) -> Any:
    if ord in (None, "fro") or ((axis is not None or x.ndim == 1) and ord == 2):
        return np.sqrt(np.sum(np.square(x), axis, keepdims=keepdims))
    if (axis is not None or x.ndim == 1) and ord in (1, np.inf):
        return (np.sum if ord == 1 else np.max)(np.abs(x), axis, keepdims=keepdims)
    if axis is None and x.ndim == 2 and not keepdims:
        return whole("norm", [x], [], ord=ord)
    raise mistake(f"a Matrix has no norm of order {ord} along an axis")
