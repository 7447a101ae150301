"""The routes under /v1."""

import asyncio
import json
import os
from collections.abc import Coroutine, Iterator
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from server import _answers as answers
from server._arrays import STATISTICS
from server._jobs import Jobs
from server._responses import json_response
from server._schemas import (
    FORMAT_HELP,
    NAME_PATTERN,
    CompareRequest,
    PlanRequest,
    RunRequest,
    Statistics,
    UploadOptions,
)
from server._service import Service

T = TypeVar("T")
Name = Annotated[str, Path(pattern=NAME_PATTERN, examples=["A"])]
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_MATRIX = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n1 2 2\n2 1 3\n"
_FILE = {"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES | {"example": _MATRIX}}}}


async def _while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Work that nobody is waiting for is stopped. The body must have been read."""

    async def cancel_on_leaving() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        task.cancel()

    task, watch = asyncio.create_task(work), asyncio.create_task(cancel_on_leaving())
    try:
        return await task
    except asyncio.CancelledError:
        if watch.done():
            raise ClientDisconnect from None
        raise
    finally:
        watch.cancel()


def routes(service: Service, jobs: Jobs) -> APIRouter:
    problem = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    failures: dict[int | str, dict[str, Any]] = {"default": {"description": "A refusal or failure", "content": problem}}
    router = APIRouter(prefix="/v1", responses=failures, generate_unique_id_function=lambda route: route.name)

    @router.post("/plan", response_model=answers.Plan)
    async def plan(body: PlanRequest) -> Response:
        """The cheapest plan found, from statistics, stored tensors or a mix."""
        return json_response(await service.plan(body))

    @router.post("/run", response_model=answers.Run)
    async def run(body: RunRequest, request: Request) -> Response:
        """Run an einsum or a plan on stored tensors, and wait for it. Hanging up stops the run."""
        with service.accept(body) as accepted:
            return json_response(await _while_connected(request, accepted(lambda _: None)))

    @router.post("/compare", response_model=answers.Comparison)
    async def compare(body: CompareRequest, request: Request) -> Response:
        """Each scheduler's plan. If every tensor is stored, the plans are also run, timed and checked."""
        return json_response(await _while_connected(request, service.compare(body)))

    @router.get("/tensors", response_model=answers.Listing)
    async def list_tensors() -> Response:
        """The stored tensors, by name."""
        stored = sorted(service.store.tensors.items())
        return json_response({"tensors": [{"name": name, **tensor.summary} for name, tensor in stored]})

    @router.put(
        "/tensors/{name}", response_model=Statistics, responses={201: {"model": Statistics}}, openapi_extra=_FILE
    )
    async def upload_tensor(name: Name, options: Annotated[UploadOptions, Query()], request: Request) -> Response:
        """Store the file in the body, in place of any tensor of that name, and return its statistics."""
        status = 200 if name in service.store.tensors else 201
        declared = int(request.headers.get("content-length", 0))
        statistics, warnings = await service.upload(name, request.stream(), declared, options.options())
        return json_response(statistics, status, {"Einplan-Warnings": json.dumps(warnings)} if warnings else None)

    @router.get("/tensors/{name}", response_model=Statistics)
    async def get_statistics(name: Name) -> Response:
        """A stored tensor's statistics."""
        return json_response((service.store.find(name).folder / STATISTICS).read_text())

    @router.delete("/tensors/{name}", status_code=204)
    async def delete_tensor(name: Name) -> None:
        """Runs that were accepted earlier still see the tensor."""
        await service.store.delete(name)

    @router.get(
        "/tensors/{name}/data",
        response_class=Response,
        responses={200: {"content": {"application/octet-stream": _BYTES}}},
    )
    async def download_tensor(
        name: Name, format: Annotated[str, Query(pattern=r"^[a-z]{2,8}(\.gz)?$", description=FORMAT_HELP)] = "npz"
    ) -> Response:
        """A stored tensor as a file. Add `.gz` to the format to compress it."""
        file = await service.export(name, format)

        def blocks() -> Iterator[bytes]:
            with file:
                yield from iter(lambda: file.read(1 << 20), b"")

        headers = {
            "Content-Length": str(os.fstat(file.fileno()).st_size),
            "Content-Disposition": f'attachment; filename="{name}.{format}"',
        }
        return StreamingResponse(blocks(), headers=headers, media_type="application/octet-stream")

    @router.post("/jobs", status_code=202, response_model=answers.Job)
    async def submit_job(body: RunRequest) -> Response:
        """Start a run in the background."""
        job = await jobs.submit(service.accept(body))
        return json_response(job, 202, {"Location": f"/v1/jobs/{job['id']}"})

    @router.get("/jobs/{id}", response_model=answers.Job)
    async def get_job(id: str) -> Response:
        """A job's state and progress, and then its result or its error."""
        return json_response(await jobs.find(id))

    @router.delete("/jobs/{id}", response_model=answers.Job)
    async def cancel_job(id: str) -> Response:
        """Stop a job at once. One that has ended is left as it is."""
        return json_response(await jobs.cancel(id))

    return router
