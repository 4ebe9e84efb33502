"""The scheduler's figures for Prometheus, on loopback and behind a token."""

from __future__ import annotations

import hmac
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from forerun.errors import RunError
from forerun.schedule.scheduler import Scheduler

HOST = "127.0.0.1"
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


@contextmanager
def serving_metrics(scheduler: Scheduler, port: int, token: str) -> Iterator[int]:
    """Gives the port, which for 0 is any that is free."""
    (registry := CollectorRegistry()).register(_Collector(scheduler))

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            address = urlsplit(self.path)
            given = [
                self.headers.get("Authorization", "").removeprefix("Bearer "),
                *parse_qs(address.query).get("token", ()),
            ]
            if not any(hmac.compare_digest(each.encode(), token.encode()) for each in given):
                self.send_error(HTTPStatus.UNAUTHORIZED)
            elif address.path not in ("/", "/metrics"):
                self.send_error(HTTPStatus.NOT_FOUND)
            else:
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", CONTENT_TYPE_LATEST)
                self.end_headers()
                self.wfile.write(generate_latest(registry))

        def log_message(self, *_: object) -> None:
            """A request's line may hold the token."""

    try:
        server = ThreadingHTTPServer((HOST, port), Handler)
    except OSError as error:
        raise RunError(f"cannot listen on port {port}: {error.strerror}", hint="choose another with --port") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
