"""A day of arrivals for 20 workflows: with early runs, in one batch, and on every arrival."""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median

import duckdb
import psutil

from benchmarks import datasets
from benchmarks.harness import Contender, Target, bare, equal, print_table, run_once, verdict
from forerun.schedule.processes import Processes
from forerun.schedule.scheduler import Scheduler
from forerun.store.journal import Event

HOUR, DAY = 3600, 86400
START = 1_767_578_400
"""A Monday at 2:00 UTC."""
PEAK_HOURS = range(2, 6)
TICK = 600
POLICIES = {
    "early runs": 'schedule = "0 2 * * *"\ndeadline = "4h"',
    "batch": 'schedule = "0 2 * * *"\ndeadline = "4h"\nearly = false',
    "every arrival": 'schedule = "continuous"\ndeadline = "4h"',
}
_SALES = """
select (hash(i, 1) % 500)::int as store, (hash(i, 2) % 20000)::int as item, (hash(i, 3) % 200000)::int as customer,
    (1 + hash(i, 4) % 9)::int as quantity, ((100 + hash(i, 5) % 20000) / 100)::decimal(9, 2) as price,
    ((hash(i, 6) % 30) / 100)::decimal(3, 2) as discount,
    ['web', 'shop', 'phone', 'app'][1 + (hash(i, 7) % 4)::int] as channel
from range({start}, {stop}) r(i)
"""
_DIMENSIONS = {
    "stores": "select i::int as store, 'region ' || i % 12 as region, 'city ' || i % 90 as city from range(500) r(i)",
    "items": "select i::int as item, 'kind ' || i % 40 as kind, 'brand ' || i % 300 as brand from range(20000) r(i)",
    "customers": "select i::int as customer, 'segment ' || i % 7 as segment from range(200000) r(i)",
}
_GROUPS = {"region": "stores", "city": "stores", "kind": "items", "brand": "items", "segment": "customers"}
_REPORTS = {
    "revenue": "select {by}, channel, sum(quantity * price * (1 - discount)) as net from {rows} group by all",
    "baskets": "select {by}, quantity, count(*) as sales, avg(price) as price from {rows} group by all",
    "rebates": "select {by}, discount, sum(price * discount) as given from {rows} where discount > 0 group by all",
    "prices": "select {by}, floor(price / 20) as band, min(price) as low, max(price) as high from {rows} group by all",
}
STEPS = {
    f"{name}_by_{by}": sql.format(by=by, rows=f"sales join {table} using ({table[:-1]})")
    for (name, sql), (by, table) in product(_REPORTS.items(), _GROUPS.items())
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--sales-per-file", type=int, default=750_000)
    parser.add_argument("--warm-up", type=int, default=1, help="days from which the scheduler learns")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg")
    datasets.add_data_option(parser)


def load_at(moment: float) -> float:
    """The share of the machine that other work takes: a tenth by day, and nine tenths at 4:00."""
    hours_from_peak = (moment % DAY / HOUR - 4 + 12) % 24 - 12
    return 0.1 + 0.8 * math.exp(-((hours_from_peak / 2.5) ** 4))


def _generate(data: Path, rows: int) -> Path:
    def make(into: Path) -> None:
        files = {f"{hour:02}": _SALES.format(start=hour * rows, stop=(hour + 1) * rows) for hour in range(24)}
        for name, sql in (files | _DIMENSIONS).items():
            duckdb.execute(f"copy ({sql}) to '{into / name}.parquet'")

    return datasets.made_once(data, f"day{rows}", "23.parquet", make)


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


@dataclass
class Replay:
    """One project under one policy. Its clock jumps from tick to tick, and runs as the real one during a tick."""

    name: str
    root: Path
    data: Path
    cpu: list[float] = field(default_factory=lambda: [0.0] * 24)
    """The seconds of the scheduler and its runs, by hour of the day."""
    runs: int = 0
    wait: float = 0
    events: list[Event] = field(default_factory=list)
    _offset: float = 0

    def write_project(self) -> None:
        (self.root / "steps").mkdir(parents=True)
        (self.root / "data/sales").mkdir(parents=True)
        for name in _DIMENSIONS:
            (self.root / f"data/{name}.parquet").symlink_to(self.data / f"{name}.parquet")
        for name, sql in STEPS.items():
            (self.root / f"steps/{name}.sql").write_text(sql)
        workflows = (f'[workflows.{name}]\noutputs = ["{name}"]\n{POLICIES[self.name]}\n' for name in STEPS)
        (self.root / "forerun.toml").write_text("\n".join(workflows))

    def _clock(self) -> float:
        return self._offset + time.perf_counter()

    def _arrive(self, moment: int) -> None:
        """A day's first file, at 3:00, replaces those of the day before. Every day has the same rows."""
        folder = self.root / "data/sales"
        if (moment - START) % DAY == HOUR:
            for path in list(folder.iterdir()):
                path.unlink()
        (folder / f"{moment}.parquet").symlink_to(self.data / f"{moment % DAY // HOUR:02}.parquet")

    def _tick(self, scheduler: Scheduler, moment: int, is_measured: bool) -> None:
        self._offset, before = moment - time.perf_counter(), _cpu_seconds()
        outcomes = scheduler.tick()
        for outcome in outcomes:
            if outcome.problem or not outcome.report or outcome.report.errors or outcome.report.fallbacks:
                sys.exit(f"{self.name}: a run failed or fell back: {outcome}")
            when = time.strftime("%a %H:%M", time.gmtime(moment))
            print(f"{self.name}, {when}: {outcome.report.summary} in {outcome.seconds:.2f} s", file=sys.stderr)
        if is_measured:
            self.cpu[moment % DAY // HOUR] += _cpu_seconds() - before
            self.runs += len(outcomes)
            self.wait = self._clock() - moment

    def play(self, warm_up: int) -> None:
        """It ends with the tick that follows the last file, at 2:00. Only early runs have anything to learn."""
        measured_from = START + DAY * (warm_up if self.name == "early runs" else 0)
        step = TICK if self.name == "early runs" else HOUR
        with closing(Processes()) as processes:
            scheduler = Scheduler(self.root, processes, self._clock, lambda: load_at(self._clock()), self.events.append)
            for moment in range(START, measured_from + DAY + 1, step):
                if moment % HOUR == 0:
                    self._arrive(moment)
                self._tick(scheduler, moment, is_measured=moment > measured_from)

    @property
    def peak_cpu(self) -> float:
        return sum(self.cpu[hour] for hour in PEAK_HOURS)

    @property
    def missed(self) -> int:
        return sum(event.kind == "missed" for event in self.events)


def _draw(replays: list[Replay], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6), layout="constrained")
    top, *panels = figure.subplots(1 + len(replays), sharex=True)
    first = PEAK_HOURS.stop  # the day is drawn from the deadline to the deadline
    hours, moments = range(first, first + 24), [first + step / 10 for step in range(241)]
    top.fill_between(moments, [100 * load_at(hour * HOUR) for hour in moments], color="#999999")
    top.set(ylabel="% of machine", ylim=(0, 100), xlim=(first, first + 24))
    top.set_title("other work; the peak hours are shaded", loc="left", fontsize=10)
    for axes, replay, colour in zip(panels, replays, ("#0072b2", "#d55e00", "#009e73"), strict=True):
        axes.bar([hour + 0.5 for hour in hours], [replay.cpu[hour % 24] for hour in hours], color=colour, zorder=2)
        axes.set(ylabel="CPU seconds", ylim=(0, 1.05 * max(max(each.cpu) for each in replays)))
        axes.set_title(replay.name, loc="left", fontsize=10)
    for axes in (top, *panels):
        axes.axvspan(24 + PEAK_HOURS.start, 24 + PEAK_HOURS.stop, color="black", alpha=0.07, linewidth=0)
        axes.spines[["top", "right"]].set_visible(False)
    ticks = range(first, first + 25, 2)
    panels[-1].set_xticks(ticks, [f"{hour % 24}:00" for hour in ticks])
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "forerun"}):
        figure.savefig(path, format="svg", metadata={"Date": None})


