"""The scheduler on the real clock: for good, or for one tick."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from forerun.errors import Place, ProjectError, RunError
from forerun.project.definition import STATE_FOLDER
from forerun.run.reports import RunReport
from forerun.schedule.processes import Processes
from forerun.schedule.scheduler import Scheduler
from forerun.store.journal import Event
from forerun.store.lock import Locked, run_lock

Listener = Callable[[Event], None]
_QUICK, _SLOW = (0.05, 5), (1, 20)
"""With and without a continuous workflow: the least seconds between ticks, and how many times a tick's own work."""


@contextmanager
def _scheduler(root: Path, listener: Listener) -> Iterator[tuple[Scheduler, Processes]]:
    if not root.is_dir():
        raise ProjectError("no such folder", Place(str(root)), "make a project with: forerun init FOLDER")
    with closing(Processes()) as processes, run_lock(root / STATE_FOLDER, root / "forerun.toml", "scheduler"):
        scheduler = Scheduler(root, processes, listener=listener)
        try:
            yield scheduler, processes
        finally:
            scheduler.announcer.wait()


def run_due(root: Path, listener: Listener) -> RunReport:
    """One tick. It does nothing while another scheduler of the project is at work."""
    start, whole = time.perf_counter(), RunReport()
    with suppress(Locked), _scheduler(root, listener) as (scheduler, _):
        outcomes = scheduler.tick()
        if not (scheduler.outline and scheduler.outline.workflows):
            raise ProjectError(
                "no workflow has a schedule", hint='give one, such as schedule = "0 2 * * *", under [workflows.main]'
            )
        for outcome in (each for each in outcomes if not each.is_early and not each.is_locked):
            whole.errors += filter(None, [outcome.problem])
            for field in ("outputs", "fallbacks", "checks", "errors") if outcome.report else ():
                getattr(whole, field).extend(getattr(outcome.report, field))
        whole.early = [each for o in outcomes if o.is_early and o.report for each in o.report.outputs]
    whole.seconds = round(time.perf_counter() - start, 3)
    return whole


def serve(root: Path, port: int, listener: Listener, ready: Callable[[str], None]) -> None:
    """Until it is interrupted. `ready` is given the address of the metrics, with the token."""
    from forerun.schedule.metrics import HOST, serving_metrics

    given = os.environ.pop("FORERUN_TOKEN", "")
    token = given or secrets.token_urlsafe(24)
    with suppress(KeyboardInterrupt), _scheduler(root, listener) as (scheduler, processes):
        scheduler.look()
        with serving_metrics(scheduler, port, token) as port:
            ready(f"http://{HOST}:{port}/metrics" + f"?token={token}" * (not given))
            while True:
                start = time.process_time()
                try:
                    scheduler.tick()
                except RunError as error:  # such as a full disk, which may pass
                    listener(Event(time.time(), "", "failed", str(error)))
                    time.sleep(_SLOW[0])
                workflows = scheduler.outline.workflows if scheduler.outline else []
                processes.keeps_spare = any(each.timing.is_continuous for each in workflows)
                processes.prepare()
                least, rest = _QUICK if processes.keeps_spare else _SLOW
                time.sleep(max(least, rest * (time.process_time() - start)))
