"""One pipeline under both searches, in this process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import forerun as fr
from benchmarks.comparison import differences
from benchmarks.pipeline import Pipeline
from forerun.run.options import Search

SEARCHES: tuple[Search, ...] = ("heuristic", "exhaustive")
Key = TypeVar("Key")


class Case(NamedTuple):
    point: int | str
    """The value of what the experiment varies."""
    pipeline: Pipeline
    shape: str = ""
    paper: str = ""
    """What the paper reports at this point."""


class Found(NamedTuple):
    gain: float
    cost: float
    versions: int
    capped: bool
    planning: float


class Trial(NamedTuple):
    case: Case
    baseline: float
    found: dict[Search, Found]
    differs: bool

    @property
    def excess(self) -> float | None:
        """The cost of the heuristic plan over the best, where the exhaustive search saw every version."""
        heuristic, exhaustive = (self.found[search] for search in SEARCHES)
        return None if exhaustive.capped else heuristic.cost / exhaustive.cost


def grouped(trials: Iterable[Trial], key: Callable[[Case], Key]) -> dict[Key, list[Trial]]:
    groups: dict[Key, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(key(trial.case), []).append(trial)
    return groups


def _seconds(project: fr.Project, runs: int, **options: Any) -> float:
    """Each run finds its plan in the cache, where an untimed run has just put it."""
    times = []
    for _ in range(runs):
        if not options.get("as_written"):
            project.run(full=True, **options)
        report = project.run(full=True, **options)
        if report.fallbacks:
            sys.exit(f"fell back on {', '.join(report.fallbacks)}")
        times.append(report.seconds)
    return min(times)


def attempt(case: Case, runs: int, work: Path) -> Trial:
    """One workflow is held against its steps as written; several, against each one optimized alone.

    Every side has a folder of its own, so that none learns from another's runs.
    """
    pipeline = case.pipeline
    plain = fr.Project(pipeline.write_project(work / "baseline"))
    if len(pipeline.workflows) == 1:
        baseline = _seconds(plain, runs, as_written=True)
    else:
        baseline = sum(_seconds(plain, runs, workflow=name) for name in pipeline.workflows)
    found, differs = {}, False
    for search in SEARCHES:
        project = fr.Project(pipeline.write_project(work / search))
        plan = project.explain(search=search)
        gain = 1 - _seconds(project, runs, search=search) / baseline
        found[search] = Found(gain, plan.cost, plan.versions, plan.capped, plan.planning_seconds)
        differs |= bool(differences(project.path / "warehouse.duckdb", plain.path / "warehouse.duckdb"))
    return Trial(case, baseline, found, differs)
