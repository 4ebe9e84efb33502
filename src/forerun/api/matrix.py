"""`fr.Matrix`: an array of doubles with NumPy's meaning, built now and computed later."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from forerun.api.session import mistake
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.terms import Axis, Term, shown

if TYPE_CHECKING:
    from forerun.api.table import Table

_ON_TESTS = {
    **dict.fromkeys(["add", "maximum", "fmax"], "logical_or"),
    **dict.fromkeys(["multiply", "minimum", "fmin"], "logical_and"),
}
_LOGICAL = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
_HINT = "to_numpy() computes the matrix and gives an array that NumPy can work on"
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""What stands for each of NumPy's functions."""


def matrix(values: Any) -> Matrix:
    """A number, a list, a NumPy array or a SciPy sparse one as a `Matrix`.

    ```python
    fr.matrix([[1, 2], [3, 4]]) @ weights
    ```
    """
    if isinstance(values, Matrix):
        return values
    if hasattr(values, "tocsr"):
        return Matrix(algebra.constant(values))
    if isinstance(values, list | tuple) and any(isinstance(item, Matrix) for item in values):
        return matrix(np.stack([matrix(item) for item in values]))
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim > 2:
        raise mistake(f"a matrix holds numbers along at most two axes, and this {type(values).__name__} does not")
    return Matrix(algebra.constant(array), array.ndim, array.dtype.kind == "b")


@contextmanager
def fitting(action: str, *operands: Matrix) -> Iterator[None]:
    try:
        yield
    except algebra.Mismatch:
        raise mistake(f"cannot {action} the shapes {' and '.join(shown(*each.axes) for each in operands)}") from None


def cell_by_cell(name: str, *values: Any, is_test: bool = False) -> Matrix:
    operands = [matrix(value) for value in values]
    with fitting("broadcast", *operands):
        term = algebra.mapped(name, *(each.term for each in operands), place=caller())
    return Matrix(term, max(each.ndim for each in operands), is_test)


def _product(left: Matrix, right: Matrix) -> Matrix:
    with fitting("multiply", left, right):
        if not (left.ndim and right.ndim):
            raise algebra.Mismatch
        term = algebra.product(left.term, right.as_column, caller())
    result = Matrix(term if right.ndim == 2 else algebra.transposed(term), left.ndim + right.ndim - 2)
    return matrix(result != 0) if left.is_test and right.is_test else result


def _ufunc(ufunc: np.ufunc, operands: Sequence[Matrix]) -> Matrix:
    name, are_tests = ufunc.__name__, all(each.is_test for each in operands)
    if name == "matmul":
        return _product(*operands)
    if name in _LOGICAL and not are_tests:
        raise mistake("&, |, ^ and ~ work on the results of comparisons", "put each comparison in parentheses")
    if name == "power" and not operands[1].ndim and operands[1].term == algebra.constant(2):
        return cell_by_cell("square", operands[0])
    name = _LOGICAL.get(name) or (are_tests and _ON_TESTS.get(name)) or name
    if not hasattr(np, name) and getattr(sys.modules.get("scipy.special"), name, None) is not ufunc:
        raise mistake(f"a Matrix does not work with {name}", _HINT)
    is_test = hasattr(np, name) and f"{'d' * len(operands)}->?" in getattr(np, name).types
    return cell_by_cell(name, *operands, is_test=is_test)


def _as_numpy(*names: str) -> Iterator[Callable[..., Matrix]]:
    """Methods that call NumPy's functions of these names."""

    def method_for(name: str) -> Callable[..., Matrix]:
        def method(self: Matrix, *args: Any, **options: Any) -> Matrix:
            return matrix(getattr(np, name)(self, *args, **options))

        method.__doc__ = f"As `numpy.{name}`."
        return method

    return map(method_for, names)


