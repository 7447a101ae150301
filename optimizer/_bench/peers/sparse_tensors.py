"""The libraries that hold sparse tensors of any order: sesum, pydata/sparse and pyttb."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from optimizer._bench.peers.idioms import Mttkrp, recognise
from optimizer._bench.peers.task import Prepared, Task


def prepare_sesum(task: Task) -> Prepared | None:
    if task.is_dense:
        return None
    from sesum import sr

    def convert(array: Any) -> Any:
        listed = sp.coo_array(array)
        return sr.sparse_coo_tensor(np.array(listed.coords, np.int64), listed.data, size=listed.shape)

    def export(result: Any) -> Any:
        if output == "dense":
            return np.reshape(result, task.shape)
        return sp.coo_array((result.values(), tuple(result.coords().T)), shape=task.shape)

    operands = task.converted(convert)
    path = list(task.path or sr.compute_path(task.subscripts, *(array.shape for array in task.arrays))[0])
    output = "sparse" if len(task.output) > 1 else "dense"
    return Prepared(lambda: sr.sesum(task.subscripts, *operands, path=path, backend="sparse", output=output), export)


def prepare_pydata(task: Task) -> Prepared | None:
    if task.is_dense:
        return None
    import sparse

    def convert(array: Any) -> Any:
        if not sp.issparse(array):
            return array
        listed = array.tocoo()
        return sparse.COO(np.array(listed.coords, np.int64), listed.data, shape=listed.shape)

    def export(result: Any) -> Any:
        if not isinstance(result, sparse.SparseArray):
            return result
        listed = result.asformat("coo")
        return sp.coo_array((listed.data, tuple(listed.coords)), shape=task.shape) if task.output else result.todense()

    operands = task.converted(convert)
    return Prepared(lambda: sparse.einsum(task.subscripts, *operands), export)


def prepare_pyttb(task: Task) -> Prepared | None:
    if not isinstance(idiom := recognise(task), Mttkrp):
        return None
    import pyttb

    tensor = pyttb.sptensor(np.transpose(idiom.tensor.coords), idiom.tensor.data[:, None], idiom.tensor.shape)
    factors = [np.asfortranarray(factor) for factor in (np.zeros(task.shape), *idiom.factors)]
    return Prepared(lambda: tensor.mttkrp(factors, 0))
