"""One dbt project under `dbt build` and under `forerun run`: a first run, nothing changed, and 1% new data."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

from benchmarks import dbt_stores
from benchmarks.harness import Contender, Target, at_most, equal, faster, forerun, print_timings, race, verdict


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stores", type=int, default=8, help="each has 25 models")
    parser.add_argument("--rows", type=int, default=10_000_000, help="sales in all")


def run(arguments: argparse.Namespace, work: Path) -> bool:
    stores, rows = arguments.stores, arguments.rows // arguments.stores
    ours, theirs = folders = work / "forerun", work / "dbt"
    for folder in folders:
        dbt_stores.write(folder, stores, os.cpu_count() or 1)
    command = ["env", "-C", theirs, Path(sys.executable).with_name("dbt"), "build"]
    sides = {
        ours: forerun(ours, first=False, expected=["full", "incremental", "unchanged"]),
        theirs: Contender("dbt build", command),
    }
    sides = {folder: replace(side, warehouse=folder / dbt_stores.DATABASE) for folder, side in sides.items()}

    def first(folder: Path) -> Contender:
        leftovers = [folder / name for name in (dbt_stores.DATABASE, "target", ".forerun")]
        return replace(
            sides[folder], leftovers=leftovers, prepare=lambda: dbt_stores.load(folder, stores, rows, 0, rows)
        )

    def appended(folder: Path) -> Contender:
        starts = count(rows, step := rows // 100)
        return replace(
            sides[folder], prepare=lambda: dbt_stores.load(folder, stores, rows, start := next(starts), start + step)
        )

    size, targets = f"{stores * dbt_stores.MODELS_A_STORE} models, {stores * rows:,} rows", list[Target]()
    cases = {"A first run": (first, 0), "Nothing changed": (sides.__getitem__, 10), "1% new data": (appended, 5)}
    for title, (contender, times) in cases.items():
        print_timings(f"{title}: {size}", timings := race(list(map(contender, folders)), arguments.runs))
        speed = faster(timings[0], timings[1], times) if times else at_most(timings[0], timings[1], 1)
        targets += [
            each._replace(words=f"{title}: {each.words}") for each in (speed, equal(sides[ours], sides[theirs]))
        ]
    return verdict(targets)
