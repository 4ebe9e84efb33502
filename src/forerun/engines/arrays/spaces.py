"""A table's rows as chunks, read once and kept in memory or on disk, and passes over them on every core."""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from forerun.errors import RunError

T = TypeVar("T")
Array = npt.NDArray[Any]
Block = Any
"""A NumPy array or a SciPy sparse one."""
_CACHE_SHARE = 0.25


class Machine:
    """The cores and the memory that one program may use."""

    def __init__(self, threads: int, memory: int, spill: Path, stack: ExitStack) -> None:
        self.lanes = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(threads)]
        self.memory, self._room = memory, _CACHE_SHARE * memory
        self._spill, self._stack, self._guard = spill, stack, threading.Lock()

    @cached_property
    def _file(self) -> Any:
        self._spill.parent.mkdir(parents=True, exist_ok=True)
        return self._stack.enter_context(tempfile.TemporaryFile(dir=self._spill.parent))

    def hold(self, value: T, size: int) -> Callable[[], T]:
        """What gives `value` again: from memory while there is room, then from a file."""
        with self._guard:
            if size <= self._room:
                self._room -= size
                return lambda: value
            start = self._file.seek(0, 2)
            pickle.dump(value, self._file, protocol=5)

        def read() -> T:
            with self._guard:
                self._file.seek(start)
                found: T = pickle.load(self._file)
                return found

        return read

    def fits(self, height: int, width: int) -> bool:
        return 8 * height * width <= self.memory / 2

    def require(self, height: int, width: int) -> None:
        if not self.fits(height, width):
            hint = (
                "this operation cannot work on blocks of rows: raise memory_limit in forerun.toml, or reduce it first"
            )
            raise RunError(f"a matrix of {height:,} by {width:,} does not fit in memory", hint=hint)


def size_of(block: Block) -> int:
    return int(block.nbytes if isinstance(block, np.ndarray) else 2 * block.data.nbytes)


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
    chosen: Array | None = None
    """Where these rows are some of a `parent`'s, which."""
    memo: dict[int, Block] = field(default_factory=dict)


class Space:
    """Rows that several matrices share. Unless they are `kept`, only one pass can be made over them."""

    def __init__(self, machine: Machine, chunks: Iterable[Chunk], kept: bool = True) -> None:
        self.machine, self._coming, self._kept = machine, iter(chunks), kept
        self._held: list[Callable[[], Chunk] | None] = []
        self._ends: list[int] = []
        self._guard = threading.RLock()

    def _hold(self, chunk: Chunk) -> Callable[[], Chunk]:
        return self.machine.hold(chunk, size_of(chunk.values) + sum(index.nbytes for index in chunk.indexes))

    def chunk(self, number: int) -> Chunk | None:
        """With nothing computed for it yet."""
        with self._guard:
            while number >= len(self._held):
                if (new := next(self._coming, None)) is None:
                    return None
                self._ends.append(new.start + new.rows)
                self._held.append(self._hold(new) if self._kept else lambda new=new: new)  # type: ignore[misc]
                if not self._kept and len(self._held) > 1:
                    self._held[-2] = None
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

        def quietly(lane: int, chunk: Chunk) -> T:
            with np.errstate(all="ignore"):
                return work(lane, chunk)

        for chunk in self:
            running.append(lanes[lane := chunk.number % len(lanes)].submit(quietly, lane, chunk))
            if len(running) > 2 * len(lanes):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class Subset(Space):
    """The rows of another space that `choose` gives for each of its chunks."""

    def __init__(self, parent: Space, choose: Callable[[Chunk], Array]) -> None:
        self._parent, chunks, start = parent, [], 0
        for number, chosen in enumerate(parent.each(lambda _, chunk: np.flatnonzero(choose(chunk)).astype(np.int32))):
            chunks.append(Chunk(number, start, len(chosen), chosen, chosen=chosen))
            start += len(chosen)
        super().__init__(parent.machine, chunks)

    def chunk(self, number: int) -> Chunk | None:
        if (chunk := super().chunk(number)) and (parent := self._parent.chunk(number)):
            chunk.parent, chunk.indexes = parent, [index[chunk.chosen] for index in parent.indexes]
        return chunk
