"""What reads a node, and so what a state in its place would stand in the way of."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from forerun.plan.expressions import Expr, substitute
from forerun.plan.foreign import Apply, Foreign
from forerun.plan.nodes import (
    Aggregate,
    Filter,
    Node,
    Project,
    Window,
)
from forerun.plan.properties import leaves_choices

_MOST_PATHS = 200


def _climb(node: Node, readers: Mapping[Node, list[Node]]) -> Iterator[tuple[Node, list[Expr]]]:
    """What reads `node` through filters and projections, each with its conditions on the way, over `node`."""
    stack = [(reader, node.columns, list[Expr]()) for reader in readers.get(node, ())]
    for _ in range(_MOST_PATHS):
        if not stack:
            break
        reader, values, conditions = stack.pop()
        if not isinstance(reader, Filter | Project) or any(value.size > _MOST_PATHS for value in values):
            yield reader, conditions
            continue
        own = tuple(substitute(expr, values) for expr in reader.expressions)
        values, conditions = (own, conditions) if isinstance(reader, Project) else (values, [*conditions, *own])
        stack += [(further, values, conditions) for further in readers.get(reader, ())]
        if reader not in readers:
            yield reader, conditions


def operators_above(node: Node, readers: Mapping[Node, list[Node]]) -> list[Node]:
    return [reader for reader, _ in _climb(node, readers) if not isinstance(reader, Filter | Project)]


def is_filtered_later(node: Node, readers: Mapping[Node, list[Node]]) -> bool:
    """Whether every reader tests keys that could be tested below `node` first, were that not kept whole."""
    keys = frozenset(node.carried(0)) if isinstance(node, Foreign) and node.inputs else frozenset()
    keys = node.constant_keys if isinstance(node, Aggregate) else keys
    paths = list(_climb(node, readers)) if keys else []
    return bool(paths) and all(any(c.columns and c.columns <= keys for c in conditions) for _, conditions in paths)


def shows_keys(node: Apply, readers: Mapping[Node, list[Node]]) -> bool:
    """Whether the one output above an operator has the keys of its partitions, by which their rows can be found."""
    values, top = node.columns, list(readers.get(node, ()))
    while len(top) == 1 and isinstance(above := top[0], Filter | Project):
        if isinstance(above, Project):
            values = tuple(substitute(value, values) for value in above.values)
        top = readers.get(above, [])
    return not top and len(node.outputs) == 1 and set(node.columns[: node.start(0)]) <= set(values)


def paired(root: Node, earlier: Node) -> dict[Node, Node] | None:
    """The node of `earlier` in the place of each of `root`, if the two have one shape."""
    found, stack = dict[Node, Node](), [(root, earlier)]
    while stack:
        node, was = stack.pop()
        if type(node) is not type(was) or node.types != was.types or len(node.inputs) != len(was.inputs):
            return None
        if node not in found:
            stack += zip(node.inputs, was.inputs, strict=True)
        if found.setdefault(node, was) != was:
            return None
    return found


def picks_among_ties(node: Node) -> bool:
    """A filter over a window that may number tied rows either way."""
    below = node.input if isinstance(node, Filter) else None
    while isinstance(below, Project):
        below = below.input
    return isinstance(below, Window) and leaves_choices(below)