def _same_outputs(replays: list[Replay], work: Path) -> list[Target]:
    data = replays[0].root / "data"
    files = {"sales": "sales/*"} | {name: name for name in _DIMENSIONS}
    views = [f"create temp view {name} as from '{data / file}.parquet'" for name, file in files.items()]
    tables = [f"create schema {name}; create table {name}.{name} as {sql}" for name, sql in STEPS.items()]
    run_once(plain := bare("DuckDB", [*views, *tables], work))
    found = [equal(Contender(each.name, [], each.root / "warehouse.duckdb"), plain) for each in replays]
    return [target._replace(words=f"{each.name}: {target.words}") for each, target in zip(replays, found, strict=True)]


def _serve(work: Path) -> Target:
    """Small files for a continuous workflow, under `forerun serve` on the real clock."""
    for folder in ("steps", "data/sales"):
        (work / folder).mkdir(parents=True)
    (work / "forerun.toml").write_text('[workflows.main]\nschedule = "continuous"')
    (work / "steps/totals.sql").write_text("select store, sum(price) as price from sales group by store")
    rows = "store,price\n" + "".join(f"{row % 50},{row}\n" for row in range(1000))
    (work / "data/sales/first.csv").write_text(rows)
    command, waits = [sys.executable, "-m", "forerun", "serve", str(work), "--port", "0"], []
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            publications = (line for line in server.stderr if " published " in line or sys.exit(line))
            next(publications)
            for number in range(7):
                time.sleep(1.5)
                (work / "part").write_text(rows)
                (work / "part").rename(work / f"data/sales/{number}.csv")
                start = time.perf_counter()
                next(publications)
                waits.append(time.perf_counter() - start)
            before = sum(server.cpu_times()[:2])
            time.sleep(3)
            idle = (sum(server.cpu_times()[:2]) - before) / 3
            waiting = next(each for each in server.children() if "spare" in each.cmdline())
            own, spare = (each.memory_info().rss / 2**20 for each in (server, waiting))
        finally:
            server.terminate()
    print(f"Idle, the server takes {own:.0f} MiB and {idle:.1%} of a core, and its spare process {spare:.0f} MiB.\n")
    measured = f"median {median(waits):.2f} s, at most {max(waits):.2f} s"
    return Target("a continuous workflow publishes within a second", measured, max(waits) <= 1)


