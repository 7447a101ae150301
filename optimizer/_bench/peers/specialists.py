"""MKL's and PyTorch's threaded sparse products."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from optimizer._bench.peers.idioms import Chain, Masked, multiply_chain, recognise
from optimizer._bench.peers.task import Prepared, Task, is_all_ones


def locate_mkl() -> None:
    """The wheel puts its library where the loader does not look."""
    for library in Path(sys.prefix, "lib").glob("libmkl_rt.*"):
        os.environ.setdefault("MKL_RT", str(library))


def prepare_mkl(task: Task) -> Prepared | None:
    if not isinstance(idiom := recognise(task), Chain):
        return None
    locate_mkl()
    from sparse_dot_mkl import dot_product_mkl

    return Prepared(lambda: multiply_chain(idiom.factors, task.path, dot_product_mkl))


def prepare_torch(task: Task) -> Prepared | None:
    import torch

    def product(left: Any, right: Any) -> Any:
        """With a reduction named, PyTorch takes its own kernel, which is quicker than MKL's."""
        is_spmm = left.is_sparse_csr and not right.is_sparse_csr and right.ndim == 2
        return torch.sparse.mm(left, right, "sum") if is_spmm else left @ right

    match recognise(task):
        case Chain(factors) if not sp.issparse(factors[-1]):
            # Only that kernel needs wide indices.
            own = [_to_torch(factor, np.int64 if len(task.output) == 2 else np.int32) for factor in factors]
            return Prepared(lambda: multiply_chain(own, task.path, product), _from_torch)
        case Masked(mask, left, right, values) if not sp.issparse(left):
            pattern, rows, columns = (_to_torch(array, np.int64) for array in (mask, left, right))
            weights, last = None if is_all_ones(mask) else pattern.values(), _to_torch(values, np.int64)

            def call() -> Any:
                scores = torch.sparse.sampled_addmm(pattern, rows, columns.T, beta=0)
                if weights is not None:
                    scores.values().mul_(weights)
                return scores if last is None else product(scores, last)

            return Prepared(call, _from_torch)
    return None


def _to_torch(array: Any, index: type) -> Any:
    import torch

    if not sp.issparse(array):
        return None if array is None else torch.tensor(array)
    parts = array.indptr.astype(index), array.indices.astype(index), array.data
    with warnings.catch_warnings(action="ignore"):  # that CSR tensors are in beta
        return torch.sparse_csr_tensor(*map(torch.tensor, parts), array.shape)


def _from_torch(tensor: Any) -> Any:
    if not tensor.is_sparse_csr:
        return tensor.numpy()
    parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
    return sp.csr_array(tuple(part.numpy() for part in parts), shape=tuple(tensor.shape))
