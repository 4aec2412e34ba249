"""Prometheus metrics. Labels are route paths and status codes, never client-supplied text."""

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LATENCY_BUCKETS_SECONDS = (
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    10,
)


class MetricsMiddleware:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry, paths: Collection[str]) -> None:
        self.app, self.paths = app, paths
        ProcessCollector(registry=registry)
        self.request_counter = Counter(
            "malstm_requests", "Completed requests", ["path", "status"], registry=registry
        )
        self.latency_histogram = Histogram(
            "malstm_request_seconds",
            "Request latency",
            ["path"],
            registry=registry,
            buckets=_LATENCY_BUCKETS_SECONDS,
        )
        self.in_flight_gauge = Gauge(
            "malstm_requests_in_flight", "Requests in progress", registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path = scope["path"] if scope["path"] in self.paths else "other"
        start_time, status = time.perf_counter(), 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self.in_flight_gauge.inc()
        try:
            await self.app(scope, receive, send_and_record_status)
        finally:
            self.in_flight_gauge.dec()
            self.request_counter.labels(path, status).inc()
            self.latency_histogram.labels(path).observe(time.perf_counter() - start_time)
