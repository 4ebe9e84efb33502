"""NumPy's indexes on a matrix."""

from __future__ import annotations

from typing import Any

from forerun.api.matrix import Matrix, fitting, matrix
from forerun.api.session import mistake
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.terms import ONE, Axis, Term


def _sliced(term: Term, of: slice, axis: int) -> Term:
    ends = tuple(None if end is None else int(end) for end in (of.start, of.stop, of.step))
    along = term.shape[axis]
    if ends[:2] == (None, None) and ends[2] in (None, 1):
        return term
    if along.size is not None:
        return algebra.taken(term, algebra.constant(range(along.size)[slice(*ends)]), axis, caller())
    if along.rows and (ends[2] or 1) > 0:
        return _masked(term, Term("among", (along.rows,), (ends,), (along, ONE)), axis)
    (indexes,) = algebra.called("positions", [algebra.length(term, axis)], [(ONE, Axis())], caller(), of=ends)
    return algebra.taken(term, indexes, axis, caller())


def _masked(term: Term, mask: Term, axis: int) -> Term:
    """`mask` is a column."""
    along = algebra.same(term.shape[axis], mask.shape[0])
    if mask.operation == "constant" and along.size is not None:
        return algebra.taken(term, algebra.constant(mask.options[0].values.nonzero()[0]), axis, caller())
    if not term.shape[axis].rows:
        return algebra.taken(term, algebra.called("nonzero", [mask], [(ONE, Axis())], caller())[0], axis, caller())
    if axis:
        return algebra.transposed(algebra.masked(algebra.transposed(term), mask, caller()))
    return algebra.masked(term, mask, caller())


def _listed(term: Term, index: Any, axis: int) -> Matrix:
    """The places that a number, a name or a list of those means."""
    along = term.shape[axis]
    if isinstance(index, str) or (isinstance(index, list) and any(isinstance(item, str) for item in index)):
        names = [name.lower() for name in along.names or ()]
        for name in (name for name in ([index] if isinstance(index, str) else index) if str(name).lower() not in names):
            raise mistake(f'the matrix has no {"column" if axis else "row"} named "{name}"')
        index = names.index(index.lower()) if isinstance(index, str) else [names.index(name.lower()) for name in index]
    chosen = matrix(index)
    if chosen.ndim == 2:
        raise mistake("an index has one axis at most", "for a condition on rows, test one column: x[x[:, 0] > 0]")
    for at in algebra.indexes_of(chosen.term) or () if not chosen.is_test and along.size is not None else ():
        if not -(along.size or 0) <= at < (along.size or 0):
            raise mistake(f"there is no index {at} along an axis of {along.size}")
    return chosen


def indexed(source: Matrix, index: Any) -> Matrix:
    items = list(index) if isinstance(index, tuple) else [index]
    given = [item for item in items if item is not None and item is not Ellipsis]
    if len(given) > source.ndim:
        raise mistake(f"{len(given)} indexes are too many for {source!r}")
    at = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    items[at : at + 1] = [slice(None)] * (source.ndim - len(given))
    term, axes, lists = source.term, iter(range(2 - source.ndim, 2)), 0
    kept: list[int | None] = []
    for item in items:
        if item is None:
            kept.append(None)
        elif isinstance(item, slice):
            kept.append(axis := next(axes))
            term = _sliced(term, item, axis)
        else:
            chosen = _listed(term, item, axis := next(axes))
            kept += [axis] * chosen.ndim
            if (lists := lists + chosen.ndim) > 1:
                raise mistake("only one index can be a list", "choose rows and columns in turn: x[rows][:, columns]")
            with fitting("match", source, chosen):
                term = (
                    _masked(term, chosen.as_column, axis)
                    if chosen.is_test
                    else algebra.taken(term, chosen.term, axis, caller())
                )
    if len(kept) > 2:
        raise mistake("a matrix has two axes at most")
    is_turned = kept in ([0], [1, None], [None, 0])
    return Matrix(algebra.transposed(term) if is_turned else term, len(kept), source.is_test)
