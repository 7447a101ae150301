"""`compare`: the schedulers side by side."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._api.options import Options, parse_options
from optimizer._api.plan import Plan, plan_of
from optimizer._api.profile import Profile
from optimizer._api.sources import Source, source_of
from optimizer._api.stopwatch import Overrun, Stopwatch, untouched
from optimizer._codegen.modules import has_compiler
from optimizer._errors import MemoryLimitError, OptionError, PlanError
from optimizer._formats.fibres import pack
from optimizer._formats.scipy_arrays import is_scipy_sparse
from optimizer._machine import format_bytes
from optimizer._names.labelled import unlabelled
from optimizer._plan.explain import format_count, format_seconds
from optimizer._plan.schedule import Estimate
from optimizer._stats.tensor_stats import TensorStats

_SCHEDULERS = ("default", "greedy", "cost")


@dataclass(frozen=True, slots=True)
class Contender:
    """One scheduler's plan and, if it ran, the median `seconds` of a repeated call.

    `first_seconds` is a call that also gathers statistics, plans, converts and compiles. `error` says why there is no
    plan or no run.
    """

    plan: Plan | None
    seconds: float | None = None
    peak_bytes: int | None = None
    profile: Profile | None = None
    error: str | None = None
    first_seconds: float | None = None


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
        if _choices(base.plan) == _choices(ours.plan):
            return "default and cost have the same plan; both chose the same steps, loops and formats"
        if base.seconds is not None and ours.seconds is not None:
            speed = f"cost ran at {_times(base.seconds / ours.seconds)} the speed of default on repeated calls"
        else:
            speed = f"cost is predicted to run at {_times(base.plan.seconds / ours.plan.seconds)} the speed of default"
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
                "first_seconds": entry.first_seconds,
                "peak_bytes": entry.peak_bytes,
                "profile": entry.profile and json.loads(entry.profile.to_json()),
                "error": entry.error,
            }
            for name, entry in self.schedulers.items()
        }
        return json.dumps({"schedulers": schedulers, "agree": self.agree, "verdict": self.verdict})

    def __str__(self) -> str:
        rows: list[tuple[str, ...]] = [("scheduler", "flops", "predicted", "first call", "repeated", "peak memory")]
        for name, entry in self.schedulers.items():
            if entry.plan is not None:
                peak = entry.plan.peak_bytes if entry.peak_bytes is None else entry.peak_bytes
                flops = entry.plan.flops if entry.profile is None else entry.profile.flops
                measured = ["-" if x is None else format_seconds(x) for x in (entry.first_seconds, entry.seconds)]
                rows.append(
                    (name, format_count(flops), format_seconds(entry.plan.seconds), *measured, format_bytes(peak))
                )
        lines = [f"{row[0]:<10}" + "".join(f"{cell:>14}" for cell in row[1:]) for row in rows]
        for name, entry in self.schedulers.items():
            lines += ["", f"{name}:" + (f" {entry.error}" if entry.error else "")]
            for step in entry.plan.steps if entry.plan else ():
                how = step.kernel if step.kernel != "loops" else "loops " + ",".join(step.loops)
                lines.append(f"  {step.formula}   ({how}; {step.format}, {format_count(step.nnz)} nonzeros)")
        agreement = {None: [], True: ["The results agree."], False: ["THE RESULTS DIFFER."]}[self.agree]
        return "\n".join([*lines, "", self.verdict + ".", *agreement])


def _choices(chosen: Plan) -> Hashable:
    """What a plan decided, without its estimates."""
    schedule = chosen._schedule
    steps = tuple([step.estimated(Estimate()) for step in schedule.steps])
    return steps, tuple([(partition.steps, partition.cuts) for partition in schedule.partitions]), schedule.guards


def compare(subscripts: Any, /, *operands: Any, max_seconds: float = 30.0, **options: Any) -> Comparison:
    """Plan with each scheduler and, given tensors, time the plans' compiled kernels and check that they agree.

    A plan that is predicted to take over `max_seconds`, or that does not fit in memory, is reported and not run.
    One that overruns all the same is stopped. Schedulers that choose one plan share its repeated time.
    """
    source = source_of(subscripts, operands, options, lift_numbers=False)
    (checked := parse_options("compare", options)).request(checked.settings())
    if "scheduler" in options:
        raise OptionError("compare runs every scheduler, so it takes no option scheduler")
    if options.get("backend", "auto") == "auto" and has_compiler():
        options["backend"] = "compiled"
    report = options.pop("progress", None) or (lambda _: None)
    source = source.aligned(checked.settings().limit)
    entries: dict[str, Contender] = {}
    timed: dict[Hashable, Contender] = {}
    for number, name in enumerate(_SCHEDULERS):
        report(number / len(_SCHEDULERS))
        own = Options(**options | {"scheduler": name})
        share = partial(_report_share, report, number)
        entries[name] = entry = _contend(source, own, Stopwatch(max_seconds, share), timed)
        if entry.plan and entry.seconds is not None:
            timed.setdefault(_choices(entry.plan), entry)
    report(1.0)
    results = [entry.profile.result for entry in entries.values() if entry.profile]
    agree = all([results_agree(results[0], other) for other in results[1:]]) if len(results) > 1 else None
    return Comparison(entries, agree)


def _report_share(report: Callable[[float], object], number: int, done: float) -> None:
    report((number + done) / len(_SCHEDULERS))


def _contend(source: Source, options: Options, watch: Stopwatch, timed: dict[Hashable, Contender]) -> Contender:
    """Each scheduler starts from tensors that have no statistics and no other layouts yet."""
    runnable = not any([isinstance(array, TensorStats) for array in source.arrays])
    fresh = {id(array): untouched(array) for array in source.arrays}
    tensors = [fresh[id(array)] for array in source.arrays]
    started = perf_counter()
    try:
        chosen = plan_of(source._replace(arrays=tensors), options._replace(cache=False) if runnable else options)
    except (PlanError, MemoryLimitError) as error:
        return Contender(None, error=str(error))
    planning = perf_counter() - started
    chosen = Plan(chosen._schedule, options, chosen._arrays)
    if not runnable:
        return Contender(chosen)
    if chosen.seconds > watch.max_seconds:
        predicted = format_seconds(chosen.seconds)
        return Contender(
            chosen, error=f"not run: predicted to take {predicted}, over the limit of {watch.max_seconds:g} s"
        )
    try:
        profile, first = watch.first_call(chosen, tensors)
        same = timed.get(_choices(chosen))
        seconds, peak = (same.seconds, same.peak_bytes) if same else watch.repeated_calls(chosen, tensors, first)
    except MemoryLimitError as error:
        return Contender(chosen, error=f"not run: {error}")
    except Overrun:
        return Contender(chosen, error=f"stopped: it ran over the limit of {watch.max_seconds:g} s")
    if source.alignment:
        profile = replace(profile, result=source.alignment.labelled(profile.result))
    return Contender(chosen, seconds, peak, profile, first_seconds=planning + first)


def results_agree(first: Any, second: Any) -> bool:
    """Exactly for integers and bools, and for floats up to rounding relative to the largest value."""
    if isinstance(first, tuple):
        return all(map(results_agree, first, second))
    first, second = unlabelled(first), unlabelled(second)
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
    listed = [result.tocoo() if is_scipy_sparse(result) else result for result in (first, second)]
    columns = [np.concatenate(pair) for pair in zip(listed[0].coords, listed[1].coords, strict=True)]
    slots = np.unique(pack(columns, first.shape), return_inverse=True)[1]
    values = np.zeros((2, int(slots.max(initial=-1)) + 1), first.dtype)
    values[0, slots[: listed[0].nnz]], values[1, slots[listed[0].nnz :]] = listed[0].data, listed[1].data
    return values[0], values[1]


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if 100 <= ratio < 1e9 else f"{ratio:.3g}x"
