"""A matrix with a table's rows. It is computed a block at a time, and columns from a join's inputs stay there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from forerun.engines.arrays.blocks import Array, Block, dense, is_sparse, size_of, times
from forerun.engines.arrays.spaces import Chunk, Space, Subset

_PRODUCTS_IN_MEMORY = 8


def _is_run(places: Array) -> bool:
    return bool((np.diff(places) == 1).all())


@dataclass(frozen=True, eq=False)
class Part:
    """Some columns of a matrix: computed for each chunk, or the rows of `table` that a lookup's indexes choose."""

    columns: Array
    compute: Callable[[Chunk], Block]
    table: Array | None = None
    lookup: int = -1
    is_read_once: bool = False
    """Then its block is not remembered, and the next one can have its memory while that is still in the cache."""

    def block(self, chunk: Chunk) -> Block:
        if self.is_read_once:
            return self.compute(chunk)
        if self not in chunk.memo:
            chunk.memo[self] = self.compute(chunk)
        return chunk.memo[self]


def looked_up(columns: Array, table: Array, lookup: int) -> Part:
    """With an infinity in it, a sum of products and a product of sums would differ."""
    rows = np.ascontiguousarray(table)
    part = Part(columns, lambda chunk: rows.take(chunk.indexes[lookup], axis=0, mode="clip"))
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
        if len(self.parts) == 1 and _is_run(self.parts[0].columns):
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
            whole[chunk.start : chunk.stop] = dense(self.block(chunk))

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

    def read_once(self) -> Tall:
        return replace(self, parts=tuple(replace(part, is_read_once=True) for part in self.parts))

    def within(self, subset: Subset) -> Tall:
        def chosen(part: Part) -> Part:
            if part.table is not None:
                return part
            return Part(part.columns, lambda chunk: part.block(chunk.parent or chunk)[chunk.values])

        return Tall(subset, self.width, tuple(map(chosen, self.parts)))

    def columns(self, chosen: Array) -> Tall:
        def picked(part: Part, columns: Array, inner: Array) -> Part:
            view = slice(inner[0], inner[-1] + 1) if _is_run(inner) else inner
            if part.table is not None:
                return looked_up(columns, part.table[:, view], part.lookup)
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
            if len(here := np.flatnonzero((chosen >= chunk.start) & (chosen < chunk.stop))):
                found[here] = dense(self.block(chunk)[chosen[here] - chunk.start])
        return found

    def times(self, right: Block) -> Tall:
        """A looked-up table is multiplied once, not once for each row that means it."""
        if right.shape[0] != self.width:
            raise ValueError(f"cannot multiply the shapes {self.shape} and {right.shape}")
        width, right = right.shape[1], right.tocsr() if is_sparse(right) else right

        def product(part: Part) -> Callable[[Chunk], Block]:
            factor, table, machine = right[part.columns], part.table, self.space.machine
            if table is not None and machine.fits(_PRODUCTS_IN_MEMORY * len(table), width):
                shares = machine.by_rows(table, lambda rows: dense(times(table[rows], factor)))
                return looked_up(part.columns, np.vstack(shares), part.lookup).compute
            return lambda chunk: times(part.block(chunk), factor)

        products = [product(part) for part in self.parts]

        def total(chunk: Chunk) -> Block:
            result = products[0](chunk) if products else np.zeros((chunk.rows, width))
            for other in products[1:]:
                result = dense(result)
                result += dense(other(chunk))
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
    if isinstance(value, Wide):
        return value.tall.gathered().T
    return value.gathered() if isinstance(value, Tall) else dense(value)


def transposed(value: Value) -> Value:
    return Wide(value) if isinstance(value, Tall) else value.tall if isinstance(value, Wide) else value.T
