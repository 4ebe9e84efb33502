"""The kinds of engine and of source: forerun's own, and those that other packages add through entry points."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from forerun.engines.protocol import Address, Engine

ENGINES = "forerun.engines"
SOURCES = "forerun.sources"
OWN_ENGINES = ("postgres", "spark")


class SourceKind(Protocol):
    """Both get the source's `options`, with `${…}` expanded."""

    def version(self, options: Mapping[str, Any]) -> str | None:
        """The same only while the rows surely are. With None, they are read in every run and compared."""

    def read(self, options: Mapping[str, Any]) -> Any:
        """An Arrow table or stream, or a data frame."""


def installed(group: str) -> dict[str, Callable[[], Any]]:
    from importlib.metadata import entry_points

    return {entry.name: entry.load for entry in entry_points(group=group)}


def engine_maker(type: str) -> Callable[[Address], Engine] | None:
    if type in OWN_ENGINES:
        return import_module(f"forerun.engines.{type}.engine").connect  # type: ignore[no-any-return]
    return load() if (load := installed(ENGINES).get(type)) else None
