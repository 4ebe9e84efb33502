"""Each job in a process of its own, so that it can be stopped, and so that its memory and its locks end with it."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

import msgspec

from forerun.errors import RunError
from forerun.run.reports import Problem
from forerun.schedule.jobs import Job, Outcome, perform

_POLL_SECONDS = 0.25
_GRACE_SECONDS = 5


def _stop(process: subprocess.Popen[bytes]) -> None:
    """With whatever the user's code has started: the process leads a group of its own."""
    with process:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def _send(process: subprocess.Popen[bytes], job: Job) -> None:
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin as stream:  # its exit status will tell
        stream.write(msgspec.json.encode(job))
    process.stdin = None


def _failed(seconds: float, message: str, hint: str = "") -> Outcome:
    return Outcome(seconds, problem=Problem.of(RunError(message, hint=hint)))


class Processes:
    """A `Perform` that starts a process for each job."""

    def __init__(self) -> None:
        self._spare: subprocess.Popen[bytes] | None = None

    @staticmethod
    def _start(is_spare: bool) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", __name__, *["spare"] * is_spare]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)

    def keep_spare(self) -> None:
        """Has a process wait with forerun loaded, so that the next job starts at once."""
        if not self._spare or self._spare.poll() is not None:
            self.close()
            self._spare = self._start(is_spare=True)

    def _take(self) -> subprocess.Popen[bytes]:
        if self._spare and self._spare.poll() is None:
            spare, self._spare = self._spare, None
            return spare
        return self._start(is_spare=False)

    def __call__(self, job: Job, meanwhile: Callable[[], None]) -> Outcome:
        start, process = time.perf_counter(), self._take()
        try:
            _send(process, job)
            while True:
                with suppress(subprocess.TimeoutExpired):
                    answer, _ = process.communicate(timeout=_POLL_SECONDS)
                    break
                meanwhile()
                if job.timeout and (seconds := time.perf_counter() - start) > job.timeout:
                    return _failed(seconds, f"the run was stopped at its time-out of {job.timeout:g} s")
        finally:
            if process.returncode is None:
                _stop(process)
        seconds = time.perf_counter() - start
        if not answer.endswith(b"\n"):
            hint = "it may have run out of memory" * (process.returncode == -signal.SIGKILL)
            return _failed(seconds, f"the run's process ended with status {process.returncode}", hint)
        return msgspec.structs.replace(msgspec.json.decode(answer, type=Outcome), seconds=seconds)

    def close(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            _stop(spare)


def _work() -> None:
    """What the user's code prints goes to standard error. A job that has come is finished even if the server dies."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.argv[1:]:
        import_module("forerun.run.building")
    if request := sys.stdin.buffer.read():
        outcome = perform(msgspec.json.decode(request, type=Job))
        with suppress(BrokenPipeError), answers:
            answers.write(msgspec.json.encode(outcome) + b"\n")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _work()
