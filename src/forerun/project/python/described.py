"""What is known of a function, an operator or a step without importing it."""

from __future__ import annotations

from typing import Literal

import msgspec

from forerun.errors import Place

CALL = r"\b(\w+)\s*\("
PARAM = r"\$(\w+)"
"""These two find names in text that may be SQL."""


class Described(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Literal["function", "operator", "step"]
    module: str
    attribute: str
    place: Place
    digest: str
    """Of the code that it reaches, of the packages that this imports, and of what it read while it was imported."""
    pure: bool = True
    clock: str = ""
    """Whether it reads the date or the time."""
    unseen: str = ""
    """What it may read that has no version."""
    units: tuple[str, ...] = ()
    """The functions that it reaches, as `Watcher` names them."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    arguments: dict[str, bool] = {}
    """Whether each is required."""
    is_step: bool = False
    """Whether it stands under steps/."""
    is_used: bool = False
    """Whether other code names it."""
    calls: tuple[str, ...] = ()
    params: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """These three are what its strings would name if they were SQL."""
    literals: tuple[str, ...] = ()
    """The paths that its strings may be. Native code can read them unseen."""

    @property
    def reader(self) -> str:
        """What its `literals`, and what forerun reads on its behalf, are recorded under."""
        return f"{self.module} {self.attribute}"

    @property
    def path(self) -> str:
        return self.place.path

    @property
    def volatility(self) -> str:
        """Why it may give other results from the same inputs, if it may."""
        if not self.pure:
            return f"{self.name} is declared pure=False"
        if self.clock == "time":
            return f"{self.name} reads the time"
        if self.unseen:
            return f"{self.name} reads {self.unseen}"
        return f"{self.name} has no inputs" if self.kind != "function" and not self.inputs else ""


class Description(msgspec.Struct):
    question: str
    files: dict[str, str]
    """The version of each file that the answer depends on."""
    reads: dict[str, str]
    found: list[Described]
    chosen: dict[str, Described]
    """The operators that forerun.toml names."""
