"""Places the boxes of a directed acyclic graph in layers, with its edges running down and crossing little."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

_SIDE_GAP = 18
_LAYER_GAP = 24
_WIDEST_LAYER_GAP = 90
_ORDERING_SWEEPS = 6
_PLACING_SWEEPS = 12

Point = tuple[float, float]


class Box(NamedTuple):
    width: float
    height: float
    inputs: Sequence[int]
    """The positions of earlier boxes."""


class Layout(NamedTuple):
    corners: list[Point]
    """The top left of each box."""
    edges: list[list[Point]]
    """Each from the foot of an input to the head of its reader."""
    width: float
    height: float


@dataclass(eq=False)
class _Slot:
    """Room in a layer for a box, or for the edges from one box that pass through the layer."""

    layer: int
    width: float = 0
    height: float = 0
    x: float = 0
    above: list[_Slot] = field(default_factory=list, repr=False)
    below: list[_Slot] = field(default_factory=list, repr=False)

    def feed(self, reader: _Slot) -> None:
        self.below.append(reader)
        reader.above.append(self)


def heights(inputs: Sequence[Sequence[int]]) -> list[int]:
    """The layer of each box, counted up from those that nothing reads. Each is just above its highest reader."""
    found = [0] * len(inputs)
    for reader in reversed(range(len(inputs))):
        for source in inputs[reader]:
            found[source] = max(found[source], found[reader] + 1)
    return found


def _connect(boxes: Sequence[Box], slots: Sequence[_Slot]) -> list[list[_Slot]]:
    """The slots along each edge. Edges from one box share a lane until they reach their readers."""
    lanes = [[slot] for slot in slots]
    routes = []
    for box, reader in zip(boxes, slots, strict=True):
        for source in box.inputs:
            lane, length = lanes[source], slots[source].layer - reader.layer
            while len(lane) < length:
                lane.append(_Slot(lane[-1].layer - 1))
                lane[-2].feed(lane[-1])
            lane[length - 1].feed(reader)
            routes.append([*lane[:length], reader])
    return routes


def _depth_first(slots: Sequence[_Slot]) -> list[list[_Slot]]:
    """The layers from the bottom up, in an order in which a tree has no crossing."""
    layers: list[list[_Slot]] = [[] for _ in range(1 + max(slot.layer for slot in slots))]
    stack, seen = [slot for slot in reversed(slots) if not slot.below], set()
    while stack:
        if (slot := stack.pop()) not in seen:
            seen.add(slot)
            layers[slot.layer].append(slot)
            stack += reversed(slot.above)
    return layers


def _number(layer: Sequence[_Slot]) -> None:
    for position, slot in enumerate(layer):
        slot.x = (position + 0.5) / len(layer)


def _crossings(layers: Sequence[Sequence[_Slot]]) -> int:
    total = 0
    for layer in layers:
        ends: list[float] = []
        for end in (end for slot in layer for end in sorted(source.x for source in slot.above)):
            total += len(ends) - bisect_right(ends, end)
            insort(ends, end)
    return total


def _untangled(layers: list[list[_Slot]]) -> list[list[_Slot]]:
    """Sorts each layer by where its slots' neighbours are, down and up by turns, and keeps the best order seen."""
    for layer in layers:
        _number(layer)
    best, fewest = [list(layer) for layer in layers], _crossings(layers)
    for sweep in range(_ORDERING_SWEEPS if fewest else 0):
        upward = sweep % 2
        for layer in layers if upward else reversed(layers):
            movable = [slot for slot in layer if (slot.below if upward else slot.above)]
            keys = {slot: fmean([near.x for near in (slot.below if upward else slot.above)]) for slot in movable}
            moved = iter(sorted(movable, key=keys.__getitem__))
            layer[:] = [next(moved) if slot in keys else slot for slot in layer]
            _number(layer)
        if (crossings := _crossings(layers)) < fewest:
            best, fewest = [list(layer) for layer in layers], crossings
    return best


def _spread(layer: Sequence[_Slot], wishes: Sequence[float]) -> None:
    """Puts the slots as near their wishes as order and gaps allow: those that would overlap move as one run."""
    offsets = [0.0]
    for left, right in pairwise(layer):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + _SIDE_GAP)
    runs: list[tuple[float, int]] = []
    for wish, offset in zip(wishes, offsets, strict=True):
        total, size = wish - offset, 1
        while runs and runs[-1][0] / runs[-1][1] > total / size:
            total, size = total + runs[-1][0], size + runs.pop()[1]
        runs.append((total, size))
    starts = (total / size for total, size in runs for _ in range(size))
    for slot, start, offset in zip(layer, starts, offsets, strict=True):
        slot.x = start + offset


def _place(layers: Sequence[Sequence[_Slot]]) -> None:
    for layer in layers:
        _spread(layer, [0] * len(layer))
    for sweep in range(_PLACING_SWEEPS):
        for layer in layers if sweep % 2 else reversed(layers):
            _spread(layer, [fmean([near.x for near in slot.above + slot.below or [slot]]) for slot in layer])
    for layer in layers:  # a last pass from the readers alone makes chains straight
        _spread(layer, [fmean([near.x for near in slot.below or [slot]]) for slot in layer])
    left = min(layer[0].x - layer[0].width / 2 for layer in layers)
    for slot in (slot for layer in layers for slot in layer):
        slot.x -= left


def _bands(layers: Sequence[Sequence[_Slot]]) -> list[tuple[float, float]]:
    """The top and bottom of each layer. Edges that go far sideways get more room to do it in."""
    bands, top = [], 0.0
    for layer in reversed(layers):
        bottom = top + max(slot.height for slot in layer)
        bands.append((top, bottom))
        sideways = max((abs(slot.x - reader.x) for slot in layer for reader in slot.below), default=0)
        top = bottom + min(_LAYER_GAP + sideways / 12, _WIDEST_LAYER_GAP)
    return bands[::-1]


def arrange(boxes: Sequence[Box]) -> Layout:
    """The work grows with the number of boxes and of the layers that edges pass through."""
    if not boxes:
        return Layout([], [], 0, 0)
    levels = heights([box.inputs for box in boxes])
    slots = [_Slot(level, box.width, box.height) for box, level in zip(boxes, levels, strict=True)]
    routes = _connect(boxes, slots)
    layers = _untangled(_depth_first(slots))
    _place(layers)
    bands = _bands(layers)
    ports = {slot: iter(_ports(slot)) for slot in slots}
    edges = []
    for source, *lane, reader in routes:
        top, bottom = bands[source.layer]
        points = [(source.x, top + source.height), (source.x, bottom)]
        points += [(slot.x, y) for slot in lane for y in bands[slot.layer]]
        edges.append([*points, (next(ports[reader]), bands[reader.layer][0])])
    corners = [(slot.x - slot.width / 2, bands[slot.layer][0]) for slot in slots]
    return Layout(corners, edges, max(layer[-1].x + layer[-1].width / 2 for layer in layers), bands[0][1])


def _ports(slot: _Slot) -> list[float]:
    """Where each input arrives: spread over the box's head, in the order in which the inputs stand."""
    ports = [0.0] * len(slot.above)
    for rank, position in enumerate(sorted(range(len(ports)), key=lambda position: slot.above[position].x)):
        ports[position] = slot.x + slot.width * ((rank + 1) / (len(ports) + 1) - 0.5)
    return ports
