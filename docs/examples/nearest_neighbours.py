"""The most similar rows of a sparse matrix, by cosine. The matrix of all similarities is never held."""

from typing import Any

import numpy as np
import scipy.sparse

import optimizer


def nearest(rows: Any, count: int) -> tuple[Any, Any]:
    """Each row's best similarities, and the rows that have them. The first is the row itself."""
    rows = optimizer.lazy(rows)
    lengths = np.sqrt((rows**2).sum(axis=1))
    return optimizer.top_k(rows @ rows.T / (lengths[:, None] * lengths[None]), count)


if __name__ == "__main__":
    documents = scipy.sparse.random_array((10_000, 5000), density=4e-3, format="csr", rng=0)
    outputs = nearest(documents, 5)
    print(optimizer.plan(outputs))
    similarities, found = optimizer.compute(outputs)

    lengths = np.sqrt(documents.power(2).sum(axis=1))
    expected = documents @ documents[7].toarray() / (lengths * lengths[7])
    assert found[7].tolist() == np.argsort(-expected)[:5].tolist()
    np.testing.assert_allclose(similarities[7], expected[found[7]])
