"""The operators of a plan. Rows have no order, and columns have numbers, not names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal as OneOf
from typing import Self

from forerun.plan.expressions import Column, Expr, columns_of, conjuncts, digest
from forerun.plan.measures import Measure, Order, Rewrite, WindowCall, map_order, order_key
from forerun.plan.types import BIGINT, BOOLEAN


def _keys(exprs: Iterable[Expr | Measure | WindowCall]) -> str:
    return ",".join([expr.key for expr in exprs])


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operator. Two are equal when their fingerprints are, whichever steps they came from."""

    step: str = field(default="", kw_only=True)
    inputs: tuple[Node, ...] = field(init=False)
    types: tuple[str, ...] = field(init=False)
    fingerprint: str = field(init=False)
    depth: int = field(init=False)
    """How many nodes stand between this one and its farthest scan or shared node."""

    def __post_init__(self) -> None:
        raise NotImplementedError

    def _derive(self, inputs: tuple[Node, ...], types: Iterable[str], detail: str) -> None:
        below = ",".join([node.fingerprint for node in inputs])
        depth = 0 if isinstance(self, Shared) else 1 + max([node.depth for node in inputs], default=-1)
        fingerprint = digest(f"{type(self).__name__}|{detail}|{below}")
        vars(self).update(inputs=inputs, types=tuple(types), fingerprint=fingerprint, depth=depth)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __getstate__(self) -> dict[str, object]:
        """Without what walks have noted on it."""
        own = vars(self)
        return {name: own[name] for name in self.__dataclass_fields__}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.fingerprint[:8]}>"

    @property
    def width(self) -> int:
        return len(self.types)

    @property
    def columns(self) -> tuple[Expr, ...]:
        """This node's columns, as its reader names them."""
        return columns_of(self.types)

    @property
    def offsets(self) -> tuple[int, ...]:
        """The number of each input's first column, then the number after the last."""
        return (0, *accumulate(node.width for node in self.inputs))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        """All that this node evaluates over its inputs."""
        return ()

    def over(self, inputs: Sequence[Node], rewrite: Rewrite | None = None) -> Self:
        """The same operator over other inputs, its expressions passed through `rewrite`."""
        new = object.__new__(type(self))  # with `replace`, this takes a tenth of a search
        vars(new).update(self.__getstate__(), **self._inputs(inputs), **(self._mapped(rewrite) if rewrite else {}))
        new.__post_init__()
        return new

    def _inputs(self, inputs: Sequence[Node]) -> dict[str, object]:
        return {"input": inputs[0]} if inputs else {}

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Node):
    """Columns of a stored relation: `relation` is its name in SQL, `label` its name for people."""

    relation: str
    label: str
    schema: tuple[tuple[str, str], ...]

    def __post_init__(self) -> None:
        self._derive((), [type for _, type in self.schema], f"{self.relation}{self.schema}")


@dataclass(frozen=True, eq=False, repr=False)
class Values(Node):
    rows: tuple[tuple[Expr, ...], ...]
    row_types: tuple[str, ...]

    def __post_init__(self) -> None:
        self._derive((), self.row_types, f"{[_keys(row) for row in self.rows]}{self.row_types}")


@dataclass(frozen=True, eq=False, repr=False)
class Opaque(Node):
    """A query that runs as its text, after the statements of `setup`, reading each input under its name.

    A volatile one has an `identity` of its own. A sealed one runs as a statement by itself, over tables.
    """

    text: str
    setup: tuple[str, ...]
    names: tuple[tuple[str, tuple[str, ...]], ...]
    sources: tuple[Node, ...]
    row_types: tuple[str, ...]
    identity: str = ""
    sealed: bool = False
    functions: tuple[tuple[str, str], ...] = ()
    """The Python functions that it calls, each with its version."""

    def __post_init__(self) -> None:
        detail = f"{self.text}{self.setup}{self.names}{self.identity}{self.sealed}{self.functions}"
        self._derive(self.sources, self.row_types, detail)

    def _inputs(self, inputs: Sequence[Node]) -> dict[str, object]:
        return {"sources": tuple(inputs)}


