"""The difference between two versions of a relation, as ordinary nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from forerun.optimize.forest import PINNED
from forerun.optimize.rules.filters import drop_empty_parts, is_empty
from forerun.plan import types
from forerun.plan.expressions import FALSE, TRUE, Call, Expr, Literal, call, cast, telling_apart, test
from forerun.plan.measures import sum_of
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Node,
    Opaque,
    Project,
    Scan,
    SetOperation,
    Shared,
    Unnest,
    Values,
    projected,
)
from forerun.plan.traverse import fold, rebuilt


class Recompute(Exception):
    """No rule gives the delta. The message says why, for people."""


class Touched(NamedTuple):
    """The rows whose `columns` are among the rows of `keys`."""

    columns: tuple[int, ...]
    keys: Node


@dataclass(frozen=True)
class Delta:
    """The new rows are the old ones and `plus`, less `minus`, counting duplicates. A row may be in both."""

    plus: Node | None = None
    minus: Node | None = None
    touched: Touched | None = None
    """Where given, `plus` and `minus` are all the new and all the old rows of these keys."""
    exact: bool = True
    """Whether `minus` is sure to be the rows as they were once computed. If not, it may not be retracted."""

    def __bool__(self) -> bool:
        return bool(self.plus or self.minus)

    @property
    def sides(self) -> list[Node]:
        return [side for side in (self.plus, self.minus) if side]

    def map(self, function: Callable[[Node], Node | None]) -> Delta:
        return Delta(self.plus and function(self.plus), self.minus and function(self.minus), exact=self.exact)


@dataclass(frozen=True)
class Change:
    """What has become of a source, an output or a state since some run."""

    names: Sequence[str]
    old: Node
    new: Node
    delta: Delta = Delta()
    share: float = 0
    """About what part of its rows the delta is."""


def picked(node: Node, names: Sequence[str], scan: Scan) -> Node:
    """The columns that `scan` reads, from `node`, whose columns stand for `names`."""
    places = {name: position for position, name in enumerate(names)}
    positions = [places[name] for name, _ in scan.schema]
    if isinstance(node, Scan):
        return replace(node, schema=tuple(node.schema[position] for position in positions))
    columns = node.columns
    return projected(node, [columns[position] for position in positions])


def over_leaves(root: Node, leaf: Callable[[Scan], Node], memo: dict[str, Node] | None = None) -> Node:
    """`root` with each scan replaced."""
    return fold(
        root, lambda n, inputs: leaf(n) if isinstance(n, Scan) else rebuilt(n, inputs), {} if memo is None else memo
    )


def pinned(node: Node) -> Node:
    """`node`, computed once however many terms read it, unless it only filters a scan."""
    below = node
    while isinstance(below, Filter | Project):
        below = below.input
    return node if isinstance(below, Scan | Shared | Values) else Shared(node, PINNED, step=node.step)


def gives_nothing(node: Node) -> bool:
    """Whether it has no rows for want of files that can hold any."""

    def derive(each: Node, below: list[bool]) -> bool:
        inputs = [Values((), child.types) if empty else child for child, empty in zip(each.inputs, below, strict=False)]
        if isinstance(each, Opaque) or not any(below):
            return is_empty(each)
        return isinstance(each, Shared) or is_empty(drop_empty_parts(each.over(inputs)) or each)

    return fold(node, derive, {})


def union(parts: Iterable[Node | None]) -> Node | None:
    kept = tuple(part for part in parts if part and not gives_nothing(part))
    return SetOperation("union all", kept, step=kept[0].step) if len(kept) > 1 else kept[0] if kept else None


def keys_in(deltas: Sequence[tuple[Delta, Sequence[Expr]]]) -> Node | None:
    """The values that some keys have in their deltas."""
    return union(projected(pinned(side), keys) for delta, keys in deltas for side in delta.sides)


def added(deltas: Sequence[Delta]) -> Delta:
    return Delta(union(delta.plus for delta in deltas), union(delta.minus for delta in deltas))


def unless_negative(count: Expr) -> Expr:
    """Raises where more rows were retracted than there were, so that the run recomputes."""
    complaint = Call(count.type, "error", (Literal(types.VARCHAR, "a row to retract is not there"),))
    return call("case", count.type, test("<", count, Literal(count.type, "0")), complaint, count)


def _balance(delta: Delta) -> Node:
    """Each distinct row, then how many more times it is in `plus` than in `minus`."""
    *columns, sign = (rows := signed(delta)).columns
    weight = call("case", types.BIGINT, sign, Literal(types.BIGINT, "1"), Literal(types.BIGINT, "-1"))
    counted = Aggregate(rows, (*columns, *telling_apart(columns)), (sum_of(weight),), step=rows.step)
    return Project(counted, (*columns, cast(counted.columns[-1], types.BIGINT)), step=rows.step)


def _repeated(balance: Node, times: Expr) -> Node:
    copies = Unnest(balance, (call("range", f"{types.BIGINT}[]", times),), step=balance.step)
    return projected(copies, balance.columns[:-1])


def without(rows: Node, others: Node) -> Node:
    """`rows` less one very same row for each of `others`."""
    balance = _balance(Delta(rows, others))
    return _repeated(balance, balance.columns[-1])


def netted(delta: Delta) -> Delta:
    """With no row on both sides."""
    if not (delta.plus and delta.minus):
        return delta
    count = (balance := _balance(delta)).columns[-1]
    balance = pinned(Filter(balance, (test("!=", count, Literal(types.BIGINT, "0")),)))
    return Delta(_repeated(balance, count), _repeated(balance, call("-", types.BIGINT, count)))


def applied(old: Node, delta: Delta) -> Node:
    rows = union([old, delta.plus]) or old
    if not delta.minus:
        return rows
    balance = _balance(Delta(rows, delta.minus))
    return _repeated(balance, unless_negative(balance.columns[-1]))


def signed(delta: Delta) -> Node:
    """Both sides as one relation, with a last column that is true for `plus`."""
    sides = ((delta.plus, TRUE), (delta.minus, FALSE))
    parts = tuple(Project(side, (*side.columns, sign), step=side.step) for side, sign in sides if side)
    return SetOperation("union all", parts, step=parts[0].step) if len(parts) > 1 else parts[0]
