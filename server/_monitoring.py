"""Prometheus metrics and the request log."""

import json
import logging
from datetime import UTC, datetime
from http import HTTPMethod
from time import perf_counter

from prometheus_client import Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REQUESTS = Counter("einplan_requests", "Requests answered.", ["method", "route", "status"])
LATENCY = Histogram(
    "einplan_request_seconds", "Time to answer.", ["route"], buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 15, 60, 600)
)
PLAN_CACHE = Counter("einplan_plan_cache", "Look-ups in the cache of plan answers.", ["outcome"])
PENDING = Gauge("einplan_pending_tasks", "Tasks running or waiting.", ["pool"])
RESTARTS = Counter("einplan_worker_restarts", "Workers replaced.", ["pool"])
JOBS = Counter("einplan_jobs", "Jobs ended.", ["state"])
STORED_BYTES = Gauge("einplan_stored_bytes", "Size of the stored tensors.")

log = logging.getLogger("einplan")


class Monitor:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            seconds = perf_counter() - started
            # Labels come from fixed sets, or each odd request would grow the registry.
            route = getattr(scope.get("route"), "path", "other")
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            REQUESTS.labels(method, route, status).inc()
            LATENCY.labels(route).observe(seconds)
            entry = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "client": scope["client"] and scope["client"][0],
                "method": scope["method"],
                "path": scope["path"],
                "status": status,
                "seconds": round(seconds, 6),
            }
            log.info(json.dumps(entry))
