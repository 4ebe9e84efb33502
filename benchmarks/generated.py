"""Generated workflows, against the same steps as written, as views and as CTEs."""

from __future__ import annotations

import argparse
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import forerun as fr
from benchmarks import datasets
from benchmarks.harness import Target, Timing, bare, equal, forerun, print_table, race, verdict
from benchmarks.workflows import SHAPES, Recipe, Tables, workflow

_MOST_SLOWDOWN = 1.1
_NOTICEABLE_SECONDS = 1
_MOST_PLANNING_SECONDS = 2
_LARGEST = 200


class Result(NamedTuple):
    recipe: Recipe
    ours: Timing
    baselines: list[Timing]
    """The steps as written come first."""
    differs: bool


def seeds(text: str) -> range:
    """A count, or FROM:TO."""
    if not (found := range(*map(int, text.split(":", 1)))):
        raise ValueError(text)
    return found


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=seeds, default=range(20), metavar="N|FROM:TO", help="one workflow for each")
    parser.add_argument("--vertices", type=int, nargs=2, default=(10, _LARGEST), metavar=("LEAST", "MOST"))
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--no-bare", action="store_true", help="leave out the views and the CTEs")
    datasets.add_data_option(parser)


def _measure(recipe: Recipe, tables: Tables, arguments: argparse.Namespace, work: Path) -> Result:
    pipeline = workflow(recipe, tables)
    ours = forerun(pipeline.write_project(work / "optimized"))
    others = [forerun(pipeline.write_project(work / "written"), "--as-written", name="as written")]
    if not arguments.no_bare:
        others += [bare("views", pipeline.as_views(), work), bare("CTEs", pipeline.as_ctes(), work)]
    mine, *theirs = race([ours, *others], arguments.runs)
    differs = not all(equal(ours, other).met for other in others)
    shutil.rmtree(work)
    return Result(recipe, mine, theirs, differs)


def _planning_seconds(recipe: Recipe, tables: Tables, runs: int, work: Path) -> float:
    pipeline = workflow(recipe, tables)
    folders = (pipeline.write_project(work / f"{recipe.shape}{number}") for number in range(runs))
    return median(fr.Project(folder).explain().planning_seconds for folder in folders)


def _row(result: Result) -> list[str]:
    recipe, times = result.recipe, [timing.time for timing in result.baselines]
    described = [str(recipe.seed), recipe.shape, str(recipe.vertices), f"{recipe.blocking:.0%}"]
    others = [f"{time:.2f} ({time / result.ours.time:.2f}x)" for time in times]
    return [*described, f"{recipe.restrictive:.0%}", f"{result.ours.time:.2f}", *others]


def _never_slower(results: list[Result]) -> Target:
    times = {r.recipe.seed: (r.ours.time, r.baselines[0].time) for r in results}
    ratios = {seed: both[0] / both[1] for seed, both in times.items() if max(both) > _NOTICEABLE_SECONDS}
    slow = ", ".join(f"seed {seed} takes {ratio:.2f}x" for seed, ratio in ratios.items() if ratio > _MOST_SLOWDOWN)
    worst = f"{max(ratios.values()):.2f}x at worst, of {len(ratios)}" if ratios else "none takes a second"
    return Target(f"none over a second takes more than {_MOST_SLOWDOWN}x as long as written", slow or worst, not slow)


def run(arguments: argparse.Namespace, work: Path) -> bool:
    tables = datasets.web_sales(arguments.data, arguments.scale)
    recipes = [Recipe.drawn(seed, arguments.vertices) for seed in arguments.seeds]
    results = [_measure(recipe, tables, arguments, work / str(recipe.seed)) for recipe in recipes]
    largest = [replace(recipes[0], shape=shape, vertices=_LARGEST) for shape in SHAPES]
    planning = {recipe.shape: _planning_seconds(recipe, tables, arguments.runs, work) for recipe in largest}

    print(f"{tables.rows:,} web sales, first runs. Seconds of whole processes, median of {arguments.runs}.\n")
    names = [timing.name for timing in results[0].baselines]
    gains = [geometric_mean(r.baselines[i].time / r.ours.time for r in results) for i in range(len(names))]
    mean = ["geometric mean", *[""] * 5, *(f"{gain:.2f}x" for gain in gains)]
    print_table(
        ["seed", "shape", "vertices", "blocking", "restrictive", "forerun", *names], [*map(_row, results), mean]
    )
    wrong = ", ".join(f"seed {result.recipe.seed} differs" for result in results if result.differs)
    return verdict(
        [
            _never_slower(results),
            Target(
                f"{_LARGEST} vertices plan in under {_MOST_PLANNING_SECONDS} s",
                ", ".join(f"{shape} {seconds:.2f} s" for shape, seconds in planning.items()),
                max(planning.values()) < _MOST_PLANNING_SECONDS,
            ),
            Target("the same outputs", wrong or "equal", not wrong),
        ]
    )
