"""Prometheus metrics and the request log."""

import asyncio
import json
import logging
import re
import secrets
import sys
from functools import cache
from http import HTTPMethod
from time import perf_counter

from prometheus_client import Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from server._layout import timestamp
from server._problem import REQUEST_ID, stopped
from server._responses import problem_response

REQUESTS = Counter("einplan_requests", "Requests answered.", ["method", "route", "status"])
LATENCY = Histogram(
    "einplan_request_seconds", "Time to answer.", ["route"], buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 15, 60, 600)
)
PLAN_CACHE = Counter("einplan_plan_cache", "Look-ups in the cache of plan answers.", ["outcome"])
PENDING = Gauge("einplan_pending_tasks", "Tasks running or waiting.", ["pool"])
RESTARTS = Counter("einplan_worker_restarts", "Workers replaced.", ["pool"])
JOBS = Counter("einplan_jobs", "Jobs ended.", ["state"])
STORED_BYTES = Gauge("einplan_stored_bytes", "Size of the stored tensors.")

_PLAIN_ID = re.compile(rb"[\w.:-]{1,128}")

log = logging.getLogger("einplan")


class Monitor:
    """It is outermost, so every request gets an id, a line in the log, and an answer even if it is cut short."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = perf_counter(), 0
        given = next((value for name, value in scope["headers"] if name == b"x-request-id"), b"")
        REQUEST_ID.set(identity := given.decode() if _PLAIN_ID.fullmatch(given) else secrets.token_hex(8))

        async def noting(message: Message) -> None:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", identity.encode())]
            await send(message)

        try:
            await self._app(scope, receive, noting)
        except asyncio.CancelledError:  # by uvicorn, once a shutdown has had its time
            if not status:
                await problem_response(stopped())(scope, receive, noting)
        except Exception:
            log.exception("request %s failed", identity)
        finally:
            _record(scope, status or 500, identity, perf_counter() - started)


def _record(scope: Scope, status: int, identity: str, seconds: float) -> None:
    # Labels come from fixed sets, or each odd request would grow the registry.
    route = getattr(scope.get("route"), "path", "other")
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    requests, latency = _series(method, route, status)
    requests.inc()
    latency.observe(seconds)
    entry = {
        "time": timestamp(),
        "request_id": identity,
        "client": scope["client"] and scope["client"][0],
        "method": scope["method"],
        "path": scope["path"],
        "status": status,
        "seconds": round(seconds, 6),
    }
    # Without `log`, whose record of the caller costs a tenth of a cached request.
    sys.stderr.write(json.dumps(entry) + "\n")


@cache
def _series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return REQUESTS.labels(method, route, status), LATENCY.labels(route)
