"""How long each view of the page takes to open on a large project, idle and during a run."""

from __future__ import annotations

import argparse
import json
import random
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, product
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import duckdb
import msgspec
import psutil

from benchmarks.harness import Target, print_table, verdict
from forerun.run import runner
from forerun.run.options import Options
from forerun.store.history import History
from forerun.store.running import running

VIEWS = {
    "Overview": ("/", ".workflows a"),
    "Graph": ("/graph", ".graph svg text"),
    "Plan": ("/plan", "[aria-label=Optimized] .graph svg text"),
    "Schedule": ("/schedule", "[aria-label='Timeline of the day'] svg text"),
    "History": ("/history", "[aria-label='Gantt chart'] svg text"),
    "Designer": ("/design", ".designer .graph svg text"),
}
"""The path of each, and what is there once it shows its content."""
_SOURCES, _CHAIN = 20, 8
_SETTINGS = """
[workflows.main]
outputs = {outputs}
schedule = "0 2 * * *"
deadline = "4h"

[workflows.load]
outputs = ["busy"]
"""
_FOLLOW_A_LINK = """href => {
    const link = document.querySelector("nav").appendChild(Object.assign(document.createElement("a"), { href }));
    link.click();
    link.remove();
}"""
_BUSY = "select count(*) filter (hash(range) % 7 = 0) as hits from range($busy)"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--history", type=int, default=10_000, help="how many runs the history holds")
    parser.set_defaults(runs=5)


def make_project(root: Path, steps: int, runs: int) -> None:
    """Chains of steps that join sources and each other, run once. The history repeats that run, a minute apart."""
    chance, outputs = random.Random(1), []
    (root / "data").mkdir(parents=True)
    (root / "steps").mkdir()
    for number in range(_SOURCES):
        rows = f"select range as id, range * {number + 1} % 97 as amount from range(20000)"
        duckdb.execute(f"copy ({rows}) to '{root}/data/source_{number}.parquet'")
    for chain, first in enumerate(range(0, steps, _CHAIN)):
        read, length = f"source_{chain * _CHAIN * _SOURCES // steps}", min(_CHAIN, steps - first)
        for link in range(length):
            name, sql = (
                f"area{chain}_step{link}",
                f"select id, amount + {link} as amount from {read} where id <> {first}",
            )
            if link == 4 and chain:
                other = f"area{chance.randrange(max(0, chain - 4), chain)}_step2"
                sql = f"select id, a.amount + b.amount as amount from {read} a join {other} b using (id)"
            if link == length - 1:
                outputs.append(name := f"area{chain}_report")
                sql = f"select id % 10 as bucket, sum(amount) as amount from {read} group by all"
            (root / "steps" / f"{name}.sql").write_text(sql)
            read = name
    (root / "steps/busy.sql").write_text(_BUSY)
    (root / "forerun.toml").write_text("[params]\nbusy = 1\n" + _SETTINGS.format(outputs=json.dumps(outputs)))
    assert not runner.run(root, Options()).errors
    history = History(root / ".forerun")
    real, details = history.run(1)
    for back in range(runs - 1, 0, -1):
        seconds = real.seconds * chance.lognormvariate(0, 0.2)
        history.add(msgspec.structs.replace(real, id=None, at=real.at - 60 * back, seconds=seconds), details, ())


@contextmanager
def _started(*arguments: object) -> Iterator[psutil.Popen]:
    command = [sys.executable, "-m", "forerun", *map(str, arguments), "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()


@contextmanager
def _peaks(server: psutil.Process) -> Iterator[list[float]]:
    """The largest resident MiB of the server, and of the server with the processes that it starts."""
    peaks, done = [0.0, 0.0], threading.Event()

    def sample() -> None:
        while not done.wait(0.2):
            with suppress(psutil.Error):
                sizes = [each.memory_info().rss / 2**20 for each in (server, *server.children(recursive=True))]
                peaks[:] = max(peaks[0], sizes[0]), max(peaks[1], sum(sizes))

    (thread := threading.Thread(target=sample)).start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def _wait(condition, what: str) -> None:
    end = time.monotonic() + 120
    while not condition():
        if time.monotonic() > end:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.1)


