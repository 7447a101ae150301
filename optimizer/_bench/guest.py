"""The far end of an `Interpreter`, run by path as `python -P guest.py CHECKOUT`.

`optimizer` here is that checkout's, and a peer's process never imports it. So this file reaches its neighbours by
path, and imports NumPy only once a call has been timed or has imported it itself.
"""

import math
import os
import pickle
import runpy
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

# The idle threads of BLAS and OpenMP spin for up to about 0.2 s, on cores that the next contender needs.
_MOST_SPINNING_SECONDS = 0.3
# A sparse answer with more cells is compared by its product with a random vector.
_MOST_COMPARED_CELLS = 10**8


@cache
def _names_in(file: Path) -> dict[str, Any]:
    return runpy.run_path(str(file))


def _neighbour(module: str, name: str) -> Any:
    return _names_in(Path(__file__).with_name(f"{module}.py"))[name]


def _status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def _arrays_in(result: Any) -> Iterator[Any]:
    """A plan or a file's path has no values to compare, and gives none."""
    if isinstance(result, list | tuple):
        for part in result:
            yield from _arrays_in(part)
    elif hasattr(result, "dtype") or isinstance(result, int | float | complex):
        yield result


class Guest:
    """Each public method is a request. All but `prepare` run the call that was prepared last."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._call: Callable[[], Any] = lambda: None
        self._has_values = True

    def prepare(self, file: Path, function: str, arguments: tuple[Any, ...]) -> None:
        self._call, self._has_values = _names_in(file)[function](*arguments), True
        if (library := sys.modules.get("optimizer")) and Path(library.__path__[0]).parent != self._checkout:
            raise ImportError(f"optimizer came from {library.__path__[0]}, not from {self._checkout}")

    def once(self) -> tuple[float, int | None]:
        before = None
        with suppress(OSError):  # only Linux can reset a process's peak
            Path("/proc/self/clear_refs").write_text("5")
            before = _status_bytes("VmRSS")
        started = time.perf_counter()
        result = self._call()
        seconds = time.perf_counter() - started
        self._has_values = any(True for _ in _arrays_in(result))
        return seconds, None if before is None else _status_bytes("VmHWM") - before

    def warm_up(self, least_seconds: float) -> float:
        return _neighbour("timing", "warm_up")(self._call, least_seconds)

    def warm(self, budget: float) -> float:
        return _neighbour("timing", "warm")(self._call, budget)

    def result(self) -> Any:
        return self._call()

    def answer(self) -> Any:
        result = self._call()
        import numpy as np

        if isinstance(result, list | tuple):
            return np.concatenate([np.ravel(part) for part in result])
        if not hasattr(result, "toarray"):
            return np.asarray(result)
        if math.prod(result.shape) <= _MOST_COMPARED_CELLS:
            return result.toarray()
        return result @ np.random.default_rng(0).standard_normal(result.shape[-1])

    def fingerprints(self) -> list[tuple[Any, ...]]:
        arrays = _arrays_in(self._call()) if self._has_values else ()
        return [tuple(_neighbour("fingerprint", "fingerprint")(array)) for array in arrays]


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, by ending this process
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing a library prints is taken for a reply
    sys.path.insert(0, sys.argv[1])
    guest = Guest(Path(sys.argv[1]))
    with suppress(EOFError, BrokenPipeError):
        while True:
            request, arguments = pickle.load(sys.stdin.buffer)
            reply: tuple[str | None, Any]
            try:
                reply = None, getattr(guest, request)(*arguments)
            except Exception as error:
                reply = f"{type(error).__name__}: {error}"[:300], None
            _neighbour("timing", "wait_until_idle")(_MOST_SPINNING_SECONDS)
            pickle.dump(reply, replies, protocol=5)
            replies.flush()
            del reply, arguments


if __name__ == "__main__":
    main()
