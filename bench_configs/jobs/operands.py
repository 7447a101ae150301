"""Each program's operands, from its case's tensors and sizes. Every contender gets the same ones."""

from typing import Any

import numpy as np

Operands = tuple[Any, ...]


def jaccard(A: Any) -> Operands:
    return (A,)


def kl_divergence(X: Any, rank: int) -> Operands:
    """The factors are positive, and scaled so that their product sums to about what `X` does."""
    rng = np.random.default_rng(0)
    scale = np.sqrt(X.sum() / (X.shape[0] * X.shape[1] * rank))
    return X, *(scale * rng.uniform(0.5, 1.5, (size, rank)) for size in X.shape)


def best_inner_product(points: int, features: int) -> Operands:
    return (np.random.default_rng(0).standard_normal((points, features)),)


def manhattan(points: int, features: int) -> Operands:
    return (np.random.default_rng(0).standard_normal((points, features)),)


def scale_clip_project(X: Any, outputs: int) -> Operands:
    """`mean` and `scale` are those of the columns, zeros included. A column with no entries gets a scale of 1."""
    mean = X.mean(axis=0)
    deviation = np.sqrt(X.power(2).mean(axis=0) - mean**2)
    weights = np.random.default_rng(0).standard_normal((X.shape[1], outputs))
    return X, mean, np.where(deviation > 0, deviation, 1.0), weights


def deviation(rows: int, columns: int) -> Operands:
    """Values near 1000 that differ by about 1, so that expanding the square in float32 leaves no correct digit."""
    X = 1000 + np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    return X, X.mean(axis=0, dtype=np.float64).astype(np.float32)


def graph_attention(A: Any, heads: int, features: int) -> Operands:
    """Each vertex has features for each head, and each head has a vector that scores them at either end of an edge."""
    rng = np.random.default_rng(0)
    return A, rng.standard_normal((A.shape[0], heads, features)), *rng.standard_normal((2, heads, features))


def neighbours(A: Any) -> Operands:
    """Random weights, so that no two neighbours tie."""
    W = A.copy()
    W.data = np.random.default_rng(0).uniform(0.5, 1.5, A.nnz)
    return (W,)


def nearest_centre(points: int, centres: int, features: int) -> Operands:
    rng = np.random.default_rng(0)
    return rng.standard_normal((points, features)), rng.standard_normal((centres, features))


def log_partition(points: int, features: int) -> Operands:
    return (np.random.default_rng(0).standard_normal((points, features)),)