@dataclass(frozen=True, eq=False, repr=False)
class Shared(Node):
    """Its input, computed once and kept for every reader. Rules do not look through it."""

    input: Node
    serial: int = 0
    """Keeps it apart from another over the same input, while a search is changing that one."""

    def __post_init__(self) -> None:
        self._derive((self.input,), self.input.types, str(self.serial))


@dataclass(frozen=True, eq=False, repr=False)
class Associative(Node):
    """Its input, marked with a task that stands between it and its readers, such as a buffer or a check."""

    input: Node
    task: str
    detail: str

    def __post_init__(self) -> None:
        self._derive((self.input,), self.input.types, f"{self.task}{self.detail}")


@dataclass(frozen=True, eq=False, repr=False)
class Filter(Node):
    """Conditions that can raise see only rows of `input`."""

    input: Node
    conditions: tuple[Expr, ...]

    def __post_init__(self) -> None:
        vars(self)["conditions"] = conjuncts(self.conditions)
        self._derive((self.input,), self.input.types, _keys(self.conditions))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.conditions

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {"conditions": tuple(map(rewrite, self.conditions))}


@dataclass(frozen=True, eq=False, repr=False)
class Project(Node):
    input: Node
    values: tuple[Expr, ...]

    def __post_init__(self) -> None:
        self._derive((self.input,), [value.type for value in self.values], _keys(self.values))

    @property
    def only_picks(self) -> bool:
        return all(isinstance(value, Column) for value in self.values)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.values

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {"values": tuple(map(rewrite, self.values))}


@dataclass(frozen=True, eq=False, repr=False)
class Join(Node):
    """The inner join of any number of inputs, in the order that the engine likes.

    Conditions may be evaluated on any combination of the inputs' rows.
    """

    parts: tuple[Node, ...]
    conditions: tuple[Expr, ...] = ()

    def __post_init__(self) -> None:
        vars(self)["conditions"] = conjuncts(self.conditions)
        self._derive(self.parts, [type for part in self.parts for type in part.types], _keys(self.conditions))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.conditions

    def _inputs(self, inputs: Sequence[Node]) -> dict[str, object]:
        return {"parts": tuple(inputs)}

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {"conditions": tuple(map(rewrite, self.conditions))}


JoinKind = OneOf["left", "full", "semi", "anti", "mark", "single", "asof", "asof left"]


@dataclass(frozen=True, eq=False, repr=False)
class SidedJoin(Node):
    """A join whose sides play different parts.

    `semi` and `anti` give the left columns. `single` is a left join that raises on a second match.
    `mark` adds one column to the left: whether there is a match, or with `tests`, SQL's three-valued ANY of those
    comparisons over the matches.
    """

    kind: JoinKind
    left: Node
    right: Node
    conditions: tuple[Expr, ...]
    tests: tuple[Expr, ...] = ()

    def __post_init__(self) -> None:
        vars(self)["conditions"] = conjuncts(self.conditions)
        added = () if self.kind in ("semi", "anti") else (BOOLEAN,) if self.kind == "mark" else self.right.types
        detail = f"{self.kind}{_keys(self.conditions)}/{_keys(self.tests)}"
        self._derive((self.left, self.right), self.left.types + added, detail)

    @property
    def left_columns(self) -> frozenset[int]:
        return frozenset(range(self.left.width))

    @property
    def right_columns(self) -> frozenset[int]:
        return frozenset(range(self.left.width, self.left.width + self.right.width))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.conditions + self.tests

    def _inputs(self, inputs: Sequence[Node]) -> dict[str, object]:
        return {"left": inputs[0], "right": inputs[1]}

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {"conditions": tuple(map(rewrite, self.conditions)), "tests": tuple(map(rewrite, self.tests))}


