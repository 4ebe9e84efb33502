"""Sums down a matrix's columns, from one pass over its table that increments can add to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from forerun.optimize.matrices.in_sql import InSql, number
from forerun.optimize.rule import rule
from forerun.plan.algebra import called, cells, constant, mapped, parts, taken, transposed
from forerun.plan.expressions import Expr
from forerun.plan.terms import ONE, Axis, Origin, Term, rewritten, terms_in

RESULTS = 4
"""Of a `moments` term: the count, a shift, and the sums and sums of products around it."""
_FEW_COLUMNS = 32
_MOST_COLUMNS = 2000
_DEEPEST = 50


class _Affine(NamedTuple):
    """A table's cells, each column scaled and shifted."""

    origin: Origin
    values: tuple[Expr, ...]
    scale: Term
    at: Callable[[Term], Term]
    """Its row for one row of cells."""


def _affine(term: Term, in_sql: InSql, depth: int = 0) -> _Affine | None:
    name = term.options[0] if term.operation == "map" and depth < _DEEPEST else ""
    tall = [at for at, arg in enumerate(term.args) if arg.shape[0].size != 1]
    is_linear = name in ("add", "subtract", "multiply", "negative") or (name == "divide" and tall == [0])
    if is_linear and len(tall) == 1 and (below := _affine(term.args[tall[0]], in_sql, depth + 1)):
        if len(below.values) == term.width:

            def applied(to: Term) -> Term:
                return mapped(name, *(to if at in tall else arg for at, arg in enumerate(term.args)))

            scale = applied(below.scale) if name in ("multiply", "divide", "negative") else below.scale
            scale = mapped("negative", scale) if (name, tall) == ("subtract", [1]) else scale
            inner = below.at
            return below._replace(scale=scale, at=lambda row: applied(inner(row)))
    if (row := in_sql.row(term)) and row.origin and row.values:
        return _Affine(row.origin, tuple(map(number, row.values)), constant(1), lambda row: row)
    return None


def _factors(term: Term, in_sql: InSql) -> list[_Affine]:
    """What is multiplied before it is summed: two matrices for a product, else one, twice for its squares."""
    if term.operation == "matmul" and term.args[0].operation == "transpose":
        sides = [term.args[0].args[0], term.args[1]]
    elif term.operation == "reduce" and term.options == ("sum", 0):
        (cell,) = term.args
        name = cell.options[0] if cell.operation == "map" else ""
        is_square = name == "square" or (name == "multiply" and cell.args[0] == cell.args[1])
        sides = [cell.args[0]] * 2 if is_square else [cell]
    else:
        return []
    found = [affine for side in sides if (affine := _affine(side, in_sql))]
    return found if len(found) == len(sides) and found[0].origin == found[-1].origin else []


def _times(*factors: Term) -> Term:
    return reduce(partial(mapped, "multiply"), factors)


class _Side(NamedTuple):
    indexes: Term
    scale: Term
    centre: Term
    sums: Term
    """Of its cells less the centre."""


class _Moments:
    def __init__(self, origin: Origin, values: list[Expr], full: bool) -> None:
        self._places, self._full, width = {value: at for at, value in enumerate(values)}, full, Axis(len(values))
        shapes = [(ONE, ONE), (ONE, width), (ONE, width), (width if full else ONE, width)]
        several = Term("moments", (cells(origin, values),), (full,), (ONE, ONE))
        self.count, self._shift, self._first, self._second = parts(several, shapes)

    def _side(self, affine: _Affine) -> _Side:
        indexes = constant([self._places[value] for value in affine.values])
        centre = mapped("finite", affine.at(taken(self._shift, indexes, 1)))
        # The centre is one of the column's cells. Where that is NaN, so is the sum, whatever the scale.
        scale = mapped("finite", mapped("where", mapped("isnan", centre), centre, affine.scale))
        return _Side(indexes, scale, centre, _times(scale, taken(self._first, indexes, 1)))

    def _squares(self) -> Term:
        return called("diagonal", [self._second], [self._first.shape], None)[0] if self._full else self._second

    def total(self, term: Term, factors: list[_Affine]) -> Term:
        """Each cell is its centre plus a rest, and the sums of the rests and of their products are known."""
        left, right = self._side(factors[0]), self._side(factors[-1])
        if len(factors) == 1:
            summands = [left.sums, _times(self.count, left.centre)]
        else:
            if term.operation == "matmul":
                second = taken(taken(self._second, left.indexes, 0), right.indexes, 1)
                left = _Side(*map(transposed, left))
            else:
                second = taken(self._squares(), left.indexes, 1)
            mixed = mapped("add", _times(left.sums, right.centre), _times(left.centre, right.sums))
            rests = mapped("add", _times(left.scale, right.scale, second), mixed)
            summands = [rests, _times(left.centre, right.centre, self.count)]
        return mapped("where", self.count, mapped("add", *summands), constant(0))


def _is_worth_all_products(factors: list[_Affine]) -> bool:
    left, right = (set(factor.values) for factor in factors)
    width = len(left | right)
    return width <= _FEW_COLUMNS or (width <= _MOST_COLUMNS and width**2 <= 8 * len(left) * len(right))


@rule("factorize")
def sum_columns_in_one_pass(root: Term) -> Term:
    """Derive means, variances and covariances from the sums of one pass over the table."""
    in_sql = InSql()
    needed: dict[Origin, set[Expr]] = defaultdict(set)
    full: set[Origin] = set()

    def factors_of(term: Term) -> list[_Affine]:
        factors = _factors(term, in_sql)
        return factors if factors and (term.operation != "matmul" or _is_worth_all_products(factors)) else []

    for term in terms_in([root]):
        for factor in factors_of(term):
            needed[factor.origin].update(factor.values)
            full.update([factor.origin] if term.operation == "matmul" else [])
    moments = {
        origin: _Moments(origin, sorted(values, key=lambda value: (len(value.key), value.key)), origin in full)
        for origin, values in needed.items()
    }

    def at(term: Term) -> Term | None:
        if term.operation == "count" and (affine := _affine(term.args[0], in_sql)) and affine.origin in moments:
            return moments[affine.origin].count
        return moments[factors[0].origin].total(term, factors) if (factors := factors_of(term)) else None

    return rewritten(root, at) if moments else root
