"""Refusals and failures, in the form of RFC 9457."""

from http import HTTPStatus
from typing import Any

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}


class Problem(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail
        self.headers = _HEADERS.get(status, {})

    @property
    def document(self) -> dict[str, Any]:
        title = HTTPStatus(self.status).phrase
        return {"type": "about:blank", "title": title, "status": self.status, "detail": self.detail}


def over_limit(status: int, what: str, flag: str, limit: float) -> Problem:
    return Problem(status, f"{what} exceeds the limit of {limit:,}, which the server's --{flag} sets")


def disk_failure(error: Exception) -> Problem:
    return Problem(507, f"the data folder cannot be written: {getattr(error, 'strerror', None) or error}")
