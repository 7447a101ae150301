"""The tensors are seeded and synthetic."""

from pathlib import Path

import numpy as np
from example_cases import MTTKRP_SIZES_AND_RANKS
from examples import SECONDS, example

import optimizer
from optimizer._bench.report import Row
from optimizer._bench.timing import settled

four = example("all_mttkrps")


def measure(data: Path | None) -> list[Row]:
    return [row(size, rank) for size, rank in MTTKRP_SIZES_AND_RANKS]


def row(size: int, rank: int) -> Row:
    X, factors = four.problem(size, rank)
    expressions = four.mttkrps(optimizer.lazy(X), factors)
    together = optimizer.analyze(expressions)
    np.testing.assert_allclose(together.result, four.mttkrps(X, factors))
    apart = sum(optimizer.analyze(expression).flops for expression in expressions)
    return {
        "size": size,
        "rank": rank,
        "flops together": together.flops,
        "flops apart": apart,
        "share of flops": together.flops / apart,
        "together, ms": settled(lambda: optimizer.compute(expressions), SECONDS) * 1e3,
        "apart, ms": settled(lambda: four.mttkrps(X, factors), SECONDS) * 1e3,
    }
