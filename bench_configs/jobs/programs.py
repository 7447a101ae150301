"""The programs as a user would first write them. A timed call builds the expression and computes it."""

from typing import Any

import numpy as np

from optimizer import compute, einsum, lazy, log, logsumexp, minimum, softmax, sqrt, top_k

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


def graph_attention(A: Any, H: Any, own: Any, other: Any, **options: Any) -> Any:
    A, H = lazy(A), lazy(H)
    scores = (H * lazy(own)).sum(axis=2)[:, None] + (H * lazy(other)).sum(axis=2)[None]
    weights = softmax(np.where(scores > 0, scores, 0.2 * scores), axis=1, where=A[:, :, None] != 0)
    return compute(einsum("ijh,jhf->ihf", weights, H), **options)


def neighbours(W: Any, **options: Any) -> Any:
    """A vertex with fewer than five has -1 for the rest."""
    W = lazy(W)
    similarities, vertices = top_k(W @ W.T, 5)
    return compute([similarities, np.where(similarities > 0, vertices, -1)], **options)


def nearest_centre(X: Any, C: Any, **options: Any) -> Any:
    X, C = lazy(X), lazy(C)
    return compute(((X[:, None] - C[None]) ** 2).sum(axis=2).argmin(axis=1), **options)


def log_partition(Q: Any, **options: Any) -> Any:
    Q = lazy(Q)
    return compute(logsumexp(Q @ Q.T, axis=1), **options)
