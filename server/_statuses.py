"""What the OpenAPI document says of refusals and failures."""

from typing import Any

_MEANINGS = {
    400: "The body cannot be decoded",
    401: "No valid token",
    403: "Another site's page, or an unknown host name",
    404: "No such tensor or job",
    408: "The body stalled",
    412: "The tensor is not the one that If-Match or If-None-Match asks for",
    413: "The body, or the file once unpacked, is over its limit",
    415: "The body is not marked as JSON",
    422: "A wrong request, plan or file, or work over the memory limit",
    500: "A worker died, or a stored tensor is damaged",
    503: "The queue is full, the server is stopping, or the cluster is away",
    504: "The work passed its time limit",
    507: "The disk, or the space for tensors, is full",
}
_CONTENT = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
GUARDED = 401, 403, 413, 500, 503
WITH_JSON = 400, 408, 415, 422
IN_A_WORKER = 404, 422, 504


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": _MEANINGS[status], "content": _CONTENT} for status in sorted(statuses)}
