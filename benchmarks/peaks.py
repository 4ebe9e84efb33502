"""Peak detection, against the same steps as views, as CTEs and in dbt."""

from __future__ import annotations

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks import datasets
from benchmarks.dbt_project import dbt
from benchmarks.harness import Target, bare, equal, faster, forerun, race, report


def add_size_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--calls", type=int, default=100_000_000)
    datasets.add_data_option(parser)


def configure(parser: argparse.ArgumentParser) -> None:
    add_size_options(parser)
    beside = shutil.which("dbt", path=Path(sys.executable).parent)
    parser.add_argument("--dbt", type=Path, default=beside, metavar="PATH", help="dbt, if not in this environment")


def run(arguments: argparse.Namespace, work: Path) -> bool:
    pipeline = datasets.peak_detection(arguments.data, arguments.calls)
    ours = forerun(pipeline.write_project(work / "project"))
    others = [bare("DuckDB, views", pipeline.as_views(), work), bare("DuckDB, CTEs", pipeline.as_ctes(), work)]
    if arguments.dbt:
        others.append(dbt(arguments.dbt, pipeline, work / "dbt"))
    else:
        print("dbt is left out: pip install -e '.[dbt]', or give --dbt", file=sys.stderr)
    timings = race([ours, *others], arguments.runs)
    mine, best = timings[0], min(timings[1:3], key=lambda timing: timing.time)
    share = mine.memory / best.memory
    targets = [
        faster(mine, best, 2),
        Target(f"no more memory than {best.name}", f"{share:.2f}x", share <= 1),
        *(equal(ours, other) for other in others),
    ]
    return report(f"{datasets.count_rows(pipeline, 'calls'):,} calls, first run", timings, targets)
