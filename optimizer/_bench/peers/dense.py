"""The dense einsums: NumPy, opt_einsum, TBLIS, cotengra and sesum. Each finds its path as it prepares."""

from typing import Any

import numpy as np

from optimizer._bench.peers.task import Prepared, Task

_COTENGRA_TRIALS = 32
_MOST_LOG2_CELLS = 28  # 2 GB of float64. Beyond that, a user would search again.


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


def load_cotengra() -> None:
    """It imports its compiled search, if that is installed, only when it first searches."""
    import cotengra

    cotengra.RandomGreedyOptimizer(parallel=False)


def prepare_cotengra(task: Task) -> Prepared | None:
    if not task.is_dense:
        return None
    import cotengra

    search = cotengra.RandomGreedyOptimizer(max_repeats=_COTENGRA_TRIALS, seed=0, parallel=False)
    tree = search.search(list(map(tuple, task.terms)), tuple(task.output), task.sizes)
    return Prepared(lambda: tree.contract(task.arrays))


def prepare_sesum(task: Task, backend: str, **search: Any) -> Prepared | None:
    if not task.is_dense:
        return None
    from sesum import sr

    path, _, log2_cells = sr.compute_path(task.subscripts, *task.arrays, **search)
    if log2_cells > _MOST_LOG2_CELLS:
        raise MemoryError(f"its path makes a tensor of 2^{log2_cells:.0f} cells")
    return Prepared(lambda: sr.sesum(task.subscripts, *task.arrays, path=path, backend=backend))


def prepare_tblis(task: Task) -> Prepared | None:
    dtypes = {array.dtype for array in task.arrays}
    if not task.is_dense or not task.subscripts.isascii() or len(dtypes) > 1 or dtypes.pop().kind not in "fc":
        return None
    import pytblis

    return Prepared(lambda: pytblis.einsum(task.subscripts, *task.arrays))
