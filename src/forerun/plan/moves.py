"""The node at which rows pass from one engine to another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from forerun.plan.nodes import Node

LOCAL = "duckdb"
"""The name of the embedded engine."""


@dataclass(frozen=True, eq=False, repr=False)
class Move(Node):
    """Its input, computed on the engine `source` and stored on `target`. The two may be one."""

    input: Node
    source: str
    target: str

    def __post_init__(self) -> None:
        self._derive((self.input,), self.input.types, f"{self.source}>{self.target}")


def engines_of(roots: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """Each node of a placed plan, with each engine that computes it. A move counts for its source."""
    stack, seen = [(root, LOCAL) for root in roots], set[tuple[Node, str]]()
    while stack:
        node, engine = stack.pop()
        if (placed := (node, node.source if isinstance(node, Move) else engine)) not in seen:
            seen.add(placed)
            yield placed
            stack += [(child, placed[1]) for child in node.inputs]
