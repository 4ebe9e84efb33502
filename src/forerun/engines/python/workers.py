"""Other processes that share the calls of a pure function, once those have taken long enough to repay their start."""

from __future__ import annotations

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import Any, Protocol

_SECONDS_BEFORE_STARTING = 0.3
_LEAST_TASK_SECONDS = 0.002
_LEAST_CALL_SECONDS = 1.5e-6
"""A quicker function takes less than sending its arguments does."""
_SECONDS_BETWEEN_LOOKS = 0.5
_KEPT_FUNCTIONS = 64
Columns = Sequence[Sequence[Any]]


class Setting(Protocol):
    """What a worker needs to run the user's code as this process would. It can be pickled."""

    def enter(self) -> None:
        """Called once in each worker."""

    def drain(self) -> object:
        """What the code has read there since the last call."""

    def absorb(self, drained: Any) -> None:
        """Called in this process."""


_settings: list[Setting] = []
"""In a worker, its own."""


def apply(function: Callable[..., Any], takes_null: Sequence[bool], columns: Columns) -> list[Any]:
    """A NULL for a parameter that takes none gives NULL."""
    if not (strict := [i for i, column in enumerate(columns) if not takes_null[i] and None in column]):
        return list(map(function, *columns))
    return [None if any(row[i] is None for i in strict) else function(*row) for row in zip(*columns, strict=True)]


def _begin(parent: int, setting: bytes, prints_to_errors: bool) -> None:
    """Runs in a new worker, which must not outlive a run that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if prints_to_errors:
        os.dup2(2, 1)
    if own := pickle.loads(setting):
        own.enter()
        _settings.append(own)


@lru_cache(_KEPT_FUNCTIONS)
def _loaded(pickled: bytes) -> Any:
    return pickle.loads(pickled)


def _task(pickled: bytes, takes_null: Sequence[bool], columns: Columns) -> tuple[list[Any], list[object]]:
    return apply(_loaded(pickled), takes_null, columns), [setting.drain() for setting in _settings]


class Workers:
    def __init__(self, count: int, setting: Setting | None) -> None:
        self._count, self._setting = count, setting
        self._spent = 0.0
        self._guard = threading.Lock()
        self._pool: Any = None
        self._sent: dict[Callable[..., Any], tuple[bytes, Future[Any]] | None] = {}
        """Each function pickled, and the task that loads it. None for one that has failed there."""

    def note(self, seconds: float) -> None:
        """Counts time that this process has spent in calls."""
        self._spent += seconds

    def _ready(self, function: Callable[..., Any]) -> bytes | None:
        """The function as it is sent, once a worker has loaded it."""
        import cloudpickle
        from loky import ProcessPoolExecutor

        with self._guard:
            if function not in self._sent:
                pickled = cloudpickle.dumps(function)
                given = os.getpid(), pickle.dumps(self._setting), sys.stdout is sys.stderr
                self._pool = self._pool or ProcessPoolExecutor(self._count, initializer=_begin, initargs=given)
                self._sent[function] = pickled, self._pool.submit(_task, pickled, [True], [[]])
            sent = self._sent[function]
        return sent[0] if sent and sent[1].done() else None

    def apply(
        self, function: Callable[..., Any], takes_null: Sequence[bool], columns: Columns, each: float
    ) -> list[Any] | None:
        """None where this process is to make the calls: also after any failure, which it then meets itself.

        `each` is the seconds of one call.
        """
        rows = len(columns[0])
        is_worthwhile = each >= _LEAST_CALL_SECONDS and rows * each > _LEAST_TASK_SECONDS / 4
        if self._count < 2 or self._spent < _SECONDS_BEFORE_STARTING or not is_worthwhile:
            return None
        size = -(-rows // max(1, min(self._count, int(rows * each / _LEAST_TASK_SECONDS))))
        pieces = ([column[start : start + size] for column in columns] for start in range(0, rows, size))
        try:
            if (pickled := self._ready(function)) is None:
                return None
            done = [task.result() for task in [self._pool.submit(_task, pickled, takes_null, p) for p in pieces]]
        except (Exception, SystemExit):
            self._sent[function] = None
            return None
        if self._setting:
            for _, (drained,) in done:
                self._setting.absorb(drained)
        return [value for values, _ in done for value in values]

    def forget(self) -> None:
        """Functions are sent again, with their globals as they then stand."""
        self._sent.clear()

    def close(self) -> None:
        with self._guard:
            pool, self._pool, self._spent = self._pool, None, 0.0
        if pool:
            pool.shutdown(kill_workers=True)
