"""A table's rows as chunks, read once and kept in memory or on disk, and passes over them on every core."""

from __future__ import annotations

import pickle
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from forerun.engines.arrays.blocks import Array, Block, size_of
from forerun.errors import RunError

T = TypeVar("T")
_CACHE_SHARE = 0.25
_DIVIDED_FROM_CELLS = 1 << 19


def _giving(value: T) -> Callable[[], T]:
    return lambda: value


def _quietly(work: Callable[..., T], *args: object) -> T:
    with np.errstate(all="ignore"):  # each thread has its own setting
        return work(*args)


class Machine:
    """The cores and the memory that one program may use."""

    def __init__(self, threads: int, memory: int, spill: Path, stack: ExitStack) -> None:
        self.lanes = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(threads)]
        self.memory, self._room = memory, _CACHE_SHARE * memory
        self._spill, self._stack, self._guard = spill, stack, threading.RLock()

    @cached_property
    def _file(self) -> Any:
        self._spill.parent.mkdir(parents=True, exist_ok=True)
        return self._stack.enter_context(tempfile.TemporaryFile(dir=self._spill.parent))

    def _release(self, size: int) -> None:
        with self._guard:
            self._room += size

    def hold(self, value: T, size: int) -> Callable[[], T]:
        """What gives `value` again: from memory while there is room, then from a file."""
        with self._guard:
            if size <= self._room:
                self._room -= size
                weakref.finalize(held := _giving(value), self._release, size)
                return held
            start = self._file.seek(0, 2)
            pickle.dump(value, self._file, protocol=5)

        def read() -> T:
            with self._guard:
                self._file.seek(start)
                found: T = pickle.load(self._file)
                return found

        return read

    def by_rows(self, table: Array, work: Callable[[slice], T]) -> list[T]:
        """`work` of each lane's share of the rows of `table`, in order. A small table is not divided."""
        if table.size < _DIVIDED_FROM_CELLS:
            return [work(slice(None))]
        step = -(-len(table) // len(self.lanes))
        shares = [lane.submit(_quietly, work, slice(at * step, (at + 1) * step)) for at, lane in enumerate(self.lanes)]
        return [share.result() for share in shares]

    def fits(self, height: int, width: int) -> bool:
        return 8 * height * width <= self.memory / 2

    def require(self, height: int, width: int) -> None:
        if not self.fits(height, width):
            hint = "this operation needs all the rows at once: raise memory_limit in forerun.toml, or reduce it first"
            raise RunError(f"a matrix of {height:,} by {width:,} does not fit in memory", hint=hint)


@dataclass
class Chunk:
    number: int
    start: int
    rows: int
    values: Block = None
    indexes: Sequence[Array] = ()
    """For each lookup, the row of it that each row here means."""
    keys: Any = None
    parent: Chunk | None = None
    """Where these rows are some of a parent's, `values` say which."""
    memo: dict[object, Block] = field(default_factory=dict)

    @property
    def stop(self) -> int:
        return self.start + self.rows

    @property
    def size(self) -> int:
        return size_of(self.values) + sum(int(each.nbytes) for each in (*self.indexes, self.keys) if each is not None)


class Space:
    """Rows that several matrices share. Unless they are `kept`, only one pass can be made over them."""

    def __init__(self, machine: Machine, chunks: Iterable[Chunk], heights: Sequence[int], kept: bool = True) -> None:
        """`heights` are those of the tables that its chunks look up."""
        self.machine, self._coming, self._kept = machine, iter(chunks), kept
        self.uses = [np.zeros(height) for height in heights]
        """How often each row of each lookup is meant, by the chunks read so far."""
        self._held: list[Callable[[], Chunk] | None] = []
        self._ends: list[int] = []
        self._guard = threading.RLock()

    def _count_uses(self, indexes: Sequence[Array]) -> None:
        for at, index in enumerate(indexes):
            np.add.at(self.uses[at], index, 1.0)

    def _add(self, chunk: Chunk) -> None:
        if self._held and not self._kept:
            self._held[-1] = None
        self._held.append(self.machine.hold(chunk, chunk.size) if self._kept else _giving(chunk))
        self._ends.append(chunk.stop)
        self._count_uses(chunk.indexes)

    def chunk(self, number: int) -> Chunk | None:
        """With nothing computed for it yet."""
        with self._guard:
            while number >= len(self._held):
                if (new := next(self._coming, None)) is None:
                    return None
                self._add(new)
        held = self._held[number]
        assert held, "a second pass over rows that were not kept"
        return replace(held(), memo={})

    def __iter__(self) -> Iterator[Chunk]:
        number = 0
        while chunk := self.chunk(number):
            yield chunk
            number += 1

    @cached_property
    def count(self) -> int:
        while self.chunk(len(self._held)):
            pass
        return self._ends[-1] if self._ends else 0

    def spanning(self, start: int, stop: int) -> Iterator[tuple[Chunk, slice]]:
        """The chunks that hold some rows, and where in each those are."""
        _ = self.count
        number = int(np.searchsorted(self._ends, start, side="right"))
        while (chunk := self.chunk(number)) and chunk.start < stop:
            yield chunk, slice(max(0, start - chunk.start), stop - chunk.start)
            number += 1

    def each(self, work: Callable[[int, Chunk], T]) -> Iterator[T]:
        """`work` of a lane's number and each chunk, in order. A chunk's lane is fixed, so sums round the same way."""
        lanes, running = self.machine.lanes, deque[Future[T]]()
        for chunk in self:
            running.append(lanes[lane := chunk.number % len(lanes)].submit(_quietly, work, lane, chunk))
            if len(running) > 2 * len(lanes):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class Subset(Space):
    """The rows of another space that `choose` gives for each of its chunks."""

    def __init__(self, parent: Space, choose: Callable[[Chunk], Array]) -> None:
        def rows_of(_: int, chunk: Chunk) -> tuple[Array, list[Array]]:
            chosen = np.flatnonzero(choose(chunk)).astype(np.int32)
            return chosen, [index[chosen] for index in chunk.indexes]

        super().__init__(parent.machine, (), [len(uses) for uses in parent.uses])
        self._parent, start = parent, 0
        for number, (chosen, indexes) in enumerate(parent.each(rows_of)):
            self._add(Chunk(number, start, len(chosen), values=chosen))
            self._count_uses(indexes)
            start += len(chosen)

    def chunk(self, number: int) -> Chunk | None:
        if (chunk := super().chunk(number)) and (parent := self._parent.chunk(number)):
            chunk.parent, chunk.indexes = parent, [index[chunk.values] for index in parent.indexes]
        return chunk
