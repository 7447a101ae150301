"""Turns requests into workers' tasks, holding each request's tensors and its place in the queue meanwhile."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import psutil
from cachetools import LRUCache

from server._catalog import Catalog
from server._layout import Stored
from server._limits import Limits
from server._monitoring import PLAN_CACHE, STORED_BYTES
from server._pool import Pool
from server._problem import Problem, over_own_time
from server._schemas import CompareRequest, PlanRequest, RunRequest
from server._settings import Settings
from server._store import Store
from server._tasks import Operands
from server._transfers import Transfers, listener_for
from server._worker import Setup

Progress = Callable[[float], Awaitable[None]]
Run = Callable[[Progress], Coroutine[Any, Any, dict[str, Any]]]
_CACHED_BYTES = 4 << 20
_MEMORY_SHARE = 0.6
# Queries this small plan in milliseconds. They have a worker of their own, so they never wait behind a run.
_QUICK_OPERANDS = 8
_QUICK_CHARACTERS = 200
_QUICK_BODY_BYTES = 1 << 20
_QUICK_QUEUE = 1024
# Replacing that worker would keep every other query waiting for longer than this.
_QUICK_PATIENCE_SECONDS = 1
_TASKS = "server._tasks:Tasks"
_HITS, _MISSES = PLAN_CACHE.labels("hit"), PLAN_CACHE.labels("miss")


@asynccontextmanager
async def within(seconds: float | None) -> AsyncIterator[None]:
    """A request's own time limit, which counts its wait for a worker too."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise over_own_time(seconds or 0) from None


class Service:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self.store = Store(settings.data_dir, catalog, settings.max_stored_bytes)
        memory = settings.memory_limit_bytes or int(_MEMORY_SHARE * settings.machine_bytes / settings.workers)
        limits = Limits(settings.max_seconds, memory, settings.max_unpacked_bytes)
        # Runners yield the processor to the event loop, the planner and the work on files.
        runner = Setup(_TASKS, limits, settings.cluster, niceness=15)
        self._runners = Pool("runners", settings.workers, settings.max_queue, runner)
        self._planner = Pool("planner", 1, _QUICK_QUEUE, Setup(_TASKS, limits), patience=_QUICK_PATIENCE_SECONDS)
        self.transfers = Transfers(self.store, settings, limits)
        self._pools = self._runners, self._planner, self.transfers.pool
        self._plans: LRUCache[bytes, str] = LRUCache(_CACHED_BYTES, getsizeof=len)
        STORED_BYTES.set_function(lambda: self.store.bytes)

    async def open(self) -> None:
        await asyncio.gather(self.store.open(), *[pool.open() for pool in self._pools])

    async def close(self) -> None:
        await asyncio.gather(*[pool.close() for pool in self._pools])

    def require_ready(self) -> None:
        causes = [cause for pool in self._pools if (cause := pool.unreadiness)]
        if not os.access(self.store.root, os.W_OK) or not psutil.disk_usage(str(self.store.root)).free:
            causes.append("the data folder cannot be written")
        if causes:
            raise Problem(503, "; ".join(causes))

    def cached_plan(self, request: PlanRequest, body: bytes) -> str | None:
        answer = self._plans.get(self._key(request, body)) if request.cache else None
        (_MISSES if answer is None else _HITS).inc()
        return answer

    async def plan(self, request: PlanRequest, body: bytes) -> str:
        key = self._key(request, body)
        with self._operands(request) as operands, (pool := self._pool_for(request, body)).place():
            answer = await pool.run("plan", request.einsum, operands, request.options())
        if request.cache and len(answer) < _CACHED_BYTES:
            self._plans[key] = answer
        return answer

    def _key(self, request: PlanRequest, body: bytes) -> bytes:
        """A folder is never reused, so the key changes when a tensor is replaced."""
        folders = [self.store.find(item).folder.name for item in request.items if isinstance(item, str)]
        return hashlib.sha256(repr(folders).encode() + body).digest()

    async def compare(self, request: CompareRequest, body: bytes, progress: Progress) -> str:
        timed = all(isinstance(item, str) for item in request.items)
        pool = self._runners if timed else self._pool_for(request, body)
        with self._operands(request) as operands, pool.place():
            arguments = request.einsum, operands, request.options(), request.max_seconds
            return await pool.run("compare", *arguments, listener=listener_for(progress=progress))

    @contextmanager
    def accept(self, request: RunRequest) -> Iterator[Run]:
        """Refuse the run now, or hold all that it needs. The run is given a callback for its progress."""
        with self._operands(request) as operands, self._runners.place(), self.store.draft(request.names) as draft:
            if draft.names:
                draft.reserve(1)

            async def run(progress: Progress) -> dict[str, Any]:
                query = request.plan if request.einsum is None else request.einsum
                arguments, listener = (query, operands, request.options(), draft.folders), listener_for(draft, progress)
                answer, summaries = await self._runners.run(
                    "run", *arguments, listener=listener, seconds=request.max_seconds
                )
                if draft.names:
                    await self.store.commit(draft, summaries)
                results = answer["result"] if isinstance(answer["result"], list) else [answer["result"]]
                for result, name in zip(results, draft.names, strict=False):
                    result["name"] = name
                return answer

            yield run

    @contextmanager
    def _operands(self, request: CompareRequest | RunRequest) -> Iterator[Operands]:
        items = [self.store.find(item) if isinstance(item, str) else dict(item) for item in request.items]
        names: list[str] | None = list(request.tensors) if isinstance(request.tensors, dict) else None
        with self.store.using([item for item in items if isinstance(item, Stored)]):
            yield Operands(items, names, self._settings.max_operands if isinstance(request.tensors, str) else None)

    def _pool_for(self, request: CompareRequest, body: bytes) -> Pool:
        operands = request.einsum.count(",") + 1 if isinstance(request.tensors, str) else len(request.tensors)
        quick = operands <= _QUICK_OPERANDS and len(request.einsum) <= _QUICK_CHARACTERS
        return self._planner if quick and len(body) <= _QUICK_BODY_BYTES else self._runners
