"""Answers that are sent as they are made, and stopping work that nobody waits for."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from time import monotonic
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from server._monitoring import log
from server._problem import REQUEST_ID, Problem, stopped

T = TypeVar("T")
Write = Callable[[bytes], Awaitable[None]]
LINES = "application/x-ndjson"
_STALL_SECONDS = 60
_REPORT_SECONDS = 0.1


async def while_connected(receive: Receive, work: Coroutine[Any, Any, T]) -> T:
    """The work is stopped if the client hangs up. The body must have been read."""

    async def cancel_on_leaving() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        task.cancel()

    task, watch = asyncio.create_task(work), asyncio.create_task(cancel_on_leaving())
    try:
        return await task
    except asyncio.CancelledError:
        if watch.done():
            raise ClientDisconnect from None
        raise
    finally:
        watch.cancel()


class Streamed(Response):
    """The first `held_bytes` are held back, so a short answer has a length, and an early failure its own status.

    After that a failure can only cut the answer short, which the client sees.
    """

    def __init__(
        self,
        produce: Callable[[Write], Coroutine[Any, Any, Any]],
        media_type: str,
        headers: Mapping[str, str] | None = None,
        held_bytes: int = 4 << 20,
    ) -> None:
        self.status_code, self.media_type, self.background = 200, media_type, None
        self.init_headers(headers)
        self._produce, self._held_bytes = produce, held_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held, started = bytearray(), False

        async def write(chunk: bytes, more: bool = True) -> None:
            nonlocal started
            held.extend(chunk)
            if more and not started and len(held) <= self._held_bytes:
                return
            if not started:
                length = [] if more else [(b"content-length", str(len(held)).encode())]
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers + length})
                started = True
            try:
                async with asyncio.timeout(_STALL_SECONDS):
                    await send({"type": "http.response.body", "body": bytes(held), "more_body": more})
            except TimeoutError:
                raise Problem(408, f"the client read nothing for {_STALL_SECONDS} s") from None
            held.clear()

        try:
            await while_connected(receive, self._produce(write))
            await write(b"", more=False)
        except (Problem, ClientDisconnect) as error:
            if not started:
                raise
            if isinstance(error, Problem):
                log.warning("request %s was cut short: %s", REQUEST_ID.get(), error.detail)


def with_progress(work: Callable[[Callable[[float], Awaitable[None]]], Awaitable[str]]) -> Streamed:
    """Lines of JSON: some that have `progress`, and then one that has the `answer` or the `error`."""

    async def produce(write: Write) -> None:
        reported = None

        async def report(done: float) -> None:
            nonlocal reported
            if reported is None or monotonic() - reported > _REPORT_SECONDS:
                reported = monotonic()
                await write(b'{"progress": %.3f}\n' % done)

        try:
            await write(f'{{"answer": {await work(report)}}}\n'.encode())
        except (Problem, asyncio.CancelledError) as error:
            if reported is None:
                raise
            problem = error if isinstance(error, Problem) else stopped()
            await write(json.dumps({"error": problem.document}).encode() + b"\n")

    return Streamed(produce, LINES, held_bytes=0)
