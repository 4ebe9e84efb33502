"""The scheduler's figures for Prometheus, on loopback and behind a token."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import socket
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from forerun.schedule.access import Access
from forerun.schedule.scheduler import Scheduler

NO_PAGE = "the page is not installed; in forerun's folder, run: pip install '.[web]'"
_EVENTS = ("published", "early", "failed", "at_risk", "missed")
_GAUGES = {
    "last_success_timestamp_seconds": ("last_success", "When the workflow was last brought up to date."),
    "next_period_timestamp_seconds": ("next_period", "When its next period begins; 0 if it is continuous."),
    "pending_bytes": ("pending_bytes", "What has arrived since its last run."),
    "failed_attempts": ("attempts", "How many runs in a row have failed."),
}


class _Collector:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def collect(self) -> Iterator[Metric]:
        scheduler = self._scheduler
        standings = scheduler.standings.copy()  # the scheduler's own thread may be changing them
        events = CounterMetricFamily(
            "forerun_events", "What has happened since the start.", labels=["workflow", "kind"]
        )
        for labels in ((name, kind) for name in standings for kind in _EVENTS):
            events.add_metric(labels, scheduler.announcer.counts[labels])
        yield events
        for name, (field, words) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"forerun_{name}", words, labels=["workflow"])
            for workflow, standing in standings.items():
                gauge.add_metric([workflow], getattr(standing, field))
            yield gauge
        is_broken = scheduler.reloader.is_broken
        yield GaugeMetricFamily("forerun_project_broken", "1 while the last good version runs.", is_broken)


def exposition(scheduler: Scheduler) -> bytes:
    (registry := CollectorRegistry()).register(_Collector(scheduler))
    return generate_latest(registry)


@contextmanager
def serving_metrics(scheduler: Scheduler, listening: socket, access: Access) -> Iterator[None]:
    """All that is served where the page is not installed."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            address = urlsplit(self.path)
            if refusal := access.refusal({name.lower(): value for name, value in self.headers.items()}, address.query):
                self.send_error(refusal)
            elif address.path != "/metrics":
                self.send_error(HTTPStatus.NOT_FOUND, explain=NO_PAGE)
            else:
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", CONTENT_TYPE_LATEST)
                self.end_headers()
                self.wfile.write(exposition(scheduler))

        def log_message(self, *_: object) -> None:
            """A request's line may hold the token."""

    server = ThreadingHTTPServer(listening.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listening
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
