"""The page and the metrics, served from a thread beside the scheduler."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socket import socket

import uvicorn
from fastapi import FastAPI, Response
from nicegui import app, ui
from prometheus_client import CONTENT_TYPE_LATEST

from forerun.errors import ForerunError, RunError
from forerun.project.editing.design import Design
from forerun.schedule.access import Access
from forerun.schedule.metrics import exposition
from forerun.schedule.scheduler import Scheduler
from forerun.web.frame import frame
from forerun.web.guard import Guard
from forerun.web.site import Site
from forerun.web.workers import warm_up

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24"><rect width="24" height="24" rx="6" fill="#4c63e6"/>'
    '<path d="M6 7l5 5-5 5M13 7l5 5-5 5" fill="none" stroke="#fff" stroke-width="2.4"/></svg>'
)
_RECONNECT_SECONDS = 30


def _application(site: Site) -> FastAPI:
    outer = FastAPI(openapi_url=None)

    @outer.get("/metrics")
    def metrics() -> Response:
        return Response(exposition(site.scheduler), media_type=CONTENT_TYPE_LATEST)

    async def prepare() -> None:
        await site.watch.described()
        await site.ask(warm_up)
        if site.can_design:
            with suppress(ForerunError):  # parsing the steps is half of the designer's first opening
                await asyncio.to_thread(Design(site.root).items)

    app.on_startup(prepare)
    app.on_shutdown(site.workers.close)
    ui.run_with(
        outer,
        root=lambda: frame(site),
        title="forerun",
        favicon=_ICON,
        dark=None,
        language="en-US",
        reconnect_timeout=_RECONNECT_SECONDS,
        gzip_middleware_factory=None,
        tailwind=False,
        show_welcome_message=False,
    )
    return outer


@contextmanager
def serving_page(
    root: Path, is_read_only: bool, scheduler: Scheduler, listening: socket, access: Access
) -> Iterator[None]:
    site = Site(root, is_read_only, scheduler)
    guarded = Guard(_application(site), access)
    # A request's line may hold the token, so none is logged.
    config = uvicorn.Config(
        guarded, loop="asyncio", ws="wsproto", log_level="warning", access_log=False, timeout_graceful_shutdown=2
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise RunError("the page's server did not start")
            time.sleep(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join()
        site.requests.close()
