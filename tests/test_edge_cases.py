"""Inputs that break other einsum tools, each with every mix of dense and sparse operands."""

import itertools
import math
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from tests.arrays import BACKENDS, SCHEDULERS, densified

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def mixes(operands):
    for sparse in itertools.product((False, True), repeat=len(operands)):
        yield [
            sp.coo_array(array) if wanted and array.dtype != np.float16 else array
            for array, wanted in zip(map(np.asarray, operands), sparse, strict=True)
        ]


def typed(values, dtype):
    return np.array(values, dtype)


CASES = {
    "diagonal": ("iij,j->i", [[[[1, 2], [9, 0]], [[0, 9], [0, 3]]], [10, 1]], [12, 3]),
    "ellipsis": ("b...k,bk->b...", [np.arange(8).reshape(2, 2, 2), [[1, 10]]], [[10, 32], [54, 76]]),
    "broadcast": ("ij,jk->ik", [[[2], [0]], [[1, 0], [0, 3], [4, 0]]], [[10, 6], [0, 0]]),
    "implicit output": ("bA", [[[1, 2, 0], [0, 3, 4]]], [[1, 0], [2, 3], [0, 4]]),
    "empty axis": ("ij,jk->ik", [np.zeros((2, 0)), np.zeros((0, 3))], np.zeros((2, 3))),
    "bool": ("i,i->", [[True] * 256] * 2, True),
    "small integers wrap": ("ij,j->i", [typed([[200, 100], [0, 7]], "uint8"), [True, True]], typed([44, 7], "uint8")),
    "integers stay exact": ("i,i->", [[2**53 + 1, 0], [1, 5]], 9007199254740993),
    "promotion": ("i,i,j->j", [typed([100, 100], "int8"), typed([2, 1], "int8"), [1.0, 0.0, 2.0]], [300.0, 0.0, 600.0]),
    "float16": (
        "ij,j->i",
        [typed([[1.5, 0], [0.25, 2]], "float16"), typed([2, 4], "float16")],
        typed([3, 8.5], "float16"),
    ),
    "long double": ("ij,j->i", [typed([[1.5, 0], [0, 2]], "longdouble"), [2, 4]], typed([3, 8], "longdouble")),
}


@pytest.mark.parametrize("name", CASES)
def test_values(name, backend):
    subscripts, operands, expected = CASES[name]
    for mixed, scheduler in itertools.product(mixes(operands), SCHEDULERS):
        result = optimizer.einsum(subscripts, *mixed, backend=backend, scheduler=scheduler)
        np.testing.assert_array_equal(densified(result), np.asarray(expected), strict=True)


@pytest.mark.parametrize(("subscripts", "shape"), [("ii->i", (1, 3)), ("r...->r", (2, 2))])
def test_what_numpy_refuses(subscripts, shape, backend):
    for (operand,) in mixes([np.ones(shape)]):
        with pytest.raises(ValueError, match=r"diagonal|\.\.\.") as refusal:
            optimizer.einsum(subscripts, operand, backend=backend)
        assert isinstance(refusal.value, optimizer.EinplanError)


def test_a_broadcast_axis_is_priced_as_one(backend):
    shapes = (1000, 1), (1000, 1000)
    assert optimizer.plan("ij,jk->ik", *map(optimizer.TensorStats, shapes), backend=backend).flops < 1e7


def test_dtype_widens_before_summing(backend):
    for mixed in mixes([typed([[200, 100], [0, 7]], "uint8"), [True, True]]):
        assert optimizer.einsum("ij,j->i", *mixed, dtype=np.int64, backend=backend).tolist() == [300, 7]


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_many_labels(convert, scheduler, backend):
    matrix = convert(np.array([[1, 1], [0, 1]]))
    arguments = [argument for t in range(70) for argument in (matrix, [t, t + 1])]
    result = optimizer.einsum(*arguments, [0, 70], backend=backend, scheduler=scheduler)
    assert densified(result).tolist() == [[1, 70], [0, 1]]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_unstored_times_inf(scheduler, backend):
    matrix, options = sp.csr_array([[2.0, 0], [0, 1]]), {"backend": backend, "scheduler": scheduler}
    assert optimizer.einsum("ij,j->i", matrix, [1, np.inf], **options).tolist() == [2, np.inf]
    for path in ([(0, 1), (0, 1)], [(1, 2), (0, 1)], [(0, 2), (0, 1)], [(0, 1, 2)]):
        one_row = sp.csr_array([[2.0, 0], [0, 0]])
        assert optimizer.einsum("ij,j,i->", one_row, [1, np.inf], [1, np.inf], optimize=path, **options) == 2


