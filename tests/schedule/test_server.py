"""`forerun serve`, on the real clock."""

import http.client
import json
import random
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from urllib.parse import urlsplit

import psutil
import pytest
from reading import opened

from forerun.schedule.jobs import Job
from forerun.schedule.processes import Processes
from forerun.store.journal import Journal

SLEEPER = """
import os, subprocess, time
import forerun as fr

@fr.step
def stuck(orders: fr.Table):
    child = subprocess.Popen(["sleep", "600"])
    with open({path!r}, "w") as stream:
        print(os.getpid(), child.pid, file=stream)
    time.sleep(600)
"""


def wait_for(condition):
    end = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return found


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def published(folder):
    return [event for event in Journal(folder.root / ".forerun").events(999) if event.kind == "published"]


@contextmanager
def serving(folder):
    with folder.process("serve", "--port", "0", "--json") as server:
        try:
            yield server, urlsplit(json.loads(server.stdout.readline())["metrics"])
        finally:
            server.terminate()


def get(address, path, **headers):
    with closing(http.client.HTTPConnection(address.netloc, timeout=30)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_server_publishes_arrivals_and_holds_nothing_between_runs(day):
    folder = day.folder.toml('[workflows.main]\nschedule = "continuous"')
    with serving(folder) as (server, address):
        wait_for(lambda: published(folder))
        folder.write("data/orders/.part", "id,region,amount\n4,east,7\n").rename(folder.root / "data/orders/1.csv")
        wait_for(lambda: len(published(folder)) == 2)
        with opened(folder.warehouse, read_only=False) as connection:
            assert connection.execute("from total").fetchall() == [(42,)]
        assert psutil.Process(server.pid).memory_info().rss < 160 << 20

        assert get(address, "/metrics")[0] == get(address, "/metrics?token=other")[0] == 401
        _, metrics = get(address, "/metrics", Authorization=f"Bearer {address.query.removeprefix('token=')}")
        assert 'forerun_events_total{kind="published",workflow="main"} 2.0' in metrics
        assert "another scheduler" in folder.refusal(command="serve", status=1)

        children = wait_for(psutil.Process(server.pid).children)
        server.terminate()
        assert server.wait(30) == 0
        wait_for(lambda: all(is_gone(child.pid) for child in children))
        assert "Traceback" not in server.stderr.read()


@pytest.mark.slow
def test_a_time_out_ends_the_run_and_what_it_started(folder, monkeypatch):
    pids = folder.root / "pids"
    folder.write("steps/stuck.py", SLEEPER.format(path=str(pids)))
    clock = time.perf_counter

    def meanwhile():
        if pids.exists() and pids.read_text():
            monkeypatch.setattr(time, "perf_counter", lambda: clock() + 90)

    outcome = Processes()(Job("continuous", str(folder.root), clock=time.time(), timeout=90), meanwhile)
    assert "time-out of 90 s" in outcome.failure("main")
    wait_for(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))


KILLED = """
import sys
from pathlib import Path
from forerun.schedule.processes import Processes
from forerun.schedule.scheduler import Scheduler

scheduler = Scheduler(Path(sys.argv[1]), Processes(), lambda: float(sys.argv[2]))
print(flush=True)
scheduler.tick()
"""


@pytest.mark.slow
def test_killed_at_any_moment_it_skips_no_period_and_publishes_none_twice(real):
    """The clock stands still within a period, as downtime that spans one is meant to skip it."""
    folder = real.folder.steps(
        history="from previous.history union all select epoch(now())::bigint, count(*) from orders"
    )
    initial = '[steps.history]\ninitial = "select 0::bigint as seen, 0::bigint as orders limit 0"'
    real.start(initial, main='outputs = ["history"]\nschedule = "@hourly"\nearly = false')
    chance, whole = random.Random(7), None
    for period in range(7):
        real.now += 3600
        real.arrive(1)
        with psutil.Popen([sys.executable, "-c", KILLED, folder.root, str(real.now)], stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            start = time.monotonic()
            with suppress(psutil.TimeoutExpired):
                server.wait(whole and whole * chance.uniform(0.4, 1.05))
            whole = whole or time.monotonic() - start
            with suppress(psutil.NoSuchProcess):
                server.suspend()
                runs = server.children()
                for process in [server, *runs[: period % 3]]:  # each third time, the run outlives its scheduler
                    process.kill()
                wait_for(lambda runs=runs: all(is_gone(run.pid) for run in runs))
        real.arrive()  # a second run in this period would add a row
        real.restart()
        real.restart()
    rows = folder.rows("history")
    assert [later[0] - earlier[0] for earlier, later in pairwise(rows)] == [3600] * 7
    assert [orders for _, orders in rows] == list(range(3, 11))
    assert real.told("failed") == []
