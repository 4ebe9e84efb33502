"""The scheduler on the real clock: for good, or for one tick."""

from __future__ import annotations

import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from forerun.errors import ProjectError, RunError
from forerun.project.definition import STATE_FOLDER, require_folder
from forerun.run.reports import RunReport
from forerun.schedule.access import HOST, Access
from forerun.schedule.alerts import Listener
from forerun.schedule.jobs import Outcome
from forerun.schedule.processes import Processes
from forerun.schedule.scheduler import Scheduler
from forerun.store.journal import Event
from forerun.store.lock import Locked, run_lock

Front = Callable[[Scheduler, socket.socket, Access], AbstractContextManager[None]]
"""Answers requests while it is entered."""
_QUICK, _SLOW = (0.1, 5), (1, 20)
"""With and without a continuous workflow: the least seconds between ticks, and how many times a tick's own work."""
_TROUBLE_SECONDS = 10
_NO_SCHEDULE = "no workflow has a schedule"
_GIVE_ONE = 'give one, such as schedule = "0 2 * * *", under [workflows.main]'


@contextmanager
def _scheduler(root: Path, listener: Listener) -> Iterator[tuple[Scheduler, Processes]]:
    require_folder(root)
    with closing(Processes()) as processes, run_lock(root / STATE_FOLDER, root / "forerun.toml", "scheduler"):
        scheduler = Scheduler(root, processes, listener=listener)
        try:
            yield scheduler, processes
        finally:
            scheduler.announcer.wait()


def _merged(outcomes: list[Outcome]) -> RunReport:
    whole = RunReport()
    for outcome in (each for each in outcomes if not each.is_locked):
        report = outcome.report or RunReport()
        if outcome.is_early:
            whole.early += report.outputs
            continue
        whole.outputs += report.outputs
        whole.fallbacks += report.fallbacks
        whole.checks += report.checks
        whole.failed |= report.failed
        whole.errors += [outcome.problem] if outcome.problem else report.errors
    return whole


def run_due(root: Path, listener: Listener) -> RunReport:
    """One tick. It does nothing while another scheduler of the project is at work."""
    start, outcomes = time.perf_counter(), []
    try:
        with _scheduler(root, listener) as (scheduler, _):
            outcomes = scheduler.tick()
            if not scheduler.workflows:
                raise ProjectError(_NO_SCHEDULE, hint=_GIVE_ONE)
    except Locked as error:
        listener(Event(time.time(), "", "waiting", error.message))
    report = _merged(outcomes)
    report.seconds = round(time.perf_counter() - start, 3)
    return report


def _tick_forever(scheduler: Scheduler, processes: Processes, listener: Listener) -> None:
    told = ""
    while True:
        start = time.thread_time()
        try:
            scheduler.tick()
            idle = f"{_NO_SCHEDULE}; {_GIVE_ONE}" * (not scheduler.workflows)
        except ProjectError as error:  # it may be mended in the page
            idle = f"nothing is scheduled until the project is valid: {error}"
        except (RunError, OSError) as error:  # such as a full disk, which may pass
            listener(Event(time.time(), "", "failed", str(error)))
            time.sleep(_TROUBLE_SECONDS)
            continue
        if idle not in ("", told):
            listener(Event(time.time(), "", "waiting", idle))
        told = idle
        if any(workflow.timing.is_continuous for workflow in scheduler.workflows):
            processes.keep_spare()
            least, rest = _QUICK
        else:
            processes.close()
            least, rest = _SLOW
        time.sleep(max(least, rest * (time.thread_time() - start)))


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise RunError(f"cannot listen on port {port}: {cause}", hint="choose another with --port") from None


def serve(
    root: Path,
    port: int,
    listener: Listener,
    front: Front,
    ready: Callable[[str, str], None],
    proxies: tuple[str, ...] = (),
) -> None:
    """Until it is interrupted. `ready` is given the address, and the query that holds the token if that is new."""
    given = os.environ.pop("FORERUN_TOKEN", "")
    with suppress(KeyboardInterrupt), _scheduler(root, listener) as (scheduler, processes), _listen(port) as listening:
        access = Access(given or secrets.token_urlsafe(24), listening.getsockname()[1], proxies)
        with front(scheduler, listening, access):
            ready(f"http://{HOST}:{access.port}", f"?token={access.token}" * (not given))
            _tick_forever(scheduler, processes, listener)