def test_a_fill_value_is_refused(backend):
    sparse = pytest.importorskip("sparse")
    filled = sparse.COO.from_numpy(np.array([1, 5, 1]), fill_value=1)
    with pytest.raises(optimizer.EinplanError, match="fill value 1"):
        optimizer.einsum("i,i->", filled, [1, 2, 3], backend=backend)


def test_pydata_operands_give_pydata_results(backend):
    sparse = pytest.importorskip("sparse")
    dense = np.arange(24).reshape(2, 3, 4) % 3
    result = optimizer.einsum("ijk,kl->lji", sparse.GCXS.from_numpy(dense), np.eye(4, dtype=int), backend=backend)
    assert isinstance(result, sparse.COO)
    np.testing.assert_array_equal(result.todense(), dense.T)


def test_over_2_63_cells(backend):
    tensor = sp.coo_array(([2, 3], ([0, 2**20], [0, 0], [0, 0])), shape=(2**22,) * 3)
    for other in (tensor, tensor.copy()):
        assert optimizer.einsum("ijk,ijk->", tensor, other, backend=backend) == 13
    assert optimizer.einsum("ijk,ijk->kji", tensor, tensor, backend=backend).data.tolist() == [4, 9]


def test_duplicates_unsorted(backend):
    listed = sp.coo_array(([2, 4, 3, -4], ([1, 0, 1, 0], [0, 1, 0, 1])))
    compressed = sp.csr_array(([4, -4, 2, 3], [1, 1, 0, 0], [0, 2, 4]))
    for matrix in (listed, compressed):
        before = pickle.dumps(matrix)
        assert optimizer.einsum("ij,ij->", matrix, matrix, backend=backend) == 25
        assert pickle.dumps(matrix) == before


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_planner_blow_up(convert, scheduler, backend):
    pairs = ["".join(pair) for pair in itertools.combinations("abcdef", 2)]
    operands = [convert(1 - np.eye(6, dtype=int))] * 15
    assert optimizer.einsum(",".join(pairs) + "->", *operands, backend=backend, scheduler=scheduler) == 720


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_hub(scheduler, backend):
    n = 100_000
    half = sp.coo_array((np.ones(n, int), ([0] * (n - 1) + [1], [*range(1, n), 2])), shape=(n, n))
    star = (half + half.T).tocsr()
    profile = optimizer.analyze("ij,jk,ki->", star, star, star, backend=backend, scheduler=scheduler)
    assert profile.result == 6
    assert profile.iterations < 4 * n * math.log2(n)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_sparse_times_dense_stays_sparse(scheduler, backend):
    tensor = sp.coo_array(([2, 3], ([5, 999_999], [7, 0], [0, 1])), shape=(10**6, 10**6, 2))
    result = optimizer.einsum("ijk,kr->ijr", tensor, [[1, 2], [3, 4]], backend=backend, scheduler=scheduler)
    assert sorted(zip(*result.coords, result.data, strict=True)) == [
        (5, 7, 0, 2),
        (5, 7, 1, 4),
        (999_999, 0, 0, 9),
        (999_999, 0, 1, 12),
    ]


def test_symmetric_and_hermitian_files(tmp_path, backend):
    (tmp_path / "s.mtx").write_text("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 3\n1 1\n2 1\n3 2\n")
    assert optimizer.einsum("ij->i", optimizer.load(tmp_path / "s.mtx"), backend=backend).tolist() == [2, 2, 1]
    (tmp_path / "h.mtx").write_text("%%MatrixMarket matrix coordinate complex hermitian\n2 2 2\n1 1 2 0\n2 1 1 3\n")
    matrix = optimizer.load(tmp_path / "h.mtx")
    assert [optimizer.einsum(s, matrix, matrix, backend=backend) for s in ("ij,ji->", "ij,ij->")] == [24, -12]


def test_self_loop(tmp_path, backend):
    (tmp_path / "g.txt").write_text("0 1\n1 2\n2 0\n0 0\n")
    with pytest.warns(UserWarning, match="loop"):
        graph = optimizer.load(tmp_path / "g.txt", simple_graph=True)
    assert optimizer.einsum("ij,jk,ki->", graph, graph, graph, backend=backend) == 6
