"""A new interpreter that imports only what one timed call needs, with `optimizer` taken from any checkout.

A `Worker` cannot do this, since it has imported the benchmark and, through it, this checkout's engine.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import psutil

from optimizer._bench.caches import CACHE_VARIABLE
from optimizer._bench.fingerprint import Fingerprint
from optimizer._bench.timing import LONGEST_WARMUP_SECONDS
from optimizer._bench.worker import Stopped
from optimizer._machine import format_bytes

THIS_CHECKOUT = Path(__file__).resolve().parents[2]
_POLL_SECONDS = 0.1
_PREPARING_SECONDS = 120.0


class Recipe(NamedTuple):
    """`function(*arguments)`, of that Python file, returns the call to time.

    The file may use only public names, and the arguments may hold only Python's, NumPy's and SciPy's types.
    """

    function: str
    arguments: tuple[Any, ...]
    file: Path = Path(__file__).with_name("calls.py")


# Makes a case's operands, from the data folder if there is one, and a scratch folder that lasts as long as the case.
RecipeMaker = Callable[[Path | None, Path], Recipe]


class Once(NamedTuple):
    seconds: float
    growth_bytes: int | None  # of the resident set at its peak; None except on Linux


def environment_with(cache: Path) -> dict[str, str]:
    environment = os.environ | {CACHE_VARIABLE: str(cache)}
    # An installed library has its bytecode. Without it, a first call would also compile the modules it imports.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


class Interpreter:
    """Starts when a call is prepared, and again if a cap has ended it. Its cache folder is `cache`, or an empty one.

    A request that gives no result raises `Stopped`.
    """

    def __init__(
        self, max_seconds: float, max_bytes: float, checkout: Path = THIS_CHECKOUT, cache: Path | None = None
    ) -> None:
        self._max_seconds, self._max_bytes, self._checkout, self._cache = max_seconds, max_bytes, checkout, cache
        self._process: Any = None

    def prepare(self, recipe: Recipe) -> None:
        if self._process is None:
            self._start()
        self._ask(_PREPARING_SECONDS, "prepare", recipe.file, recipe.function, recipe.arguments)

    def once(self) -> Once:
        return Once(*self._ask(self._max_seconds, "once"))

    def warm_up(self, least_seconds: float) -> None:
        self._ask(2 * self._max_seconds + least_seconds + LONGEST_WARMUP_SECONDS, "warm_up", least_seconds)

    def warm(self, budget: float) -> float:
        return self._ask(self._max_seconds + 20 * budget, "warm", budget)

    def result(self) -> Any:
        """Of one more call, as it is."""
        return self._ask(self._max_seconds, "result")

    def answer(self) -> np.ndarray:
        """Of one more call, as a dense array."""
        return self._ask(self._max_seconds, "answer")

    def fingerprints(self) -> list[Fingerprint]:
        """Of each array that one more call returns."""
        return [Fingerprint(*fields) for fields in self._ask(self._max_seconds, "fingerprints")]

    def exit(self) -> None:
        """Lets the process end as a script does, with its exit handlers. `close` kills it."""
        self._process.stdin.close()
        if code := self.close(grace_seconds=_PREPARING_SECONDS):
            raise Stopped(f"the process ended with exit code {code}")

    def _start(self) -> None:
        self._empty = tempfile.TemporaryDirectory(prefix="einplan-cache-")
        environment = environment_with(self._cache or Path(self._empty.name))
        command = [sys.executable, "-P", str(Path(__file__).with_name("guest.py")), str(self._checkout)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._courier = ThreadPoolExecutor(1)

    def _ask(self, seconds: float, request: str, *arguments: Any) -> Any:
        deadline = monotonic() + seconds
        exchange = self._courier.submit(self._exchange, request, arguments)
        try:
            while not wait([exchange], min(_POLL_SECONDS, seconds)).done:
                if monotonic() > deadline:
                    raise Stopped(f"over {seconds:g} s", seconds, capped=True)
                with suppress(psutil.Error):
                    if psutil.Process(self._process.pid).memory_info().rss > self._max_bytes:
                        raise Stopped(f"over {format_bytes(self._max_bytes)}", capped=True)
            failure, result = exchange.result()
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise Stopped(f"the process died with exit code {self.close(grace_seconds=1.0)}") from None
        except BaseException:
            self.close()
            raise
        if failure:
            raise Stopped(failure)
        return result

    def _exchange(self, request: str, arguments: tuple[Any, ...]) -> Any:
        pickle.dump((request, arguments), self._process.stdin, protocol=5)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def close(self, grace_seconds: float = 0.0) -> int | None:
        """Returns the exit code, if there was a process."""
        if (process := self._process) is None:
            return None
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace_seconds)
        process.kill()
        process.wait()
        self._courier.shutdown()
        process.stdout.close()
        with suppress(OSError):
            process.stdin.close()
        self._empty.cleanup()
        self._process = None
        return process.returncode

    def __enter__(self) -> "Interpreter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