@dataclass(frozen=True, eq=False, repr=False)
class Aggregate(Node):
    """Gives the keys, the measures, then one GROUPING for each of `groupings`.

    `sets` are the grouping sets, as positions among the keys; none means the one set of all keys.
    """

    input: Node
    keys: tuple[Expr, ...]
    measures: tuple[Measure, ...] = ()
    sets: tuple[tuple[int, ...], ...] = ()
    groupings: tuple[tuple[int, ...], ...] = ()

    def __post_init__(self) -> None:
        types = [*(key.type for key in self.keys), *(m.type for m in self.measures), *(BIGINT for _ in self.groupings)]
        self._derive((self.input,), types, f"{_keys(self.keys)}/{_keys(self.measures)}/{self.sets}{self.groupings}")

    @property
    def is_plain(self) -> bool:
        return not self.sets and not self.groupings

    @property
    def constant_keys(self) -> frozenset[int]:
        """The keys that every grouping set has."""
        return frozenset(range(len(self.keys))).intersection(*self.sets)

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.keys, *(expr for measure in self.measures for expr in measure.expressions))

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {"keys": tuple(map(rewrite, self.keys)), "measures": tuple(m.map(rewrite) for m in self.measures)}


@dataclass(frozen=True, eq=False, repr=False)
class Window(Node):
    """Gives its input's columns, then the calls."""

    input: Node
    calls: tuple[WindowCall, ...]

    def __post_init__(self) -> None:
        types = self.input.types + tuple(call.function.type for call in self.calls)
        self._derive((self.input,), types, _keys(self.calls))

    @property
    def partition(self) -> frozenset[Expr]:
        """What every call partitions by."""
        return frozenset(self.calls[0].partition).intersection(*(call.partition for call in self.calls))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return tuple(expr for call in self.calls for expr in call.expressions)

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {"calls": tuple(call.map(rewrite) for call in self.calls)}


@dataclass(frozen=True, eq=False, repr=False)
class Unnest(Node):
    """Gives its input's columns, then the lists' elements side by side."""

    input: Node
    lists: tuple[Expr, ...]

    def __post_init__(self) -> None:
        types = self.input.types + tuple(value.type.removesuffix("[]") for value in self.lists)
        self._derive((self.input,), types, _keys(self.lists))

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return self.lists

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {"lists": tuple(map(rewrite, self.lists))}


SetKind = OneOf["union all", "except", "except all", "intersect", "intersect all"]


@dataclass(frozen=True, eq=False, repr=False)
class SetOperation(Node):
    kind: SetKind
    parts: tuple[Node, ...]

    def __post_init__(self) -> None:
        self._derive(self.parts, self.parts[0].types, self.kind)

    def _inputs(self, inputs: Sequence[Node]) -> dict[str, object]:
        return {"parts": tuple(inputs)}


@dataclass(frozen=True, eq=False, repr=False)
class Limit(Node):
    """The rows at some positions of an order."""

    input: Node
    order: Order
    count: int | None
    offset: int = 0

    def __post_init__(self) -> None:
        self._derive((self.input,), self.input.types, f"{order_key(self.order)}/{self.count}/{self.offset}")

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return tuple(key.expr for key in self.order)

    def _mapped(self, rewrite: Rewrite) -> dict[str, object]:
        return {"order": map_order(self.order, rewrite)}


@dataclass(frozen=True)
class Query:
    """A relation as a user sees it: the first columns of `node` under `names`, sorted by `order` over all of them."""

    node: Node
    names: tuple[str, ...]
    order: Order = ()

    @property
    def rows(self) -> Node:
        """What a step that reads this one sees."""
        return projected(self.node, self.node.columns[: len(self.names)])

    @property
    def schema(self) -> tuple[tuple[str, str], ...]:
        return tuple(zip(self.names, self.node.types, strict=False))


def filtered(node: Node, conditions: Iterable[Expr]) -> Node:
    remaining = conjuncts(conditions)
    return Filter(node, remaining) if remaining else node


def projected(node: Node, values: Iterable[Expr]) -> Node:
    chosen = tuple(values)
    return node if chosen == node.columns else Project(node, chosen)


def joined(parts: Sequence[Node], conditions: Iterable[Expr]) -> Node:
    return Join(tuple(parts), tuple(conditions)) if len(parts) > 1 else filtered(parts[0], conditions)
