"""The server's end of one worker process, which it holds to its limits."""

import asyncio
import os
import pickle
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import psutil

from server._channel import HEADER, frame
from server._limits import private_bytes
from server._problem import Problem, over_limit, over_own_time
from server._worker import Setup

_WATCH_SECONDS = 0.05


class Worker:
    def __init__(self, process: Process, setup: Setup) -> None:
        self.pid = process.pid
        self._process = process
        self._limits = setup.limits
        self._killed = False
        self._draining: asyncio.Task[Any] | None = None
        self._idle_since: float | None = monotonic()
        self._spent = 0.0  # by the task at hand, apart from its waiting for a listener
        self._working_since: float | None = None

    @classmethod
    async def start(cls, setup: Setup) -> "Worker":
        # It finds modules where this process does. A group of its own keeps a terminal's Ctrl-C from it. A session of
        # its own would too, but Linux may share the processor out by session, whatever the niceness.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-c", "import server._worker as worker; worker.main()"),
            stdin=PIPE,
            stdout=PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,
            limit=1 << 20,
        )
        worker = cls(process, setup)
        try:
            worker._send(setup)
            await worker._receive()
        except BaseException:
            await worker.end()
            raise
        return worker

    async def take(self, task: str, arguments: tuple[Any, ...]) -> bool:
        """False if it has died."""
        if self._killed or self._process.returncode is not None:
            return False
        self._idle_since = None
        try:
            self._send((task, arguments))
            await self._receive()
        except asyncio.IncompleteReadError:
            return False
        except BaseException:
            self._kill()
            raise
        return True

    async def finish(self, listener: Callable[[str, Any], Awaitable[Any]], seconds: float | None) -> Any:
        """The task's answer, which may be a `Problem`. If anything is raised, the worker has been killed."""
        self._spent, self._working_since = 0.0, None
        watch = asyncio.create_task(self._watch(seconds))
        try:
            kind, value = "progress", 0.0
            while kind != "answer":
                reply = await listener(kind, value)
                if kind == "question":
                    self._send(reply)
                self._working_since = monotonic()
                kind, value = await self._receive()
                self._spent, self._working_since = self._spent + monotonic() - self._working_since, None
        except asyncio.IncompleteReadError:
            if watch.done() and (overrun := watch.result()):
                raise overrun from None
            raise Problem(
                500, f"the worker died with status {await self._process.wait()}, and is being replaced"
            ) from None
        except BaseException:
            self._kill()
            # A process is not reported dead while its pipe is full.
            self._draining = asyncio.create_task(self._process.communicate())
            raise
        finally:
            watch.cancel()
        self._idle_since = monotonic()
        return value

    async def _watch(self, seconds: float | None) -> Problem | None:
        """Kill the worker once it passes a limit, and say which."""
        limits, problem = self._limits, None
        while problem is None:
            await asyncio.sleep(_WATCH_SECONDS)
            spent = self._spent + (monotonic() - self._working_since if self._working_since else 0.0)
            try:
                if private_bytes(self.pid) > limits.kill_bytes:
                    problem = over_limit(
                        422, "the memory that the work needs", "memory-limit-bytes", limits.memory_bytes
                    )
            except psutil.Error:
                return None
            if spent > limits.seconds:
                problem = over_limit(504, "the work's time in seconds", "max-seconds", limits.seconds)
            elif seconds is not None and spent > seconds:
                problem = over_own_time(seconds)
        self._kill()
        return problem

    async def ended(self, idle_seconds: float | None) -> int:
        """Its status, once it has died, or has been ended for being idle so long."""
        while True:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._process.wait(), idle_seconds)
            if idle_seconds and self._idle_since and monotonic() - self._idle_since > idle_seconds:
                self._kill()

    async def end(self) -> None:
        self._kill()
        await self._process.wait()

    def _kill(self) -> None:
        self._killed = True
        with suppress(ProcessLookupError):
            self._process.kill()

    def _send(self, message: Any) -> None:
        assert self._process.stdin
        self._process.stdin.write(frame(message))

    async def _receive(self) -> Any:
        assert self._process.stdout
        (size,) = HEADER.unpack(await self._process.stdout.readexactly(HEADER.size))
        return pickle.loads(await self._process.stdout.readexactly(size))
