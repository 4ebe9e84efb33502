"""NumPy's indexes on a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from forerun.api.matrix import Matrix, fitting, matrix
from forerun.api.session import mistake
from forerun.errors import did_you_mean
from forerun.frames import caller
from forerun.plan import algebra
from forerun.plan.names import folded
from forerun.plan.terms import ONE, Axis, Term, shown


def _sliced(term: Term, of: slice, axis: int) -> Term:
    ends = tuple(None if end is None else int(end) for end in (of.start, of.stop, of.step))
    along = term.shape[axis]
    if ends[2] == 0:
        raise mistake("the step of a slice cannot be 0")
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


def _place_of(name: object, along: Axis, kind: str) -> int:
    """A name that is spelled the same comes before one in another letter case."""
    names = along.names or ()
    if name in names:
        return names.index(name)
    for at, own in enumerate(names):
        if folded(own) == folded(str(name)):
            return at
    raise mistake(f'the matrix has no {kind} named "{name}"', did_you_mean(str(name), names))


def _listed(along: Axis, index: Any, kind: str) -> Matrix:
    """The places that a number, a name or a list of those means, or the tests that choose them."""
    if isinstance(index, str):
        index = _place_of(index, along, kind)
    elif isinstance(index, list) and any(isinstance(item, str) for item in index):
        index = [_place_of(name, along, kind) for name in index]
    chosen = matrix(index)
    if chosen.ndim == 2 or (chosen.is_test and not chosen.ndim):
        hint = "for a condition on rows, test one column: x[x[:, 0] > 0]"
        raise mistake("an index is a number, a slice, or a vector of numbers or of tests", hint)
    if chosen.term.operation == "constant" and not chosen.is_test:
        for at in chosen.term.options[0].values.ravel():
            if at != np.trunc(at) or (along.size is not None and not -along.size <= at < along.size):
                raise mistake(f"there is no index {at:g} along an axis of {shown(along)[1:-2]}")
    return chosen


def _chosen(source: Matrix, term: Term, chosen: Matrix, axis: int) -> Term:
    with fitting("match", source, chosen):
        if chosen.is_test:
            return _masked(term, chosen.as_column, axis)
        return algebra.taken(term, chosen.term, axis, caller())


def _spelled_out(source: Matrix, index: Any) -> list[Any]:
    """With an item for each axis, and none for `...`."""
    items = list(index) if isinstance(index, tuple) else [index]
    given = [item for item in items if item is not None and item is not Ellipsis]
    if len(given) > source.ndim:
        raise mistake(f"{len(given)} indexes are too many for {source!r}")
    at = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    items[at : at + 1] = [slice(None)] * (source.ndim - len(given))
    return items


def indexed(source: Matrix, index: Any) -> Matrix:
    term, axes, lists = source.term, iter(range(2 - source.ndim, 2)), 0
    kept: list[int | None] = []
    for item in _spelled_out(source, index):
        if item is None:
            kept.append(None)
        elif isinstance(item, slice):
            kept.append(axis := next(axes))
            term = _sliced(term, item, axis)
        else:
            axis = next(axes)
            chosen = _listed(term.shape[axis], item, "column" if axis else "row")
            kept += [axis] * chosen.ndim
            if (lists := lists + chosen.ndim) > 1:
                raise mistake("only one index can be a list", "choose rows and columns in turn: x[rows][:, columns]")
            term = _chosen(source, term, chosen, axis)
    if len(kept) > 2:
        raise mistake("a matrix has two axes at most")
    is_turned = kept in ([0], [1, None], [None, 0])
    return Matrix(algebra.transposed(term) if is_turned else term, len(kept), source.is_test)
