"""`fr.iterate`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from inspect import signature
from numbers import Integral
from typing import Any

from forerun.api.matrix import Matrix, fitting, matrix
from forerun.api.session import mistake
from forerun.api.table import Table, collect
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.terms import ONE, Axis, Term

MOST_ROUNDS = 10_000
_DEPTH = ContextVar("depth", default=0)


def iterate(
    step: Callable[..., Any], start: Any, *, times: int | None = None, until: Callable[..., Any] | None = None
) -> Any:
    """Applies `step` to its own result, `times` times or `until(old, new)` holds, whichever comes first.

    `start` is a matrix, a tuple of matrices, or a table. For matrices, `step` is called once, to build the loop.

    ```python
    fr.iterate(lambda w: (w + 2 / w) / 2, 1.0, until=lambda old, new: abs(new - old) < 1e-12)
    ```
    """
    if times is None and until is None:
        raise mistake("fr.iterate needs times=, until=, or both")
    if times is not None and not (isinstance(times, Integral) and times >= 0):
        raise mistake(f"times= is a whole number from 0 up, not {times!r}")
    if isinstance(start, Table):
        return _over_tables(step, start, times, until)
    if not isinstance(start, tuple):
        test = until and (lambda olds, news: until(*olds, *news))
        return _loop(lambda olds: [step(*olds)], [start], times, test)[0]
    takes_tuple = len(start) > 1 and _takes_one(step)
    return _loop(step if takes_tuple else lambda olds: step(*olds), start, times, until)


def _takes_one(function: Callable[..., Any]) -> bool:
    required = [each for each in signature(function).parameters.values() if each.default is each.empty]
    return len(required) == 1 and required[0].kind != required[0].VAR_POSITIONAL


def _shape_between(old: Matrix, new: Matrix) -> tuple[Axis, Axis]:
    with fitting("iterate between", old, new):
        if old.ndim != new.ndim:
            raise algebra.Mismatch
        rows, columns = map(algebra.same, new.term.shape, old.term.shape)
    return rows, columns


def _loop(
    step: Callable[..., Any], start: Sequence[Any], times: int | None, until: Callable[..., Any] | None
) -> tuple[Matrix, ...]:
    """`step` and `until` work on tuples."""
    starts, depth = [matrix(each) for each in start], _DEPTH.get()
    olds = tuple(Matrix(algebra.variable(depth, at, m.term), m.ndim, m.is_test) for at, m in enumerate(starts))
    token = _DEPTH.set(depth + 1)
    try:
        result = step(olds)
        news = tuple(map(matrix, result if isinstance(result, tuple | list) else [result]))
        if len(news) != len(olds):
            raise mistake(f"fr.iterate starts with {len(olds)} matrices, and its step gives {len(news)}")
        tests = [matrix(until(olds, news))] if until else []
    finally:
        _DEPTH.reset(token)
    if any(axis.size != 1 for test in tests for axis in test.axes):
        raise mistake(f"until= must give one truth value, not {tests[0]!r}", "end it in .all() or .max() < …")
    if any(old.is_test and not new.is_test for old, new in zip(olds, news, strict=True)):
        raise mistake("fr.iterate starts with truth values, and its step gives numbers", "start with .astype(float)")
    options = (depth, len(starts), MOST_ROUNDS if times is None else int(times), times is None)
    loop = Term("iterate", tuple(each.term for each in (*starts, *news, *tests)), options, (ONE, ONE), caller())
    terms = algebra.parts(loop, list(map(_shape_between, olds, news)))
    return tuple(Matrix(term, new.ndim, new.is_test and times != 0) for term, new in zip(terms, news, strict=True))


def _over_tables(step: Callable[..., Any], table: Table, times: int | None, until: Callable[..., Any] | None) -> Table:
    """A condition needs rows, so with one each round is computed as it is built."""
    for _ in range(MOST_ROUNDS if times is None else times):
        old, table = table, step(table)
        if until:
            (table,) = collect(table)
            if until(old, table):
                return table
    if times is None:
        raise mistake(f"fr.iterate has not met its condition in {MOST_ROUNDS:,} rounds", "give times= to stop there")
    return table
