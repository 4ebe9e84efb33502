"""Building terms, each with the shape that NumPy would give it. A table's rows are kept on the first axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce as fold
from hashlib import blake2b
from typing import Any

from forerun.errors import Place
from forerun.plan.expressions import Expr
from forerun.plan.properties import is_unique
from forerun.plan.terms import ONE, Axis, Numbers, Origin, Term


class Mismatch(Exception):
    """Two axes that must be equally long are not."""


def origin_of(rows: Term) -> Origin:
    """The table that an axis's rows are, or are chosen from."""
    while rows.args:
        rows = rows.args[0]
    origin: Origin = rows.options[0]
    return origin


def _claim(axis: Axis) -> tuple[bool, ...]:
    """Of two tables that meet, the result has the rows of the one that is not broadcast, else of one with a key."""
    return bool(axis.rows), bool(axis.rows and not is_unique(origin_of(axis.rows).node, ())), bool(axis.key)


def same(one: Axis, other: Axis) -> Axis:
    if None not in (one.size, other.size) and one.size != other.size:
        raise Mismatch
    along = max(one, other, key=_claim)
    size = other.size if one.size is None else one.size
    return Axis(size, one.names or other.names, along.rows, along.key)


def _broadcast(one: Axis, other: Axis) -> Axis:
    if (one.size == 1) != (other.size == 1):
        return other if one.size == 1 else one
    return same(one, other)


def constant(values: Any, shape: tuple[Axis, Axis] | None = None) -> Term:
    """Of a number, of rows of numbers, or of a SciPy sparse array."""
    import numpy as np

    if hasattr(values, "tocsr"):
        values = values.tocsr().astype(float)
        parts = [values.data, values.indices, values.indptr]
    else:
        parts = [values := np.array(values, dtype=float, ndmin=2, order="C")]
    digest = blake2b(b"".join([repr(values.shape).encode(), *(part.tobytes() for part in parts)]), digest_size=12)
    shape = shape or (Axis(values.shape[0]), Axis(values.shape[1]))
    return Term("constant", (), (Numbers(values, digest.hexdigest()),), shape)


def cells(
    origin: Origin, values: Sequence[Expr], names: tuple[str, ...] | None = None, key: Expr | None = None
) -> Term:
    rows = Term("cells", (), (origin, ()), (Axis(), Axis(0)))
    return Term("cells", (), (origin, tuple(values)), (Axis(rows=rows, key=key), Axis(len(values), names)))


def variable(depth: int, number: int, like: Term) -> Term:
    """Rewrites go by shapes, so those of two loops are the same term only if they have the same shape."""
    shape = tuple((axis.size, axis.rows and axis.rows.key) for axis in like.shape)
    return Term("variable", (), (depth, number, shape), like.shape)


def _is_wide(shape: tuple[Axis, Axis]) -> bool:
    return shape[1].size is None and shape[1].rows is not None and shape[0].size is not None


def transposed(term: Term) -> Term:
    shape = term.shape[1], term.shape[0]
    if term.operation == "transpose":
        return term.args[0]
    if term.operation == "constant":
        return constant(term.options[0].values.T, shape)
    return Term("transpose", (term,), (), shape)


def mapped(name: str, *args: Term, place: Place | None = None) -> Term:
    shape = fold(_broadcast, (arg.shape[0] for arg in args)), fold(_broadcast, (arg.shape[1] for arg in args))
    if _is_wide(shape):
        return transposed(Term("map", tuple(map(transposed, args)), (name,), (shape[1], shape[0]), place))
    return Term("map", args, (name,), shape, place)


def product(left: Term, right: Term, place: Place | None = None) -> Term:
    same(left.shape[1], right.shape[0])
    if _is_wide(shape := (left.shape[0], right.shape[1])):
        return transposed(product(transposed(right), transposed(left), place))
    return Term("matmul", (left, right), (), shape, place)


def reduced(name: str, term: Term, axis: int, place: Place | None = None) -> Term:
    """The axis stays, with one entry."""
    if term.operation == "transpose":
        return transposed(reduced(name, term.args[0], 1 - axis, place))
    return Term("reduce", (term,), (name, axis), (term.shape[0], ONE) if axis else (ONE, term.shape[1]), place)


def length(term: Term, axis: int) -> Term:
    if (size := term.shape[axis].size) is not None:
        return constant(size)
    return Term("count", (transposed(term) if axis else term,), (), (ONE, ONE))


def side_by_side(terms: Sequence[Term], place: Place | None = None) -> Term:
    sizes, names = [term.width for term in terms], [term.shape[1].names for term in terms]
    width = None if None in sizes else sum(size or 0 for size in sizes)
    columns = Axis(width, tuple(name for some in names for name in some or ()) if all(names) else None)
    return Term("hstack", tuple(terms), (), (fold(same, (term.shape[0] for term in terms)), columns), place)


def indexes_of(term: Term) -> list[int] | None:
    return [int(index) for index in term.options[0].values.ravel()] if term.operation == "constant" else None


def taken(term: Term, indexes: Term, axis: int, place: Place | None = None) -> Term:
    """The rows or columns at the places in a row of `indexes`."""
    if term.operation == "transpose":
        return transposed(taken(term.args[0], indexes, 1 - axis, place))
    names, known = term.shape[axis].names, indexes_of(indexes)
    chosen = Axis(indexes.width, tuple(names[index] for index in known) if names and known is not None else None)
    if axis:
        return Term("columns", (term, indexes), (), (term.shape[0], chosen), place)
    return Term("take", (term, indexes), (), (chosen, term.shape[1]), place)


def masked(term: Term, mask: Term, place: Place | None = None) -> Term:
    """The rows of a table's matrix where a column is not zero."""
    along = same(term.shape[0], mask.shape[0])
    assert along.rows
    rows = Term("mask", (along.rows, mask), (), (Axis(), Axis(0)))
    return Term("mask", (term, mask), (), (Axis(rows=rows, key=along.key), term.shape[1]), place)


def called(
    name: str, args: Sequence[Term], shapes: Sequence[tuple[Axis, Axis]], place: Place | None, **keywords: object
) -> list[Term]:
    """The results of a function of whole matrices."""
    return parts(Term("call", tuple(args), (name, tuple(sorted(keywords.items()))), (ONE, ONE), place), shapes)


def parts(several: Term, shapes: Sequence[tuple[Axis, Axis]]) -> list[Term]:
    return [Term("part", (several,), (number,), shape) for number, shape in enumerate(shapes)]
