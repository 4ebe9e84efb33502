"""Peak detection for 8 overlapping sets of regions, against the 8 as CTEs one after another."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks import datasets, peaks
from benchmarks.harness import bare, equal, faster, forerun, race, report

REGIONS = ([1, 2, 5], [2, 3, 4], [1, 4, 6], [5, 6, 7], [2, 7, 8], [3, 8, 9], [1, 9, 10], [4, 5, 10])

configure = peaks.add_size_options


def run(arguments: argparse.Namespace, work: Path) -> bool:
    one = datasets.peak_detection(arguments.data, arguments.calls)
    workflows = {f"area{n}": {**one.workflows["main"], "regions": regions} for n, regions in enumerate(REGIONS, 1)}
    pipeline = replace(one, workflows=workflows)
    sides = forerun(pipeline.write_project(work / "project")), bare("DuckDB, CTEs", pipeline.as_ctes(), work)
    mine, theirs = timings = race(sides, arguments.runs)
    covered = len(set().union(*REGIONS))
    title = f"{datasets.count_rows(pipeline, 'calls'):,} calls, 8 workflows over {covered} of 24 regions, first run"
    return report(title, timings, [faster(mine, theirs, 10), equal(*sides)])
