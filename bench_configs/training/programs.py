"""Each job's loss as a user would write it, with the gradients for its parameters."""

from typing import Any

import numpy as np

from optimizer import compute, einsum, grad, lazy, logsumexp


def link_prediction(A: Any, U: Any, V: Any, **options: Any) -> Any:
    A, U, V = map(lazy, (A, U, V))
    loss = (A * np.log1p(np.exp(-(U @ V.T)))).sum()
    return compute([loss, *grad(loss, [U, V])], **options)


def gcn(A: Any, X: Any, labels: Any, first: Any, second: Any, **options: Any) -> Any:
    A, X, first, second = map(lazy, (A, X, first, second))
    scores = A @ np.maximum(A @ X @ first, 0) @ second
    loss = (logsumexp(scores, axis=1) - (scores * lazy(labels)).sum(axis=1)).mean()
    return compute([loss, *grad(loss, [first, second])], **options)


def distmult(T: Any, E: Any, R: Any, **options: Any) -> Any:
    T, E, R = map(lazy, (T, E, R))
    loss = (T * np.log1p(np.exp(-einsum("hd,rd,td->hrt", E, R, E)))).sum()
    return compute([loss, *grad(loss, [E, R])], **options)
