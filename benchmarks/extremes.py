"""Projects that are extreme in one way: tiny, a long chain, stacked diamonds, very many files."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median

import duckdb

from benchmarks.datasets import made_once
from benchmarks.harness import Contender, Target, forerun, print_timings, race
from forerun.project.scaffold import create

_LINKS = ("select id, amount + 1 as amount from s{}", "select * from s{} where amount > 5")
_MERGE = "select id, greatest(l.amount, r.amount) as amount from l{0} as l join r{0} as r using (id)"
_FILES_IN_A_FOLDER = 500


def _project(folder: Path, steps: Mapping[str, str]) -> Path:
    """The starter project, with more steps."""
    create(folder)
    for name, sql in {"s0": "select id, amount from orders", **steps}.items():
        (folder / "steps" / f"{name}.sql").write_text(sql)
    return folder


def _chain(folder: Path, steps: int) -> Path:
    return _project(folder, {f"s{n + 1}": _LINKS[n % 2].format(n) for n in range(steps - 1)})


def _diamonds(folder: Path, count: int) -> Path:
    steps = {}
    for n in range(count):
        steps |= {f"{side}{n}": f"select id, amount + {k} as amount from s{n}" for k, side in enumerate("lr", 1)}
        steps[f"s{n + 1}"] = _MERGE.format(n)
    return _project(folder, steps)


def _small_files(into: Path, count: int) -> None:
    with duckdb.connect() as connection:
        connection.sql("SELECT 1 AS reading").write_parquet(str(first := into / "0.parquet"))
    contents = first.read_bytes()
    for number in range(1, count):
        (folder := into / str(number // _FILES_IN_A_FOLDER)).mkdir(exist_ok=True)
        (folder / f"{number}.parquet").write_bytes(contents)


def _with_files(folder: Path, files: Path) -> Path:
    create(folder)
    (folder / "steps" / "total.sql").write_text("select sum(reading) as total from readings")
    with (folder / "forerun.toml").open("a") as settings:
        settings.write(f"\n[sources.readings]\npath = {json.dumps(str(files))}\n")
    return folder


def _explaining(folder: Path, name: str, planning: list[float]) -> Contender:
    def note(output: str) -> str:
        planning.append(json.loads(output)["planning_seconds"])
        return ""

    first = forerun(folder, name=name)
    return replace(first, command=[first.command[0], "explain", folder, "--json"], fault=note)


def measure(steps: int, diamonds: int, files: int, runs: int, data: Path, work: Path) -> list[Target]:
    create(starter := work / "starter")
    short, planning = _chain(work / "short", steps), list[float]()
    many = _with_files(
        work / "many", made_once(data, f"files{files}", "0.parquet", lambda into: _small_files(into, files))
    )
    once = race([forerun(many, name=f"first run, {files:,} files")], 1)
    timings = race(
        [
            Contender("`import duckdb`", [sys.executable, "-c", "import duckdb"]),
            forerun(starter, name="first run, the starter project"),
            forerun(short, name=f"first run, a chain of {steps:,} steps"),
            forerun(_chain(work / "long", 10 * steps), name=f"first run, a chain of {10 * steps:,} steps"),
            _explaining(_diamonds(work / "diamonds", diamonds), f"first `explain`, {diamonds} diamonds", planning),
            forerun(starter, name="nothing to do, the starter project", first=False),
            forerun(short, name=f"nothing to do, {steps:,} steps", first=False),
            forerun(many, name=f"nothing to do, {files:,} files", first=False),
        ],
        runs,
    )
    print_timings("Extreme projects", [*timings, *once])
    floor, tiny, chain, long, explained, idle, idle_steps, idle_files = (timing.time for timing in timings)
    return [
        Target(
            f"{10 * steps:,} steps take at most 12x as long as {steps:,}", f"{long / chain:.1f}x", long <= 12 * chain
        ),
        Target(
            f"{diamonds} stacked diamonds plan in under 1 s",
            f"{median(planning):.2f} s, of {explained:.2f} s for the process",
            median(planning) < 1,
        ),
        Target(
            f"nothing to do in {steps:,} steps: at most 3x `import duckdb`",
            f"{idle_steps / floor:.2f}x",
            idle_steps <= 3 * floor,
        ),
        Target(f"{files:,} files add under 1 s to that", f"{idle_files - idle:.2f} s", idle_files - idle < 1),
        Target("a first run of a tiny project takes under 1 s", f"{tiny:.2f} s", tiny < 1),
    ]
