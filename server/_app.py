"""Assembles the application and serves it."""

import ipaddress
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import prometheus_client
import uvicorn
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from optimizer import EinplanError
from server._catalog import Catalog
from server._explaining import explain_failures
from server._gate import Gate
from server._jobs import Jobs
from server._monitoring import Monitor, log
from server._query_routes import add_query_routes
from server._schemas import Request
from server._service import Service
from server._settings import Settings
from server._statuses import GUARDED, failures
from server._tensor_routes import add_tensor_routes

_PAGE = Path(__file__).with_name("_page")
_HEADERS = [
    ("Content-Security-Policy", "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
]


def create_app(settings: Settings) -> FastAPI:
    Request.most_operands = settings.max_operands
    catalog = Catalog(settings.data_dir)
    service, jobs = Service(settings, catalog), Jobs(catalog)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await service.open()
        log.info("tensors and jobs are kept in %s", settings.data_dir.resolve())
        yield
        await jobs.close(settings.grace_seconds)
        await service.close()

    app = FastAPI(
        title="einplan",
        version=version("einplan"),
        summary="Plan, run and compare einsums. The examples use the tensor A that the upload's example stores.",
        lifespan=lifespan,
        docs_url=None,  # both load their scripts from elsewhere
        redoc_url=None,
    )
    explain_failures(app)
    app.add_middleware(Gate, settings=settings)
    router = APIRouter(prefix="/v1", responses=failures(*GUARDED), generate_unique_id_function=lambda route: route.name)
    add_query_routes(router, service, jobs)
    add_tensor_routes(router, service)
    app.include_router(router)
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @app.get("/healthz", operation_id="health", responses=failures(413))
    async def health() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @app.get("/readyz", operation_id="readiness", responses=failures(413, 503))
    async def readiness() -> dict[str, str]:
        """It can take work: every pool has a worker and room in its queue, and the data folder can be written."""
        service.require_ready()
        return {"status": "ready"}

    @app.get("/metrics", operation_id="metrics", response_class=PlainTextResponse, responses=failures(401, 403, 413))
    async def metrics() -> Response:
        return Response(prometheus_client.generate_latest(), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    document = app.openapi()  # kept by the application, so these changes are served
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}] if settings.token else []
    document["paths"]["/healthz"]["get"]["security"] = document["paths"]["/readyz"]["get"]["security"] = []
    return app


def _is_loopback(host: str) -> bool:
    try:
        addresses = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise EinplanError(f"the host {host!r} cannot be resolved: {error}") from None
    return all(ipaddress.ip_address(address[4][0]).is_loopback for address in addresses)


def serve(**fields: Any) -> None:
    settings = Settings(**fields)
    if not (settings.token or settings.no_auth or _is_loopback(settings.host)):
        raise EinplanError(
            f"other machines could reach {settings.host!r}; set EINPLAN_TOKEN, or pass --no-auth to let anyone in"
        )
    if settings.cluster and not find_spec("distributed"):
        raise EinplanError("--cluster needs Dask; install einplan with its extra 'dask'")
    # Once it has shut down, uvicorn raises the signal again. A shutdown that was asked for is a success.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    if not settings.token and (settings.token is not None or settings.no_auth):
        cause = "" if settings.token is None else "EINPLAN_TOKEN is empty, so "
        log.warning("warning: %sno token is set, and anyone who can reach the server can use it", cause)
    try:
        uvicorn.run(
            Monitor(create_app(settings)),
            host=settings.host,
            port=settings.port,
            workers=1,  # or it would read WEB_CONCURRENCY
            lifespan="on",
            access_log=False,
            headers=_HEADERS,
            timeout_graceful_shutdown=settings.grace_seconds,
        )
    except SystemExit as stop:
        if stop.code:  # uvicorn has logged the cause, such as a port that is in use
            raise EinplanError(f"the server could not start on {settings.host}, port {settings.port}") from None
