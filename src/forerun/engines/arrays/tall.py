"""A matrix with a table's rows. It is computed a block at a time, and columns from a join's inputs stay there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from forerun.engines.arrays.spaces import Array, Block, Chunk, Space, Subset, size_of


def dense(block: Block) -> Array:
    return block if isinstance(block, np.ndarray) else np.asarray(block.toarray())


def times(left: Block, right: Block) -> Block:
    """A sparse product skips the zeros, and so would miss that 0 times NaN is NaN."""
    for one, other in ((left, right), (right, left)):
        if (
            not isinstance(one, np.ndarray)
            and not np.isfinite(other if isinstance(other, np.ndarray) else other.data).all()
        ):
            return dense(left) @ dense(right)
    return left @ right


@dataclass(frozen=True, eq=False)
class Part:
    """Some columns of a matrix: computed for each chunk, or the rows of `table` that a lookup's indexes choose."""

    columns: Array
    compute: Callable[[Chunk], Block]
    table: Array | None = None
    lookup: int = -1

    def block(self, chunk: Chunk) -> Block:
        if id(self) not in chunk.memo:
            chunk.memo[id(self)] = self.compute(chunk)
        return chunk.memo[id(self)]


def looked_up(columns: Array, table: Array, lookup: int) -> Part:
    """With an infinity in it, a sum of products and a product of sums would differ."""
    rows = np.ascontiguousarray(table)
    part = Part(columns, lambda chunk: rows.take(chunk.indexes[lookup], axis=0))
    return part if np.isinf(rows).any() else replace(part, table=rows, lookup=lookup)


@dataclass(frozen=True, eq=False)
class Tall:
    space: Space
    width: int
    parts: tuple[Part, ...]

    @staticmethod
    def of(space: Space, width: int, compute: Callable[[Chunk], Block]) -> Tall:
        return Tall(space, width, (Part(np.arange(width), compute),))

    @property
    def shape(self) -> tuple[int, int]:
        return self.space.count, self.width

    def block(self, chunk: Chunk) -> Block:
        if len(self.parts) == 1 and (self.width == 1 or (np.diff(self.parts[0].columns) == 1).all()):
            return self.parts[0].block(chunk)
        whole = np.empty((chunk.rows, self.width), order="F")
        for part in self.parts:
            whole[:, part.columns] = dense(part.block(chunk))
        return whole

    def between(self, start: int, stop: int) -> Array:
        blocks = [dense(self.block(chunk)[rows]) for chunk, rows in self.space.spanning(start, stop)]
        return np.vstack([np.empty((0, self.width)), *blocks])

    def gathered(self) -> Array:
        self.space.machine.require(*self.shape)
        whole = np.empty(self.shape)

        def fill(_: int, chunk: Chunk) -> None:
            whole[chunk.start : chunk.start + chunk.rows] = dense(self.block(chunk))

        list(self.space.each(fill))
        return whole

    def kept(self) -> Tall:
        """The same, computed now and never again."""

        def keep(part: Part) -> Part:
            if part.table is not None:
                return part
            held = list(self.space.each(lambda _, c: self.space.machine.hold(part.block(c), size_of(part.block(c)))))
            return Part(part.columns, lambda chunk: held[chunk.number]())

        return replace(self, parts=tuple(map(keep, self.parts)))

    def within(self, subset: Subset) -> Tall:
        def chosen(part: Part) -> Part:
            if part.table is not None:
                return part
            return Part(part.columns, lambda chunk: part.block(chunk.parent or chunk)[chunk.chosen])

        return Tall(subset, self.width, tuple(map(chosen, self.parts)))

    def columns(self, chosen: Array) -> Tall:
        def picked(part: Part, columns: Array, inner: Array) -> Part:
            if part.table is not None:
                return looked_up(columns, part.table[:, inner], part.lookup)
            view = slice(inner[0], inner[-1] + 1) if (np.diff(inner) == 1).all() else inner
            return Part(columns, lambda chunk: part.block(chunk)[:, view])

        parts = []
        for part in self.parts:
            inner = np.full(self.width, -1)
            inner[part.columns] = np.arange(len(part.columns))
            if len(columns := np.flatnonzero(inner[chosen] >= 0)):
                parts.append(picked(part, columns, inner[chosen][columns]))
        return Tall(self.space, len(chosen), tuple(parts))

    def rows(self, chosen: Array) -> Array:
        if len(chosen) and not (-self.space.count <= chosen.min() and chosen.max() < self.space.count):
            raise IndexError(f"a matrix of {self.space.count:,} rows has no such row")
        chosen, found = chosen % max(1, self.space.count), np.empty((len(chosen), self.width))
        for chunk in self.space:
            if len(here := np.flatnonzero((chosen >= chunk.start) & (chosen < chunk.start + chunk.rows))):
                found[here] = dense(self.block(chunk)[chosen[here] - chunk.start])
        return found

    def times(self, right: Block) -> Tall:
        """A looked-up table is multiplied once, not once for each row that means it."""
        if right.shape[0] != self.width:
            raise ValueError(f"cannot multiply the shapes {self.shape} and {right.shape}")
        width, right = right.shape[1], right if isinstance(right, np.ndarray) else right.tocsr()
        factors = [(part, right[part.columns]) for part in self.parts]
        terms = [
            Part(part.columns, lambda chunk, p=part, f=factor: times(p.block(chunk), f))  # type: ignore[misc]
            if part.table is None or not self.space.machine.fits(8 * len(part.table), width)
            else looked_up(part.columns, dense(times(part.table, factor)), part.lookup)
            for part, factor in factors
        ]

        def total(chunk: Chunk) -> Block:
            result = terms[0].compute(chunk) if terms else np.zeros((chunk.rows, width))
            for term in terms[1:]:
                result = dense(result)
                result += dense(term.compute(chunk))
            return result

        return Tall.of(self.space, width, total)


