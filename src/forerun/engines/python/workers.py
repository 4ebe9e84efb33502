"""Other processes that share the calls of a pure function, once those have taken long enough to repay their start."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Protocol

_SECONDS_BEFORE_STARTING = 0.3
_LEAST_TASK_SECONDS = 0.002
_LEAST_CALL_SECONDS = 1.5e-6
"""A quicker function takes less than sending its arguments does."""


class Setting(Protocol):
    """What a worker needs to run the user's code as this process would. It can be pickled."""

    def enter(self) -> None:
        """Called once in each worker."""

    def drain(self) -> object:
        """What the code has read there since the last call."""

    def absorb(self, drained: Any) -> None:
        """Called in this process."""


def apply(function: Callable[..., Any], takes_null: Sequence[bool], columns: Sequence[Sequence[Any]]) -> list[Any]:
    """A NULL for a parameter that takes none gives NULL."""
    if not (strict := [i for i, column in enumerate(columns) if not takes_null[i] and None in column]):
        return list(map(function, *columns))
    return [None if any(row[i] is None for i in strict) else function(*row) for row in zip(*columns, strict=True)]


@cache
def _loaded(pickled: bytes) -> tuple[Setting | None, Callable[..., Any]]:
    setting, function = pickle.loads(pickled)
    if setting:
        setting.enter()
    return setting, pickle.loads(function)


def _task(pickled: bytes, takes_null: Sequence[bool], columns: Sequence[Sequence[Any]]) -> tuple[list[Any], object]:
    setting, function = _loaded(pickled)
    return apply(function, takes_null, columns), setting.drain() if setting else None


class Workers:
    def __init__(self, count: int, setting: Setting | None) -> None:
        self._count, self._setting = count, setting
        self._spent = 0.0
        self._guard = threading.Lock()
        self._pool: Any = None
        self._started: dict[Callable[..., Any], tuple[bytes, Any] | None] = {}

    def note(self, seconds: float) -> None:
        self._spent += seconds

    def _start(self, function: Callable[..., Any]) -> tuple[bytes, Any]:
        import cloudpickle
        from loky import ProcessPoolExecutor

        pickled = pickle.dumps((self._setting, cloudpickle.dumps(function)))
        self._pool = self._pool or ProcessPoolExecutor(self._count)
        return pickled, self._pool.submit(_task, pickled, [True], [[]])

    def apply(
        self, function: Callable[..., Any], takes_null: Sequence[bool], columns: Sequence[Sequence[Any]], each: float
    ) -> list[Any] | None:
        """None where this process is to make the calls: also after any failure, which it then meets itself."""
        rows = len(columns[0])
        tasks = min(self._count, int(rows * each / _LEAST_TASK_SECONDS)) or int(rows * each > _LEAST_TASK_SECONDS / 4)
        if self._count < 2 or self._spent < _SECONDS_BEFORE_STARTING or each < _LEAST_CALL_SECONDS or not tasks:
            return None
        try:
            with self._guard:
                if function not in self._started:
                    self._started[function] = self._start(function)
            if not (started := self._started[function]) or not started[1].done():
                return None
            size, results = -(-rows // tasks), []
            pieces = ([column[start : start + size] for column in columns] for start in range(0, rows, size))
            for future in [self._pool.submit(_task, started[0], takes_null, piece) for piece in pieces]:
                values, drained = future.result()
                results += values
                if self._setting:
                    self._setting.absorb(drained)
        except (Exception, SystemExit):
            self._started[function] = None
            return None
        return results

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
