"""`compare`: the schedulers side by side."""

import json
import statistics
import tracemalloc
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import scipy.sparse

from optimizer._api.options import Options, parse_options
from optimizer._api.plan import Plan, plan_of
from optimizer._api.profile import Profile
from optimizer._api.sources import source_of
from optimizer._api.tensor import Tensor
from optimizer._errors import MemoryLimitError, OptionError, PlanError
from optimizer._formats.fibres import pack
from optimizer._machine import format_bytes
from optimizer._plan.explain import format_count, format_seconds
from optimizer._stats.tensor_stats import TensorStats

# Timed runs are repeated until they add up to this long.
_TIMING_SECONDS = 0.3
_MOST_REPEATS = 25
# A first run also compiles and converts, which no prediction counts.
_SETUP_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Contender:
    """One scheduler's plan and, if it ran, its warm median time. `error` says why there is no plan or no run."""

    plan: Plan | None
    seconds: float | None = None
    peak_bytes: int | None = None
    profile: Profile | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Comparison:
    """What `optimizer.compare` found, by scheduler. Print it for a table."""

    schedulers: dict[str, Contender]
    agree: bool | None  # None unless at least two ran

    @property
    def verdict(self) -> str:
        """How `cost` fares against `default`, and why."""
        base, ours = self.schedulers["default"], self.schedulers["cost"]
        if base.plan is None or ours.plan is None:
            return "not every scheduler found a plan"
        if base.seconds is not None and ours.seconds is not None:
            speed = f"cost ran at {base.seconds / ours.seconds:.3g}x the speed of default"
        else:
            speed = f"cost is predicted to run at {base.plan.seconds / ours.plan.seconds:.3g}x the speed of default"
        if _choices(base.plan) == _choices(ours.plan):
            return f"{speed}; both chose the same steps, loops and formats"
        groups = [[sorted(step.inputs) for step in chosen.steps] for chosen in (base.plan, ours.plan)]
        reason = "groups the operands differently" if groups[0] != groups[1] else "uses other loops or formats"
        flops = f"an estimated {format_count(ours.plan.flops)} flops against {format_count(base.plan.flops)}"
        largest = [format_count(max((s.nnz for s in p.steps[:-1]), default=0)) for p in (ours.plan, base.plan)]
        if largest[0] == largest[1]:
            return f"{speed}: it {reason}, for {flops}"
        intermediate = f"a largest intermediate of {largest[0]} nonzeros against {largest[1]}"
        return f"{speed}: it {reason}, for {flops}, and {intermediate}"

    def to_json(self) -> str:
        """Each scheduler's plan and measurements, without the results."""
        schedulers = {
            name: {
                "plan": entry.plan and json.loads(entry.plan.to_json()),
                "predicted_seconds": entry.plan and entry.plan.seconds,
                "seconds": entry.seconds,
                "peak_bytes": entry.peak_bytes,
                "profile": entry.profile and json.loads(entry.profile.to_json()),
                "error": entry.error,
            }
            for name, entry in self.schedulers.items()
        }
        return json.dumps({"schedulers": schedulers, "agree": self.agree, "verdict": self.verdict})

    def __str__(self) -> str:
        rows = [("scheduler", "flops", "predicted", "measured", "peak memory")]
        for name, entry in self.schedulers.items():
            if entry.plan is not None:
                peak = entry.plan.peak_bytes if entry.peak_bytes is None else entry.peak_bytes
                flops = entry.plan.flops if entry.profile is None else entry.profile.flops
                measured = "-" if entry.seconds is None else format_seconds(entry.seconds)
                rows.append(
                    (name, format_count(flops), format_seconds(entry.plan.seconds), measured, format_bytes(peak))
                )
        lines = [f"{row[0]:<10}" + "".join(f"{cell:>15}" for cell in row[1:]) for row in rows]
        for name, entry in self.schedulers.items():
            lines += ["", f"{name}:" + (f" {entry.error}" if entry.error else "")]
            for step in entry.plan.steps if entry.plan else ():
                how = step.kernel if step.kernel != "loops" else "loops " + ",".join(step.loops)
                lines.append(f"  {step.formula}   ({how}; {step.format}, {format_count(step.nnz)} nonzeros)")
        agreement = {None: [], True: ["The results agree."], False: ["THE RESULTS DIFFER."]}[self.agree]
        return "\n".join([*lines, "", self.verdict + ".", *agreement])


