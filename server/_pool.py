"""Warm worker processes. Stopping a task means killing its worker, which works wherever a kernel has got to."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from server._monitoring import PENDING, RESTARTS, log
from server._problem import REQUEST_ID, Problem
from server._process import Worker
from server._worker import Setup

# Hears what a task says before its answer: a kind and a value. What it returns for a "question" is sent back.
Listener = Callable[[str, Any], Awaitable[Any]]
_RETRY_SECONDS = 2
# A pool that may grow does so once all its workers have been busy for this long, and shrinks after this long.
_BUSY_SECONDS = 0.2
_SPARE_SECONDS = 60


async def _deaf(kind: str, value: Any) -> None:
    pass


class Pool:
    def __init__(
        self, name: str, size: int, max_queue: int, setup: Setup, most: int | None = None, patience: float = 0
    ) -> None:
        """It keeps `size` workers, and grows to `most` so that one stays free.

        A task that is cancelled has `patience` seconds to end unheard, which suits brief ones that change nothing.
        """
        self._name = name
        self._size, self._most = size, most or size
        self._max_queue = max_queue
        self._setup = setup
        self._patience = patience
        self._pending = 0
        self._idle: asyncio.LifoQueue[Worker] = asyncio.LifoQueue()
        self._live: set[Worker] = set()
        self._keepers: set[asyncio.Task[None]] = set()
        PENDING.labels(name).set_function(lambda: self._pending)

    async def open(self) -> None:
        workers = await asyncio.gather(*[Worker.start(self._setup) for _ in range(self._size)])
        self._live.update(workers)
        self._keepers = {asyncio.create_task(self._keep(worker)) for worker in workers}

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    @property
    def unreadiness(self) -> str | None:
        if self._pending >= self._most + self._max_queue:
            return f"the queue of the pool {self._name!r} is full"
        return None if self._live else f"the pool {self._name!r} has no worker yet"

    @contextmanager
    def place(self) -> Iterator[None]:
        """A place in the queue, to be held from before a request's body is read until its task ends."""
        if self._pending >= self._most + self._max_queue:
            raise Problem(503, f"every worker is busy and {self._max_queue} requests are waiting; try again shortly")
        self._pending += 1
        try:
            yield
        finally:
            self._pending -= 1

    async def run(self, task: str, *arguments: Any, listener: Listener = _deaf, seconds: float | None = None) -> Any:
        """Call a method of the workers' tasks. The listener hears a progress of 0 when a worker takes it up."""
        answer: Any = None

        async def is_done_by(worker: Worker) -> bool:
            nonlocal answer
            if taken := await worker.take(task, arguments):
                answer = await worker.finish(lambda kind, value: listener(kind, value), seconds)
                self._idle.put_nowait(worker)
            return taken

        growing = asyncio.get_running_loop().call_later(_BUSY_SECONDS, self._grow)
        try:
            # A worker that died while idle is no fault of the request's, which goes to the next.
            while not await self._patiently(is_done_by(await self._idle.get())):
                pass
        finally:
            growing.cancel()
            listener = _deaf  # the task may outlast the request
        if not isinstance(answer, Problem):
            return answer
        if answer.trace:
            log.error("request %s failed in a worker\n%s", REQUEST_ID.get(), answer.trace)
        raise answer

    async def _patiently(self, work: Coroutine[Any, Any, bool]) -> bool:
        if not self._patience:
            return await work
        task = asyncio.create_task(work)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(self._patience, task.cancel)
            raise

    def _grow(self) -> None:
        if self._idle.empty() and len(self._live) == len(self._keepers) < self._most:
            self._keepers.add(keeper := asyncio.create_task(self._keep_spare()))
            keeper.add_done_callback(self._keepers.discard)

    async def _keep(self, worker: Worker) -> None:
        while True:
            status = await self._serve(worker, None)
            log.warning("worker %d ended with status %d; starting another", worker.pid, status)
            RESTARTS.labels(self._name).inc()
            worker = await self._started()

    async def _keep_spare(self) -> None:
        await self._serve(await self._started(), _SPARE_SECONDS)

    async def _serve(self, worker: Worker, idle_seconds: float | None) -> int:
        self._live.add(worker)
        self._idle.put_nowait(worker)
        if self._pending >= len(self._live):
            asyncio.get_running_loop().call_later(_BUSY_SECONDS, self._grow)
        try:
            return await worker.ended(idle_seconds)
        finally:
            self._live.discard(worker)
            await worker.end()

    async def _started(self) -> Worker:
        while True:
            try:
                return await Worker.start(self._setup)
            except (OSError, asyncio.IncompleteReadError):
                log.exception("a worker failed to start")
                await asyncio.sleep(_RETRY_SECONDS)