def run(arguments: argparse.Namespace, work: Path) -> bool:
    data = _generate(arguments.data, arguments.sales_per_file)
    early, batch, _ = replays = [Replay(name, work / name.replace(" ", "_"), data) for name in POLICIES]
    for replay in replays:
        replay.write_project()
        replay.play(arguments.warm_up)
    print(f"{len(STEPS)} workflows over {24 * arguments.sales_per_file:,} sales a day, in 24 files.\n")
    print_table(
        ["policy", "runs", "seconds from the last arrival", "CPU seconds, 2:00 to 6:00", "CPU seconds in all"],
        ((r.name, str(r.runs), f"{r.wait:.2f}", f"{r.peak_cpu:.2f}", f"{sum(r.cpu):.2f}") for r in replays),
    )
    if arguments.plot:
        _draw(replays, arguments.plot)
    sooner, relief, cost = batch.wait / early.wait, 1 - early.peak_cpu / batch.peak_cpu, sum(early.cpu) / sum(batch.cpu)
    targets = [
        Target("at least 5x less time from the last arrival than batch", f"{sooner:.2f}x", sooner >= 5),
        Target("at least 70% less CPU time in the peak hours", f"{relief:.0%}", relief >= 0.7),
        Target("at most twice the CPU time overall", f"{cost:.2f}x", cost <= 2),
        Target("no missed deadline", str(early.missed), not early.missed),
        _serve(work / "served"),
    ]
    return verdict([*targets, *_same_outputs(replays, work)])
