"""Whatever is raised while a request is served, as a problem document."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path

from server._problem import Problem, disk_failure
from server._responses import problem_response

_FORMS = ("list", "object", "one")  # of `tensors`, which pydantic puts in a fault's path


def explain_failures(app: FastAPI) -> None:
    for kind in (Problem, HTTPException, RequestValidationError, RecursionError, ClientDisconnect, OSError, Exception):
        app.add_exception_handler(kind, _explain)


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case Problem():
            problem = error
        case HTTPException(status_code=405):
            allowed = _methods(request) or "GET, HEAD"
            return problem_response(Problem(405, f"this path takes {allowed}"), {"Allow": allowed})
        case HTTPException():
            return problem_response(Problem(error.status_code, error.detail), error.headers)
        case RequestValidationError() if isinstance(error.body, bytes):
            problem = Problem(415, "send the body with the header 'Content-Type: application/json'")
        case RequestValidationError():
            problem = Problem(422, "; ".join(map(_fault, error.errors()[:5])))
        case RecursionError():
            problem = Problem(422, "the body is nested too deeply")
        case ClientDisconnect():
            problem = Problem(400, "the client hung up")
        case OSError():
            problem = disk_failure(error)
        case _:
            problem = Problem(500, "the request failed unexpectedly; the server's log has more")
    return problem_response(problem)


def _methods(request: Request) -> str:
    """Starlette names only those of the first route that has the path."""
    paths, asked = request.app.openapi()["paths"], request.scope["path"]
    return ", ".join(sorted(m.upper() for path in paths if compile_path(path)[0].match(asked) for m in paths[path]))


def _fault(error: Mapping[str, Any]) -> str:
    place = list(error["loc"][1:] or error["loc"])
    if place[0] == "tensors" and place[1:2] and place[1] in _FORMS:
        del place[1]
    return f"{'.'.join([str(part)[:64] for part in place])}: {error['msg']}"
