"""A child process that runs calls under a time cap and a memory cap."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any, TypeVar

import psutil

from optimizer._bench.caches import CACHE_VARIABLE, empty_cache
from optimizer._machine import format_bytes

Result = TypeVar("Result")
_POLL_SECONDS = 0.1
# The fork server has imported these and computed nothing, so a child starts in milliseconds with cold caches.
_PRELOADED = ["optimizer._cli", "optimizer._bench.suites"]


class Stopped(Exception):
    """A call gave no result. `seconds` is set if it ran into the time cap, and `capped` for either cap."""

    def __init__(self, reason: str, seconds: float | None = None, capped: bool = False) -> None:
        super().__init__(reason)
        self.seconds = seconds
        self.capped = capped


class Worker:
    """Starts on its first call, and again after a cap has ended it, each time with an `empty_cache`.

    A `fresh` one is a new interpreter.
    """

    def __init__(self, max_bytes: float, fresh: bool = False) -> None:
        self._max_bytes = max_bytes
        self._context: Any = multiprocessing.get_context("spawn" if fresh or os.name == "nt" else "forkserver")
        self._process: Any = None
        self._cache = ExitStack()

    def call(self, seconds: float, function: Callable[..., Result], *arguments: Any) -> Result:
        try:
            if self._process is None:
                self._start()
            self._pipe.send((function, arguments))
            deadline = monotonic() + seconds
            while not self._pipe.poll(min(_POLL_SECONDS, seconds)):
                if monotonic() > deadline:
                    raise Stopped(f"over {seconds:g} s", seconds, capped=True)
                if self._resident_bytes() > self._max_bytes:
                    raise Stopped(f"over {format_bytes(self._max_bytes)}", capped=True)
            failure, result = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(1)
            code = self._process.exitcode
            self.close()
            raise Stopped(f"the process died with exit code {code}") from None
        except BaseException:
            self.close()
            raise
        if failure:
            raise Stopped(failure, capped=result)
        return result

    def _start(self) -> None:
        self._context.set_forkserver_preload(_PRELOADED)
        self._pipe, theirs = self._context.Pipe()
        process = self._context.Process(target=_serve, args=(theirs, str(self._cache.enter_context(empty_cache()))))
        process.start()
        theirs.close()
        self._process, self._family, self._polls = process, [psutil.Process(process.pid)], 0
        self._pipe.recv()

    def _find_family(self) -> None:
        with suppress(psutil.Error):
            self._family[1:] = self._family[0].children(recursive=True)

    def _resident_bytes(self) -> int:
        self._polls += 1
        # Listing descendants reads every process on the machine, which would disturb short timings.
        if self._polls % 10 == 0:
            self._find_family()
        total = 0
        for member in self._family:
            with suppress(psutil.Error):
                total += member.memory_info().rss
        return total

    def close(self, grace_seconds: float = 0.0) -> None:
        """An idle process ends by itself once its pipe is closed, and then releases its libraries' semaphores."""
        if self._process is not None:
            self._find_family()
            self._pipe.close()
            self._process.join(grace_seconds)
            for member in self._family:
                with suppress(psutil.Error):
                    member.kill()
            self._process.join()
            self._process = None
        self._cache.close()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close(grace_seconds=1.0)


def _serve(pipe: Connection, cache: str) -> None:
    os.environ[CACHE_VARIABLE] = cache
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, by ending this process
    sys.stdout = sys.stderr  # standard output is for the tables
    pipe.send(None)
    with suppress(EOFError, ConnectionError):
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((None, function(*arguments)))
            except MemoryError:
                pipe.send(("out of memory", True))
            except Exception as error:
                pipe.send((f"{type(error).__name__}: {error}"[:300], False))
