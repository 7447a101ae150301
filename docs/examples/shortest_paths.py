"""Breadth-first search and Bellman-Ford as products in a semiring.

Each frontier is an ordinary array. While it is small, the plan pushes from its nodes along their edges. While it is
large, each unseen node pulls from its neighbours, and stops at the first that is in the frontier.
"""

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

import optimizer


def breadth_first(edges: optimizer.Tensor, source: int) -> np.ndarray:
    """The number of edges on a shortest path to each node, or inf."""
    hops, unseen = np.full(edges.shape[0], np.inf), np.ones(edges.shape[0], bool)
    frontier = np.arange(len(hops)) == source
    level = 0
    while len(nodes := frontier.nonzero()[0]):
        hops[nodes], unseen[nodes] = level, False
        frontier = optimizer.einsum("i,ij,j->j", frontier, edges, unseen, semiring="or_and")
        level += 1
    return hops


def bellman_ford(lengths: optimizer.Tensor, source: int) -> np.ndarray:
    """The distance to each node. Only the nodes that came nearer in one round are followed in the next."""
    distances = np.where(np.arange(lengths.shape[0]) == source, 0.0, np.inf)
    frontier = distances
    for _ in range(len(distances)):
        offers = optimizer.einsum("i,ij->j", frontier, lengths, semiring="min_plus")
        nearer = offers < distances
        if not nearer.any():
            return distances
        frontier = np.where(nearer, offers, np.inf)
        distances = np.minimum(distances, offers)
    raise ValueError("the graph has a cycle of negative length")


if __name__ == "__main__":
    A = scipy.sparse.random_array((5000, 5000), density=0.001, format="csr", rng=0)
    hops = breadth_first(optimizer.Tensor(A.astype(bool)), 0)
    distances = bellman_ford(optimizer.Tensor(A), 0)
    print(f"{np.isfinite(hops).sum():,} nodes reached, within {distances[np.isfinite(hops)].max():.3f}")
    np.testing.assert_array_equal(hops, csgraph.shortest_path(A, indices=0, unweighted=True))
    np.testing.assert_allclose(distances, csgraph.dijkstra(A, indices=0))
