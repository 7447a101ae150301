"""The time of a cached call, on operands so small that the arithmetic takes none."""

from typing import Any

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.run import Run
from optimizer._bench.store import Einsum
from optimizer._bench.timing import settled


def measure(run: Run) -> None:
    rows = [
        {"case": name} | row
        for _, name, row in run.each_query(_time, run.config.timing_seconds, run.config.warmup_seconds)
    ]
    run.report.tables["Cached calls"] = rows
    for kind in ("Tensor", "raw") if rows else ():
        run.figure(f"{kind} operands, slowest", max(row[f"{kind} us"] for row in rows), unit="us")


def _time(einsum: Einsum, options: dict[str, Any], budget: float, warmup_seconds: float) -> Row:
    def microseconds(operands: list[Any]) -> float:
        return 1e6 * settled(lambda: optimizer.einsum(einsum.subscripts, *operands, **options), budget, warmup_seconds)

    times = {"Tensor us": microseconds(einsum.tensors()), "raw us": microseconds(einsum.arrays())}
    return {"einsum": einsum.subscripts} | times
