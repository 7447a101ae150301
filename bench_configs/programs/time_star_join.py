"""The tables are seeded and synthetic. The peer gathers each table's own columns, and multiplies with BLAS."""

from pathlib import Path

import numpy as np
from example_cases import STAR_JOINS, first_call
from examples import SECONDS, example

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.timing import settled

star = example("star_join")


def measure(data: Path | None) -> list[Row]:
    return [row(*join) for join in STAR_JOINS]


def row(rows: int, table_rows: list[int], features: int) -> Row:
    keys, tables, weights = star.problem(rows, table_rows, features)
    own_columns = [table[:, n * features : (n + 1) * features].copy() for n, table in enumerate(tables)]
    tensors = [optimizer.Tensor(key) for key in keys]

    def formed() -> tuple[np.ndarray, np.ndarray]:
        joined = np.hstack([table.take(key.indices, axis=0) for key, table in zip(keys, own_columns, strict=True)])
        return joined @ weights, joined.T @ joined

    def unformed() -> tuple[np.ndarray, np.ndarray]:
        return optimizer.compute(star.predictions_and_gram(tensors, tables, weights))

    def from_scipy() -> tuple[np.ndarray, np.ndarray]:
        return optimizer.compute(star.predictions_and_gram(keys, tables, weights))

    first = first_call("star_join", keys, tables, weights, True)
    for found, expected in zip(unformed(), formed(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
    ours, peer = settled(unformed, SECONDS), settled(formed, SECONDS)
    return {
        "rows": rows,
        "tables": " + ".join(f"{size:,} x {features}" for size in table_rows),
        "first call, ms": first * 1e3,
        "einplan, ms": ours * 1e3,
        "from SciPy arrays, ms": settled(from_scipy, SECONDS) * 1e3,
        "forming it, ms": peer * 1e3,
        "speed over forming it": peer / ours,
    }
