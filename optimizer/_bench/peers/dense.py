"""The dense einsums: NumPy, opt_einsum and TBLIS, each with its path found beforehand."""

import numpy as np

from optimizer._bench.peers.task import Prepared, Task


def prepare_numpy(task: Task) -> Prepared | None:
    if not task.is_dense or not task.subscripts.isascii():
        return None
    path = ["einsum_path", *task.path] if task.path else np.einsum_path(task.subscripts, *task.arrays)[0]
    return Prepared(lambda: np.einsum(task.subscripts, *task.arrays, optimize=path))


def prepare_opt_einsum(task: Task) -> Prepared | None:
    if not task.is_dense:
        return None
    import opt_einsum

    shapes = [array.shape for array in task.arrays]
    expression = opt_einsum.contract_expression(task.subscripts, *shapes, optimize=task.path or "auto")
    return Prepared(lambda: expression(*task.arrays))


def prepare_tblis(task: Task) -> Prepared | None:
    dtypes = {array.dtype for array in task.arrays}
    if not task.is_dense or not task.subscripts.isascii() or len(dtypes) > 1 or dtypes.pop().kind not in "fc":
        return None
    import pytblis

    return Prepared(lambda: pytblis.einsum(task.subscripts, *task.arrays))
