"""`einsum` against `@`, on the same raw arrays. Without the data folder, a random graph stands in."""

from collections.abc import Iterator
from functools import partial
from operator import matmul
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from memory import Row, enron

import optimizer
from optimizer._bench.timing import contest

SECONDS = 1.0


def cases(data: Path | None) -> Iterator[tuple[str, Any, Any]]:
    rng = np.random.default_rng(0)
    graph = enron(data).astype(float)
    graph.data = rng.random(graph.nnz)
    matrices = {"CSR, email-Enron": graph, "CSC, email-Enron": graph.tocsc()}
    for entries in (30_000, 3_000_000):
        size = entries // 15
        matrices[f"CSR, {entries:,} entries"] = sp.random_array((size, size), density=15 / size, format="csr", rng=rng)
    matrices["DIA, 5 x 1,000,000"] = sp.dia_array((rng.random((5, 10**6)), [-1000, -1, 0, 1, 1000]), (10**6, 10**6))
    matrices |= {f"dense, {size} x {size}": rng.random((size, size)) for size in (100, 1000, 3000)}
    for name, matrix in matrices.items():
        yield f"{name}, times a vector", matrix, rng.random(matrix.shape[1])
    for side, bands in ((16, 300), (4, 3000)):
        grids = [sp.random_array((bands, bands), density=8 / bands, format="csr", rng=rng) for _ in range(2)]
        yield (
            f"BSR times BSR, {side} x {side} blocks",
            *[sp.bsr_array((rng.random((x.nnz, side, side)), x.indices, x.indptr), (bands * side,) * 2) for x in grids],
        )


def measure(data: Path | None) -> list[Row]:
    rows: list[Row] = []
    for name, left, right in cases(data):
        ours = partial(optimizer.einsum, "ij,j->i" if right.ndim == 1 else "ij,jk->ik", left, right)
        (seconds, spread), (peer, its_spread) = contest([ours, partial(matmul, left, right)], SECONDS)
        if abs(ours() - left @ right).max() > 1e-9:
            raise RuntimeError(f"{name}: the results differ")
        times = {"einplan ms": 1e3 * seconds, "spread": spread, "@ ms": 1e3 * peer, "its spread": its_spread}
        rows.append({"case": name, **times, "ratio": peer / seconds})
    return rows
