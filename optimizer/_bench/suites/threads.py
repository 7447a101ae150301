"""Two threads against one."""

from functools import partial
from typing import Any

import optimizer
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum
from optimizer._bench.timing import in_turns, warm_up


def measure(run: Run) -> None:
    rows = run.report.tables["Threads"] = []
    for case, name, (one, two) in run.each_query(_time, run.config.timing_seconds, run.config.warmup_seconds):
        rows.append({"case": name, "1 thread ms": 1e3 * one, "2 threads ms": 1e3 * two, "speed-up": one / two})
        run.figure(name, one / two, higher=True, target=case.target)


def _time(einsum: Einsum, options: dict[str, Any], budget: float, warmup_seconds: float) -> list[float]:
    einsum_call = partial(optimizer.einsum, einsum.subscripts, *einsum.tensors(), **options)
    calls = [partial(einsum_call, threads=threads) for threads in (1, 2)]
    for call in calls:
        warm_up(call, warmup_seconds)
    return in_turns(calls, budget)
