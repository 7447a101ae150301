"""The shapes of the answers, for the OpenAPI document. The tests check real answers against it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str
    request_id: str | None = Field(None, description="Also in the header X-Request-Id, and in the log.")


class Plan(BaseModel):
    """What `Plan.from_json` and /v1/run read."""

    model_config = ConfigDict(extra="allow")

    version: int
    einsum: str
    flops: float
    seconds: float
    peak_bytes: float


class Summary(BaseModel):
    shape: list[int]
    dtype: str
    nnz: int = Field(description="The number of values stored.")


class Result(Summary):
    value: Any = Field(None, description="Every cell, as nested lists, if there are at most 10,000.")
    entries: dict[str, list[Any]] | None = Field(None, description="Else up to 10,000 sparse `coords` and `values`.")
    labels: list[list[str] | None] | None = Field(
        None, description="For each axis, its names or null. Over 10,000 come only with `value` or `entries`."
    )
    name: str | None = None


class Run(BaseModel):
    result: Result | list[Result]
    profile: dict[str, Any]
    warnings: list[str] | None = None


class Contender(BaseModel):
    plan: Plan | None
    steps: list[dict[str, Any]] | None
    explanation: str | None = Field(description="The plan as text, with its generated loops.")
    predicted_seconds: float | None
    seconds: float | None = Field(description="A repeated call.")
    first_seconds: float | None = Field(description="A call that also plans, converts and compiles.")
    peak_bytes: int | None
    profile: dict[str, Any] | None
    error: str | None = Field(description="Why there is no plan, or no run.")


class Comparison(BaseModel):
    schedulers: dict[str, Contender]
    agree: bool | None
    verdict: str
    result: Result | list[Result] | None


class StoredTensor(Summary):
    name: str
    bytes: int
    named: list[bool] = Field(description="Whether each axis has names.")
    stored_at: str
    etag: str


class _Page(BaseModel):
    next: str | None = Field(None, description="If there are more, the `after` that gets them.")


class Listing(_Page):
    tensors: list[StoredTensor]


class Labels(BaseModel):
    labels: list[list[str] | None]


class Entry(BaseModel):
    at: list[str | int] = Field(description="On each axis, its name or its position.")
    value: Any


class Preview(BaseModel):
    rows: list[Entry]
    pattern: list[list[int]] | None = Field(description="Of a matrix: the nonzeros in each block of a grid.")


class Job(BaseModel):
    id: str
    state: Literal["queued", "running", "done", "failed", "cancelled"]
    progress: float = Field(ge=0, le=1)
    submitted_at: str | None
    started_at: str | None
    ended_at: str | None
    result: Result | list[Result] | None = None
    profile: dict[str, Any] | None = None
    error: Problem | None = None


class JobListing(_Page):
    jobs: list[Job]
