"""Calls that keep coming are replayed, and give what a first call gives, whatever has changed in their operands."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import aslinearoperator

import optimizer
from optimizer import Tensor, compute, einsum, lazy
from optimizer._runtime.kernels.binding import address
from optimizer._runtime.replay.moves import Replay
from tests.arrays import densified, einsums, random_sparse, skewed_graph
from tests.programs.trees import Forest, assert_same

RNG = np.random.default_rng(0)
A, X = random_sparse((300, 300), 4000), RNG.random(300)
FORMS = ("dense", "dense", "fortran", "strided", "csr", "csc", "csr64", "shuffled", "tensor")
AFRESH = {"backend": "reference", "cache": False}


@contextmanager
def replays():
    """Whether each replay that is tried gives the result."""
    served, run = [], Replay.run

    def noted(self, items):
        served.append((results := run(self, items)) is not None)
        return results

    with mock.patch.object(Replay, "run", noted):
        yield served


def settle(call):
    with replays() as served:
        for _ in range(140):
            result = call()
            if any(served):
                return result
    raise AssertionError("no replay was made")


def expected_of(call, awkward):
    """Whether an infinity becomes NaN depends on the order of a sum, so then the same plan is run by the driver."""
    with mock.patch.multiple("optimizer._api.einsum", replayed=mock.Mock(return_value=None), note_call=mock.Mock()):
        return call(backend="compiled") if awkward else call(**AFRESH)


def disturb(arrays, rng, awkward):
    """In place: other values, and for a SciPy matrix other indices too, which may repeat and be in any order."""
    for array in arrays:
        values = array.data if sp.issparse(array) else array
        if isinstance(values, np.ndarray) and values.size:
            values[...] = rng.integers(0, 3, values.shape)
            if awkward and values.dtype.kind == "f":
                values.flat[rng.integers(values.size)] = rng.choice([np.inf, -np.inf, np.nan])
        if getattr(array, "format", "") in ("csr", "csc") and rng.random() < 0.5:
            array.indices[:] = rng.integers(0, array.shape[array.format == "csr"] or 1, len(array.indices))


@settings(max_examples=settings().max_examples // 2)
@given(
    case=einsums(most_operands=3, forms=FORMS), semiring=st.sampled_from(["plus_times"] * 3 + ["min_plus", "or_and"])
)
def test_einsums_follow_their_operands(case, semiring):
    operands, rng = case.operands, np.random.default_rng(0)
    if any(array.dtype.kind == "c" for array in case.dense):
        semiring = "plus_times"
    call = partial(einsum, case.subscripts, *operands, semiring=semiring, output="dense")
    for turn in range(9):
        if turn > 3:
            disturb(operands, rng, turn > 6)
        assert_same(call(backend="compiled"), np.asarray(expected_of(call, turn > 6)))


@pytest.mark.filterwarnings("ignore:overflow encountered")
@settings(max_examples=settings().max_examples // 3)
@given(seed=st.integers(0, 2**32))
def test_programs_follow_their_operands(seed):
    with mock.patch("tests.programs.trees.FORMATS", FORMS):
        forest = Forest(seed, ["bool", "int64", "float32", "float64", "float64"])
        results = [forest.tree(forest.shape(), forest.random.randint(1, 3)).lazy for _ in range(1 + seed % 2)]
    sources = [leaf.source for result in results for leaf in result._leaves]
    call = partial(compute, results)
    for turn in range(10):
        if turn > 4:
            disturb(sources, forest.rng, turn > 7)
        for result, expected in zip(call(backend="compiled"), expected_of(call, turn > 7), strict=True):
            assert_same(result, np.asarray(densified(expected)))


def descent(matrix, x):
    weights = lazy(x)
    loss = ((lazy(matrix) @ weights - 1) ** 2).sum()
    return compute([loss, optimizer.grad(loss, weights)], backend="compiled")[1]


CALLS = {
    "product": (lambda m, x: einsum("ij,j->i", m, x, backend="compiled"), lambda m, x: m @ x),
    "chain": (lambda m, x: einsum("ij,jk,k->i", m, m, x, backend="compiled"), lambda m, x: m @ (m @ x)),
    "text": (
        lambda m, x: einsum("y[i] = 2 * sum[j] A[i,j] * x[j] + 1", {"A": m, "x": x}, backend="compiled"),
        lambda m, x: 2 * (m @ x) + 1,
    ),
    "gradient": (descent, lambda m, x: 2 * m.T @ (m @ x - 1)),
}


@pytest.mark.parametrize("form", [Tensor, sp.csr_array, sp.csc_matrix, sp.bsr_array, sp.csr_array.toarray])
@pytest.mark.parametrize("name", CALLS)
def test_everyday_loops_are_replayed(name, form):
    (ours, theirs), matrix = CALLS[name], form(A)
    earlier = settle(lambda: ours(matrix, X))
    with replays() as served:
        np.testing.assert_allclose(ours(matrix, x := RNG.random(300)), theirs(A, x))
    assert served == [True]
    np.testing.assert_allclose(earlier, theirs(A, X))


@pytest.mark.parametrize("form", [Tensor, sp.bsr_array])
def test_blocks_are_replayed_without_their_padding(form):
    matrix, call = sp.bsr_array(sp.kron(A[:75, :75], np.triu(np.ones((4, 4)))), blocksize=(4, 4)), CALLS["product"][0]
    operand = form(matrix)
    np.testing.assert_allclose(settle(lambda: call(operand, X)), matrix @ X)
    spiked, entries = np.where(np.arange(300) == 4, np.inf, X), sp.csr_array(matrix.toarray())
    np.testing.assert_allclose(call(operand, spiked), entries @ spiked)
    matrix.data[0] *= 2
    matrix.indices[0] += 1
    np.testing.assert_allclose(call(matrix, X), matrix @ X)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_a_sparse_result_follows_its_operands_and_shares_nothing_with_them(form):
    matrix, rng = form(A[:40, :40]), np.random.default_rng(0)
    settle(call := partial(einsum, "ij,j->ij", matrix, X[:40], backend="compiled"))
    for _ in range(4):
        np.testing.assert_allclose((result := call()).toarray(), matrix.toarray() * X[:40])
        result.indices[:] = 0
        disturb([matrix], rng, False)


def test_a_held_plan_is_replayed():
    plan = optimizer.plan("ij,j->i", matrix := Tensor(A), X)
    np.testing.assert_allclose(settle(lambda: plan(matrix, X, backend="compiled")), A @ X)
    np.testing.assert_allclose(plan(matrix, 2 * X, backend="compiled"), 2 * (A @ X))


@pytest.mark.parametrize("name", ["product", "chain"])
def test_a_replay_checks_its_matrix(name):
    ours, theirs = CALLS[name]
    for array, place, wrong in [("indices", 5, 300), ("indices", 9, -1), ("indptr", 0, 1), ("indptr", 7, 10**9)]:
        matrix = A.copy()
        settle(lambda: ours(matrix, X))  # noqa: B023
        matrix.indices[:2] = 7
        np.testing.assert_allclose(ours(matrix, X), theirs(matrix, X))
        settle(lambda: ours(A, X))
        getattr(matrix, array)[place] = wrong
        with pytest.raises(optimizer.EinplanError, match="damaged"):
            ours(matrix, X)


@pytest.mark.parametrize("form", [Tensor, sp.csr_array])
def test_an_infinity_never_meets_a_cell_that_is_not_stored(form):
    left, right = A.copy(), sp.csr_array(sp.diags_array(np.arange(300) % 2.0) @ A)
    left.data[::7] = np.inf
    operands = form(left), form(right), X
    expected = einsum("ij,jk,k->i", *operands, **AFRESH)
    assert np.isinf(expected).any() and not np.isnan(expected).any()
    for _ in range(10):
        np.testing.assert_allclose(einsum("ij,jk,k->i", *operands, backend="compiled"), expected)


def test_what_merely_looked_alike_may_differ_later():
    graph, other = skewed_graph(300, 3000), X.copy()
    call = lambda *operands: einsum("ij,ji,j,j->i", *operands, backend="compiled")  # noqa: E731
    for _ in range(9):
        call(graph, graph, X, X)
    graph.data[::2], other[:] = 3, 2
    dense = graph.toarray()
    np.testing.assert_allclose(call(graph, graph, X, X), (dense * dense.T) @ (X * X))
    np.testing.assert_allclose(call(graph, graph, X, other), (dense * dense.T) @ (X * other))
    crooked = np.zeros(X.nbytes + 1, np.uint8)[1:].view(float)
    crooked[:] = X
    settle(lambda: CALLS["product"][0](A, X))
    for vector in (crooked, X[::-1], X.astype(">f8"), np.ma.array(X)):
        np.testing.assert_allclose(CALLS["product"][0](A, vector), A @ np.array(vector, float))


@pytest.mark.parametrize(("semiring", "zero", "dtype"), [("or_and", 0, bool), ("min_plus", np.inf, float)])
def test_a_frontier_is_pushed_from_and_may_change(semiring, zero, dtype):
    graph = Tensor(skewed_graph(20_000, 100_000).astype(dtype))

    def frontier():
        vector = np.full(20_000, zero, dtype)
        vector[RNG.choice(20_000, RNG.integers(4, 8), replace=False)] = RNG.integers(1, 9)
        return vector

    assert "after nonzeros" in optimizer.plan("i,ij->j", frontier(), graph, semiring=semiring).explain()
    settle(lambda: einsum("i,ij->j", frontier(), graph, semiring=semiring, backend="compiled"))
    for vector in (frontier(), frontier(), np.ones(20_000, dtype)):
        result = einsum("i,ij->j", vector, graph, semiring=semiring, backend="compiled")
        np.testing.assert_array_equal(result, einsum("i,ij->j", vector, graph, semiring=semiring, **AFRESH))


def test_scratch_is_not_sized_by_the_entries_that_were_seen():
    def matrix(columns):
        return sp.csr_array((np.ones(6000), columns, [0, 6000, 6000]), shape=(2, 1 << 21))

    for columns in [np.arange(6000) // 2000] * 9 + [np.arange(6000)]:
        operands = [matrix(columns.copy()) for _ in range(3)]
        expected = (np.bincount(columns) ** 3).sum()
        assert einsum("ij,ij,ij->i", *operands, backend="compiled").tolist() == [expected, 0]


def test_a_call_from_within_a_limited_run_and_a_narrowed_type_are_right():
    graph, x = Tensor(skewed_graph(20_000, 100_000).astype("f4")), np.full(20_000, np.inf, "f4")
    x[::4000] = RNG.random(5)
    for options in ({}, {"dtype": "float16", "casting": "unsafe"}):
        call = partial(einsum, "ij,i->j", graph, x, semiring="min_plus", backend="compiled", **options)
        results = [call() for _ in range(9)]
        einsum("ij,j->i", A, X, memory_limit_bytes=1e9, progress=lambda _: results.append(call()))  # noqa: B023
        for result in results:
            np.testing.assert_array_equal(result, results[0])


def test_what_scipy_has_beside_its_matrices_is_refused():
    with pytest.raises(optimizer.EinplanError):
        einsum("ij,j->i", aslinearoperator(A), X)


def test_a_replay_keeps_no_operand_alive():
    matrix, vector = Tensor(A), X.copy()
    settle(lambda: einsum("ij,j->i", matrix, vector, backend="compiled"))  # noqa: F821
    held = weakref.ref(matrix._operand.storage.values), weakref.ref(vector)
    del matrix, vector
    gc.collect()
    assert [each() for each in held] == [None, None]


def test_threads_share_a_replay():
    ours, theirs = CALLS["gradient"]
    matrix, vectors = Tensor(A), list(RNG.random((400, 300)))
    settle(lambda: ours(matrix, X))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(lambda x: ours(matrix, x), vectors)), [theirs(A, x) for x in vectors])


@pytest.mark.filterwarnings("error")
def test_dense_products_meet_infinities_quietly():
    for shape in (1, 2):
        for _ in range(6):
            assert np.isnan(einsum("ij,jk->ik", np.zeros((1, shape)), np.full((shape, 3), np.inf))).all()


def test_an_address_is_read_from_any_array():
    for array in (X, X[::-3], np.broadcast_to(X, (2, 300)), np.array(1.0), np.frombuffer(b"12345678")):
        assert address(array) == array.ctypes.data
