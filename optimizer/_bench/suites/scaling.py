"""The growth of time and memory from each case to the next of its group, against that of the work."""

import tracemalloc
from functools import partial
from typing import Any

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum
from optimizer._bench.timing import settled
from optimizer._runtime.kernels.binding import ScratchLayout

# Below this, a peak is bookkeeping and its growth means nothing.
_LEAST_MB = 1.0


def measure(run: Run) -> None:
    rows = run.report.tables["Scaling"] = []
    previous: dict[str, Row] = {}
    for case, name, einsum in run.queries():
        with run.worker() as worker:
            row = run.attempt(
                worker, case, _time, einsum, case.options, run.config.timing_seconds, run.config.warmup_seconds
            )
        if row is None:
            continue
        if before := previous.get(case.group):
            work = max(max(row[count], 1) / max(before[count], 1) for count in ("work", "output"))
            time = row["ms"] / before["ms"]
            memory = max(row["peak MB"], _LEAST_MB) / max(before["peak MB"], _LEAST_MB)
            row |= {"work growth": work, "time growth": time, "memory growth": memory}
            run.figure(f"{name}, time growth over work growth", time / work, target=case.target)
            run.figure(f"{name}, memory growth over work growth", memory / work, target=case.target)
        previous[case.group] = row
        rows.append({"case": name} | row)


def _time(einsum: Einsum, options: dict[str, Any], budget: float, warmup_seconds: float) -> Row:
    arguments = einsum.subscripts, *einsum.tensors()
    profile = optimizer.analyze(*arguments, **options)
    counts = {"work": float(profile.flops + profile.iterations), "output": float(profile.steps[-1].nnz)}
    del profile
    call = partial(optimizer.einsum, *arguments, **options)
    seconds = settled(call, budget, warmup_seconds)
    # Every array that a kernel uses is NumPy's, and NumPy reports its allocations to tracemalloc.
    ScratchLayout.drop_latest()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    nonzeros = float(max(operand.nnz or 0 for operand in einsum.operands))
    return {"nonzeros": nonzeros} | counts | {"ms": 1e3 * seconds, "peak MB": peak / 1e6}
