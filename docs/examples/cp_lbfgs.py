"""The CP decomposition of a sparse tensor by L-BFGS. The loss is written over every cell, and costs only the entries.

Give it an archive of `head relation tail` lines, such as the UMLS knowledge graph, or it makes a tensor of low rank.
"""

import sys
import tarfile
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse

import optimizer


def cp_lbfgs(tensor: Any, rank: int) -> tuple[list[np.ndarray], Any]:
    """The factors, and SciPy's report."""
    X = optimizer.lazy(optimizer.Tensor(tensor))

    def factors_in(parameters: np.ndarray) -> list[np.ndarray]:
        return np.split(parameters.reshape(-1, rank), np.cumsum(X.shape[:-1]))

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        factors = [optimizer.lazy(factor) for factor in factors_in(parameters)]
        loss = ((X - optimizer.einsum("ir,jr,kr->ijk", *factors)) ** 2).sum() / (X**2).sum()
        value, *gradients = optimizer.compute([loss, *optimizer.grad(loss, factors)])
        return value, np.concatenate(gradients, axis=None)

    start = 0.2 * np.random.default_rng(0).random(sum(X.shape) * rank)
    report = scipy.optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7})
    return factors_in(report.x), report


def knowledge_graph(path: str) -> Any:
    with tarfile.open(path) as archive:
        words = [word for member in archive if (file := archive.extractfile(member)) for word in file.read().split()]
    triples = np.unique(np.reshape(words, (-1, 3)), axis=0)
    heads, tails = np.unique(triples[:, ::2], return_inverse=True)[1].reshape(-1, 2).T
    relations = np.unique(triples[:, 1], return_inverse=True)[1]
    return scipy.sparse.coo_array((np.ones(len(triples)), (heads, relations, tails)))


def planted(rank: int) -> Any:
    """Sparse factors, and a tenth of noise on each entry."""
    rng = np.random.default_rng(1)
    tensor = np.einsum("ir,jr,kr->ijk", *[rng.random((size, rank)) < 0.2 for size in (60, 30, 60)], dtype=float)
    return scipy.sparse.coo_array(tensor * rng.normal(1, 0.1, tensor.shape))


if __name__ == "__main__":
    paths = sys.argv[1:2]
    report = cp_lbfgs(knowledge_graph(*paths), 16)[1] if paths else cp_lbfgs(planted(4), 6)[1]
    print(f"after {report.nit} steps, the factors explain {1 - report.fun:.1%} of the squared norm")
    assert report.success and report.fun < (0.5 if paths else 0.02)
