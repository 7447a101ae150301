"""SciPy, as an expert writes it."""

import operator
from typing import Any

import numpy as np
import scipy.sparse as sp

from optimizer._bench.peers.idioms import Chain, Cycle, Masked, Mttkrp, multiply_chain, recognise
from optimizer._bench.peers.task import Prepared, Task


def prepare(task: Task) -> Prepared | None:
    match recognise(task):
        case Chain(factors):
            return Prepared(lambda: multiply_chain(factors, task.path, operator.matmul))
        case Cycle(left, right):
            return Prepared(lambda: _trace(left, right))
        case Masked() as masked:
            return _masked(masked)
        case Mttkrp(tensor, factors):
            return _mttkrp(tensor, factors)
    return None


def prepare_unfused(task: Task) -> Prepared | None:
    """`S.multiply(A @ B)`, which is what most people write."""
    match recognise(task):
        case Masked(mask, left, right, None):
            return Prepared(lambda: mask.multiply(left @ right.T))
    return None


def _trace(left: list[Any], right: list[Any] | None) -> Any:
    product = multiply_chain(left, None, operator.matmul)
    if right is None:
        return product.data @ product.data
    return product.multiply(multiply_chain(right, None, operator.matmul)).sum()


def _masked(masked: Masked) -> Prepared:
    mask, left, right, values = masked
    rows = mask.tocoo().row
    columns = right.T.tocsr() if sp.issparse(right) else None

    def call() -> Any:
        if columns is None:
            sampled = mask.data * np.einsum("ek,ek->e", left.take(rows, 0), right.take(mask.indices, 0))
            scores = sp.csr_array((sampled, mask.indices, mask.indptr), shape=mask.shape)
        else:
            scores = (left @ columns).multiply(mask)
        return scores if values is None else scores @ values

    return Prepared(call)


def _mttkrp(tensor: Any, factors: list[np.ndarray]) -> Prepared:
    rows, first, *others = tensor.coords
    scatter = sp.csr_array((tensor.data, (rows, np.arange(tensor.nnz))), shape=(tensor.shape[0], tensor.nnz))
    factors = [factor.astype(np.result_type(*factors), copy=False) for factor in factors]

    def call() -> Any:
        gathered = factors[0].take(first, 0)
        for factor, coordinates in zip(factors[1:], others, strict=True):
            gathered *= factor.take(coordinates, 0)
        return scatter @ gathered

    return Prepared(call)
