"""The copies that make an operand readable count against the limit."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sparse

import optimizer
from tests.arrays import BACKENDS
from tests.test_operands import foreign, thinned

# What the planner and the interpreter may take beside the limit.
SLACK = 3e5


def traced(*arguments, **options):
    """The most that a repeated call allocated, and its result or its refusal."""

    def call():
        try:
            return optimizer.einsum(*arguments, **options)
        except MemoryError as refusal:
            return str(refusal)

    call()
    tracemalloc.start()
    try:
        outcome = call()
        return tracemalloc.get_traced_memory()[1], outcome
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("subscripts", ["ij->i", "ij->j", "ij,j->i", "ij,ji->", "ij,jk->ik"])
@pytest.mark.parametrize("kind", ["swapped", "unaligned", "field"])
@pytest.mark.sampled
def test_a_dense_array_is_converted_block_by_block(kind, subscripts, backend):
    dense = thinned((1200, 1200), 0.9)

    def operands(array):
        return [array, *{"ij,j->i": [dense[0]], "ij,ji->": [array], "ij,jk->ik": [dense[:3].T]}.get(subscripts, [])]

    peak, result = traced(subscripts, *operands(foreign(dense, kind)), memory_limit_bytes=2e6, backend=backend)
    np.testing.assert_array_equal(result, np.einsum(subscripts, *operands(dense)))
    assert peak <= 2e6 + SLACK


def test_a_field_that_blas_cannot_read_is_copied_block_by_block():
    records, thin = np.ones((1200, 1200), "f8,f8"), np.ones((1200, 16))
    peak, result = traced("ij,jk->ik", records["f1"], thin, memory_limit_bytes=2e6)
    assert peak <= 2e6 + SLACK and (result == 1200).all()


def unsorted(matrix):
    return sp.csr_array((matrix.data[::-1].copy(), matrix.indices[::-1].copy(), matrix.nnz - matrix.indptr[::-1]))


def swapped(matrix):
    matrix = matrix.copy()
    matrix.data, matrix.indices = foreign(matrix.data, "swapped"), foreign(matrix.indices, "swapped")
    return matrix


BAND = sp.diags_array([1.0] * 20, offsets=range(0, 40, 2), shape=(10_000, 10_000), format="csr")
# Each way to hold it, and the bytes for each entry that are enough to convert and sum it.
FORMS = {
    "bsr": (lambda: BAND.tobsr((4, 4)), 16),
    "dia": (BAND.todia, 16),
    "lil": (BAND.tolil, 16),
    "dok": (BAND.todok, 36),
    "coo": (BAND.tocoo, 8),
    "unsorted": (lambda: unsorted(BAND), 16),
    "swapped": (lambda: swapped(BAND), 16),
    "gcxs": (lambda: sparse.GCXS.from_scipy_sparse(BAND), 0),
    "gcxs cube": (lambda: sparse.COO(BAND).reshape((10_000, 100, 100)).asformat("gcxs", compressed_axes=[0]), 8),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.sampled
def test_a_sparse_array_is_converted_within_the_limit_or_refused(form):
    make, enough = FORMS[form]
    operand = make()
    for limit in (3e5, 1e6, 2e6, 3e5 + enough * BAND.nnz):
        peak, outcome = traced("ijk"[: operand.ndim] + "->", operand, memory_limit_bytes=limit, backend="compiled")
        assert peak <= limit + SLACK
        if isinstance(outcome, str):
            assert limit < 3e5 + enough * BAND.nnz and "does not fit" in outcome
        else:
            assert outcome == BAND.nnz
