"""The last stage of a plan with nodes that Python computes: each gets a fragment of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forerun.optimize.forest import share
from forerun.plan.foreign import Foreign, Linear
from forerun.plan.nodes import Node, Opaque, Shared
from forerun.plan.traverse import fold, rebuilt, until_shared, walk


def isolated(roots: Sequence[Node], improve: Callable[[Linear], Linear] = lambda node: node) -> list[Node]:
    """Their inputs are streamed from other connections, which would lack what an opaque node sets up."""

    if not any(isinstance(node, Foreign) for node in walk(roots)):
        return list(roots)

    def streamable(node: Node) -> Node:
        return share(node) if any(isinstance(each, Opaque) for each in walk([node], until_shared)) else node

    def at(node: Node, inputs: list[Node]) -> Node:
        if isinstance(node, Shared) and isinstance(node.input, Foreign):
            return inputs[0]
        if not isinstance(node, Foreign):
            return rebuilt(node, inputs)
        node = rebuilt(node, [streamable(child) for child in inputs])
        return share(improve(node) if isinstance(node, Linear) else node)

    memo: dict[str, Node] = {}
    return [fold(root, at, memo) for root in roots]
