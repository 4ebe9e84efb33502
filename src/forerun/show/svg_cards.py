"""What each box in the picture of a plan says."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from forerun.run.reports import NodeView, PlanView
from forerun.show.layout import heights
from forerun.show.plans import estimate
from forerun.show.tables import duration

_LONGEST_EDGE = 12
"""In layers. A longer edge is hard to follow, and many of them would make the picture grow quadratically."""

Kind = Literal["source", "operator", "shared", "output", "reference"]


@dataclass(frozen=True)
class Card:
    kind: Kind
    heading: str
    detail: str = ""
    rows: str = ""
    step: str = ""
    tooltip: str = ""
    inputs: list[int] = field(default_factory=list)
    engine: str = "duckdb"
    operator: str = ""
    """The heading without what depends on the readers."""


def _card(node: NodeView, readers: int, mark: str, inputs: list[int]) -> Card:
    step = node.step if node.inputs else ""
    facts = [node.operator, node.detail, step and f"step {step}", f"{estimate(node)}, about {duration(node.seconds)}"]
    shared = bool(node.inputs) and (readers > 1 or node.operator == "shared")
    return Card(
        kind="shared" if shared else "operator" if node.inputs else "source",
        heading=mark + node.operator + f", read {readers} times" * (shared and readers > 1),
        detail=node.detail,
        rows=estimate(node),
        step=step,
        tooltip="\n".join(filter(None, facts)),
        inputs=inputs,
        engine=node.engine,
        operator=node.operator,
    )


def cards(view: PlanView) -> list[Card]:
    """Each after its inputs. A source is drawn once for each reader, as it is read once for each."""
    edges = [*(node.inputs for node in view.nodes), *([root.node] for root in view.outputs)]
    readers, level = Counter(source for inputs in edges for source in inputs), heights(edges)
    far = {
        (source, reader)
        for reader, inputs in enumerate(edges)
        for source in inputs
        if edges[source] and level[source] - level[reader] > _LONGEST_EDGE
    }
    marks = {source: f"[{number}] " for number, source in enumerate(sorted({source for source, _ in far}), 1)}
    found: list[Card] = []
    positions: dict[int, int] = {}

    def add(card: Card) -> int:
        found.append(card)
        return len(found) - 1

    def read(source: int, reader: int) -> int:
        node = view.nodes[source]
        if (source, reader) in far:
            heading = f"from {marks[source]}{node.operator}"
            return add(Card("reference", heading, step=node.step, tooltip=node.detail, operator=node.operator))
        return positions[source] if node.inputs else add(_card(node, 1, "", []))

    for node in view.nodes:
        if node.inputs:
            inputs = [read(source, node.id) for source in node.inputs]
            positions[node.id] = add(_card(node, readers[node.id], marks.get(node.id, ""), inputs))
    for reader, root in enumerate(view.outputs, len(view.nodes)):
        name = f"{root.workflow}.{root.name}"
        add(Card("output", name, tooltip=f"output {name}", inputs=[read(root.node, reader)]))
    return found
