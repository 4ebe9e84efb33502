"""The installed packages that a project's code stands on."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_REQUIRED = re.compile(r"[\w.-]+(?!.*\bextra\b)")


def files_of_package(name: str) -> list[str]:
    """Files that change when it does: one of an installed package, and all of one that is edited in place."""
    try:
        spec = None if name == "forerun" else find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    folders = [folder for folder in spec.submodule_search_locations or () if "site-packages" not in folder]
    edited = sorted(str(path) for folder in folders for path in Path(folder).rglob("*.py"))
    return edited or [*filter(None, [spec.origin])]


class Release(NamedTuple):
    version: str
    folder: str
    """Changes when anything is installed in it or removed."""
    requires: tuple[str, ...]


class Releases:
    """Each is read once."""

    def __init__(self) -> None:
        self._named, self._providers = cache(_release), cache(metadata.packages_distributions)

    def under(self, packages: Iterable[str]) -> dict[str, Release]:
        """Those that hold the `packages`, and all that these require."""
        waiting = [name for package in packages for name in self._holding(package)]
        found: dict[str, Release] = {}
        while waiting:
            if (name := waiting.pop()) not in found and (release := self._named(name)):
                found[name] = release
                waiting += release.requires
        return found

    def _holding(self, package: str) -> list[str]:
        if package == "forerun" or not files_of_package(package):
            return []
        return [package] if self._named(package) else self._providers().get(package, [])


def _release(name: str) -> Release | None:
    for found in metadata.distributions(name=name):
        fields = found.metadata
        requires = (match[0] for line in fields.get_all("Requires-Dist", []) if (match := _REQUIRED.match(line)))
        return Release(fields["Version"], str(found.locate_file("")), tuple(requires))
    return None
