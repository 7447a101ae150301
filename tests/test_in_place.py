"""Large and repeated calls: matrices read as they lie or in bands, and lazy programs that are written anew."""

import json
import pickle
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from optimizer import Tensor, compute, einsum, lazy
from optimizer._codegen.spec import form_of
from optimizer._logical import nodes
from optimizer._tensors.raw import RawMatrix
from tests.arrays import densified, random_sparse, skewed_graph

RNG = np.random.default_rng(0)
A, X = random_sparse((300, 300), 4000), RNG.random((300, 8))
BANDED = sp.dia_array((RNG.integers(0, 3, (5, 310)) * 1.5, [-299, -7, 0, 2, 400]), shape=(300, 300))
FORMS = [("ij,j->i", [X[:, 0]]), ("ij,i->j", [X[:, 1].copy()]), ("ij,jk->ik", [X]), ("ij,ik,jk->ij", [X, X])]


def run(subscripts, matrix, others, **options):
    """The result, and whether the matrix was checked or unpacked beforehand."""
    with mock.patch.object(RawMatrix, "checked", autospec=True, side_effect=RawMatrix.checked) as checked:
        return densified(einsum(subscripts, matrix, *others, backend="compiled", **options)), checked.called


def settled(subscripts, matrix, others, **options):
    return next(found[0] for _ in range(20) if not (found := run(subscripts, matrix, others, **options))[1])


@pytest.mark.parametrize(("subscripts", "others"), FORMS)
def test_a_repeated_call_checks_its_matrix_in_the_kernel(subscripts, others):
    np.testing.assert_allclose(settled(subscripts, A, others), np.einsum(subscripts, A.toarray(), *others))
    for array, place, wrong in [
        ("indices", 0, -1),
        ("indices", -1, 300),
        ("indices", 2000, 2**31 - 1),
        ("indptr", 150, -5),
        ("indptr", 7, 10**9),
    ]:
        settled(subscripts, A, others)
        getattr(damaged := A.copy(), array)[place] = wrong
        with pytest.raises(optimizer.EinplanError, match="damaged"):
            run(subscripts, damaged, others)


@pytest.mark.parametrize("semiring", ["plus_times", "min_plus"])
def test_repeated_and_unsorted_entries_still_mean_their_sum(semiring):
    x = np.where(np.arange(300) == A.indices[0], np.inf, X[:, 0])
    settled("ij,j->i", A, [X[:, 0].copy()], semiring=semiring)
    messy = A.copy()
    messy.indices[1:3], messy.data[:3] = A.indices[0], [2, -1, 0.5]
    for vector in (X[:, 0].copy(), x):
        expected = einsum("ij,j->i", Tensor(messy), vector, semiring=semiring)
        np.testing.assert_allclose(run("ij,j->i", messy, [vector], semiring=semiring)[0], expected)


@pytest.mark.parametrize("semiring", ["plus_times", "min_plus"])
@pytest.mark.parametrize(("subscripts", "others"), FORMS[:3])
def test_diagonals_are_read_in_place_without_their_padding(subscripts, others, semiring):
    others = [np.where(others[0] < 0.02, np.inf, others[0])]
    expected = einsum(subscripts, Tensor(BANDED), *others, semiring=semiring)
    np.testing.assert_allclose(settled(subscripts, BANDED, others, semiring=semiring), expected)


def blocks(shape, size, seed):
    grid = random_sparse(shape, 120, seed)
    cells = np.random.default_rng(seed).integers(0, 4, (grid.nnz, *size)) * 1.0
    return sp.bsr_array((cells, grid.indices, grid.indptr), shape=tuple(np.multiply(shape, size)))


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ij,jk->ki", "ij,jk->i", "ij,jk->"])
def test_blocks_are_multiplied_whole(subscripts):
    left, right = blocks((30, 40), (4, 3), 0), blocks((40, 20), (3, 5), 1)
    for other in (right, right.toarray(), Tensor(right)):
        expected = np.einsum(subscripts, left.toarray(), right.toarray())
        with mock.patch.object(RawMatrix, "checked") as checked:
            result = einsum(subscripts, left, other)
        np.testing.assert_array_equal(densified(result), expected)
        assert not checked.called and type(result) is type(einsum(subscripts, left.tocsr(), other))
        assert not sp.issparse(result) or result.nnz == np.count_nonzero(expected)


def test_the_padding_of_a_block_never_meets_an_infinity():
    left, right = blocks((30, 40), (4, 3), 0), blocks((40, 20), (3, 5), 1)
    right.data[::7, 0, 0] = np.inf
    entries = [sp.csr_array(each.toarray()) for each in (left, right)]
    np.testing.assert_array_equal(einsum("ij,jk->ik", left, right).toarray(), einsum("ij,jk->ik", *entries).toarray())


def test_bands_are_for_a_kept_matrix_whose_columns_are_scattered():
    size, x = 400_000, np.ones(400_000)
    scattered = random_sparse((size, size), 2_000_000)
    stencil = sp.diags_array([1.0] * 5, offsets=[-600, -1, 0, 1, 600], shape=(size, size)).tocsr()
    plans = [optimizer.plan("ij,j->i", each, x).explain() for each in (Tensor(scattered), scattered, Tensor(stencil))]
    assert ["in bands" in plan for plan in plans] == [True, False, False]


