"""What the engine knows of a Python function. Declaring one loads no engine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from forerun.errors import Place

ANY = "ANY"
"""The type of a parameter that takes an Arrow array of any type."""


@dataclass(frozen=True)
class Signature:
    """What `@fr.function` declares."""

    name: str
    call: Callable[..., Any]
    place: Place
    parameters: tuple[str, ...]
    result: str
    takes_null: tuple[bool, ...]
    batched: bool
    pure: bool
    cost: float | None
