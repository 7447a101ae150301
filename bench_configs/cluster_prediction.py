"""What the cost model predicts for clusters that are not at hand."""

from pathlib import Path
from typing import Any

import optimizer
from optimizer._bench.cluster_grids import predicted_grid
from optimizer._plan.request import Machines

WORKERS = (1, 2, 4, 8, 16, 32, 64)
stats = optimizer.TensorStats
JOBS: dict[str, tuple[str, list[Any]]] = {
    "ladder, n = 160": ("abef,efij->abij", [stats([160] * 4), stats([160] * 4)]),
    "four-tensor network, n = 400": ("abc,ade,bdf,cef->", [stats([400] * 3) for _ in range(4)]),
    "MTTKRP, 10^9 entries, rank 64": (
        "ikl,kj,lj->ij",
        [stats([10**6, 10**5, 10**5], 10**9), stats([10**5, 64]), stats([10**5, 64])],
    ),
    "triangles, 10^8 entries": ("ij,jk,ki->", [stats([200_000] * 2, 10**8) for _ in range(3)]),
}


def measure(data: Path | None) -> list[dict[str, Any]]:
    rows = []
    for name, (subscripts, operands) in JOBS.items():
        for where, on_client in (("cluster", False), ("client", True)):
            seconds = [predicted_grid(subscripts, operands, Machines(n, n), on_client)[1] for n in WORKERS]
            speedups = {f"{n} workers": seconds[0] / own for n, own in zip(WORKERS[1:], seconds[1:], strict=True)}
            rows.append({"job": name, "data on the": where, "predicted seconds on 1": seconds[0], **speedups})
    return rows
