"""Refusals and failures, in the form of RFC 9457."""

from contextvars import ContextVar
from http import HTTPStatus
from typing import Any

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}
# A job inherits that of the request which started it.
REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)


class Problem(Exception):
    def __init__(self, status: int, detail: str, trace: str = "") -> None:
        """`trace` is for the log alone."""
        super().__init__(status, detail, trace)
        self.status = status
        self.detail = detail
        self.trace = trace
        self.headers = _HEADERS.get(status, {})

    @property
    def document(self) -> dict[str, Any]:
        told = {"title": HTTPStatus(self.status).phrase, "status": self.status, "detail": self.detail}
        return {"type": "about:blank", **told, "request_id": REQUEST_ID.get()}


def over_limit(status: int, what: str, flag: str, limit: float) -> Problem:
    return Problem(status, f"{what} exceeds the limit of {limit:,}, which the server's --{flag} sets")


def over_own_time(seconds: float) -> Problem:
    return Problem(504, f"the request did not end within its max_seconds, {seconds:g}")


def disk_failure(error: Exception) -> Problem:
    return Problem(507, f"the data folder cannot be written: {getattr(error, 'strerror', None) or error}")


def stopped() -> Problem:
    return Problem(503, "the server stopped before the work ended")
