"""A run with nothing to do, against importing DuckDB."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from benchmarks.harness import Contender, Target, forerun, race, report, run_once
from forerun.project.scaffold import create

_STEPS_IN_A_CHAIN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=200, help="how many steps are added for the larger project")
    parser.set_defaults(runs=15)


def _add_chains(project: Path, steps: int) -> None:
    for number in range(steps):
        previous = f"step{number - 1}" if number % _STEPS_IN_A_CHAIN else "orders"
        sql = f"select id, amount + {number} as amount from {previous} where id <> {number}"
        (project / "steps" / f"step{number}.sql").write_text(sql)


def run(arguments: argparse.Namespace, work: Path) -> bool:
    contenders = [Contender("`import duckdb`", [sys.executable, "-c", "import duckdb"])]
    for name, steps in (("the starter project", 0), (f"{arguments.steps} steps", arguments.steps)):
        create(project := work / name)
        _add_chains(project, steps)
        run_once(forerun(project))
        contenders.append(forerun(project, name=f"forerun, {name}", first=False))
    floor, *ours = timings = race(contenders, arguments.runs)
    targets = [
        Target(f"{mine.name}: at most 3x the import", f"{mine.time / floor.time:.2f}x", mine.time <= 3 * floor.time)
        for mine in ours
    ]
    return report("Nothing has changed since the last run", timings, targets)
