"""Any limit gives the right answer or a clear refusal."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from tests.arrays import BACKENDS, SCHEDULERS, densified, einsums, random_sparse, skewed_graph
from tests.test_answers import assert_like_numpy

REFUSAL = r"does not fit in .*B.*(needs|has over) .*raise memory_limit_bytes"
GRAPH = skewed_graph(1500, 9000)
FACTOR = np.random.default_rng(0).integers(-2, 3, (1500, 16)).astype(float)
MEDIUM = {
    "ij,jk,kl,li->": [GRAPH] * 4,
    "ij,jk,ki->i": [GRAPH] * 3,
    "ij,jk->ik": [GRAPH, GRAPH.tocsc()],
    "ij,jk->ki": [GRAPH, random_sparse((1500, 900), 4000).astype(bool)],
    "ij,ik,jk->ij": [GRAPH, FACTOR, FACTOR],
    "ij,jk,kf->if": [GRAPH, GRAPH, FACTOR.astype(np.float32)],
    "ikl,kj,lj->ij": [random_sparse((300, 1500, 1500), 20_000).astype(bool), FACTOR, FACTOR],
}


@given(
    case=einsums(),
    limit=st.sampled_from([1, 30, 100, 300, 1000, 3000, 10**4, 10**6]),
    scheduler=st.sampled_from(SCHEDULERS),
    backend=st.sampled_from(["auto", "auto", *BACKENDS]),
    output=st.sampled_from(["auto", "dense", "sparse"]),
)
@settings(max_examples=2 * settings().max_examples)
def test_any_limit_gives_the_answer_or_a_refusal(case, limit, scheduler, backend, output):
    options = {"scheduler": scheduler, "backend": backend, "output": output, "memory_limit_bytes": limit}
    try:
        result = optimizer.einsum(case.subscripts, *case.operands, **options)
    except MemoryError as refusal:
        assert isinstance(refusal, optimizer.EinplanError) and limit < 10**6
        assert pytest.ExceptionInfo.from_exception(refusal).match(REFUSAL)
    else:
        assert_like_numpy(result, case)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("subscripts", MEDIUM)
@pytest.mark.sampled
def test_limits_on_skewed_tensors(subscripts, backend):
    operands = MEDIUM[subscripts]
    expected = densified(optimizer.einsum(subscripts, *operands))
    for limit in (3e7, 3e6, 3e5):
        try:
            result = optimizer.einsum(subscripts, *operands, backend=backend, memory_limit_bytes=limit)
        except MemoryError as refusal:
            assert limit < 3e7 and pytest.ExceptionInfo.from_exception(refusal).match(REFUSAL)
        else:
            np.testing.assert_array_equal(densified(result), expected)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("limit", [1, 64, 1000])
def test_no_pairwise_path_fits(convert, limit):
    subscripts = ",".join(map("".join, itertools.combinations("abcd", 2))) + "->"
    operands = [convert(1 - np.eye(4, dtype=np.int64))] * 6
    if limit == 1:
        with pytest.raises(MemoryError, match=REFUSAL):
            optimizer.einsum(subscripts, *operands, memory_limit_bytes=limit)
    else:
        assert optimizer.einsum(subscripts, *operands, memory_limit_bytes=limit) == 24


def test_a_workspace_that_does_not_fit_is_cut_along_its_own_loop():
    corner = skewed_graph(100, 200).tocoo()
    graph = sp.csr_array((corner.data, (600 * corner.row, 600 * corner.col)), shape=(60_000, 60_000))
    options = {"optimize": [(0, 1, 2, 3)], "backend": "compiled", "memory_limit_bytes": 1e6}
    result = optimizer.einsum("ij,jk,il,lk->i", *[graph] * 4, **options)
    np.testing.assert_array_equal(result, (graph @ graph).power(2).sum(axis=1))


def test_a_plan_shows_its_slices_and_keeps_them_in_json():
    rng = np.random.default_rng(0)
    subscripts, operands = "abx,bcy,cdz,daw,xz,yw->", [*rng.random((4, 24, 24, 24)), *rng.random((2, 24, 24))]
    free, fitted = (optimizer.plan(subscripts, *operands, memory_limit_bytes=limit) for limit in (None, 1e6))
    assert fitted.peak_bytes <= 1e6 < free.peak_bytes
    assert "slices" in fitted.explain() and "slices" not in free.explain()
    assert optimizer.Plan.from_json(fitted.to_json()) == fitted
    np.testing.assert_allclose(optimizer.Plan.from_json(fitted.to_json())(*operands), free(*operands))


def test_a_plan_for_another_machine_is_not_limited():
    huge = optimizer.TensorStats((10**7, 10**7))
    assert optimizer.plan("ij,jk->ik", huge, huge).peak_bytes >= 8e14
    with pytest.raises(MemoryError, match="result alone needs about 800 TB"):
        optimizer.plan("ij,jk->ik", huge, huge, memory_limit_bytes=1e9)


def test_a_slice_that_turns_out_too_large_is_split():
    """The plan was made for a nearly empty matrix, so it expects nothing to need slicing."""
    hopeful = optimizer.plan("ij,jk,kl,li->", *[random_sparse(GRAPH.shape, 10)] * 4, optimize=[(0, 1), (0, 1), (0, 1)])
    assert "slices" not in hopeful.explain()
    square = GRAPH @ GRAPH
    assert square.nnz * 12 > 4e6
    assert hopeful(*[GRAPH] * 4, memory_limit_bytes=2e6) == square.multiply(square).sum()


def test_unstored_entries_stay_away_from_inf_under_a_limit():
    weights = np.ones(1500)
    weights[GRAPH.indices[0]] = np.inf
    expected = optimizer.einsum("ij,jk,k->i", GRAPH, GRAPH, weights, optimize=[(0, 1), (0, 1)])
    result = optimizer.einsum("ij,jk,k->i", GRAPH, GRAPH, weights, optimize=[(0, 1), (0, 1)], memory_limit_bytes=2e6)
    assert not np.isnan(result).any()
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "1GB", True])
def test_a_bad_limit_is_named(limit):
    with pytest.raises(ValueError, match="memory_limit_bytes must be"):
        optimizer.einsum("i->", np.ones(2), memory_limit_bytes=limit)


@pytest.mark.parametrize("limit", [1.2e6, 1.5e6, 1.8e6, 2e6])
def test_a_plan_that_needs_more_than_predicted_gives_way_to_a_leaner_one(limit):
    graph = sp.random_array((3000, 3000), density=0.004, format="csr", rng=0)
    graph = (graph + graph.T).tocsr()
    result = optimizer.einsum("ij,jk,ik->ik", graph, graph, graph, memory_limit_bytes=limit, backend="compiled")
    assert abs(result - graph @ graph * graph).max() < 1e-12
