"""Vertex embeddings that tell a graph's edges from other pairs, trained by L-BFGS and tested on edges held out.

Give it an edge list, or it takes Knuth's graph of the characters who meet in Les Misérables.
"""

import sys
from typing import Any

import networkx
import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.stats

import optimizer


def embeddings(edges: Any, others: Any, rank: int) -> tuple[np.ndarray, Any]:
    """The embeddings, and SciPy's report. `Z @ Z.T` is computed only at the two sets of pairs."""
    edges, others = optimizer.lazy(optimizer.Tensor(edges)), optimizer.lazy(optimizer.Tensor(others))

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        Z = optimizer.lazy(parameters.reshape(-1, rank))
        scores = Z @ Z.T - 1
        loss = (edges * np.logaddexp(0, -scores)).sum() + (others * np.logaddexp(0, scores)).sum() + (Z**2).sum() / 2
        value, gradient = optimizer.compute([loss, optimizer.grad(loss, Z)])
        return value, gradient.ravel()

    start = 0.1 * np.random.default_rng(0).normal(size=edges.shape[0] * rank)
    report = scipy.optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return report.x.reshape(-1, rank), report


def held_out_accuracy(graph: Any, rank: int) -> tuple[float, Any]:
    """The chance that an edge which training did not see scores above a random pair: the area under the ROC curve."""
    rng, size = np.random.default_rng(0), graph.shape[0]
    pairs = rng.permutation(np.transpose(scipy.sparse.triu(graph + graph.T, 1).nonzero()))
    tested, trained = np.split(pairs, [len(pairs) // 5])
    sets = trained, rng.integers(size, size=trained.shape)
    Z, report = embeddings(*[scipy.sparse.coo_array((np.ones(len(x)), x.T), (size, size)) for x in sets], rank)
    true, false = [(Z[x[:, 0]] * Z[x[:, 1]]).sum(axis=1) for x in (tested, rng.integers(size, size=(10_000, 2)))]
    return scipy.stats.mannwhitneyu(true, false).statistic / len(true) / len(false), report


if __name__ == "__main__":
    if sys.argv[1:]:
        (graph,), _ = optimizer.load_operands("ii->", sys.argv[1])
    else:
        graph = networkx.to_scipy_sparse_array(networkx.les_miserables_graph())
    area, report = held_out_accuracy(graph, 16)
    print(f"after {report.nit} steps, an unseen edge scores above a random pair {area:.1%} of the time")
    assert report.success and area > 0.7
