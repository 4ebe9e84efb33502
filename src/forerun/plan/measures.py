"""Aggregate and window calls, and how an aggregate is computed in two stages."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from forerun.plan import functions, types
from forerun.plan.expressions import TRUE, Expr, Literal, call, cast
from forerun.plan.types import BIGINT, DOUBLE, HUGEINT

Rewrite = Callable[[Expr], Expr]


class SortKey(NamedTuple):
    expr: Expr
    descending: bool = False
    nulls_first: bool = False


Order = tuple[SortKey, ...]


def map_order(order: Order, rewrite: Rewrite) -> Order:
    return tuple(key._replace(expr=rewrite(key.expr)) for key in order)


def order_key(order: Order) -> str:
    return ",".join(f"{key.expr.key}{key.descending:d}{key.nulls_first:d}" for key in order)


@dataclass(frozen=True)
class Measure:
    """An aggregate call. `only` is the value of a scalar subquery, whose reader raises if there are two rows."""

    name: str
    type: str
    args: tuple[Expr, ...] = ()
    distinct: bool = False
    where: Expr = TRUE
    order: Order = ()

    @cached_property
    def key(self) -> str:
        args = ",".join(arg.key for arg in self.args)
        return f"{self.name}({args}){self.distinct:d}{self.where.key}/{order_key(self.order)}:{self.type}"

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.args, self.where, *(key.expr for key in self.order))

    def map(self, rewrite: Rewrite) -> Measure:
        args = tuple(map(rewrite, self.args))
        return Measure(self.name, self.type, args, self.distinct, rewrite(self.where), map_order(self.order, rewrite))

    @property
    def is_repeatable(self) -> bool:
        """Whether any plan gives the very same value. An average from a sum and a count can differ in the last bit."""
        return self.ignores_order and self.name not in ("avg", "mean")

    @property
    def ignores_order(self) -> bool:
        """Whether the same rows in any order give the very same value."""
        if self.name in functions.SUMS:
            return self.args[0].type not in types.FLOATS
        return self.name in functions.EXACT_AGGREGATES

    @property
    def ignores_duplicates(self) -> bool:
        return (self.distinct and not self.order) or (self.name in _IDEMPOTENT and len(self.args) == 1)


COUNT = Measure("count_star", BIGINT)


class Bound(NamedTuple):
    """One end of a window frame, as SQL words after an optional constant offset."""

    words: str
    offset: Expr | None = None


class Frame(NamedTuple):
    unit: str = "RANGE"
    start: Bound = Bound("UNBOUNDED PRECEDING")
    end: Bound = Bound("CURRENT ROW")
    exclude: str = ""


@dataclass(frozen=True)
class WindowCall:
    function: Measure
    partition: tuple[Expr, ...] = ()
    order: Order = ()
    frame: Frame = Frame()  # noqa: RUF009
    ignore_nulls: bool = False

    @property
    def key(self) -> str:
        partition = ",".join(sorted(expr.key for expr in self.partition))
        return f"{self.function.key}/{partition}/{order_key(self.order)}/{self.frame}{self.ignore_nulls:d}"

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.function.expressions, *self.partition, *(key.expr for key in self.order))

    def map(self, rewrite: Rewrite) -> WindowCall:
        partition = tuple(map(rewrite, self.partition))
        order = map_order(self.order, rewrite)
        return replace(self, function=self.function.map(rewrite), partition=partition, order=order)

    @property
    def depends_on_ties(self) -> bool:
        """Whether rows that tie in the window's order may get different values."""
        name = self.function.name
        if name in functions.WINDOW:
            return name not in functions.RANKS
        whole = "UNBOUNDED" in self.frame.start.words and "UNBOUNDED" in self.frame.end.words
        return name in functions.ORDERED_AGGREGATES or (self.frame.unit == "ROWS" and not whole)


_IDEMPOTENT = frozenset({"min", "max", "bool_and", "bool_or", "bit_and", "bit_or"})


def sum_of(value: Expr) -> Measure:
    """`sum(value)`, of the type that DuckDB gives it."""
    digits = types.decimal(value.type)
    type = f"DECIMAL(38,{digits[1]})" if digits else DOUBLE if value.type in types.FLOATS else HUGEINT
    return Measure("sum", type, (value,))


def partials(measure: Measure) -> tuple[Measure, ...] | None:
    """The measures over parts of a group from which `measure` follows, or None where there are none."""
    if measure.order or len(measure.args) > 1:
        return None
    if measure.name in _IDEMPOTENT:
        return (replace(measure, distinct=False),)
    if measure.distinct:
        return None
    if measure.name in ("count_star", "count", "count_if", "countif"):
        return (measure,)
    if measure.name == "sum" and measure.type == sum_of(measure.args[0]).type:
        return (measure,)
    if measure.name in ("avg", "mean") and types.is_number(measure.args[0].type) and measure.type == DOUBLE:
        total = replace(sum_of(measure.args[0]), where=measure.where)
        return total, replace(measure, name="count", type=BIGINT)
    return None


def combine(measure: Measure, parts: Iterable[Expr], aggregate: Callable[[Measure], Expr]) -> Expr:
    """`measure`, from the columns that hold its partials. `aggregate` gives the column of a measure over those."""
    first, *others = parts
    if measure.name in _IDEMPOTENT:
        return aggregate(Measure(measure.name, measure.type, (first,)))
    total = aggregate(sum_of(first))
    if measure.name in ("sum", "count_if", "countif"):
        return total
    if not others:
        return call("coalesce", BIGINT, cast(total, BIGINT), Literal(BIGINT, "0"))
    count = cast(aggregate(sum_of(others[0])), DOUBLE)
    if digits := types.decimal(total.type):
        # DuckDB divides the unscaled sum. So do we: a rounded average must fall on the same side of a half.
        unit = str(10 ** digits[1])
        total = call("*", total.type, total, Literal("DECIMAL(38,0)", unit))
        count = call("*", DOUBLE, count, Literal(DOUBLE, unit))
    return call("/", DOUBLE, cast(total, DOUBLE), count)
