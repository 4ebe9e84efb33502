"""forerun runs a folder of analytics steps as one optimized plan."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forerun.errors import ForerunError, ProjectError, RunError
    from forerun.run.project import Project
    from forerun.run.reports import RunFailed

__all__ = ["ForerunError", "Project", "ProjectError", "RunError", "RunFailed"]
_HOMES = {"Project": "forerun.run.project", "RunFailed": "forerun.run.reports"}


def __getattr__(name: str) -> object:
    """Each name is imported when it is first used, so that a command pays only for what it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'forerun' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "forerun.errors")), name)
