"""The routes that plan, run and compare, at once or as jobs."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from server import _answers as answers
from server._jobs import Jobs
from server._responses import json_response, page_response
from server._schemas import CompareRequest, PlanRequest, RunRequest
from server._service import Progress, Service, within
from server._statuses import IN_A_WORKER, WITH_JSON, failures
from server._streaming import LINES, while_connected, with_progress

_AS_LINES: dict[int | str, dict[str, Any]] = {200: {"content": {LINES: {"schema": {"type": "string"}}}}}


async def _unheard(_: float) -> None:
    pass


async def _answer(request: Request, seconds: float | None, work: Callable[[Progress], Awaitable[str]]) -> Response:
    async def timed(progress: Progress) -> str:
        async with within(seconds):
            return await work(progress)

    if LINES in request.headers.get("accept", ""):
        return with_progress(timed)
    return json_response(await while_connected(request.receive, timed(_unheard)))


def add_query_routes(router: APIRouter, service: Service, jobs: Jobs) -> None:
    refusals = failures(*WITH_JSON, *IN_A_WORKER)

    @router.post("/plan", response_model=answers.Plan, responses=refusals)
    async def plan(body: PlanRequest, request: Request) -> Response:
        """The cheapest plan found, from statistics, stored tensors or a mix."""
        if (answer := service.cached_plan(body, sent := await request.body())) is None:
            async with within(body.max_seconds):
                answer = await while_connected(request.receive, service.plan(body, sent))
        return json_response(answer)

    @router.post("/run", response_model=answers.Run, responses=refusals | failures(507) | _AS_LINES)
    async def run(body: RunRequest, request: Request) -> Response:
        """Run an einsum or a plan on stored tensors, and wait for it. Hanging up stops the run."""

        async def work(progress: Progress) -> str:
            with service.accept(body) as accepted:
                return json.dumps(await accepted(progress), allow_nan=False)

        return await _answer(request, body.max_seconds, work)

    @router.post("/compare", response_model=answers.Comparison, responses=refusals | _AS_LINES)
    async def compare(body: CompareRequest, request: Request) -> Response:
        """Each scheduler's plan. If every tensor is stored, the plans are also run, timed and checked."""
        return await _answer(request, body.max_seconds, partial(service.compare, body, await request.body()))

    @router.post("/jobs", status_code=202, response_model=answers.Job, responses=failures(*WITH_JSON, 404, 507))
    async def submit_job(body: RunRequest) -> Response:
        """Start a run in the background."""
        job = await jobs.submit(service.accept(body))
        return json_response(job, 202, {"Location": f"/v1/jobs/{job['id']}"})

    @router.get("/jobs", response_model=answers.JobListing, responses=failures(422))
    async def list_jobs(
        limit: Annotated[int, Query(ge=1)] = 100,
        after: Annotated[str | None, Query(description="The `next` of the page before.")] = None,
        state: Literal["queued", "running", "done", "failed", "cancelled"] | None = None,
    ) -> Response:
        """The jobs, latest first, without their results."""
        found = await jobs.briefs()
        if after is not None:  # if that job has been dropped, so have all older ones
            found = found[next((n + 1 for n, job in enumerate(found) if job["id"] == after), len(found)) :]
        return page_response("jobs", [job for job in found if state in (None, job["state"])], limit, "id")

    @router.get("/jobs/{id}", response_model=answers.Job, responses=failures(404, 422))
    async def get_job(id: str) -> Response:
        """A job's state and progress, and then its result or its error."""
        return json_response(await jobs.find(id))

    @router.delete("/jobs/{id}", response_model=answers.Job, responses=failures(404, 422))
    async def cancel_job(id: str) -> Response:
        """Stop a job at once. One that has ended is left as it is."""
        return json_response(await jobs.cancel(id))
