"""Spark calls a Python function before the expression around it, on every row. So each call is told which count."""

from __future__ import annotations

from collections.abc import Callable

from forerun.plan.expressions import FALSE, TRUE, Call, Expr, Literal
from forerun.plan.types import BOOLEAN

Named = Callable[[Call], str]
"""The name under which Spark knows a function whose first argument says whether to call it."""


def _case(*args: Expr) -> Expr:
    return Call(args[-1].type, "case", args)


def _where(reached: Expr, test: Expr, holds: bool) -> Expr:
    """The rows reached on which `test` is true, or else those on which it is not."""
    own = _case(test, *((TRUE, FALSE) if holds else (FALSE, TRUE)))
    return own if reached == TRUE else _case(reached, own, FALSE)


def guarded(expr: Expr, named: Named, reached: Expr = TRUE, is_test: bool = False) -> Expr:
    """`expr`, for the rows on which `reached` holds. In a test, NULL counts as false."""
    if not (isinstance(expr, Call) and expr.calls_python):
        return expr
    if expr.version:
        args = [guarded(arg, named, reached) for arg in expr.args]
        args = [_case(reached, a, Literal(a.type, None)) if reached != TRUE and a.columns else a for a in args]
        return Call(expr.type, named(expr), (reached, *args))
    args = []
    for at, arg in enumerate(expr.args):
        if expr.name == "case" and at % 2:
            args.append(guarded(arg, named, _where(reached, args[-1], True), is_test))
            reached = _where(reached, args[-2], False)
            continue
        is_last = at == len(expr.args) - 1
        tests = (is_test or not is_last) if expr.name == "case" else is_test and expr.name in ("and", "or")
        args.append(own := guarded(arg, named, reached, tests))
        match expr.name:
            case "and" if is_test:
                reached = _where(reached, own, True)
            case "and":
                reached = _where(reached, Call(BOOLEAN, "not", (own,)), False)
            case "or":
                reached = _where(reached, own, False)
            case "coalesce":
                reached = _where(reached, Call(BOOLEAN, "is null", (own,)), True)
    return Call(expr.type, expr.name, tuple(args), expr.labels)
