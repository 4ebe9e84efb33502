"""`fr.iterate`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from forerun.api.matrix import Matrix, fitting, matrix
from forerun.api.session import mistake
from forerun.api.table import Table, collect
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.terms import ONE, Term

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
    if (times is None and until is None) or (times is not None and times < 0):
        raise mistake("fr.iterate needs times=, until=, or both")
    if isinstance(start, Table):
        return _over_tables(step, start, times, until)
    is_several = isinstance(start, tuple)
    starts, depth = [matrix(each) for each in (start if is_several else [start])], _DEPTH.get()
    olds = [Matrix(Term("variable", (), (depth, at), each.term.shape), each.ndim) for at, each in enumerate(starts)]
    token = _DEPTH.set(depth + 1)
    try:
        result = step(*olds) if _takes(step) == len(olds) else step(tuple(olds))
        news = [matrix(each) for each in (result if is_several else [result])]
        if len(news) != len(olds):
            raise mistake(f"the step of fr.iterate gives {len(news)} matrices for {len(olds)}")
        tests = [matrix(until(*((tuple(olds), tuple(news)) if is_several else (olds[0], news[0]))))] if until else []
    finally:
        _DEPTH.reset(token)
    if any(axis.size != 1 for test in tests for axis in test.axes):
        raise mistake(f"until= must give one truth value, not {tests[0]!r}", "end it in .all() or .max() < …")
    shapes = []
    for old, new in zip(olds, news, strict=True):
        with fitting("iterate between", old, new):
            if old.ndim != new.ndim:
                raise algebra.Mismatch
            shapes.append(
                (algebra.same(new.term.shape[0], old.term.shape[0]), algebra.same(new.term.shape[1], old.term.shape[1]))
            )
    options = (depth, len(starts), MOST_ROUNDS if times is None else int(times), times is None)
    loop = Term("iterate", tuple(each.term for each in (*starts, *news, *tests)), options, (ONE, ONE), caller())
    results = [Matrix(term, new.ndim, new.is_test) for term, new in zip(algebra.parts(loop, shapes), news, strict=True)]
    return tuple(results) if is_several else results[0]


def _takes(function: Callable[..., Any]) -> int:
    import inspect

    return sum(each.default is each.empty for each in inspect.signature(function).parameters.values())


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
