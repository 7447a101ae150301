"""Every scheduler, backend, format and dtype against NumPy."""

import functools
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from tests.arrays import (
    BACKENDS,
    SCHEDULERS,
    Case,
    densified,
    einsums,
    is_sparse,
    random_sparse,
    skewed_graph,
    small_values,
    to_format,
)
from tests.random_plans import random_plan


def assert_like_numpy(result, case):
    expected = np.einsum(case.subscripts, *case.dense, optimize=False)
    assert densified(result).dtype == expected.dtype
    if expected.dtype.kind in "fc":
        tolerance = 64 * np.finfo(expected.dtype).eps * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(densified(result), expected, rtol=0, atol=tolerance, strict=True)
    else:
        np.testing.assert_array_equal(densified(result), expected, strict=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@given(case=einsums(), estimator=st.sampled_from(["auto", "uniform", "chain", "norms", "sketch"]))
def test_einsum_agrees_with_numpy(case, scheduler, backend, estimator):
    operands = case.operands
    arrays = [operand for operand in operands if not isinstance(operand, optimizer.Tensor)]
    before = pickle.dumps(arrays)
    result = optimizer.einsum(case.subscripts, *operands, scheduler=scheduler, backend=backend, estimator=estimator)
    assert_like_numpy(result, case)
    assert pickle.dumps(arrays) == before

    terms, output = case.subscripts.split("->")
    sizes = dict(zip(output, np.shape(result), strict=True))
    held = {
        label
        for term, array, form in zip(terms.split(","), case.dense, case.forms, strict=True)
        for label, size in zip(term, array.shape, strict=True)
        if is_sparse(form, array) and sizes.get(label) == size
    }
    kind = (np.ndarray | np.generic) if len(held) < 2 else sp.csr_array if len(output) == 2 else sp.coo_array
    assert isinstance(result, kind)


@pytest.mark.parametrize("backend", BACKENDS)
@given(case=einsums(), seed=st.integers(0, 99))
def test_any_valid_plan_gives_the_same_answer(case, backend, seed):
    plan = random_plan(case, np.random.default_rng(seed))
    assert_like_numpy(plan(*case.operands, backend=backend, threads=3), case)


@given(case=einsums(), other=st.sampled_from(["dense", "coo", "csc"]))
@settings(max_examples=40)
def test_a_plan_runs_on_other_formats_and_statistics(case, other):
    emptied = [to_format(np.zeros_like(array), other) for array in case.dense]
    plan = optimizer.Plan.from_json(optimizer.plan(case.subscripts, *emptied).to_json())
    assert_like_numpy(plan(*case.operands), case)


@given(case=einsums(), output=st.sampled_from(["dense", "sparse"]))
@settings(max_examples=40)
def test_output_chooses_the_kind_of_result(case, output):
    result = optimizer.einsum(case.subscripts, *case.operands, output=output)
    assert sp.issparse(result) == (output == "sparse" and not case.subscripts.endswith("->"))
    assert_like_numpy(result, case)


SEMIRINGS = {
    "plus_times": (np.add, np.multiply, 0.0),
    "min_plus": (np.minimum, np.add, np.inf),
    "max_plus": (np.maximum, np.add, -np.inf),
    "max_times": (np.maximum, np.multiply, 0.0),
    "max_min": (np.maximum, np.minimum, -np.inf),
    "or_and": (np.logical_or, np.logical_and, False),
}


def by_definition(case, add, multiply, zero):
    """The sum over every tuple on which all the sparse operands have an entry."""
    terms, output = case.subscripts.split("->")
    labels = output + "".join(sorted(set(terms) - set(output) - {","}))

    def spread(term, array):
        own = "".join(label for label in labels if label in term)
        array = np.einsum(f"{term}->{own}", array)
        return array.reshape([array.shape[own.index(label)] if label in own else 1 for label in labels])

    inputs = list(zip(terms.split(","), case.dense, case.forms, strict=True))
    values = [spread(term, array.astype(type(zero))) for term, array, _ in inputs]
    stored = [spread(term, array != 0) for term, array, form in inputs if is_sparse(form, array)]
    with np.errstate(all="ignore"):
        products = np.where(functools.reduce(np.logical_and, stored, True), functools.reduce(multiply, values), zero)
        return add.reduce(products, axis=tuple(range(len(output), len(labels))), initial=zero)


@pytest.mark.parametrize("backend", BACKENDS)
@given(
    case=einsums(dtypes=["uint64"]), semiring=st.sampled_from(list(SEMIRINGS)), scheduler=st.sampled_from(SCHEDULERS)
)
def test_semirings_agree_with_their_definition(case, semiring, scheduler, backend):
    result = optimizer.einsum(
        case.subscripts, *case.operands, semiring=semiring, output="dense", backend=backend, scheduler=scheduler
    )
    np.testing.assert_array_equal(result, by_definition(case, *SEMIRINGS[semiring]))


@pytest.mark.parametrize("backend", BACKENDS)
@given(case=einsums(dtypes=["float64"]), scheduler=st.sampled_from(SCHEDULERS), seed=st.integers(0, 99))
def test_unstored_entries_annihilate_inf_and_nan(case, scheduler, backend, seed):
    rng = np.random.default_rng(seed)
    for array, form in zip(case.dense, case.forms, strict=True):
        np.abs(array, out=array)
        array += not is_sparse(form, array)
        array[(array != 0) & (rng.random(array.shape) < 0.1)] = rng.choice([np.inf, np.nan])
    expected = by_definition(case, *SEMIRINGS["plus_times"])
    options = {"scheduler": scheduler, "backend": backend}
    np.testing.assert_array_equal(densified(optimizer.einsum(case.subscripts, *case.operands, **options)), expected)
    np.testing.assert_array_equal(
        densified(optimizer.plan(case.subscripts, *case.operands, **options)(*case.operands)), expected
    )


@pytest.mark.parametrize(
    "subscripts",
    [
        "ij,jk->ik",
        "ji,jk->ki",
        "ij,jk,ki->",
        "ij,jk,ik->ik",
        "ij,jk,kl,li->i",
        "ij,ik,il,jk,jl,kl->",
        "ij,ij->j",
        "ij,jk,ik->ijk",
    ],
)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_skewed_graphs_on_threads_agree_with_the_reference(subscripts, scheduler):
    # The default order lists every 3-star before it closes a 4-clique, which is cubic in a hub's degree.
    cubic = scheduler == "default" and subscripts.count(",") == 5
    graph = skewed_graph(*((80, 500) if cubic else (400, 3000)), dtype=np.int64)
    weighted = graph.copy()
    weighted.data = np.random.default_rng(0).integers(1, 5, graph.nnz)
    for matrix in (graph, weighted):
        operands = [matrix] * (subscripts.count(",") + 1)
        compiled = optimizer.einsum(subscripts, *operands, backend="compiled", threads=4, scheduler=scheduler)
        reference = optimizer.einsum(subscripts, *operands, backend="reference")
        assert (compiled != reference).sum() == 0
        assert reference.sum() > 0


@pytest.mark.parametrize("rank", [1, 3, 25, 64, 65, 200])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "complex128"])
def test_dense_inner_loops_of_any_length(rank, dtype):
    rng = np.random.default_rng(rank)
    mask = small_values(rng, (30, 40), dtype, 0.1)
    left, right = small_values(rng, (30, rank), dtype, 1), small_values(rng, (40, rank), dtype, 1)
    sampled = optimizer.einsum("ij,ik,jk->ij", sp.csr_array(mask), left, right, backend="compiled")
    np.testing.assert_array_equal(sampled.toarray(), mask * (left @ right.T))
    np.testing.assert_array_equal(
        optimizer.einsum("ij,jk", sp.csr_array(mask), right, backend="compiled"), mask @ right
    )


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("abef,efij->abij", [(14,) * 4] * 2),
        ("aebf,dfce->abcd", [(18,) * 4] * 2),
        ("ikl,kj->ijl", [(50, 60, 70), (60, 24)]),
        ("bij,bjk->bik", [(40, 50, 60), (40, 60, 30)]),
        ("ki,kj->ij", [(200_000, 4), (200_000, 5)]),
        ("i,j->ij", [(2000,), (1500,)]),
    ],
)
def test_dense_products_split_over_threads(subscripts, shapes):
    rng = np.random.default_rng(0)
    operands = [rng.random(shape) for shape in shapes]
    np.testing.assert_allclose(
        optimizer.einsum(subscripts, *operands, threads=3), np.einsum(subscripts, *operands, optimize=True)
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_hypersparse_product_on_axes_beyond_int32(backend):
    small = random_sparse((50, 50), 400).tocoo()
    spread = 2**40 // 50
    huge = sp.coo_array((small.data, tuple(c.astype(np.int64) * spread for c in small.coords)), shape=(2**40, 2**40))
    product = optimizer.einsum("ij,jk->ik", huge, huge, backend=backend)
    shrunk = sp.coo_array((product.data, tuple(c // spread for c in product.coords)), shape=(50, 50))
    np.testing.assert_allclose(shrunk.toarray(), (small @ small).toarray())


@pytest.mark.parametrize(("rank", "dtype"), [(7, "float64"), (25, "int32"), (50, "float64"), (99, "float32")])
@pytest.mark.parametrize("subscripts", ["ij,ir,jr->ij", "ij,jr,ir->ir", "ij,jr,ir->ijr", "ij,jr,r->j"])
def test_dense_rows_of_any_length_are_held_in_vectors(subscripts, rank, dtype):
    rng = np.random.default_rng(rank)
    sizes = {"i": 9, "j": 11, "r": rank}
    dense = [
        rng.integers(-2, 3, [sizes[x] for x in term]).astype(dtype) for term in subscripts.split("->")[0].split(",")
    ]
    result = optimizer.einsum(subscripts, to_format(dense[0], "csr"), *dense[1:], backend="compiled")
    np.testing.assert_array_equal(densified(result), np.einsum(subscripts, *dense))


@pytest.mark.parametrize("dtype", ["float64", "float32", "uint8", "int64"])
@pytest.mark.parametrize("subscripts", ["ij,j->i", "ij,ij,ji->", "ij,jk,j->ik", "j,j->"])
def test_long_fibres_are_summed_in_groups(subscripts, dtype):
    rng = np.random.default_rng(0)
    sizes = {"i": 13, "j": 150, "k": 1}
    first, *others = subscripts.split("->")[0].split(",")
    for last_row in range(6):
        sparse = small_values(rng, [sizes[x] for x in first], dtype, 0.3)
        if sparse.ndim > 1:
            sparse[-1] = np.arange(150) < last_row
        dense = [small_values(rng, [sizes[x] for x in term], dtype, 1) for term in others]
        result = optimizer.einsum(subscripts, to_format(sparse, "tensor"), *dense, backend="compiled")
        np.testing.assert_array_equal(result, np.einsum(subscripts, sparse, *dense))


@pytest.mark.parametrize("semiring", ["plus_times", "min_plus"])
def test_a_group_takes_nothing_from_the_next_fibre(semiring):
    dense = np.ones((6, 41))
    dense[::2, 0], dense[1::2, 1] = 0, 0
    dense[:, -1] = [0, 0, 2, 0, 0, 0]
    vector = np.r_[np.nan, np.ones(40)]
    case = Case("ij,j->i", [dense, vector], ["csr", "dense"])
    result = optimizer.einsum(case.subscripts, *case.operands, backend="compiled", semiring=semiring)
    np.testing.assert_array_equal(result, by_definition(case, *SEMIRINGS[semiring]))
    assert np.isfinite(result[::2]).all()


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("subscripts", ["ij,ik->jk", "ij,ij->j", "ij,jk->ik", "ij,jk,ik->", "ij,kj->ik"])
def test_matrices_with_one_entry_in_each_row(subscripts, moved):
    rng = np.random.default_rng(0)
    rows = np.arange(150)
    rows[7] += moved  # as many entries as rows, but not one in each
    keys = [sp.csr_array((rng.integers(1, 4, 150), (rows, rng.integers(150, size=150))), (150, 150)) for _ in "abc"]
    keys = keys[: subscripts.count(",") + 1]
    result = optimizer.einsum(subscripts, *keys, backend="compiled")
    np.testing.assert_array_equal(densified(result), np.einsum(subscripts, *[key.toarray() for key in keys]))
