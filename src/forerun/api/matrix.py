"""`fr.Matrix`: an array of doubles with NumPy's meaning, built now and computed later."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from forerun.api.session import current, mistake
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.terms import ONE, Axis, Term, shown

if TYPE_CHECKING:
    from forerun.api.table import Table

_MOST_COLUMNS = 20_000
_ON_TESTS = {"add": "logical_or", "multiply": "logical_and"}
_LOGICAL = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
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
    return Matrix(term if right.ndim == 2 else algebra.transposed(term), left.ndim + right.ndim - 2)


def _as_numpy(function: Callable[..., Any]) -> Callable[..., Matrix]:
    def method(self: Matrix, *args: Any, **options: Any) -> Matrix:
        return matrix(function(self, *args, **options))

    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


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
        axes = enumerate(self.term.shape)
        return tuple(Matrix(algebra.length(self.term, at), 0) if a.size is None else a.size for at, a in axes)[
            2 - self.ndim :
        ]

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
        operands = [matrix(each) for each in inputs]
        if name == "matmul":
            return _product(*operands)
        are_tests = all(each.is_test for each in operands)
        if name in _LOGICAL and not are_tests:
            raise mistake("&, |, ^ and ~ work on the results of comparisons", "put each comparison in parentheses")
        if name == "power" and operands[1].term == algebra.constant(2):
            name, operands = "square", operands[:1]
        name = _LOGICAL.get(name) or (are_tests and _ON_TESTS.get(name)) or name
        if not hasattr(np, name) and not type(ufunc).__module__.startswith("numpy"):
            raise mistake(f"a Matrix does not work with {name}")
        is_test = hasattr(np, name) and f"{'d' * len(operands)}->?" in getattr(np, name).types
        return cell_by_cell(name, *operands, is_test=is_test)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        import forerun.api.linear_algebra  # noqa: F401

        if function not in FUNCTIONS:
            hint = "to_numpy() computes the matrix and gives an array that NumPy can work on"
            raise mistake(f"a Matrix does not work with numpy's {function.__name__}", hint)
        return FUNCTIONS[function](*args, **options)

    def __getitem__(self, index: Any) -> Matrix:
        from forerun.api.indexing import indexed

        return indexed(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise mistake(
            "a Matrix cannot be changed in place", "use np.where(condition, value, x), or x.fill_missing(value)"
        )

    def __iter__(self) -> Iterator[Matrix]:
        return (self[at] for at in range(len(self)))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a single number has no length")
        return int(self.shape[0])

    sum, mean, var, std, prod = map(_as_numpy, (np.sum, np.mean, np.var, np.std, np.prod))
    min, max, argmin, argmax, any, all = map(_as_numpy, (np.min, np.max, np.argmin, np.argmax, np.any, np.all))
    clip, round, dot, cumsum, argsort = map(_as_numpy, (np.clip, np.round, np.dot, np.cumsum, np.argsort))
    ravel, flatten, squeeze, transpose, diagonal = map(
        _as_numpy, (np.ravel, np.ravel, np.squeeze, np.transpose, np.diagonal)
    )

    def reshape(self, *shape: Any) -> Matrix:
        """Between a vector, a row and a column."""
        return matrix(np.reshape(self, shape[0] if len(shape) == 1 else shape))

    def astype(self, kind: Any) -> Matrix:
        """Cells stay doubles: `int` cuts them to whole numbers, and `bool` tests them."""
        name = np.dtype(kind).kind
        return (
            matrix(self != 0)
            if name == "b"
            else cell_by_cell("trunc", self)
            if name in "iu"
            else Matrix(self.term, self.ndim)
        )

    def fill_missing(self, value: Any = 0.0) -> Matrix:
        """With `value` for each NaN: a number, a matrix that broadcasts, or "mean" for the mean of its column."""
        return cell_by_cell(
            "fill", self, np.nanmean(self, axis=0) if isinstance(value, str) and value == "mean" else value
        )

    def _settled(self, term: Term) -> Term:
        """With a known number of columns."""
        if term.depths:
            hint = "within fr.iterate, a matrix has no value yet: use np.where for a choice, and until= to stop"
            raise mistake("this needs the value of a loop's variable", hint)
        if term.width is None:
            width = int(Matrix(algebra.length(term, 1), 0))
            term = replace(term, shape=(term.shape[0], term.shape[1]._replace(size=width)))
        if (term.width or 0) > _MOST_COLUMNS:
            message = f"a table can have {_MOST_COLUMNS:,} columns, and this matrix has {term.width:,}"
            raise mistake(message, "transpose it, or choose some columns")
        return term

    def to_table(self, names: Sequence[str] | None = None) -> Table:
        """A column `row`, then a DOUBLE column for each of the matrix's. A vector gives one column, `value`."""
        from forerun.api.table import Table

        term, session = self._settled(self.as_column), current()
        own = term.shape[1].names if self.ndim == 2 else ("value",)
        given = (names,) if isinstance(names, str) else names
        for candidate in filter(None, (given, own, [f"c{at}" for at in range(term.width or 0)])):
            if len(candidate) == term.width == len({"row", *(name.lower() for name in candidate)}) - 1:
                return Table(session, session.lower(term, ("row", *candidate)))
            if candidate is given:
                raise mistake(f'a matrix of {term.width} columns needs as many different names, and none can be "row"')
        raise mistake("a matrix with no columns cannot be a table")

    def to_numpy(self) -> Any:
        """The matrix, computed now."""
        if self.term.operation == "constant" and isinstance(values := self.term.options[0].values, np.ndarray):
            array = values.copy()
        else:
            is_wide = self.term.width is None or self.term.width > _MOST_COLUMNS or self.ndim == 1
            term = self._settled(algebra.transposed(self.term) if is_wide else self.term)
            plain = Term("same", (term,), (), (term.shape[0]._replace(names=None, key=None), term.shape[1]))
            found = Matrix(plain).to_table()._fetch(lambda rows: list(rows.order("#1").fetchnumpy().values()))
            array = np.array(found[1:]) if is_wide else np.column_stack(found[1:])
        array = array.astype(bool) if self.is_test else array
        return array if self.ndim == 2 else array[0] if self.ndim else array[0, 0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.to_numpy(), dtype)

    def item(self) -> float:
        return float(self.to_numpy().item())

    def __float__(self) -> float:
        return self.item()

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.term.shape != (ONE, ONE) and self.ndim:
            raise TypeError("only a single number can be an index")
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.to_numpy())

    def __repr__(self) -> str:
        names = self.axes[-1].names if self.axes else None
        columns = f": {', '.join(names[:8])}{', …' * (len(names) > 8)}" if names else ""
        return f"Matrix{shown(*self.axes)}{columns}"
