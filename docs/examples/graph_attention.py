"""One layer of a graph attention network (Veličković et al., ICLR 2018).

The scores are written for all pairs of vertices. The softmax is masked by the graph, so only the edges are computed.
"""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.special

import optimizer


def attention(graph: Any, features: np.ndarray, own: np.ndarray, other: np.ndarray) -> Any:
    """`features` has the axes (vertex, head, feature), and the two scoring vectors have (head, feature)."""
    graph, features = optimizer.lazy(graph), optimizer.lazy(features)
    scores = (features * own).sum(axis=2)[:, None] + (features * other).sum(axis=2)[None]
    weights = optimizer.softmax(np.where(scores > 0, scores, 0.2 * scores), axis=1, where=graph[:, :, None] != 0)
    return optimizer.einsum("ijh,jhf->ihf", weights, features)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    graph = scipy.sparse.random_array((20_000, 20_000), density=5e-4, format="csr", rng=rng)
    features, (own, other) = rng.normal(size=(20_000, 4, 16)), rng.normal(size=(2, 4, 16))
    layer = attention(graph, features, own, other)
    print(optimizer.plan(layer))

    neighbours = features[graph[[7]].indices, 0]
    scores = features[7, 0] @ own[0] + neighbours @ other[0]
    expected = scipy.special.softmax(np.maximum(scores, 0.2 * scores)) @ neighbours
    np.testing.assert_allclose(optimizer.compute(layer)[7, 0], expected)
