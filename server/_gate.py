"""What is refused before a body is read: strangers, other sites' pages, and bodies that are too large."""

import asyncio
import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from server._problem import Problem, over_limit
from server._responses import problem_response
from server._settings import Settings

_PUBLIC = re.compile(r"/|/healthz|/readyz|/openapi\.json|/page/[\w.]+")
_STALL_SECONDS = 60


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._hosts = {name.lower() for name in ("localhost", settings.host, *(settings.allow_host or ()))}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        upload = scope["method"] == "PUT"
        limit = self._settings.max_upload_bytes if upload else self._settings.max_body_bytes
        too_large = over_limit(413, "the body's size", "max-upload-bytes" if upload else "max-body-bytes", limit)
        problem = None if _PUBLIC.fullmatch(scope["path"]) else self._unwelcome(headers)
        if problem is None and int(headers.get("content-length", 0)) > limit:
            problem = too_large
        if problem is not None:
            return await problem_response(problem)(scope, receive, send)
        received, more = 0, True

        # FastAPI turns any other exception that it meets while reading a body into a bare 400.
        async def counted() -> Message:
            nonlocal received, more
            try:
                async with asyncio.timeout(_STALL_SECONDS if more else None):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"the body stalled for {_STALL_SECONDS} s") from None
            received, more = received + len(message.get("body", b"")), message.get("more_body", False)
            if received > limit:
                raise HTTPException(413, too_large.detail)
            return message

        await self._app(scope, counted, send)

    def _unwelcome(self, headers: Headers) -> Problem | None:
        host = headers.get("host", "").lower()
        # Browsers set both headers themselves. The first also holds behind a proxy that rewrites Host.
        if site := headers.get("sec-fetch-site"):
            foreign = site not in ("same-origin", "none")
        else:
            foreign = headers.get("origin", f"//{host}").lower().partition("//")[2] != host
        if foreign:
            return Problem(403, "requests from another site's page are refused")
        if self._settings.token:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if (
                hmac.compare_digest(token.encode("latin-1"), self._settings.token.encode())
                and scheme.lower() == "bearer"
            ):
                return None
            return Problem(401, "send the server's token in the header 'Authorization: Bearer TOKEN'")
        # Another site can point its own name at this address, and so become the same origin.
        name = re.sub(r":\d*$", "", host).strip("[]")
        if name not in self._hosts and not _is_address(name):
            return Problem(403, f"the host name {name!r} is not this server's; name it with --allow-host")
        return None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