def _choices(chosen: Plan) -> list[tuple[object, ...]]:
    """What a plan decided, without its estimates."""
    return [(step.formula, step.inputs, step.loops, step.output, step.format, step.kernel) for step in chosen.steps]


def compare(subscripts: Any, /, *operands: Any, max_seconds: float = 30.0, **options: Any) -> Comparison:
    """Plan with each scheduler and, given tensors, time the plans' compiled kernels and check that they agree.

    A plan that is predicted to take over `max_seconds`, or that does not fit in memory, is reported and not run.
    One that overruns all the same is stopped.
    """
    source = source_of(subscripts, operands, options, lift_numbers=False)
    (checked := parse_options("compare", options)).request(checked.settings())
    arrays = source.arrays
    if "scheduler" in options:
        raise OptionError("compare runs every scheduler, so it takes no option scheduler")
    runnable = not any(isinstance(array, TensorStats) for array in arrays)
    distinct = {id(array): array for array in arrays}
    made = {
        key: array if isinstance(array, TensorStats) else Tensor(array, mapped=True) for key, array in distinct.items()
    }
    tensors = [made[id(array)] for array in arrays]
    if options.get("backend", "auto") == "auto":
        options["backend"] = "compiled"
    entries: dict[str, Contender] = {}
    first_result, agree = None, None
    for name in ("default", "greedy", "cost"):
        try:
            chosen = plan_of(source._replace(arrays=tensors), Options(**options | {"scheduler": name}))
        except (PlanError, MemoryLimitError) as error:
            entries[name] = Contender(None, error=str(error))
            continue
        entries[name] = Contender(chosen)
        if runnable:
            entries[name] = entry = _measure(chosen, tensors, max_seconds)
            if entry.profile is not None and first_result is None:
                first_result = entry.profile.result
            elif entry.profile is not None:
                agree = agree is not False and results_agree(first_result, entry.profile.result)
    return Comparison(entries, agree)


def _measure(chosen: Plan, tensors: Sequence[Any], max_seconds: float) -> Contender:
    if chosen.seconds > max_seconds:
        return Contender(
            chosen,
            error=f"not run: predicted to take {format_seconds(chosen.seconds)}, over the limit of {max_seconds:g} s",
        )
    deadline = perf_counter() + max_seconds + _SETUP_SECONDS

    def stop_if_late(done: float) -> None:
        if done < 1 and perf_counter() > deadline:
            raise TimeoutError

    try:
        profile = chosen.analyze(*tensors, progress=stop_if_late)
        peak = _peak_bytes(chosen, tensors)
        times: list[float] = []
        while sum(times) < _TIMING_SECONDS and len(times) < _MOST_REPEATS:
            started = perf_counter()
            chosen(*tensors)
            times.append(perf_counter() - started)
    except MemoryLimitError as error:
        return Contender(chosen, error=f"not run: {error}")
    except TimeoutError:
        return Contender(chosen, error=f"stopped: it ran over the limit of {max_seconds:g} s")
    return Contender(chosen, statistics.median(times), peak, profile)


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


def results_agree(first: Any, second: Any) -> bool:
    """Exactly for integers and bools, and for floats up to rounding relative to the largest value."""
    if isinstance(first, tuple):
        return all(map(results_agree, first, second))
    if hasattr(first, "nnz"):
        first, second = _aligned_values(first, second)
    first, second = np.asarray(first), np.asarray(second)
    if first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    tolerance = float(np.finfo(first.dtype).eps) ** 0.4
    scale = float(np.abs(first[np.isfinite(first)]).max(initial=0))
    return np.allclose(first, second, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _aligned_values(first: Any, second: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both results' values over the union of their entries."""
    listed = [result.tocoo() if scipy.sparse.issparse(result) else result for result in (first, second)]
    columns = [np.concatenate(pair) for pair in zip(listed[0].coords, listed[1].coords, strict=True)]
    slots = np.unique(pack(columns, first.shape), return_inverse=True)[1]
    values = np.zeros((2, int(slots.max(initial=-1)) + 1), first.dtype)
    values[0, slots[: listed[0].nnz]], values[1, slots[listed[0].nnz :]] = listed[0].data, listed[1].data
    return values[0], values[1]
