"""The squared error of a low-rank model over every cell of a sparse matrix, without forming the model."""

from typing import Any

import numpy as np
import scipy.sparse

import optimizer


def squared_error(X: Any, U: np.ndarray, V: np.ndarray) -> Any:
    return ((optimizer.lazy(X) - optimizer.lazy(U) @ V.T) ** 2).sum()


def expanded_by_hand(X: Any, U: np.ndarray, V: np.ndarray) -> float:
    return X.data @ X.data - 2 * np.vdot(U, X @ V) + np.vdot(U.T @ U, V.T @ V)


def problem(size: int, entries: int, rank: int) -> tuple[Any, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((size, size), density=entries / size**2, format="csr", rng=rng)
    return X, rng.normal(size=(size, rank)) / rank, rng.normal(size=(size, rank)) / rank


if __name__ == "__main__":
    X, U, V = problem(size=200_000, entries=1_000_000, rank=8)
    loss = squared_error(X, U, V)
    print(optimizer.plan(loss))
    np.testing.assert_allclose(optimizer.compute(loss), expanded_by_hand(X, U, V))
