"""Ctrl-C reaches only the main thread, and the user's code runs in others."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interrupts:
    def __init__(self) -> None:
        self._threads: set[int] = set()

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Meanwhile `send` raises KeyboardInterrupt in this thread, as soon as it next runs Python."""
        self._threads.add(thread := threading.get_ident())
        try:
            yield
        finally:
            self._threads.discard(thread)

    def send(self) -> None:
        for thread in self._threads - {threading.get_ident()}:
            self._threads.discard(thread)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))