def _opening(page, path: str, content: str, by_address: bool) -> float:
    """Seconds from a click on a link, or from entering the address, to the first frame that shows the content."""
    start = time.perf_counter()
    if by_address:
        page.goto(path, wait_until="commit")
    else:
        page.evaluate(_FOLLOW_A_LINK, path)
    page.wait_for_function("css => document.querySelector(css)", arg=content)
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    seconds = time.perf_counter() - start
    page.wait_for_timeout(300)
    return seconds


def _rounds(page, count: int, outputs: Iterator[str], by_address: bool = False) -> dict[str, list[float]]:
    """Each round asks for the plan of another output, as the server remembers plans."""
    seconds = defaultdict(list)
    for _ in range(count):
        for name, (path, content) in VIEWS.items():
            address = path + f"?output={next(outputs)}" if name == "Plan" else path
            seconds[name].append(_opening(page, address, content, by_address))
    return seconds


def _runs_beside(page, root: Path, count: int) -> tuple[float, float]:
    """The median seconds of a full run with no page open, and while the overview follows it."""
    seconds = defaultdict(list)
    for _, address in product(range(count), ("about:blank", "/")):
        page.goto(address)
        page.wait_for_timeout(2000)
        start = time.perf_counter()
        with _started("run", root, "--workflow", "main", "--full") as process:
            process.communicate()
        seconds[address].append(time.perf_counter() - start)
        assert process.returncode == 0
    return median(seconds["about:blank"]), median(seconds["/"])


def run(arguments: argparse.Namespace, work: Path) -> bool:
    from playwright.sync_api import sync_playwright

    make_project(root := work / "large", arguments.steps, arguments.history)
    state, timings = root / ".forerun", {}
    outputs = cycle(sorted(path.stem for path in root.glob("steps/*_report.sql")))
    with _started("serve", root, "--port", "0") as server, _peaks(server) as peaks, sync_playwright() as playwright:
        address = urlsplit(json.loads(server.stdout.readline())["page"])
        _wait(lambda: History(state).latest(1)[0].id > arguments.history, "the scheduler's first run")
        with playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser:
            page = browser.new_page(base_url=f"http://{address.netloc}", viewport={"width": 1400, "height": 900})
            page.goto(f"/nowhere?{address.query}")
            page.get_by_text("There is no such view").wait_for()
            timings["first time"] = _rounds(page, 1, outputs)
            timings["idle"] = _rounds(page, arguments.runs, outputs)
            timings["idle, by address"] = _rounds(page, arguments.runs, outputs, by_address=True)
            whole = _opening(page, "/plan?output=*", VIEWS["Plan"][1], by_address=False)
            alone, watched = _runs_beside(page, root, arguments.runs)
            page.goto("/nowhere")
            with _started("run", root, "--workflow", "load", "--param", f"busy={10**13}") as busy:
                _wait(lambda: (found := running(state, "run")) and found.building, "the run")
                timings["during a run"] = _rounds(page, arguments.runs, outputs)
                timings["during a run, by address"] = _rounds(page, arguments.runs, outputs, by_address=True)
                assert busy.poll() is None
    print(f"{arguments.steps} steps and {arguments.history:,} runs. Seconds, median of {arguments.runs}.")
    print("The run keeps the cores busy, and the browser is on the same machine.\n")
    rows = ([name, *(f"{median(each[name]):.2f}" for each in timings.values())] for name in VIEWS)
    print_table(["view", *timings], rows)
    print(f"The plan of all outputs at once opens in {whole:.2f} s.")
    print(f"A full run takes {alone:.2f} s with no page open, and {watched:.2f} s while the overview follows it.")
    print(f"Peak memory: {peaks[0]:,.0f} MiB for the server, {peaks[1]:,.0f} MiB with the processes that it starts.\n")
    slowest = {when: max(map(median, each.values())) for when, each in timings.items()}
    targets = [Target(f"every view within 1 s, {when}", f"{s:.2f} s", s < 1) for when, s in slowest.items()]
    slowed = watched / alone
    return verdict([*targets, Target("a watched run takes at most 1.2x as long", f"{slowed:.2f}x", slowed <= 1.2)])
