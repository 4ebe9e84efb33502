"""Which terms of a matrix program lie in blocks of rows on the cluster, and which are sums over those blocks."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from forerun.plan.foreign import Linear
from forerun.plan.terms import Term, terms_in

_MERGEABLE = ("sum", "prod", "min", "max", "nanmin", "nanmax", "any", "all")
"""The reductions that give the whole's result from those of its parts."""


class Rows(NamedTuple):
    """The rows of a feed that some masks have left."""

    feed: int
    masks: tuple[Term, ...] = ()
    is_transposed: bool = False


class Layout(NamedTuple):
    spread: dict[Term, Rows]
    """Any other term is small."""
    passes: Counter[int]
    """Over each feed that stays on the cluster. A loop counts as several."""


class _Gathers(Exception):
    """A term needs a tall matrix whole, or its rows by their positions."""


def _rows(term: Term, args: list[Rows | None]) -> Rows | None:
    """Of a term with some argument that is spread. None where it is a sum over that."""
    first, last, spread = args[0], args[-1], {arg for arg in args if arg}
    is_tall = bool(first and not first.is_transposed)
    match term.operation, *term.options:
        case "map", _ if len(spread) == 1:
            (rows,) = spread
            small = [arg for arg, own in zip(term.args, args, strict=True) if not own]
            if all(arg.shape[rows.is_transposed].size == 1 for arg in small):
                return rows
        case ("same" | "keep",):
            return first
        case ("transpose",) if first:
            return first._replace(is_transposed=is_tall)
        case ("hstack" | "compress",) if is_tall and set(args) == {first}:
            return first
        case ("mask",) if first and is_tall and first == last:
            return first._replace(masks=(*first.masks, term.args[1]))
        case ("matmul" | "columns",) if is_tall and not last:
            return first
        case ("take",) if not is_tall and not last:
            return first
        case ("matmul",) if last and last.is_transposed and not first:
            return last
        case ("matmul",) if last and not last.is_transposed and first == last._replace(is_transposed=True):
            return None
        case "reduce", _, axis if axis == is_tall:
            return first
        case "reduce", name, _ if name in _MERGEABLE:
            return None
        case "count" | "moments", *_ if is_tall:
            return None
    raise _Gathers


def layout_of(node: Linear) -> Layout | None:
    """None where the cluster cannot run it. A feed whose rows are told apart by position is taken to be small."""
    labels = [node.labels] if isinstance(node.labels, Term) else []
    spread, passes = dict[Term, Rows](), Counter[int]()
    for term in terms_in([node.program, *labels]):
        args = [spread.get(arg) for arg in term.args]
        if term.operation in ("cells", "sparse") and node.feeds[term.options[0]].position is None:
            spread[term] = Rows(term.options[0])
        elif any(args):
            try:
                rows = _rows(term, args)
            except _Gathers:
                return None
            if rows:
                spread[term] = rows
            else:
                passes[next(arg.feed for arg in args if arg)] += 2 if term.depths else 1
    result = spread.get(node.program)
    if result != (spread.get(labels[0]) if labels else None) or (labels and not result):
        return None
    passes.update([result.feed] if result else [])
    return Layout(spread, passes) if passes else None
