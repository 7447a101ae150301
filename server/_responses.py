"""JSON answers. `json.dumps` escapes lone surrogates, which a request can hold and UTF-8 cannot."""

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from server._problem import Problem


def json_response(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A string is taken to be JSON already."""
    text = document if isinstance(document, str) else json.dumps(document, allow_nan=False)
    return Response(text, status, headers, "application/json")


def problem_response(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    text = json.dumps(problem.document)
    return Response(text, problem.status, headers or problem.headers, "application/problem+json")
