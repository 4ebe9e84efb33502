"""What a call may ask for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from forerun.errors import ProjectError

Search = Literal["heuristic", "exhaustive"]


class Due(NamedTuple):
    """Some outputs of a workflow, for the period that began at a Unix time."""

    workflow: str
    outputs: tuple[str, ...]
    period: float


@dataclass(frozen=True, kw_only=True)
class Options:
    workflow: Sequence[str] = ()
    select: Sequence[str] = ()
    params: Mapping[str, object] = field(default_factory=dict)
    warehouse: Path | None = None
    exclude: Sequence[str] = ()
    vars: str | None = None
    target: str | None = None
    profiles_dir: Path | None = None
    full_refresh: bool = False
    """These five are dbt's, for a dbt project."""
    full: bool = False
    incremental: bool = False
    recompute: str = ""
    """Why stale outputs and their states are recomputed, whatever their deltas."""
    as_written: bool = False
    engine: str | None = None
    """Where every node goes that can run there."""
    disable: Sequence[str] = ()
    search: Search = "heuristic"
    early: bool = False
    """Whether a run builds aside and publishes nothing, and a query reads what such runs have built."""
    due: Sequence[Due] = ()
    """What the scheduler asks for, the most urgent first. An output is published once for a period."""
    replay: bool = False
    """Whether histories stay in their generation, whatever has arrived."""
    clock: datetime | None = None
    code: Path | None = None
    """A copy of the project's settings and steps to run in place of its own."""
    state: Path | None = None
    """Where history and caches go in place of `.forerun/`, so that an unsaved draft leaves the project's alone."""
    is_script: bool = False
    """Whether the folder is only a script's scratch space."""
    cost_noise: int | None = None
    """Seeds random costs in place of estimated ones, so that tests reach every plan."""
    strategy: Literal["eager", "hold back", "views"] | None = None
    """With `incremental`, the strategy to use wherever it applies, so that tests reach each."""

    def refuse_those_of_dbt(self) -> None:
        for name in ("exclude", "vars", "target", "profiles_dir", "full_refresh"):
            if getattr(self, name):
                raise ProjectError(f"--{name.replace('_', '-')} is for dbt projects, and this has no dbt_project.yml")
