"""NumPy's calling conventions, and the errors for what they refuse."""

import numpy as np
import opt_einsum
import pytest
import scipy.sparse as sp

import optimizer

rng = np.random.default_rng(0)
A, B, C = rng.random((4, 5)), rng.random((5, 6)), rng.random((6, 3))
T = rng.random((2, 3, 4, 4))


@pytest.mark.parametrize(
    "arguments",
    [
        ("ij,jk", A, B),
        (" i j , j k -> k i ", A, B),
        ("...ii", T),
        ("...ii->...i", T),
        ("i...j,...j->j...i", T, T[0, 0]),
        ("ij...,jk...->ik...", A, B),
        ("ij->ij...", A),
        (",ij", 3, A),
        (",->", 2, 2.5),
        ("", 7),
        (b"ij->", A),
        (A, [0, 1], B, [1, 2]),
        (A, [30, 2], B, [2, 4]),
        (T, [..., 0, 0], [0, ...]),
        ([[1, 2], [3, 4]], np.array([1, 0])),
        ("ij,jk", A.astype(">f8"), np.broadcast_to(B[0], B.shape)),
    ],
)
def test_spellings(arguments):
    np.testing.assert_allclose(optimizer.einsum(*arguments), np.einsum(*arguments), strict=True)


def test_out_is_filled_and_returned_even_if_it_is_an_operand():
    square = np.arange(9.0).reshape(3, 3)
    expected = square @ square
    assert optimizer.einsum("ij,jk", sp.csr_array(square), square, out=square) is square
    np.testing.assert_array_equal(square, expected)


def test_out_joins_the_promotion():
    small = np.array([100, 100], np.int8)
    assert optimizer.einsum("i,i", small, small, out=np.empty((), np.int64)) == 20_000


def test_casting_and_order():
    assert optimizer.einsum("i,i", [1.9, 2.9], [1.9, 1], dtype=int, casting="unsafe") == 3
    assert optimizer.einsum("ij,jk", A, B, order="F").flags.f_contiguous
    assert optimizer.einsum("ij,jk->ki", A, B, order="C").flags.c_contiguous


def test_results_share_no_memory_with_operands():
    matrix = sp.csr_array(A)
    for backend in ("reference", "compiled"):
        assert not np.shares_memory(optimizer.einsum("ij->ij", A, backend=backend), A)
        result = optimizer.einsum("ij,j->ij", matrix, np.ones(5), backend=backend)
        assert not any(np.shares_memory(getattr(result, n), getattr(matrix, n)) for n in ("data", "indices", "indptr"))


def test_a_tensor_is_a_snapshot_and_a_raw_array_is_read_anew():
    matrix = sp.csr_array(np.ones((60, 60)))
    frozen = optimizer.Tensor(matrix)
    assert optimizer.einsum("ij,ji", matrix, matrix, backend="compiled") == 3600
    matrix.data[1] = 11
    assert optimizer.einsum("ij,ji", matrix, matrix, backend="compiled") == 3620
    assert optimizer.einsum("ij,ji", frozen, frozen) == 3600


@pytest.mark.parametrize("optimize", [False, "greedy", "optimal", ("greedy", 10**6)])
def test_numpys_optimize_values_are_accepted(optimize):
    np.testing.assert_allclose(optimizer.einsum("ij,jk,kl", A, B, C, optimize=optimize), A @ B @ C)


@pytest.mark.parametrize("path", [[(0, 1), (0, 1)], [(1, 2), (0, 1)], [(0, 2), (0, 1)]])
def test_paths_go_both_ways(path):
    plan = optimizer.plan("ij,jk,kl->il", A, B, C, optimize=["einsum_path", *path])
    assert plan.path == path == optimizer.plan("ij,jk,kl->il", A, B, C, optimize=path).path
    np.testing.assert_allclose(np.einsum("ij,jk,kl->il", A, B, C, optimize=["einsum_path", *plan.path]), plan(A, B, C))
    np.testing.assert_allclose(opt_einsum.contract("ij,jk,kl->il", A, B, C, optimize=plan.path), A @ B @ C)


def damaged(**arrays):
    matrix = sp.csr_array(np.eye(3))
    for name, values in arrays.items():
        getattr(matrix, name)[:] = values
    return matrix


