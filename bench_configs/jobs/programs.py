"""The programs as a user would first write them. A timed call builds the expression and computes it."""

from typing import Any

from optimizer import compute, einsum, lazy, log, minimum, sqrt

JACCARD = (
    "let C[i,j] = sum[k] A[i,k]*A[k,j]; let d[i] = sum[k] A[i,k]; best[i] = max[j] C[i,j] / (d[i] + d[j] - C[i,j])"
)


def jaccard(A: Any, **options: Any) -> Any:
    return einsum(JACCARD, A, **options)


def kl_divergence(X: Any, W: Any, H: Any, **options: Any) -> Any:
    X, W, H = map(lazy, (X, W, H))
    P = W @ H.T
    return compute((X * log(X / P) - X + P).sum(), **options)


def best_inner_product(Q: Any, **options: Any) -> Any:
    Q = lazy(Q)
    return compute((Q @ Q.T).max(axis=1), **options)


def manhattan(P: Any, **options: Any) -> Any:
    P = lazy(P)
    return compute(abs(P[:, None] - P[None]).sum(axis=2), **options)


def scale_clip_project(X: Any, mean: Any, scale: Any, W: Any, **options: Any) -> Any:
    X, mean, scale, W = map(lazy, (X, mean, scale, W))
    return compute(minimum((X - mean) / scale, 10) @ W, **options)


def deviation(X: Any, mean: Any, **options: Any) -> Any:
    X, mean, n = lazy(X), lazy(mean), X.shape[0]
    return compute(sqrt(((X - mean) ** 2).sum(axis=0) / n), **options)
