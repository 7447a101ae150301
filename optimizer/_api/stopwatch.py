"""Timing one plan for `compare`: a first call, and repeated ones."""

import statistics
import tracemalloc
from collections.abc import Callable, Sequence
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._api.einsum import einsum
from optimizer._api.plan import Plan
from optimizer._api.profile import Profile
from optimizer._api.tensor import Tensor, tensor_of
from optimizer._codegen.modules import has_compiler
from optimizer._runtime.cluster.remote import RemoteOperand
from optimizer._stats.tensor_stats import TensorStats
from optimizer._tensors.operand import Operand

# Timed runs are repeated until they add up to this long.
_TIMING_SECONDS = 0.3
_MOST_REPEATS = 25
# A first run also compiles and converts, which no prediction counts.
_SETUP_SECONDS = 1.0
# The first call's share of the progress.
_FIRST_SHARE = 0.3


class Overrun(Exception):
    """A first call has passed its time."""


def untouched(array: Any) -> Any:
    """A `Tensor` of the same entries, of which nothing has been gathered or converted."""
    if isinstance(array, TensorStats):
        return array
    operand = (tensor := Tensor(array, mapped=True))._operand
    if isinstance(operand, RemoteOperand) or not isinstance(array, Tensor):
        return tensor
    fresh = Operand(operand.storage, operand.order, operand.pydata)
    fresh.kept = True
    return tensor_of(fresh)


class Stopwatch:
    def __init__(self, max_seconds: float, report: Callable[[float], object]) -> None:
        self.max_seconds = max_seconds
        self._report = report

    def first_call(self, chosen: Plan, tensors: Sequence[Any]) -> tuple[Profile, float]:
        """It takes no kernel from the cache, which an earlier scheduler may have filled."""
        if chosen._options.backend != "reference" and has_compiler():
            _load_compiler()
        started = perf_counter()

        def stop_if_late(done: float) -> None:
            self._report(done * _FIRST_SHARE)
            if done < 1 and perf_counter() - started > self.max_seconds + _SETUP_SECONDS:
                raise Overrun

        return chosen.analyze(*tensors, progress=stop_if_late, cache=False), perf_counter() - started

    def repeated_calls(self, chosen: Plan, tensors: Sequence[Any], first_seconds: float) -> tuple[float, int]:
        """Their median seconds and their peak bytes."""
        if first_seconds < 2 * _SETUP_SECONDS:  # otherwise compiling again is too slight to show in the peak
            chosen(*tensors)
        peak = _peak_bytes(chosen, tensors)
        self._report((1 + _FIRST_SHARE) / 2)
        times: list[float] = []
        while sum(times) < _TIMING_SECONDS and len(times) < _MOST_REPEATS:
            started = perf_counter()
            chosen(*tensors)
            times.append(perf_counter() - started)
        return statistics.median(times), peak


@cache
def _load_compiler() -> None:
    """A process does this once, so it is no one scheduler's cost."""
    einsum("i->", np.ones(2), backend="compiled")


def _peak_bytes(chosen: Plan, tensors: Sequence[Any]) -> int:
    """Every array that a kernel uses is NumPy's, and NumPy reports its allocations to tracemalloc."""
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        before = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        chosen(*tensors)
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()
