"""Calls into a project, each in another process.

Loading a project imports its Python and changes the working directory, and DuckDB takes memory. The server does none
of that itself. A worker does one call at a time, holds no lock on the warehouse, and yields the processor to runs.
"""

from __future__ import annotations

import asyncio
import os
import pickle
import signal
import sys
import traceback
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import psutil

from forerun.errors import ForerunError, ProjectError, RunError
from forerun.store.glancing import glance

T = TypeVar("T")
P = ParamSpec("P")
_MOST, _KEPT = 4, 2
_LARGEST_KEPT_BYTES = 400 << 20
_GRACE_SECONDS = 2
_LENGTH_BYTES = 8


def _framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(_LENGTH_BYTES) + data


def _kill(process: Process) -> None:
    """With whatever the user's code has started: the process leads a group of its own."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _is_worth_keeping(process: Process) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(process.pid).memory_info().rss < _LARGEST_KEPT_BYTES
    return False


class Workers:
    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._calls: set[asyncio.Task[Any]] = set()
        self._room = asyncio.Semaphore(_MOST)

    async def ask(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises only `ForerunError`. A call that nobody awaits any longer gets a moment to end, and is then killed."""
        call = asyncio.create_task(self._call(_framed(partial(function, *args, **kwargs))))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        try:
            answer: T
            answer, failure = await asyncio.shield(call)
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(_GRACE_SECONDS, call.cancel)
            raise
        if failure:
            raise failure
        return answer

    async def _take(self) -> Process:
        while self._idle:
            if (process := self._idle.pop()).returncode is None:
                return process
        command = [sys.executable, "-P", "-m", __name__]
        return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, start_new_session=True)

    async def _call(self, request: bytes) -> tuple[Any, ForerunError | None]:
        async with self._room:
            process = await self._take()
            assert process.stdin and process.stdout
            try:
                process.stdin.write(request)
                length = int.from_bytes(await process.stdout.readexactly(_LENGTH_BYTES))
                answer, failure = pickle.loads(await process.stdout.readexactly(length))
                if len(self._idle) < _KEPT and _is_worth_keeping(process):
                    self._idle.append(process)
                return answer, failure
            except asyncio.IncompleteReadError:
                return None, RunError(f"the process that read the project ended with status {await process.wait()}")
            finally:
                if process not in self._idle:
                    _kill(process)
                    await process.wait()

    async def close(self) -> None:
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        while self._idle:
            _kill(process := self._idle.pop())
            await process.wait()


def warm_up() -> None:
    import_module("forerun.run.commands.explaining")


def _answer(request: bytes) -> bytes:
    try:
        return _framed((glance(pickle.loads(request)), None))
    except ForerunError as error:
        kind = ProjectError if isinstance(error, ProjectError) else RunError
        return _framed((None, kind(error.message, error.place, error.hint)))
    except Exception as error:
        traceback.print_exc()
        return _framed((None, RunError(f"forerun failed with {type(error).__name__}", hint="see the server's log")))


def _work() -> None:
    """What the user's code prints goes to standard error, and it finds nothing to read."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.nice(2)
    while length := int.from_bytes(requests.read(_LENGTH_BYTES)):
        answers.write(_answer(requests.read(length)))
        answers.flush()


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        _work()
