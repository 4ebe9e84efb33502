"""Linear algebra as a graph of terms. Every term has two axes, and its cells are doubles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from forerun.errors import Place
from forerun.plan.expressions import Expr, digest
from forerun.plan.measures import Order, order_key
from forerun.plan.nodes import Node


class Axis(NamedTuple):
    size: int | None = None
    """None where only the data can tell."""
    names: tuple[str, ...] | None = None
    rows: Term | None = None
    """Where it runs along a table's rows: those rows, as a term with no columns."""
    key: Expr | None = None
    """What labels them."""


ONE = Axis(1)
LEAVES = ("cells", "sparse")
"""The operations that read a table."""


@dataclass(frozen=True, repr=False)
class Origin:
    """The table whose rows are a matrix's rows."""

    node: Node
    written: Node = field(compare=False)
    """The same, with each step as its text."""
    order: Order = ()

    def __repr__(self) -> str:
        return f"{self.node.fingerprint}/{order_key(self.order)}"


@dataclass(frozen=True, eq=False, repr=False)
class Numbers:
    """A NumPy array or a SciPy sparse one, which nothing changes."""

    values: Any
    digest: str

    def __repr__(self) -> str:
        return self.digest


def _spelled(option: object) -> object:
    if isinstance(option, tuple):
        return [_spelled(item) for item in option]
    if isinstance(option, Node):
        return option.fingerprint
    return option.key if isinstance(option, Expr) else option


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """`operation` is one of these, and `options` hold what follows its name.

    Leaves: cells(origin, values), sparse(origin, (places, values), width), constant(numbers),
    variable(depth, number, what tells it from that of another loop).
    NumPy's functions: map(name) cell by cell, reduce(name, axis) along an axis, call(name, keywords) on the whole.
    matmul, transpose, hstack, count, compress, same; part(number) of a term with several results.
    Choices: columns and take, by the indexes in the second argument; mask; among(slice).
    iterate(depth, count, times, must stop), over its starts, their next values and maybe a test to stop.
    Rewrites add moments(full), merged(feed), stored(node) and keep. In a node, feeds replace origins and nodes.
    """

    operation: str
    args: tuple[Term, ...]
    options: tuple[Any, ...]
    shape: tuple[Axis, Axis]
    place: Place | None = None
    key: str = field(init=False)
    depths: frozenset[int] = field(init=False)
    """The loops whose variables it reads."""
    height: int = field(init=False)
    """The number of terms on the longest way down to a leaf."""

    def __post_init__(self) -> None:
        options = [_spelled(option) for option in self.options]
        depths = frozenset[int]().union(*(arg.depths for arg in self.args))
        if self.operation == "variable":
            depths |= {self.options[0]}
        elif self.operation == "iterate":
            depths -= {self.options[0]}
        key = digest(f"{self.operation}{options}{[arg.key for arg in self.args]}")
        vars(self).update(key=key, depths=depths, height=1 + max((arg.height for arg in self.args), default=0))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"<{self.operation} {self.key[:8]}>"

    @property
    def rows(self) -> Term | None:
        return self.shape[0].rows

    @property
    def width(self) -> int | None:
        return self.shape[1].size

    def over(self, args: Sequence[Term]) -> Term:
        is_same = all(new is old for new, old in zip(args, self.args, strict=True))
        return self if is_same else replace(self, args=tuple(args))


def terms_in(roots: Iterable[Term], below: Callable[[Term], Sequence[Term]] = lambda term: term.args) -> Iterator[Term]:
    """Each distinct term, after its arguments."""
    seen: set[Term] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, ready = stack.pop()
        if ready:
            yield term
        elif term not in seen:
            seen.add(term)
            stack += [(term, True), *((arg, False) for arg in reversed(below(term)))]


def rewritten(root: Term, rewrite: Callable[[Term], Term | None]) -> Term:
    """`root` with `rewrite` tried on each term, from the leaves up."""
    done: dict[Term, Term] = {}
    for term in terms_in([root]):
        over = term.over([done[arg] for arg in term.args])
        done[term] = rewrite(over) or over
    return done[root]


def shown(*axes: Axis) -> str:
    """As NumPy shows a shape, with `n` for a size that the data decides."""
    sizes = ["n" if axis.size is None else str(axis.size) for axis in axes]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"
