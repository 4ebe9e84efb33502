"""One pipeline under both searches, in this process."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import forerun as fr
from benchmarks.comparison import differences
from benchmarks.pipeline import Pipeline
from forerun.run import runner
from forerun.run.options import Options, Search
from forerun.run.progress import Progress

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
    excess: float
    """The cost of the heuristic plan over this one's, by one set of estimates: a function's timing varies."""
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
        exhaustive = self.found["exhaustive"]
        return None if exhaustive.capped else exhaustive.excess


def grouped(trials: Iterable[Trial], key: Callable[[Case], Key]) -> dict[Key, list[Trial]]:
    groups: dict[Key, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(key(trial.case), []).append(trial)
    return groups


class _Planning(Progress):
    """The seconds from the start of planning to its fragments."""

    seconds = 0.0
    _start: float | None = None

    def stage(self, words: str) -> None:
        self._start = time.perf_counter() if words == "planning" else None

    def planned(self, fragments: int) -> None:
        self.seconds += time.perf_counter() - self._start if self._start else 0
        self._start = None


def _seconds(project: fr.Project, runs: int, options: Options) -> float:
    """Planning aside. An untimed run caches the plan, but drops it again if it took far longer than its estimate."""
    times, options = [], replace(options, full=True)
    for timed in [False] * (not options.as_written) + [True] * runs:
        report = runner.run(project.path, options, planning := _Planning())
        if report.errors or report.fallbacks:
            sys.exit("\n".join([*report.failed.values(), *(f"fell back on {step}" for step in report.fallbacks)]))
        times += [report.seconds - planning.seconds] * timed
    return min(times)


def attempt(case: Case, runs: int, work: Path) -> Trial:
    """One workflow is held against its steps as written; several, against each one optimized alone.

    Every side has a folder of its own, so that none learns from another's runs.
    """
    pipeline = case.pipeline
    plain = fr.Project(pipeline.write_project(work / "baseline"))
    if len(pipeline.workflows) == 1:
        baseline = _seconds(plain, runs, Options(as_written=True))
    else:
        baseline = sum(_seconds(plain, runs, Options(workflow=[name])) for name in pipeline.workflows)
    found, differs = {}, False
    for search in SEARCHES:
        project = fr.Project(pipeline.write_project(work / search))
        plan = project.explain(search=search)
        gain = 1 - _seconds(project, runs, Options(search=search)) / baseline
        excess = (plan.heuristic_cost or plan.cost) / plan.cost
        found[search] = Found(gain, excess, plan.versions, plan.capped, plan.planning_seconds)
        differs |= bool(differences(project.path / "warehouse.duckdb", plain.path / "warehouse.duckdb"))
    return Trial(case, baseline, found, differs)
