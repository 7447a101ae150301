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


def page_response(field: str, items: list[dict[str, Any]], limit: int | None, key: str) -> Response:
    """If items are left over, `next` has the key of the last one given."""
    page = items[:limit]
    return json_response({field: page} | ({"next": page[-1][key]} if len(page) < len(items) else {}))


def problem_response(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    if problem.status == 304:
        return Response(None, 304, problem.headers)
    text = json.dumps(problem.document)
    return Response(text, problem.status, headers or problem.headers, "application/problem+json")
