"""forerun runs a folder of analytics steps as one optimized plan."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forerun import library
    from forerun.api.functions import function
    from forerun.api.loops import iterate
    from forerun.api.matrix import Matrix, matrix
    from forerun.api.operators import operator, step
    from forerun.api.table import Table, collect, read, sql
    from forerun.errors import ForerunError, ProjectError, RunError
    from forerun.run.project import Project
    from forerun.run.reports import RunFailed

__all__ = [
    "ForerunError",
    "Matrix",
    "Project",
    "ProjectError",
    "RunError",
    "RunFailed",
    "Table",
    "collect",
    "function",
    "iterate",
    "library",
    "matrix",
    "operator",
    "read",
    "sql",
    "step",
]
_HOMES = {
    "run.project": ["Project"],
    "run.reports": ["RunFailed"],
    "errors": ["ForerunError", "ProjectError", "RunError"],
    "api.table": ["Table", "collect", "read"],
    "api.matrix": ["Matrix", "matrix"],
    "api.loops": ["iterate"],
    "api.functions": ["function"],
    "api.operators": ["operator", "step"],
}


class _CallablePackage(ModuleType):
    """`fr.sql` is both a function and the package that decodes SQL."""

    def __call__(self, text: str, /, **tables: object) -> object:
        return import_module("forerun.api.table").sql(text, **tables)


import_module("forerun.sql").__class__ = _CallablePackage


def __getattr__(name: str) -> object:
    """Each name is imported when it is first used, so that a command pays only for what it needs."""
    if name == "library":
        return import_module("forerun.library")
    for home in (home for home, names in _HOMES.items() if name in names):
        return getattr(import_module(f"forerun.{home}"), name)
    raise AttributeError(f"module 'forerun' has no attribute {name!r}")
