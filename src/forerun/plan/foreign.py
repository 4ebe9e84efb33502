"""The nodes that Python computes: operators and linear algebra. Also the calls of Python functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from forerun.plan.expressions import Call, Expr, parts_of
from forerun.plan.names import folded
from forerun.plan.nodes import Node
from forerun.plan.terms import Term
from forerun.plan.traverse import walk
from forerun.plan.types import INTEGER

Schema = tuple[tuple[str, str], ...]
PACKED = "DOUBLE[]"
"""A matrix as one value: its height, its width, then its cells row by row."""


def python_calls(exprs: Iterable[Expr]) -> Iterator[Call]:
    """As often as they stand there: DuckDB does not merge them."""
    for expr in exprs:
        if expr.calls_python:
            yield from (part for part in parts_of(expr) if isinstance(part, Call) and part.version)


def runs_python(root: Node) -> bool:
    """Whether a user's function or operator is in the plan."""
    if "runs_python" not in vars(root):
        for node in walk([root], lambda node: [child for child in node.inputs if "runs_python" not in vars(child)]):
            own = isinstance(node, Apply) or any(expr.calls_python for expr in node.expressions)
            vars(node)["runs_python"] = own or any(map(runs_python, node.inputs))
    return bool(vars(root)["runs_python"])


@dataclass(frozen=True, eq=False, repr=False)
class Foreign(Node):
    """A node that is not SQL. It runs as a fragment of its own."""

    sources: tuple[Node, ...]

    def _inputs(self, inputs: Sequence[Node]) -> dict[str, object]:
        return {"sources": tuple(inputs)}

    @property
    def is_row_by_row(self) -> bool:
        """Whether each row of the first input gives its rows whatever the others are."""
        return False

    def carried(self, position: int) -> Mapping[int, Expr]:
        """Own columns that are columns of one input, such that the rows for a value need only that input's for it."""
        return {}


class Traits(NamedTuple):
    """What an operator declares."""

    partition: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    rowwise: bool = False
    reads: tuple[str, ...] | None = None
    generates: tuple[str, ...] | None = None
    cost: float | None = None
    selectivity: float | None = None


def positions(names: Sequence[str], wanted: Iterable[str]) -> list[int]:
    """Of those that are there, whatever their letter case."""
    places = {folded(name): index for index, name in enumerate(names)}
    return [places[folded(name)] for name in wanted if folded(name) in places]


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Foreign):
    """Gives a partition's keys, the columns of each output, and with several outputs the number of the row's own.

    An input without the partition's columns is handed whole to each call.
    """

    name: str
    version: str
    """Of its code and its arguments."""
    names: tuple[tuple[str, ...], ...]
    outputs: tuple[Schema, ...]
    traits: Traits

    def __post_init__(self) -> None:
        keys = [self.sources[0].types[index] for index in self.keys(0)] if self.sources else []
        types = [*keys, *(type for schema in self.outputs for _, type in schema), *[INTEGER] * (len(self.outputs) > 1)]
        self._derive(self.sources, types, f"{self.version}{self.names}{self.outputs}{self.traits}")

    def keys(self, position: int) -> list[int]:
        """The columns by which an input is parted."""
        found = positions(self.names[position], self.traits.partition)
        return found if len(found) == len(self.traits.partition) else []

    def start(self, output: int) -> int:
        return len(self.traits.partition) + sum(map(len, self.outputs[:output]))

    @property
    def is_row_by_row(self) -> bool:
        return self.traits.rowwise

    def carried(self, position: int) -> Mapping[int, Expr]:
        columns = self.sources[position].columns
        if not self.traits.rowwise:
            return {own: columns[index] for own, index in enumerate(self.keys(position))}
        if position or self.traits.generates is None or len(self.outputs) > 1:
            return {}
        changed = positions(self.names[0], self.traits.generates)
        return {
            own: columns[index]
            for own, (name, type) in enumerate(self.outputs[0])
            for index in positions(self.names[0], [name])
            if index not in changed and columns[index].type == type
        }


class Lookup(NamedTuple):
    """Columns of a matrix that lie in one input of a join. That input's rows have their number, then the values."""

    input: int
    number: int
    """The column of the feed that holds the row's number, or NULL where an outer join found none."""
    columns: tuple[int, ...]


class Feed(NamedTuple):
    """How an input is read: its first columns are the matrix's `columns`."""

    columns: tuple[int, ...] = ()
    key: int | None = None
    position: int | None = None
    """The column to sort it by."""
    lookups: tuple[Lookup, ...] = ()
    sparse_width: int | None = None
    """Where given, its first columns are lists: the places of a row's cells, and their values."""


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Foreign):
    """A matrix as a label and the cells of each row, or several packed matrices as one row.

    The term `program` reads input `i` by `feeds[i]`.
    """

    program: Term
    feeds: tuple[Feed, ...]
    row_types: tuple[str, ...]
    labels: Term | tuple[str, ...] | None = None
    """The rows whose keys label the result's, or the labels themselves. With none, rows are numbered."""
    streams: bool = False

    def __post_init__(self) -> None:
        labels = self.labels.key if isinstance(self.labels, Term) else self.labels
        self._derive(self.sources, self.row_types, f"{self.program.key}{self.feeds}{self.row_types}{labels}")

    @property
    def is_packed(self) -> bool:
        return self.types[-1] == PACKED

    @property
    def is_sum(self) -> bool:
        """Whether the results for parts of its input can be merged."""
        return self.program.operation == "moments"

    @property
    def is_row_by_row(self) -> bool:
        return self.streams

    def carried(self, position: int) -> Mapping[int, Expr]:
        key = self.feeds[0].key if self.streams and not position else None
        return {} if key is None else {0: self.sources[0].columns[key]}
