"""The recipes of the suite `first-answer`. Each makes passes over its einsums, and times every call itself.

The passes follow each other with no pause, so that work left in the background is not done off the clock.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

Query = tuple[str, list[Any]]  # subscripts and operands
# For each pass, each call's seconds. For the first pass and the last, the fields of each result's `Fingerprint`, or
# None if the call was interrupted.
Passes = tuple[list[list[float]], list[list[tuple[Any, ...] | None]]]


def ours(queries: list[Query], options: dict[str, Any], count: int) -> Callable[[], Passes]:
    from optimizer import einsum

    calls = [partial(einsum, subscripts, *operands, **options) for subscripts, operands in queries]

    def passes() -> Passes:
        seconds, kept = [], []
        for number in range(count):
            timed = list(map(_timed, calls))
            seconds.append([elapsed for elapsed, _ in timed])
            if number in (0, count - 1):
                kept.append([result for _, result in timed])
            del timed
        return seconds, [list(map(_fingerprint, results)) for results in kept]

    return passes


def peer(name: str, queries: list[Query], path: Any, loaded: bool, cap_seconds: float | None) -> Callable[[], Passes]:
    """One pass. The peer converts the operands inside the clock, unless they are to be `loaded` beforehand."""
    _bypass_engine()
    from optimizer._bench.peers import PEERS
    from optimizer._bench.peers.idioms import recognise
    from optimizer._bench.peers.task import Prepared, Task

    PEERS[name].load()
    tasks = [Task(subscripts, operands, path) for subscripts, operands in queries]
    tasks = [task._replace(idiom=recognise(task)) for task in tasks]

    def prepare(task: Task) -> Prepared:
        if (prepared := PEERS[name].prepare(task)) is None:
            raise NotImplementedError("has no way to write it")
        return prepared

    def from_raw(task: Task) -> tuple[float, Any]:
        converting, prepared = _timed(partial(prepare, task))
        seconds, result = _timed(prepared.call)
        return converting + seconds, partial(prepared.export, result)

    def from_loaded(prepared: Prepared) -> tuple[float, Any]:
        with _alarm(cap_seconds, prepared.interrupt) as rang:
            try:
                seconds, result = _timed(prepared.call)
            except Exception:
                if not rang.is_set():
                    raise
                return cap_seconds or 0.0, None
        return seconds, partial(prepared.export, result)

    steps = [partial(from_loaded, prepare(task)) if loaded else partial(from_raw, task) for task in tasks]

    def passes() -> Passes:
        timed = [step() for step in steps]
        return [[seconds for seconds, _ in timed]], [[export and _fingerprint(export()) for _, export in timed]]

    return passes


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    started = perf_counter()
    result = call()
    return perf_counter() - started, result


def _fingerprint(result: Any) -> tuple[Any, ...]:
    from optimizer._bench.fingerprint import fingerprint

    return tuple(fingerprint(result))


def _bypass_engine() -> None:
    """Lets the peers be imported without running `optimizer/__init__.py`, which a peer's user would not have run."""
    package = sys.modules["optimizer"] = ModuleType("optimizer")
    package.__path__ = [str(Path(__file__).parents[1])]


@contextmanager
def _alarm(seconds: float | None, interrupt: Callable[[], None] | None) -> Iterator[threading.Event]:
    rang, done = threading.Event(), threading.Event()

    def watch() -> None:
        if interrupt and not done.wait(seconds):
            rang.set()
            interrupt()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield rang
    finally:
        done.set()
        watcher.join()