class Wide(NamedTuple):
    """The transpose of a tall matrix."""

    tall: Tall

    @property
    def shape(self) -> tuple[int, int]:
        return self.tall.shape[::-1]


Value = Array | Tall | Wide


def whole(value: Value) -> Array:
    return (
        value.gathered()
        if isinstance(value, Tall)
        else value.tall.gathered().T
        if isinstance(value, Wide)
        else dense(value)
    )


def transposed(value: Value) -> Value:
    return Wide(value) if isinstance(value, Tall) else value.tall if isinstance(value, Wide) else value.T


def aligned(value: Value, space: Space) -> Tall:
    """`value`, row for row beside the rows of `space`."""
    if isinstance(value, Tall) and value.space is space:
        return value
    rows, width = value.shape
    if rows != space.count:
        raise ValueError(f"one matrix has {space.count:,} rows and the other {rows:,}")
    if isinstance(value, Tall):
        return Tall.of(space, width, lambda chunk: value.between(chunk.start, chunk.start + chunk.rows))
    array = whole(value)
    return Tall.of(space, width, lambda chunk: array[chunk.start : chunk.start + chunk.rows])


def side_by_side(talls: Sequence[Tall]) -> Tall:
    parts, width = list[Part](), 0
    for tall in talls:
        parts += [replace(part, columns=part.columns + width, compute=part.block) for part in tall.parts]
        width += tall.width
    return Tall(talls[0].space, width, tuple(parts))


def _on_blocks(function: Callable[..., Array], blocks: Sequence[Block], rows: int) -> Block:
    """A sparse block stays sparse where the function leaves its zeros zero."""
    sparse = [at for at, block in enumerate(blocks) if not isinstance(block, np.ndarray)]
    if len(sparse) == 1 and all(1 in block.shape for at, block in enumerate(blocks) if at not in sparse):
        cells = blocks[sparse[0]].tocoo(copy=True)
        others = [b for at, b in enumerate(blocks) if at not in sparse]
        if cells.shape == np.broadcast_shapes(cells.shape, *(b.shape for b in others)):
            if not function(*(np.zeros((1, 1)) if at in sparse else b for at, b in enumerate(blocks))).any():
                args = [np.broadcast_to(b, cells.shape)[cells.coords] for b in others]
                cells.data = function(*args[: sparse[0]], cells.data, *args[sparse[0] :])
                return cells.tocsr()
    if len(sparse) > 1 and all(block is blocks[0] for block in blocks):
        return _on_blocks(lambda values: function(*[values] * len(blocks)), blocks[:1], rows)
    result = function(*map(dense, blocks))
    return result if len(result) == rows else np.broadcast_to(result, (rows, result.shape[1]))


def cell_by_cell(function: Callable[..., Array], values: Sequence[Value]) -> Value:
    """With NumPy's broadcasting."""
    talls = [value for value in values if isinstance(value, Tall)]
    if not talls:
        if any(isinstance(value, Wide) for value in values):
            return transposed(cell_by_cell(function, list(map(transposed, values))))
        return function(*map(whole, values))
    space = (
        talls[0].space
        if all(tall.space is talls[0].space for tall in talls)
        else max(talls, key=lambda t: t.shape[0] != 1).space
    )
    others = [value for value in values if not (isinstance(value, Tall) and value.space is space)]
    if any(value.shape[0] != 1 for value in others) and space.count == 1:
        return function(*map(whole, values))
    args = [whole(v) if any(v is other for other in others) and v.shape[0] == 1 else aligned(v, space) for v in values]
    (width,) = np.broadcast_shapes(*((arg.width if isinstance(arg, Tall) else arg.shape[1],) for arg in args))
    talls = [arg for arg in args if isinstance(arg, Tall)]

    def layout(tall: Tall) -> object:
        return tall.width, [(part.columns.tobytes(), part.lookup) for part in tall.parts]

    if talls[0].width != width or any(layout(tall) != layout(talls[0]) for tall in talls):
        return Tall.of(
            space,
            width,
            lambda c: _on_blocks(function, [a.block(c) if isinstance(a, Tall) else a for a in args], c.rows),
        )

    def of(at: int, part: Part) -> Part:
        own = [a.parts[at] if isinstance(a, Tall) else a if a.shape[1] == 1 else a[:, part.columns] for a in args]
        if part.table is not None:
            return looked_up(part.columns, function(*(a.table if isinstance(a, Part) else a for a in own)), part.lookup)
        return Part(
            part.columns,
            lambda c: _on_blocks(function, [a.block(c) if isinstance(a, Part) else a for a in own], c.rows),
        )

    return Tall(space, width, tuple(of(at, part) for at, part in enumerate(talls[0].parts)))