@pytest.mark.parametrize(
    ("arguments", "options", "builtin", "message"),
    [
        (("i%", A), {}, ValueError, "invalid character '%'"),
        (("ij->i->j", A), {}, ValueError, "invalid character '-'"),
        (("ij,jk", A), {}, ValueError, "name 2 operand"),
        (("ijk", A), {}, ValueError, "operand 0 has 2 axes"),
        (("ij->k", A), {}, ValueError, "'k', which no operand has"),
        (("ij->ii", A), {}, ValueError, "more than once"),
        (("ij,jk", A, C), {}, ValueError, "'j' has size 5 in operand 0 but 6 in operand 1"),
        (("i", ["a"]), {}, TypeError, "only bool, integer, float and complex"),
        (("ij", [[1], [1, 2]]), {}, ValueError, "operand 0 is not an array"),
        (("ij", A), {"dtype": "float32"}, TypeError, "cannot be cast from float64 to float32"),
        (("ij", A), {"out": np.empty((5, 4))}, ValueError, "out has the shape"),
        (("ij", A), {"out": np.empty((4, 5), int)}, TypeError, "out's int64"),
        (("ij", A), {"scheduler": "best"}, ValueError, "scheduler must be one of"),
        (("ij", A), {"threads": 0}, ValueError, "threads must be"),
        (("ij,jk,kl", A, B, C), {"optimize": [(0, 1)]}, ValueError, "leaves 2 tensors"),
        (("ij", -A), {"semiring": "max_times"}, ValueError, "negative"),
        (("ij", optimizer.TensorStats((2, 2))), {}, TypeError, "enough to plan but not to run"),
        (("ij", damaged(indices=[0, 7, 2])), {}, ValueError, "index 7 on an axis of size 3"),
        (("ij", damaged(indices=[0, -1, 2])), {}, ValueError, "index -1"),
        (("ij", damaged(indptr=[0, 9, 2, 3])), {}, ValueError, "indptr"),
        (("i,j,k->ijk", *[np.ones(10**5)] * 3), {}, MemoryError, "needs .*B of memory"),
    ],
)
def test_bad_input_gets_a_clear_error(arguments, options, builtin, message):
    with pytest.raises(builtin, match=message) as refusal:
        optimizer.einsum(*arguments, **options)
    assert isinstance(refusal.value, optimizer.EinplanError)


@pytest.mark.parametrize("backend", ["reference", "compiled"])
def test_a_sparse_result_that_cannot_fit_is_refused(backend, monkeypatch):
    import psutil

    memory = psutil.virtual_memory()._replace(available=300_000_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    column = sp.csr_array(np.ones((100_000, 1)))
    with pytest.raises(MemoryError, match="available") as refusal:
        optimizer.einsum("ij,kj->ik", column, column, backend=backend)
    assert isinstance(refusal.value, optimizer.EinplanError)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_a_small_array_that_changes_between_calls_is_read_anew(form):
    matrix = sp.coo_array(([1.0, 2.0, 3.0], ([0, 1, 2], [1, 2, 1])), shape=(3, 3)).asformat(form)
    indices = matrix.coords[1] if form == "coo" else matrix.indices

    def check():
        dense = matrix.toarray()
        for subscripts in ("ij,jk->ik", "ij,ji->ij", "ij,ij->ij"):
            result = optimizer.einsum(subscripts, matrix, matrix, backend="compiled")
            np.testing.assert_array_equal(result.toarray(), np.einsum(subscripts, dense, dense))
            result.indices[:] = 0

    check()
    matrix.data[0] = 7
    check()
    indices[-1] = 0
    check()
    indices[-1] = 3
    with pytest.raises(optimizer.EinplanError, match="damaged"):
        optimizer.einsum("ij,jk->ik", matrix, matrix)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("subscripts", ["ij,kj->ik", "ji,jk->ki"])
def test_a_matrix_times_its_own_transpose(subscripts, threads):
    matrix = rng.random((401, 300)) + 1j * rng.random((401, 300))
    expected = np.einsum(subscripts, matrix, matrix, optimize=True)
    np.testing.assert_allclose(optimizer.einsum(subscripts, matrix, matrix, threads=threads), expected)
