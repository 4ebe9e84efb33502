"""A graph of cards, that can be panned, zoomed and walked with the arrow keys."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, NamedTuple

from nicegui import ui
from nicegui.elements.echart import EChart  # noqa: F401  (which makes ECharts importable in the browser)

from forerun.show.layout import Box, Layout, Point, arrange
from forerun.web import parts

Kind = Literal["source", "step", "output", "python", "shared", "move", "engine"]
_ACROSS, _DOWNWARD = (184, 46), (204, 60)
"""The size of a card. One in a graph that is read downwards has room for a note."""
_GAP = 30


class Card(NamedTuple):
    id: str
    title: str
    subtitle: str = ""
    inputs: Sequence[str] = ()
    """Ids of other cards. Unknown ones are left out."""
    kind: Kind = "step"
    tone: parts.Tone = "plain"
    """Of a dot in its corner."""
    tip: str = ""
    note: str = ""


@lru_cache(maxsize=16)
def _arranged(inputs: tuple[tuple[int, ...], ...], is_downward: bool) -> Layout:
    """`arrange` works downwards, so a graph that is read across is arranged on its side."""
    width, height = _DOWNWARD if is_downward else (_ACROSS[1], _ACROSS[0] + _GAP)
    return arrange([Box(width, height, each) for each in inputs])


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


def _drawing(cards: Sequence[Card], is_downward: bool) -> str:
    """As text, so that neither NiceGUI nor Vue watches each of its parts."""

    def placed(point: Point) -> list[int]:
        return [round(each) for each in (point if is_downward else point[::-1])]

    cards = _in_order(cards)
    positions = {card.id: at for at, card in enumerate(cards)}
    inputs = tuple(tuple(positions[each] for each in card.inputs) for card in cards)
    layout = _arranged(inputs, is_downward)
    ends = [(read, reader) for reader, reads in enumerate(inputs) for read in reads]
    drawn = [
        {**card._asdict(), "inputs": reads, **dict(zip("xy", placed(corner), strict=True))}
        for card, reads, corner in zip(cards, inputs, layout.corners, strict=True)
    ]
    edges = [
        {"from": read, "to": reader, "points": list(map(placed, points[1:]))}
        for (read, reader), points in zip(ends, layout.edges, strict=True)
    ]
    size = _DOWNWARD if is_downward else _ACROSS
    return json.dumps({"size": size, "isDownward": is_downward, "cards": drawn, "edges": edges})


def legend(*kinds: Kind) -> None:
    with parts.box("line legend"):
        for kind in kinds:
            ui.label({"engine": "other engine", "python": "Python"}.get(kind, kind)).style(f"--tone: var(--{kind})")


class Graph(ui.element, component="graph.js", default_classes="graph"):
    """It fills its parent, which needs a height. `on_pick` is given a card's id, and may be a coroutine function."""

    def __init__(self, label: str, on_pick: Callable[[str], Any] | None = None, is_downward: bool = False) -> None:
        super().__init__()
        self._is_downward = is_downward
        self.props.update({"aria-label": label, "drawing": "", "selected": "", "marked": None})
        self.on("pick", lambda event: self.select(event.args))
        if on_pick:
            self.on("pick", lambda event: on_pick(event.args))

    def show(self, cards: Sequence[Card]) -> None:
        """The viewpoint stays while the cards are the same ones."""
        self.props["drawing"] = _drawing(cards, self._is_downward)

    async def show_large(self, cards: Sequence[Card]) -> None:
        """The server goes on answering while they are arranged."""
        self.props["drawing"] = await asyncio.to_thread(_drawing, cards, self._is_downward)

    def select(self, id: str) -> None:
        """Outlines a card and its edges, and brings it into sight. "" selects none."""
        self.props["selected"] = id

    def highlight(self, ids: Iterable[str] | None) -> None:
        """Fades all other cards. None fades none."""
        self.props["marked"] = None if ids is None else list(ids)
