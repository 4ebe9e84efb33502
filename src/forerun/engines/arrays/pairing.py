"""Matrices that meet row for row: side by side, or cell by cell with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from forerun.engines.arrays.blocks import Array, on_cells
from forerun.engines.arrays.spaces import Space
from forerun.engines.arrays.tall import Part, Tall, Value, Wide, looked_up, transposed, whole


def aligned(value: Value, space: Space) -> Tall:
    """`value`, row for row beside the rows of `space`."""
    if isinstance(value, Tall) and value.space is space:
        return value
    rows, width = value.shape
    if rows != space.count:
        raise ValueError(f"one matrix has {space.count:,} rows and the other {rows:,}")
    if isinstance(value, Tall):
        return Tall.of(space, width, lambda chunk: value.between(chunk.start, chunk.stop))
    array = whole(value)
    return Tall.of(space, width, lambda chunk: array[chunk.start : chunk.stop])


def side_by_side(talls: Sequence[Tall]) -> Tall:
    parts, width = list[Part](), 0
    for tall in talls:
        parts += [replace(part, columns=part.columns + width, compute=part.block) for part in tall.parts]
        width += tall.width
    return Tall(talls[0].space, width, tuple(parts))


def _layout(tall: Tall) -> object:
    return [(part.columns.tobytes(), part.lookup) for part in tall.parts]


def _part_by_part(function: Callable[..., Array], args: Sequence[Tall | Array], like: Tall) -> Tall:
    """So a looked-up table stays one. The arrays among `args` are rows."""

    def of(at: int, part: Part) -> Part:
        own: list[Part | Array] = [
            arg.parts[at] if isinstance(arg, Tall) else arg[:, part.columns] if arg.shape[1] != 1 else arg
            for arg in args
        ]
        if part.table is not None:
            tables = [each.table if isinstance(each, Part) else each for each in own]
            return looked_up(part.columns, function(*tables), part.lookup)
        return Part(part.columns, lambda c: on_cells(function, [a.block(c) if isinstance(a, Part) else a for a in own]))

    return replace(like, parts=tuple(of(at, part) for at, part in enumerate(like.parts)))


def _on_rows(function: Callable[..., Array], args: Sequence[Tall | Array], space: Space) -> Tall:
    """The arrays among `args` are rows."""
    (width,) = np.broadcast_shapes(*(arg.width if isinstance(arg, Tall) else arg.shape[1] for arg in args))
    first, *others = (arg for arg in args if isinstance(arg, Tall))
    if first.width == width and all(_layout(tall) == _layout(first) for tall in others):
        return _part_by_part(function, args, first)
    return Tall.of(space, width, lambda c: on_cells(function, [a.block(c) if isinstance(a, Tall) else a for a in args]))


def cell_by_cell(function: Callable[..., Array], values: Sequence[Value]) -> Value:
    """Rows are counted only where they must be compared, as that takes a pass of its own."""
    spaces = list({value.space: None for value in values if isinstance(value, Tall)})
    if not spaces and any(isinstance(value, Wide) for value in values):
        return transposed(cell_by_cell(function, list(map(transposed, values))))
    if not spaces:
        return function(*map(whole, values))
    space = spaces[0] if len(spaces) == 1 else max(spaces, key=lambda each: each.count != 1)

    def is_own(value: Value) -> bool:
        return isinstance(value, Tall) and value.space is space

    if any(not is_own(value) and value.shape[0] != 1 for value in values) and space.count == 1:
        return function(*map(whole, values))
    args = [aligned(value, space) if is_own(value) or value.shape[0] != 1 else whole(value) for value in values]
    return _on_rows(function, args, space)
