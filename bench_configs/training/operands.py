"""Each job's operands, from its case's tensors and sizes. Every contender gets the same ones."""

from typing import Any

import numpy as np
import scipy.sparse as sp

Operands = tuple[Any, ...]


def link_prediction(A: Any, rank: int) -> Operands:
    return A, *np.random.default_rng(0).standard_normal((2, A.shape[0], rank)) / rank**0.25


def gcn(A: Any, features: int, hidden: int, classes: int) -> Operands:
    """The graph has loops and is normalised as by Kipf and Welling (2017). The labels are one-hot rows."""
    rng, size = np.random.default_rng(0), A.shape[0]
    scale = sp.diags_array((A.sum(axis=1) + 1) ** -0.5)
    normalised = (scale @ (A + sp.eye_array(size)) @ scale).tocsr()
    normalised.sort_indices()
    weights = [rng.standard_normal(shape) / shape[0] ** 0.5 for shape in ((features, hidden), (hidden, classes))]
    return (
        normalised,
        rng.standard_normal((size, features)),
        np.eye(classes)[rng.integers(classes, size=size)],
        *weights,
    )


def distmult(T: Any, rank: int) -> Operands:
    rng = np.random.default_rng(0)
    return T, *[rng.standard_normal((size, rank)) / rank ** (1 / 6) for size in T.shape[:2]]
