"""Warm worker processes. Stopping a task means killing its worker, which works wherever a kernel has got to."""

import asyncio
import os
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from server._limits import private_bytes
from server._monitoring import PENDING, RESTARTS, log
from server._problem import Problem, over_limit
from server._worker import HEADER, Setup, frame

_WATCH_SECONDS = 0.05
_RETRY_SECONDS = 2


class Pool:
    def __init__(self, name: str, size: int, max_queue: int, setup: Setup) -> None:
        self._name = name
        self._size = size
        self._max_queue = max_queue
        self._setup = setup
        self._pending = 0
        self._idle: asyncio.Queue[Process] = asyncio.Queue()
        self._keepers: list[asyncio.Task[None]] = []
        PENDING.labels(name).set_function(lambda: self._pending)

    async def open(self) -> None:
        workers = await asyncio.gather(*[self._start() for _ in range(self._size)])
        self._keepers = [asyncio.create_task(self._keep(worker)) for worker in workers]

    async def close(self) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    @contextmanager
    def place(self) -> Iterator[None]:
        """A place in the queue, to be held from before a request's body is read until its task ends."""
        if self._pending >= self._size + self._max_queue:
            raise Problem(503, f"every worker is busy and {self._max_queue} requests are waiting; try again shortly")
        self._pending += 1
        try:
            yield
        finally:
            self._pending -= 1

    async def run(self, task: str, *arguments: Any, progress: Callable[[float], None] = lambda _: None) -> Any:
        """Call a method of `_tasks.Tasks` in a worker. `progress` is given 0 when a worker takes it up."""
        worker = await self._hand_over(frame((task, arguments)))
        watch = asyncio.create_task(self._watch(worker))
        try:
            progress(0.0)
            while (reply := await _receive(worker))[0] == "progress":
                progress(reply[1])
        except asyncio.IncompleteReadError:
            if watch.done() and (overrun := watch.result()):
                raise overrun from None
            raise Problem(500, f"the worker died with status {await worker.wait()}, and is being replaced") from None
        except BaseException:
            _kill(worker)
            raise
        finally:
            killed = watch.done()
            watch.cancel()
        if not killed:
            self._idle.put_nowait(worker)
        if isinstance(reply[1], Problem):
            raise reply[1]
        return reply[1]

    async def _hand_over(self, message: bytes) -> Process:
        """A worker that died while idle is no fault of the request's, which goes to the next."""
        while True:
            worker = await self._idle.get()
            if worker.returncode is not None:
                continue
            assert worker.stdin
            try:
                worker.stdin.write(message)
                await _receive(worker)
            except asyncio.IncompleteReadError:
                continue
            except BaseException:
                _kill(worker)
                raise
            return worker

    async def _watch(self, worker: Process) -> Problem | None:
        """Kill the worker once it passes a limit, and say which."""
        limits = self._setup.limits
        try:
            async with asyncio.timeout(limits.seconds):
                await asyncio.sleep(_WATCH_SECONDS)
                while private_bytes(worker.pid) <= limits.kill_bytes:
                    await asyncio.sleep(_WATCH_SECONDS)
            problem = over_limit(422, "the memory that the work needs", "memory-limit-bytes", limits.memory_bytes)
        except TimeoutError:
            problem = over_limit(504, "the work's time in seconds", "max-seconds", limits.seconds)
        except psutil.Error:
            return None
        _kill(worker)
        return problem

    async def _start(self) -> Process:
        # The worker finds modules where this process does. Its own session keeps a terminal's Ctrl-C from it.
        worker = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", "import server._worker as worker; worker.main()"),
            stdin=PIPE,
            stdout=PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
        assert worker.stdin
        try:
            worker.stdin.write(frame(self._setup))
            await _receive(worker)
        except BaseException:
            _kill(worker)
            await worker.wait()
            raise
        return worker

    async def _keep(self, worker: Process) -> None:
        try:
            while True:
                self._idle.put_nowait(worker)
                log.warning("worker %d ended with status %d; starting another", worker.pid, await worker.wait())
                RESTARTS.labels(self._name).inc()
                while worker.returncode is not None:
                    try:
                        worker = await self._start()
                    except (OSError, asyncio.IncompleteReadError):
                        log.exception("a worker failed to start")
                        await asyncio.sleep(_RETRY_SECONDS)
        finally:
            _kill(worker)
            await worker.wait()


async def _receive(worker: Process) -> Any:
    assert worker.stdout
    (size,) = HEADER.unpack(await worker.stdout.readexactly(HEADER.size))
    return pickle.loads(await worker.stdout.readexactly(size))


def _kill(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
