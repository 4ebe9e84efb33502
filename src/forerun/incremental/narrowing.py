"""Reading only the part of a snapshot that some keys can touch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from forerun.optimize.rules.reduction import Reducer
from forerun.plan import functions, types
from forerun.plan.expressions import Call, Column, Expr, Literal, in_terms_of, shift, substitute, test
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    SetOperation,
    Shared,
    SidedJoin,
    Unnest,
    Window,
    filtered,
    projected,
)
from forerun.plan.properties import equated, is_blocking
from forerun.plan.traverse import until_shared, walk

Keys = Mapping[int, Expr]
"""Some of a restriction's keys, by their position in it, as expressions over one node."""


class Bound(NamedTuple):
    number: int
    text: str


class Extent(NamedTuple):
    low: Bound
    high: Bound
    has_null: bool


class Files(Protocol):
    def extent(self, scan: Scan, index: int) -> Extent | None:
        """Of one column, where `scan` reads a delta."""

    def within(self, scan: Scan, index: int, extent: Extent) -> Node:
        """`scan` without the files that have no row in `extent`."""


def _plain(key: Expr) -> Expr:
    """Without a cast that only widens a whole number."""
    if isinstance(key, Call) and key.name == "cast" and not key.can_raise:
        if key.type in types.INTEGERS and key.args[0].type in types.INTEGERS:
            return key.args[0]
    return key


def _equals(join: Join | SidedJoin, key: Expr, position: int) -> Iterator[Expr]:
    """The forms of `key` over the input at `position`: itself, and what the join makes equal to it."""
    start, stop = join.offsets[position : position + 2]
    pairs = [c.args for c in join.conditions if isinstance(c, Call) and c.name in (functions.EQUAL, functions.SAME)]
    same = [key]
    for known in same:  # it grows
        if known.columns and start <= min(known.columns) and max(known.columns) < stop:
            yield shift(known, -start)
        if types.equal_means_same(known.type):
            same += [b for pair in pairs for a, b in (pair, pair[::-1]) if _plain(a) == _plain(known) and b not in same]


def _is_same_for_equals(key: Expr, node: Node) -> bool:
    return isinstance(key, Column) or all(types.equal_means_same(node.types[index]) for index in key.columns)


def _in_input(node: Node, position: int, key: Expr) -> Expr | None:
    """`key` over one input of `node`, if the rows of `node` for one value need only that input's rows for it."""
    match node:
        case Filter():
            return key
        case Unnest(input) if max(key.columns, default=0) < input.width:
            return key
        case Project(_, values):
            return substitute(key, values)
        case Aggregate(_, keys) if key.columns <= node.constant_keys and _is_same_for_equals(key, node):
            return substitute(key, keys)
        case Window() if in_terms_of(key, {by: by for by in node.partition}) and _is_same_for_equals(key, node):
            return key
        case SetOperation(kind) if kind == "union all" or _is_same_for_equals(key, node):
            return key
        case Join():
            return next(_equals(node, key, position), None)
        case SidedJoin("left" | "semi" | "anti" | "mark" | "single") if key.columns <= node.left_columns:
            return next(_equals(node, key, position), None)
    return None


def _pushed(node: Node, keys: Keys, apply: Callable[[Node, Keys], Node]) -> Node:
    """`node` with a restriction applied as low as it goes. The rows outside it may be missing or wrong."""
    below = [
        {
            at: moved
            for at, key in keys.items()
            if (moved := _in_input(node, i, key)) and moved.columns and not moved.can_raise
        }
        for i in range(len(until_shared(node)))
    ]
    if not any(below):
        return apply(node, keys)
    return node.over([_pushed(child, k, apply) if k else child for child, k in zip(node.inputs, below, strict=True)])


def _spanning(extents: Sequence[Extent | None]) -> Extent | None:
    if len(known := [extent for extent in extents if extent]) < len(extents):
        return None
    return Extent(min(e.low for e in known), max(e.high for e in known), any(e.has_null for e in known))


@dataclass
class Narrower:
    files: Files

    def __post_init__(self) -> None:
        self._extents: dict[tuple[Node, Expr], Extent | None] = {}

    def restricted(
        self, node: Node, keys: Sequence[Expr], values: Node, names: Sequence[str] = (), exactly: bool = True
    ) -> Node:
        """The rows of `node` whose `keys` are among `values`, by the equalities `names`; else NULLs count as equal.

        Unless `exactly`, other rows may come too, and may be wrong: the caller's join must drop them.
        """
        names = list(names) or [functions.SAME] * len(keys)
        for position, key in enumerate(keys):
            extent = self._extent(values, values.columns[position])
            if extent and (names[position] == functions.EQUAL or not extent.has_null):
                names[position] = functions.EQUAL  # DuckDB skips rows by no other equality
                node = _pushed(node, {position: key}, lambda low, at, e=extent: self._within(low, at, e))  # type: ignore[misc]

        def among(low: Node, at: Keys) -> Node:
            wanted = projected(values, [values.columns[position] for position in at])
            return Reducer(tuple(at.values()), tuple(names[position] for position in at), wanted).applied(low)

        if not keys:
            return node
        if any(is_blocking(below) for below in walk([node], until_shared)):
            node = _pushed(node, dict(enumerate(keys)), among)
        return among(node, dict(enumerate(keys))) if exactly else node

    def near(self, node: Node, join: Join | SidedJoin, position: int, delta: Node, at: int) -> Node:
        """`node`, the input of `join` at `position`, with at least the rows that match `delta` in the place `at`."""
        start, stop = join.offsets[at : at + 2]
        links = {
            mine: (shift(theirs, -start), condition.name)
            for theirs, _, condition in equated(join.conditions, frozenset(range(start, stop)))
            for mine in _equals(join, theirs, position)
            if not theirs.can_raise and not mine.can_raise and mine.type == theirs.type
        }
        values = projected(delta, [value for value, _ in links.values()])
        return self.restricted(node, list(links), values, [name for _, name in links.values()], exactly=False)

    def _within(self, node: Node, keys: Keys, extent: Extent) -> Node:
        (key,) = map(_plain, keys.values())
        ends = (extent.low.number, extent.high.number)
        if not (isinstance(node, Scan) and isinstance(key, Column)):
            return node
        if key.type in types.INTEGERS and not all(end in types.INTEGERS[key.type] for end in ends):
            return node
        low, high = Literal(key.type, extent.low.text), Literal(key.type, extent.high.text)
        return filtered(self.files.within(node, key.index, extent), [test(">=", key, low), test("<=", key, high)])

    def _extent(self, node: Node, value: Expr) -> Extent | None:
        if (node, value := _plain(value)) not in self._extents:
            self._extents[node, value] = self._trace(node, value) if isinstance(value, Column) else None
        return self._extents[node, value]

    def _trace(self, node: Node, value: Column) -> Extent | None:
        """Follows a column down to a delta, whose least and greatest values then bound it."""
        match node:
            case Scan():
                return self.files.extent(node, value.index)
            case Shared():
                return self._extent(node.input, value)
            case Window(input) if value.index < input.width:
                return self._extent(input, value)
            case SetOperation("union all", parts):
                return _spanning([self._extent(part, value) for part in parts])
        positions = range(len(node.inputs) if isinstance(node, Join) or getattr(node, "kind", "") == "semi" else 1)
        below = ((node.inputs[i], _in_input(node, i, value)) for i in positions if node.inputs)
        return next((found for child, key in below if key and (found := self._extent(child, key))), None)