class Matrix(NDArrayOperatorsMixin):
    """Operators, indexes, ufuncs and the common functions of `numpy` and `numpy.linalg` give a new `Matrix`.

    ```python
    x = readings.to_matrix(["a", "b"])
    centred = x - x.mean(axis=0)
    covariance = centred.T @ centred / (x.shape[0] - 1)
    ```
    """

    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, term: Term, ndim: int = 2, is_test: bool = False) -> None:
        """With one axis, `term` is a row."""
        self.term, self.ndim, self.is_test = term, ndim, is_test

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.term.shape[2 - self.ndim :]

    @property
    def as_column(self) -> Term:
        return algebra.transposed(self.term) if self.ndim == 1 else self.term

    @property
    def shape(self) -> tuple[Any, ...]:
        """A length that only the data can tell is itself lazy: it works in arithmetic, and `int()` computes it."""
        sizes = {at: self.term.shape[at].size for at in range(2 - self.ndim, 2)}
        return tuple(Matrix(algebra.length(self.term, at), 0) if size is None else size for at, size in sizes.items())

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool if self.is_test else float)

    @property
    def size(self) -> Any:
        lengths = (1, 1, *self.shape)
        return lengths[-2] * lengths[-1]

    @property
    def T(self) -> Matrix:
        return Matrix(algebra.transposed(self.term), 2, self.is_test) if self.ndim == 2 else self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if any(isinstance(each, Matrix) for each in options.get("out", ())):
            del options["out"]  # `x += 1` gives a new matrix
        if method != "__call__" or options or ufunc.nout > 1 or (ufunc.signature and name != "matmul"):
            raise mistake(f"a Matrix does not work with {name}{f'.{method}' * (method != '__call__')} called this way")
        return _ufunc(ufunc, [matrix(each) for each in inputs])

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        from forerun.api import linear_algebra, numpy_functions  # noqa: F401 - they fill FUNCTIONS

        if function not in FUNCTIONS:
            raise mistake(f"a Matrix does not work with numpy's {function.__name__}", _HINT)
        try:
            signature(FUNCTIONS[function]).bind(*args, **options)
        except TypeError as error:
            raise mistake(f"a Matrix does not work with {function.__name__} called this way: {error}", _HINT) from None
        return FUNCTIONS[function](*args, **options)

    def __getitem__(self, index: Any) -> Matrix:
        from forerun.api.indexing import indexed

        return indexed(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise mistake("a Matrix cannot be changed in place", "use np.where(condition, value, x), or x.fill_missing()")

    def __iter__(self) -> Iterator[Matrix]:
        return (self[at] for at in range(len(self)))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a single number has no length")
        return int(self.shape[0])

    sum, mean, var, std, prod, cumsum = _as_numpy("sum", "mean", "var", "std", "prod", "cumsum")
    min, max, argmin, argmax, any, all = _as_numpy("min", "max", "argmin", "argmax", "any", "all")
    clip, round, __round__, dot, argsort, copy = _as_numpy("clip", "round", "round", "dot", "argsort", "copy")
    ravel, flatten, squeeze, diagonal = _as_numpy("ravel", "ravel", "squeeze", "diagonal")

    def transpose(self, *axes: Any) -> Matrix:
        return matrix(np.transpose(self, np.ravel(axes).tolist() or None))

    def reshape(self, *shape: Any) -> Matrix:
        """Between a vector, a row and a column."""
        return matrix(np.reshape(self, shape[0] if len(shape) == 1 else shape))

    def astype(self, kind: Any) -> Matrix:
        """Cells stay doubles: `int` cuts them to whole numbers, and `bool` tests them."""
        if np.dtype(kind).kind == "b":
            return matrix(self != 0)
        return cell_by_cell("trunc", self) if np.dtype(kind).kind in "iu" else Matrix(self.term, self.ndim)

    def fill_missing(self, value: Any = 0.0) -> Matrix:
        """With `value` for each NaN: a number, a matrix that broadcasts, or "mean" for the mean of its column."""
        if isinstance(value, str) and value != "mean":
            raise mistake(f'fill_missing takes a number, a matrix or "mean", not "{value}"')
        return cell_by_cell("fill", self, np.nanmean(self, axis=0) if isinstance(value, str) else value)

    def to_table(self, names: Sequence[str] | None = None) -> Table:
        """A column `row`, then a DOUBLE column for each of the matrix's. A vector gives one column, `value`."""
        from forerun.api.conversions import table_of

        return table_of(self, [names] if isinstance(names, str) else names)

    def to_numpy(self) -> Any:
        """The matrix, computed now."""
        from forerun.api.conversions import array_of

        return array_of(self.term).astype(self.dtype, copy=False)[(0,) * (2 - self.ndim)]

    def tolist(self) -> Any:
        return self.to_numpy().tolist()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.to_numpy(), dtype)

    def item(self) -> float:
        return float(self.to_numpy().item())

    def __float__(self) -> float:
        return self.item()

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim:
            raise TypeError("only a single number can be an index")
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.to_numpy())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        names = self.axes[-1].names if self.axes else None
        columns = f": {', '.join(names[:8])}{', …' * (len(names) > 8)}" if names else ""
        return f"Matrix{shown(*self.axes)}{columns}"
