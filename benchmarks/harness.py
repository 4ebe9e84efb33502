"""Times whole processes side by side, and prints how they compare."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.comparison import differences

_STOPWATCH = Path(__file__).with_name("stopwatch.py")
_BARE = """
import sys, duckdb
with duckdb.connect(sys.argv[1]) as connection, open(sys.argv[2], encoding="utf-8") as script:
    exec(sys.argv[3])
    connection.execute(script.read())
"""
# What a careful user of plain DuckDB would set.
_SETTINGS = ("SET enable_progress_bar = false", "SET TimeZone = 'UTC'", "SET parquet_metadata_cache = true")


@dataclass(frozen=True)
class Contender:
    name: str
    command: Sequence[str | Path]
    warehouse: Path | None = None
    """The DuckDB file that holds its outputs."""
    leftovers: Sequence[Path] = ()
    """Deleted before each run."""
    fault: Callable[[str], str] = lambda output: ""
    """What is wrong with a run that printed this, if anything."""
    prepare: Callable[[], object] = lambda: None
    """Called before each run, and not timed."""


class Timing(NamedTuple):
    name: str
    seconds: list[float]
    peak_bytes: list[float]

    @property
    def time(self) -> float:
        return median(self.seconds)

    @property
    def memory(self) -> float:
        return median(self.peak_bytes)


class Target(NamedTuple):
    words: str
    measured: str
    met: bool


def forerun(
    project: Path, *options: str, name: str = "forerun", first: bool = True, expected: Collection[str] = ()
) -> Contender:
    """A `first` run starts with no warehouse, history or cache; any other must find nothing to do, or as `expected`."""
    warehouse, expected = project / "warehouse.duckdb", expected or ["full" if first else "unchanged"]

    def fault(output: str) -> str:
        report = json.loads(output)
        if report["fallbacks"]:
            return f"fell back on {', '.join(report['fallbacks'])}"
        return ", ".join(
            f"{each['name']} was {each['how']}" for each in report["outputs"] if each["how"] not in expected
        )

    command: list[str | Path] = [Path(sys.executable).with_name("forerun"), "run", project, "--json", *options]
    return Contender(name, command, warehouse, [warehouse, project / ".forerun"] if first else [], fault)


def bare(name: str, statements: Iterable[str], work: Path, python: str = "") -> Contender:
    """A process that imports only duckdb, and runs `python`, then `statements`, on a new database's `connection`."""
    folder = Path(tempfile.mkdtemp(dir=work))
    warehouse, script = folder / "bare.duckdb", folder / "script.sql"
    script.write_text("\n;\n".join([*_SETTINGS, *statements]), encoding="utf-8")
    return Contender(name, [sys.executable, "-c", _BARE, warehouse, script, python], warehouse, [warehouse])


def run_once(contender: Contender) -> tuple[float, float]:
    """Seconds, and peak resident bytes."""
    for path in contender.leftovers:
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
    contender.prepare()
    with tempfile.NamedTemporaryFile("r") as report:
        command = [sys.executable, "-IS", _STOPWATCH, report.name, *contender.command]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{contender.name} failed:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
        if fault := contender.fault(done.stdout):
            sys.exit(f"{contender.name}: {fault}")
        seconds, peak = map(float, report.read().split())
    return seconds, peak


def race(contenders: Sequence[Contender], runs: int) -> list[Timing]:
    """They take turns, so that a slow spell of the machine falls on all alike."""
    timings = [Timing(contender.name, [], []) for contender in contenders]
    for number in range(1, runs + 1):
        for contender, timing in zip(contenders, timings, strict=True):
            seconds, peak = run_once(contender)
            timing.seconds.append(seconds)
            timing.peak_bytes.append(peak)
            print(f"run {number} of {runs}: {contender.name} took {seconds:.2f} s", file=sys.stderr)
    return timings


def faster(ours: Timing, theirs: Timing, times: float) -> Target:
    gain = theirs.time / ours.time
    return Target(f"at least {times:g}x faster than {theirs.name}", f"{gain:.2f}x", gain >= times)


def at_most(ours: Timing, theirs: Timing, times: float) -> Target:
    ratio = ours.time / theirs.time
    return Target(f"{ours.name} takes at most {times:g}x as long as {theirs.name}", f"{ratio:.2f}x", ratio <= times)


def equal(ours: Contender, theirs: Contender, tied: Callable[[str], bool] = lambda table: False) -> Target:
    """Compares what the last runs left. `tied` says if a table's other rows are a choice that SQL leaves open."""
    assert ours.warehouse and theirs.warehouse
    found = differences(ours.warehouse, theirs.warehouse)
    ties = [table for table, what in found.items() if what == "rows" and tied(table)]
    wrong = [f"{table}: other {what}" for table, what in found.items() if table not in ties]
    notes = [*(wrong or ["equal"]), *([f"LIMIT cuts through ties in {', '.join(ties)}"] if ties else [])]
    return Target(f"the same outputs as {theirs.name}", "; ".join(notes), not wrong)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(*(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)), sep="\n", end="\n\n")


def verdict(targets: Sequence[Target]) -> bool:
    print_table(["target", "measured", "met"], ((t.words, t.measured, "yes" if t.met else "**no**") for t in targets))
    return all(target.met for target in targets)


def print_timings(title: str, timings: Sequence[Timing]) -> None:
    print(f"{title}. Whole processes, median of {len(timings[0].seconds)}.\n")
    rows = (
        (t.name, f"{t.time:.3f}", f"{min(t.seconds):.3f} to {max(t.seconds):.3f}", f"{t.memory / 2**20:,.0f}")
        for t in timings
    )
    print_table(["process", "seconds", "range", "peak MiB"], rows)


def report(title: str, timings: Sequence[Timing], targets: Sequence[Target]) -> bool:
    """Prints both as Markdown, and says whether every target is met."""
    print_timings(title, timings)
    return verdict(targets)
