"""The routes that store tensors and give them back."""

import json
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response

from server import _answers as answers
from server._arrays import STATISTICS, reading
from server._backup import write_backup
from server._layout import Stored
from server._problem import Problem
from server._responses import json_response, page_response
from server._schemas import FORMAT_HELP, NAME_PATTERN, Statistics, UploadOptions
from server._service import Service
from server._statuses import IN_A_WORKER, failures
from server._streaming import Streamed, Write, while_connected

Name = Annotated[str, Path(pattern=NAME_PATTERN, examples=["A"])]
Responses = dict[int | str, dict[str, Any]]
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_MATRIX = "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n1 2 2\n2 1 3\n"
_FILE = {"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES | {"example": _MATRIX}}}}
_UNCHANGED: Responses = {304: {"description": "It is still the tensor that If-None-Match names"}, **failures(412)}


class Conditions:
    """A request's If-Match and If-None-Match, as in RFC 9110."""

    def __init__(self, if_match: str | None, if_none_match: str | None) -> None:
        self._wanted, self._unwanted = if_match, if_none_match and if_none_match.replace("W/", "")

    def check(self, stored: Stored | None, unwanted_status: int = 412) -> None:
        def is_among(tags: str) -> bool:
            return stored is not None and not {"*", stored.etag}.isdisjoint(map(str.strip, tags.split(",")))

        now = f"has the ETag {stored.etag}" if stored else "does not exist"
        if self._wanted is not None and not is_among(self._wanted):
            raise Problem(412, f"the tensor {now}, which If-Match does not allow")
        if stored and self._unwanted is not None and is_among(self._unwanted):
            refusal = Problem(unwanted_status, f"the tensor {now}, which If-None-Match does not allow")
            refusal.headers = {"ETag": stored.etag}
            raise refusal


async def _conditions(
    if_match: Annotated[str | None, Header(description="ETags, one of which the tensor must have.")] = None,
    if_none_match: Annotated[str | None, Header(description="ETags that it must not have; * for any.")] = None,
) -> Conditions:
    return Conditions(if_match, if_none_match)


Given = Annotated[Conditions, Depends(_conditions)]


def add_tensor_routes(router: APIRouter, service: Service) -> None:
    store, transfers = service.store, service.transfers
    in_a_worker = failures(*IN_A_WORKER) | _UNCHANGED

    def current(name: str, conditions: Conditions) -> Stored:
        conditions.check(stored := store.find(name), 304)
        return stored

    @router.get("/tensors", response_model=answers.Listing, responses=failures(422))
    async def list_tensors(
        limit: Annotated[int | None, Query(ge=1, description="All of them, if not given.")] = None,
        after: Annotated[str, Query(description="The `next` of the page before.")] = "",
    ) -> Response:
        """The stored tensors, by name."""
        found = [
            {"name": name, **x.summary, "etag": x.etag} for name, x in sorted(store.tensors.items()) if name > after
        ]
        return page_response("tensors", found, limit, "name")

    stores: Responses = {201: {"model": Statistics}, **failures(400, 408, 412, 422, 504, 507)}

    @router.put("/tensors/{name}", response_model=Statistics, responses=stores, openapi_extra=_FILE)
    async def upload_tensor(
        name: Name, options: Annotated[UploadOptions, Query()], conditions: Given, request: Request
    ) -> Response:
        """Store the file in the body, in place of any tensor of that name, and return its statistics."""
        declared, watched = int(request.headers.get("content-length", 0)), partial(while_connected, request.receive)
        done = await transfers.upload(name, request.stream(), declared, options.options(), conditions.check, watched)
        headers = {"ETag": done.stored.etag} | (
            {"Einplan-Warnings": json.dumps(done.warnings)} if done.warnings else {}
        )
        return json_response(done.statistics, 200 if done.replaced else 201, headers)

    @router.get("/tensors/{name}", response_model=Statistics, responses=failures(404, 422) | _UNCHANGED)
    async def get_statistics(name: Name, conditions: Given) -> Response:
        """A stored tensor's statistics."""
        with reading(stored := current(name, conditions)):
            return json_response((stored.folder / STATISTICS).read_text(), headers={"ETag": stored.etag})

    @router.delete("/tensors/{name}", status_code=204, responses=failures(404, 412, 422, 507))
    async def delete_tensor(name: Name, conditions: Given) -> None:
        """Runs that were accepted earlier still see the tensor."""
        await store.delete(name, conditions.check)

    file: Responses = {200: {"content": {"application/octet-stream": _BYTES}}}

    @router.get("/tensors/{name}/data", response_class=Response, responses=in_a_worker | file)
    async def download_tensor(
        name: Name,
        conditions: Given,
        format: Annotated[str | None, Query(pattern=r"^[a-z][a-z0-9]{1,7}(\.gz)?$", description=FORMAT_HELP)] = None,
        labels: Annotated[
            bool, Query(description="Write the names themselves, in csv, tsv, edges or parquet.")
        ] = False,
    ) -> Response:
        """A stored tensor as a file: npz, or csv with `labels`, unless `format` says. Add `.gz` to compress it."""
        chosen = format or ("csv" if labels else "npz")

        async def produce(write: Write) -> None:
            answer.headers["ETag"] = (stored := current(name, conditions)).etag
            await transfers.download(stored, chosen, labels, write)

        attachment = {"Content-Disposition": f'attachment; filename="{name}.{chosen}"'}
        answer = Streamed(produce, "application/octet-stream", attachment)
        return answer

    async def looked_at(task: str, name: str, conditions: Conditions, request: Request, *arguments: Any) -> Response:
        with store.using([stored := current(name, conditions)]):
            found = await while_connected(request.receive, transfers.read(task, stored, *arguments))
        return json_response(found, headers={"ETag": stored.etag})

    @router.get("/tensors/{name}/labels", response_model=answers.Labels, responses=in_a_worker)
    async def get_labels(name: Name, conditions: Given, request: Request) -> Response:
        """For each axis, its names by position, or null."""
        return await looked_at("labels", name, conditions, request)

    @router.get("/tensors/{name}/preview", response_model=answers.Preview, responses=in_a_worker)
    async def preview_tensor(
        name: Name,
        conditions: Given,
        request: Request,
        rows: Annotated[int, Query(ge=0, le=1000)] = 20,
        order: Literal["first", "largest"] = "first",
    ) -> Response:
        """Some entries with their names, and a matrix's pattern."""
        return await looked_at("preview", name, conditions, request, rows, order == "largest")

    @router.get("/backup", response_class=Response, responses={200: {"content": {"application/x-tar": _BYTES}}})
    async def backup() -> Response:
        """The data folder as it is at this moment. Unpack it into an empty folder to restore it."""
        attachment = {"Content-Disposition": 'attachment; filename="einplan-data.tar"'}
        return Streamed(partial(write_backup, store), "application/x-tar", attachment)
