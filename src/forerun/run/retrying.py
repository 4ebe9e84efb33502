"""Building again where a file moved while it was read, or a delta failed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from forerun.run.options import Options
from forerun.run.staleness import SourceMoved
from forerun.store.ledger import DeltaFailed

T = TypeVar("T")
_ATTEMPTS = 3


def retried(options: Options, attempt: Callable[[Options, bool], T]) -> T:
    """`attempt` is told whether it may raise `SourceMoved`."""
    number = 0
    while True:
        try:
            return attempt(options, (number := number + 1) < _ATTEMPTS)
        except SourceMoved:
            continue
        except DeltaFailed as failure:
            options = replace(options, recompute=f"a delta failed: {failure.message}")
