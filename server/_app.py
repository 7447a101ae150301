"""The application and its routes."""

import json
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

import optimizer


class PlanRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    einsum: str
    tensors: list[dict[str, Any]]
    scheduler: str = "cost"
    estimator: str = "auto"
    semiring: str = "plus_times"
    output: str = "auto"
    dtype: str | None = None
    threads: int | None = None


def _problem(detail: str) -> Response:
    body = {"title": "Unprocessable Content", "status": 422, "detail": detail}
    return JSONResponse(body, 422, media_type="application/problem+json")


def create_app() -> FastAPI:
    app = FastAPI(title="einplan", docs_url=None, redoc_url=None)

    @app.exception_handler(optimizer.EinplanError)
    def refused(_: Request, error: optimizer.EinplanError) -> Response:
        return _problem(str(error))

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        return _problem("; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()))

    @app.get("/healthz")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/v1/plan")
    def plan(request: PlanRequest) -> Response:
        stats = [optimizer.TensorStats.from_json(json.dumps(tensor)) for tensor in request.tensors]
        chosen = optimizer.plan(request.einsum, *stats, **request.model_dump(exclude={"einsum", "tensors"}))
        return Response(chosen.to_json(), media_type="application/json")

    return app
