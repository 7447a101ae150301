"""The MTTKRPs of all four modes, planned together. They share partial products, as in a dimension tree."""

from typing import Any

import numpy as np

import optimizer

MTTKRPS = ("ijkl,jr,kr,lr->ir", "ijkl,ir,kr,lr->jr", "ijkl,ir,jr,lr->kr", "ijkl,ir,jr,kr->lr")


def mttkrps(X: Any, factors: list[np.ndarray]) -> list[Any]:
    """Each is lazy if `X` is."""
    return [optimizer.einsum(MTTKRPS[mode], X, *factors[:mode], *factors[mode + 1 :]) for mode in range(4)]


def problem(size: int, rank: int) -> tuple[np.ndarray, list[np.ndarray]]:
    rng = np.random.default_rng(0)
    return rng.random((size,) * 4), [rng.random((size, rank)) for _ in range(4)]


if __name__ == "__main__":
    X, factors = problem(size=30, rank=16)
    expressions = mttkrps(optimizer.lazy(X), factors)
    together = optimizer.analyze(expressions)
    apart = sum(optimizer.analyze(expression).flops for expression in expressions)
    print(together)
    print(f"{together.flops:,} flops together, {apart:,} apart")
    np.testing.assert_allclose(together.result, mttkrps(X, factors))