@pytest.mark.parametrize(
    ("subscripts", "others", "options"),
    [
        *[(*form, {}) for form in FORMS[:3]],
        ("ij,i,j->", [X[:, 0], X[:, 1]], {}),
        ("ij,j->i", [X[:, 0]], {"semiring": "min_plus"}),
        ("ij,j->i", [X[:, 0].astype(np.float32)], {"dtype": np.float32, "casting": "unsafe"}),
        ("y[i] = sum[j] A[i,j] * tanh(A[i,j] - x[j])", [X[:, 0]], {}),
    ],
)
def test_bands_give_what_rows_do(subscripts, others, options):
    plan = optimizer.plan(subscripts, matrix := Tensor(A), *others, **options)
    stored = json.loads(plan.to_json())
    for step in stored["steps"]:
        step["band"] = 37
    banded = optimizer.Plan.from_json(json.dumps(stored))
    np.testing.assert_allclose(banded(matrix, *others, backend="compiled"), plan(matrix, *others), rtol=1e-5)
    assert "in bands" in banded.explain() and any(view.band for view in matrix._operand.views)


@pytest.mark.parametrize("kind", [Tensor, sp.csr_array])
def test_rows_that_are_fetched_from_main_memory_give_the_same_product(kind):
    rows = np.random.default_rng(0).random((150_000, 16))
    assert form_of(Tensor(rows)._operand.storage).vast
    for entries in (40, 5000):  # fewer than the kernel looks ahead, and more
        matrix = sp.random_array((50, len(rows)), density=entries / 50 / len(rows), format="csr", rng=entries)
        for operand in [kind(matrix)] * 6:
            np.testing.assert_allclose(einsum("ij,jk->ik", operand, rows, backend="compiled"), matrix @ rows)


def test_a_search_pushes_from_a_small_frontier_and_pulls_into_a_large_one():
    graph = skewed_graph(5000, 150_000, dtype=bool)
    for share, is_pulled in ((0.002, False), (0.6, True)):
        frontier = RNG.random(5000) < share
        text, operands = "reached[j] = sum[i] frontier[i] * A[i,j] * unseen[j]", (frontier, Tensor(graph), ~frontier)
        profile = optimizer.analyze(text, *operands, semiring="or_and", backend="compiled")
        np.testing.assert_array_equal(profile.result, (frontier @ graph) & ~frontier)
        assert (
            "frontier dense" in str(profile) and "after transpose" in str(profile)
        ) == is_pulled and profile.flops < graph.nnz / 10


def test_a_program_that_is_written_anew_builds_no_nodes():
    def step(x, y, rate=0.5):
        w = lazy(x)
        loss = ((A @ w - y)[::2] ** 2).sum() * rate
        return compute([loss, optimizer.grad(loss, w)])

    def expected(x, y, rate=0.5):
        error = (A @ x - y) * (np.arange(300) % 2 == 0)
        return error @ error * rate, 2 * rate * error @ A

    step(X[:, 0], X[:, 1])
    with mock.patch.object(nodes, "_node", side_effect=AssertionError):
        found = step(X[:, 2], X[:, 3])
    same = X[:, 4]
    cases = [(found, (X[:, 2], X[:, 3])), *[(step(*x), x) for x in ((same, same), (same, X[:, 1], -2.0))]]
    for (value, gradient), arguments in cases:
        np.testing.assert_allclose([value, *gradient], np.hstack(expected(*arguments)))


def test_programs_that_only_look_alike_are_told_apart():
    x, y = lazy(np.array([1.0, -2])), lazy(np.array([3.0, 4]))
    for _ in range(2):
        assert [compute(z).tolist() for z in (x - y, y - x, x - x, x[0], x[1])] == [[-2, -6], [2, 6], [0, 0], 1, -2]
        assert [compute(1 / (y * zero))[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]
    for _ in range(2):
        long = x
        for _ in range(1500):
            long = -long
    assert compute(long).tolist() == [1, -2]


@pytest.mark.parametrize("subscripts", ["ij,ik,kj->i", "ij,ik,kj->k", "ij,ik,kj->", "ij,ik,kj->j"])
def test_diagonals_that_outnumber_their_length_under_another_loop(subscripts):
    dense, others = RNG.random((40, 40)), (RNG.random((40, 3)), RNG.random((3, 40)))
    for _ in range(3):
        result = einsum(subscripts, sp.dia_array(dense), *others, backend="compiled")
        np.testing.assert_allclose(result, np.einsum(subscripts, dense, *others))


def test_constants_of_one_value_have_their_own_gradients():
    scale, shift, x = lazy(np.float64(2)), lazy(np.float64(2)), lazy(np.arange(3.0))
    y = (scale * x * x + shift).sum()
    assert [compute(optimizer.grad(y, own)) for own in (scale, shift)] == [5, 3]


def test_print_options_do_not_make_numbers_equal():
    with np.printoptions(legacy="1.13"):
        for bound in np.float64([1, 1 + 1e-13]):
            assert compute(np.clip(lazy(np.full(2, 5.0)), None, bound))[0] == bound


def test_lazy_arrays_can_be_pickled():
    matrix, x = random_sparse((5, 5), 12), lazy(RNG.random(5))
    for _ in range(2):  # the second time, they are known by their traces
        y = optimizer.softmax(np.maximum(lazy(matrix) @ x * 2 + 1, x) ** 2).max() + np.exp(x).std()
        arrays = [y, optimizer.grad(y, x), einsum("ij,j->i", lazy(Tensor(matrix)), x, semiring="min_plus")]
        for copied, own in zip(pickle.loads(pickle.dumps(arrays)), arrays, strict=True):
            np.testing.assert_array_equal(compute(copied), compute(own))
