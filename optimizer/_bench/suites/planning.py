"""The time to plan from statistics alone, with no cache."""

import statistics
from typing import Any

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum
from optimizer._bench.suites.estimates import sent_statistics
from optimizer._bench.timing import once, warm

_FEW = 4
_SLOWEST = 15


def measure(run: Run) -> None:
    rows = [
        {"query": name, "kind": f"up to {_FEW} operands" if row["operands"] <= _FEW else case.group or "others"} | row
        for case, name, row in run.each_query(_time, run.config.timing_seconds)
    ]
    rows.sort(key=lambda row: -row["JSON ms"])
    run.report.details["Planning"] = rows
    for kind in sorted({row["kind"] for row in rows}):
        own = [row for row in rows if row["kind"] == kind]
        times = [max(row["JSON ms"], row["shape and nnz ms"]) for row in own]
        run.report.tables[f"Slowest of {len(own)}: {kind}"] = own[:_SLOWEST]
        run.figure(f"{kind}, median", statistics.median(times), unit="ms")
        run.figure(f"{kind}, slowest", max(times), unit="ms")


def _time(einsum: Einsum, options: dict[str, Any], budget: float) -> Row:
    def milliseconds(operands: list[optimizer.TensorStats]) -> float:
        def plan() -> None:
            optimizer.plan(einsum.subscripts, *operands, cache=False, **options)

        return 1e3 * min(once(plan), warm(plan, budget))

    return {
        "operands": len(einsum.operands),
        "JSON ms": milliseconds(list(map(sent_statistics, einsum.tensors()))),
        "shape and nnz ms": milliseconds([optimizer.TensorStats(o.shape, o.nnz) for o in einsum.operands]),
    }
