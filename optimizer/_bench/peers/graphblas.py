"""SuiteSparse:GraphBLAS through python-graphblas, with masked products."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from optimizer._bench.peers.idioms import Chain, Cycle, Masked, multiply_chain, recognise
from optimizer._bench.peers.task import Prepared, Task, is_all_ones


def prepare(task: Task) -> Prepared | None:
    match recognise(task):
        case Chain(factors) if task.output:
            converted = _convert_each(factors)
            return Prepared(lambda: multiply_chain(converted, task.path, _product), _export)
        case Cycle(masked=Masked() as idiom):
            masked = _masked(idiom)
            return Prepared(lambda: masked.call().reduce_scalar().new().get(0))
        case Cycle(left, right):
            return _trace(_convert_each(left), right and _convert_each(right))
        case Masked() as idiom:
            return _masked(idiom)
    return None


def load() -> None:
    """The package starts the C library, and builds its operators, only when they are first named."""
    import graphblas as gb

    _ = gb.Matrix, gb.Vector, gb.semiring.plus_times, gb.monoid.plus, gb.binary.times


def _convert_each(arrays: list[Any]) -> list[Any]:
    return Task("", arrays).converted(_convert)


def _convert(array: Any) -> Any:
    import graphblas as gb

    if not sp.issparse(array):
        return (gb.Matrix if array.ndim == 2 else gb.Vector).from_dense(array)
    # A single value makes the matrix iso-valued, and GraphBLAS then counts instead of multiplying.
    values = array.dtype.type(1) if is_all_ones(array) else array.data
    return gb.Matrix.from_csr(array.indptr, array.indices, values, ncols=array.shape[1])


def _export(result: Any) -> Any:
    *coordinates, values = result.to_coo()
    return sp.coo_array((values, tuple(column.astype(np.int64) for column in coordinates)), shape=result.shape)


def _product(left: Any, right: Any) -> Any:
    return (left @ right).new()


def _trace(left: list[Any], right: list[Any] | None) -> Prepared:
    def call() -> Any:
        product = multiply_chain(left, None, _product)
        other = product if right is None else multiply_chain(right, None, _product)
        return product.ewise_mult(other).new().reduce_scalar().new().get(0)

    return Prepared(call)


def _masked(idiom: Masked) -> Prepared:
    weighted = not is_all_ones(idiom.mask)
    mask, left, right = _convert_each([idiom.mask, idiom.left, idiom.right])
    values = None if idiom.values is None else _convert(idiom.values)

    def call() -> Any:
        scores = (left @ right.T).new(mask=mask.S)
        if weighted:
            scores = scores.ewise_mult(mask).new()
        return scores if values is None else _product(scores, values)

    return Prepared(call, _export)
