"""The seconds that a contraction of two dense tensors takes as a batched matrix product, or on TBLIS."""

from typing import NamedTuple

from optimizer._logical.query import HUGE, Indices, mask_of, members
from optimizer._plan.matmul import as_matmul
from optimizer._planner.constants import SKIPPING
from optimizer._planner.contraction.problem import Node, Problem

# NumPy's own loop, for the types that BLAS lacks, against float64 BLAS.
_WITHOUT_BLAS = 25
# A matrix with fewer rows or columns than this does not fill BLAS's register tiles.
_NARROW = 10
# Against BLAS on a copy: how long TBLIS takes to multiply and to gather, and how long its threads then spin.
_TBLIS_SLOWDOWN = 1.5
_TBLIS_GATHERING = 0.8
_TBLIS_CALL = 2e-3


class MatmulCost(NamedTuple):
    seconds: float
    operations: float
    output: Indices
    copied_bytes: float
    tblis_seconds: float  # TBLIS gathers the same elements, but into buffers that stay in cache

    def flops(self, output: Indices) -> float:
        return self.operations


def matmul_cost(problem: Problem, left: Node, right: Node, kept: int) -> MatmulCost:
    constants, cells, itemsize = problem.constants, problem.cells, problem.dtype.itemsize
    form = as_matmul(left.order, right.order, members(kept), problem.query.sizes)
    problem.work += 6
    batches, rows, inner, columns = (
        cells[mask_of(part)] for part in (form.batch, form.left.rows, form.inner, form.right.rows)
    )
    products = min(cells[kept] * inner, HUGE)
    flops = products * (2 if form.inner else 1)
    copied = 0.0
    for node, side in ((left, form.left), (right, form.right)):
        flops += node.stored if side.presummed else 0.0
        copied += node.stored if side.presummed or (side.copied and inner > 1) else 0.0

    per_flop = constants.gemm * (
        itemsize / 8 * (2 if problem.dtype.kind == "c" else 1) if problem.uses_blas else _WITHOUT_BLAS
    )
    moved = (left.stored + right.stored + cells[kept]) * itemsize
    if inner == 1:
        multiplying = products * constants.value
    else:
        narrowness = 1 + _NARROW / min(rows, columns, inner) if min(rows, columns) > 1 else 1
        multiplying = 2 * products * per_flop * narrowness + batches * constants.gemm_call
    moving = moved * constants.gemm_byte + cells[kept] * itemsize * constants.fresh_byte
    if form.batch and any([len(x.order) > 2 and x.order[0] not in form.batch for x in (left, right)]):
        moving *= SKIPPING
    gathering = copied * itemsize * constants.copy / 8

    threads = problem.request.threads
    on_blas = constants.on_threads(multiplying + moving + gathering + copied * itemsize * constants.fresh_byte, threads)
    on_tblis = _TBLIS_CALL + constants.on_threads(
        multiplying * _TBLIS_SLOWDOWN + moving + gathering * _TBLIS_GATHERING, threads
    )
    return MatmulCost(constants.step * 0.7 + on_blas, flops, form.output, copied * itemsize, on_tblis)
