"""Turns requests into workers' tasks, holding each request's tensors and its place in the queue meanwhile."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import psutil
from cachetools import LRUCache

from server._arrays import STATISTICS
from server._catalog import Catalog
from server._limits import Limits
from server._monitoring import PLAN_CACHE, STORED_BYTES
from server._pool import Pool
from server._problem import over_limit
from server._schemas import CompareRequest, PlanRequest, RunRequest, Statistics
from server._settings import Settings
from server._store import Store, Stored
from server._tasks import Operand
from server._worker import Setup

Run = Callable[[Callable[[float], None]], Coroutine[Any, Any, dict[str, Any]]]
_CACHED_BYTES = 4 << 20
_MEMORY_SHARE = 0.6
# Queries this small plan in milliseconds. They have a worker of their own, so they never wait behind a run.
_QUICK_OPERANDS = 8
_QUICK_CHARACTERS = 200
_QUICK_QUEUE = 1024


class Service:
    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self.store = Store(settings.data_dir, catalog, settings.max_stored_bytes)
        memory = settings.memory_limit_bytes or int(_MEMORY_SHARE * psutil.virtual_memory().total / settings.workers)
        limits = Limits(settings.max_seconds, memory, settings.max_unpacked_bytes)
        # Runners yield the processor to the event loop and the planner.
        runner = Setup(limits, settings.cluster, niceness=5)
        self._runners = Pool("runners", settings.workers, settings.max_queue, runner)
        self._planner = Pool("planner", 1, _QUICK_QUEUE, Setup(limits))
        self._plans: LRUCache[bytes, str] = LRUCache(_CACHED_BYTES, getsizeof=len)
        STORED_BYTES.set_function(lambda: self.store.bytes)

    async def open(self) -> None:
        await asyncio.gather(self.store.open(), self._runners.open(), self._planner.open())

    async def close(self) -> None:
        await asyncio.gather(self._runners.close(), self._planner.close())

    async def plan(self, request: PlanRequest) -> str:
        with self._operands(request.tensors) as operands:
            arguments = request.einsum, operands, request.options()
            # A folder is never reused, so the key changes when a tensor is replaced.
            key = hashlib.sha256(repr(arguments).encode()).digest()
            answer = self._plans.get(key) if request.cache else None
            PLAN_CACHE.labels("miss" if answer is None else "hit").inc()
            if answer is None:
                with (pool := self._pool_for(request)).place():
                    answer = await pool.run("plan", *arguments)
                if request.cache and len(answer) < _CACHED_BYTES:
                    self._plans[key] = answer
            return answer

    async def compare(self, request: CompareRequest) -> str:
        timed = all(isinstance(item, str) for item in request.tensors)
        pool = self._runners if timed else self._pool_for(request)
        with self._operands(request.tensors) as operands, pool.place():
            return await pool.run("compare", request.einsum, operands, request.options())

    @contextmanager
    def accept(self, request: RunRequest) -> Iterator[Run]:
        """Refuse the run now, or hold all that it needs. The run is given a callback for its progress."""
        with self._operands(request.tensors) as operands, self._runners.place(), ExitStack() as stack:
            if names := request.names:
                self.store.require_room(1, names)
            drafts = [stack.enter_context(self.store.draft()) for _ in names]

            async def run(progress: Callable[[float], None]) -> dict[str, Any]:
                query = request.plan if request.einsum is None else request.einsum
                arguments = query, operands, request.options(), drafts, self.store.room(names)
                answer, summaries = await self._runners.run("run", *arguments, progress=progress)
                if names:
                    await self.store.commit(dict(zip(names, map(Stored, drafts, summaries), strict=True)))
                results = answer["result"] if isinstance(answer["result"], list) else [answer["result"]]
                for result, name in zip(results, names, strict=False):
                    result["name"] = name
                return answer

            yield run

    async def upload(
        self, name: str, chunks: AsyncIterator[bytes], declared: int, options: dict[str, Any]
    ) -> tuple[str, list[str]]:
        """Returns the statistics and the loader's warnings. The file counts as stored while it arrives."""
        store, size = self.store, 0
        store.require_room(store.arriving_bytes + declared, [name])
        with self._runners.place(), store.draft() as draft:
            try:
                with (draft / "upload").open("wb") as file:
                    async for chunk in chunks:
                        size += len(chunk)
                        store.arriving_bytes += len(chunk)
                        store.require_room(store.arriving_bytes, [name])
                        await asyncio.to_thread(file.write, chunk)
                summary, warnings = await self._runners.run(
                    "parse", draft / "upload", options, draft, store.room([name])
                )
            finally:
                store.arriving_bytes -= size
            await store.commit({name: Stored(draft, summary)})
            return (draft / STATISTICS).read_text(), warnings

    async def export(self, name: str, format: str) -> BinaryIO:
        """The file is already unlinked, so closing it is all the cleaning up."""
        folder = self.store.find(name).folder
        with self.store.using(folder), self._runners.place(), self.store.draft() as draft:
            await self._runners.run("export", folder, format, draft / "download")
            return (draft / "download").open("rb")

    @contextmanager
    def _operands(self, items: Sequence[str | Statistics]) -> Iterator[list[Operand]]:
        if len(items) > self._settings.max_operands:
            raise over_limit(422, "the number of tensors", "max-operands", self._settings.max_operands)
        operands: list[Operand] = [
            self.store.find(item).folder if isinstance(item, str) else dict(item) for item in items
        ]
        with self.store.using(*[operand for operand in operands if isinstance(operand, Path)]):
            yield operands

    def _pool_for(self, request: CompareRequest) -> Pool:
        quick = len(request.tensors) <= _QUICK_OPERANDS and len(request.einsum) <= _QUICK_CHARACTERS
        return self._planner if quick else self._runners
