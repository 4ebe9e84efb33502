"""A graph of cards, read from left to right, that can be panned, zoomed and walked with the arrow keys."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, NamedTuple

from nicegui import ui
from nicegui.elements.echart import EChart  # noqa: F401  (which makes ECharts importable in the browser)

from forerun.show.layout import Box, Layout, arrange
from forerun.web import parts

_WIDTH, _HEIGHT, _GAP = 184, 46, 30


class Card(NamedTuple):
    id: str
    title: str
    subtitle: str = ""
    inputs: Sequence[str] = ()
    """Ids of other cards. Unknown ones are left out."""
    kind: Literal["source", "step", "output", "python", "shared", "move"] = "step"
    tone: parts.Tone = "plain"
    """Of a dot in its corner."""
    tip: str = ""


@lru_cache(maxsize=16)
def _arranged(inputs: tuple[tuple[int, ...], ...]) -> Layout:
    """`arrange` works downwards, so its x is this graph's y."""
    return arrange([Box(_HEIGHT, _WIDTH + _GAP, each) for each in inputs])


def _in_order(cards: Sequence[Card]) -> list[Card]:
    by_id = {card.id: card for card in cards}
    inputs = {card.id: [each for each in card.inputs if each in by_id] for card in cards}
    while True:
        try:
            order = list(TopologicalSorter(inputs).static_order())
            return [by_id[each]._replace(inputs=inputs[each]) for each in order]
        except CycleError as error:  # a draft may have one
            read, reader = error.args[1][:2]
            inputs[reader].remove(read)


def _drawing(cards: Sequence[Card]) -> dict[str, Any]:
    cards = _in_order(cards)
    positions = {card.id: at for at, card in enumerate(cards)}
    inputs = tuple(tuple(positions[each] for each in card.inputs) for card in cards)
    layout = _arranged(inputs)
    ends = [(read, reader) for reader, reads in enumerate(inputs) for read in reads]
    return {
        "size": [_WIDTH, _HEIGHT],
        "cards": [
            {**card._asdict(), "inputs": reads, "x": round(y), "y": round(x)}
            for card, reads, (x, y) in zip(cards, inputs, layout.corners, strict=True)
        ],
        "edges": [
            {"from": read, "to": reader, "points": [[round(y), round(x)] for x, y in points[1:]]}
            for (read, reader), points in zip(ends, layout.edges, strict=True)
        ],
    }


class Graph(ui.element, component="graph.js", default_classes="graph"):
    """It fills its parent, which needs a height. `on_pick` is given a card's id, and may be a coroutine function."""

    def __init__(self, label: str, on_pick: Callable[[str], Any] | None = None) -> None:
        super().__init__()
        self.props.update({"aria-label": label, "drawing": "", "selected": "", "marked": None})
        self.on("pick", lambda event: self.select(event.args))
        if on_pick:
            self.on("pick", lambda event: on_pick(event.args))

    def show(self, cards: Sequence[Card]) -> None:
        """The viewpoint stays while the cards are the same ones."""
        self.props["drawing"] = json.dumps(_drawing(cards))  # as text, neither NiceGUI nor Vue watches each part

    def select(self, id: str) -> None:
        """Outlines a card and its edges, and brings it into sight. "" selects none."""
        self.props["selected"] = id

    def highlight(self, ids: Iterable[str] | None) -> None:
        """Fades all other cards. None fades none."""
        self.props["marked"] = None if ids is None else list(ids)
