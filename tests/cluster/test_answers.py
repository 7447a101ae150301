"""Runs on a cluster agree with local ones, wherever the operands and the result are."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from optimizer._planner.cluster_grid import Cutter
from tests.arrays import densified, einsums, random_sparse, skewed_graph
from tests.programs.test_fusion import JACCARD, best_jaccard
from tests.programs.trees import Forest, assert_same
from tests.test_answers import SEMIRINGS, assert_like_numpy

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
# Dask's scheduler draws from `random` on a thread of this process, and Hypothesis blames the strategy then running.
pytestmark = pytest.mark.filterwarnings("ignore:Do not use the `random` module inside strategies")
GRAPH = skewed_graph(600, 4000)
EXAMPLES = settings().max_examples // 8


def any_grid(seed):
    """Whatever grid the cost model might choose has to give the right answer."""
    rng = np.random.default_rng(seed)

    def choose(cutter):
        sizes = cutter._schedule.sizes
        indices = [] if 0 in sizes else rng.permutation(sorted(cutter._indices))[:2].tolist()
        return {index: min(sizes[index], int(rng.integers(2, 4))) for index in indices if sizes[index] > 1}

    return mock.patch.object(Cutter, "choose", choose)


@given(case=einsums(), seed=st.integers(0, 99))
@settings(max_examples=2 * EXAMPLES)
def test_any_grid_agrees_with_numpy(client, case, seed):
    with any_grid(seed):
        result = optimizer.einsum(case.subscripts, *case.operands, client=client)
    assert_like_numpy(result, case)
    assert type(result) is type(optimizer.einsum(case.subscripts, *case.operands))


@given(case=einsums(most_operands=3), seed=st.integers(0, 99))
@settings(max_examples=EXAMPLES)
def test_operands_and_result_stay_on_the_cluster(client, case, seed):
    kept = [
        da.from_array(operand, chunks=2)
        if isinstance(operand, np.ndarray) and seed % 2
        else optimizer.Tensor(operand, client=client)
        for operand in case.operands
    ]
    with any_grid(seed):
        result = optimizer.einsum(case.subscripts, *kept, out=client)
    assert isinstance(result, optimizer.Tensor)
    assert_like_numpy(optimizer.einsum("...", result), case)


@pytest.mark.parametrize("semiring", SEMIRINGS)
def test_parts_are_added_in_the_semiring(client, semiring):
    matrix = random_sparse((30, 30), 200)
    with mock.patch.object(Cutter, "choose", return_value={1: 5}):
        for output in ("sparse", "dense"):
            local, remote = (
                optimizer.einsum("ij,jk->ik", matrix, matrix, semiring=semiring, output=output, client=where)
                for where in (None, client)
            )
            np.testing.assert_allclose(densified(remote), densified(local), strict=True)


def test_float16_parts_are_added_in_float32(client):
    terms = np.array([2048, 1, 1, 1, 1, 0], np.float16)
    with mock.patch.object(Cutter, "choose", return_value={0: 6}):
        kept = optimizer.einsum("i->", terms, out=client)
        total = optimizer.einsum("i->", terms, client=client)
    assert total == optimizer.einsum("...", kept) == 2052 and total.dtype == kept.dtype == np.float16


def test_unstored_entries_stay_away_from_inf(client):
    matrix, weights = sp.csr_array([[2.0, 0], [0, 1]]), np.array([1, np.inf])
    for seed in range(4):
        with any_grid(seed):
            result = optimizer.einsum("ij,jk,k->i", matrix, matrix, weights, optimize=[(0, 1), (0, 1)], client=client)
        assert result.tolist() == [4, np.inf]


def test_scipy_chunks_of_a_dask_array(client):
    chunked = da.from_array(GRAPH, chunks=(250, 400), asarray=False)
    result = optimizer.einsum("ij,jk->ik", chunked, chunked, client=client)
    assert isinstance(result, sp.csr_array)
    np.testing.assert_array_equal(result.toarray(), (GRAPH @ GRAPH).toarray())


def test_pydata_chunks_of_a_dask_array(client):
    """SciPy does the slicing, since pydata's would be compiled by Numba on each worker."""
    sparse = pytest.importorskip("sparse")
    sliced = da.from_array(GRAPH, chunks=(250, 400), asarray=False)
    chunked = sliced.map_blocks(sparse.COO.from_scipy_sparse, meta=sparse.zeros((0, 0)))
    result = optimizer.einsum("ij,jk->ik", chunked, chunked, client=client)
    assert isinstance(result, sparse.COO)
    np.testing.assert_array_equal(densified(result), (GRAPH @ GRAPH).toarray())


def test_a_given_client_is_used_even_for_a_tiny_einsum(client):
    plan = optimizer.plan("i,i->", np.ones(3), np.ones(3))
    with distributed.get_task_stream(client) as stream:
        assert plan(np.ones(3), np.ones(3)) == plan(np.ones(3), np.ones(3), client=client) == 3
    assert [task["key"].split("-")[0] for task in stream.data] == ["einplan_block"]


def test_each_piece_is_sent_once_and_only_what_is_needed(client):
    tall, wide = np.ones((400, 50)), np.ones((50, 30))
    with (
        mock.patch.object(Cutter, "choose", return_value={0: 4}),
        mock.patch.object(client, "scatter", wraps=client.scatter) as scatter,
    ):
        optimizer.einsum("ij,jk->ik", tall, wide, client=client)
    assert sorted(call.args[0][0].shape for call in scatter.call_args_list) == [(50, 30)] + [(100, 50)] * 4


def test_a_profile_counts_the_work_of_every_block(client, finely):
    fractions = []
    profile = optimizer.analyze("ij,jk,ki->i", GRAPH, GRAPH, GRAPH, client=client, progress=fractions.append)
    np.testing.assert_array_equal(profile.result, (GRAPH @ GRAPH).multiply(GRAPH).sum(axis=1))
    assert "on 2 worker(s)" in profile.explain() and "not cut" not in profile.explain()
    assert profile.flops >= profile.result.sum()
    assert fractions == sorted(fractions) and fractions[-1] == 1


@pytest.mark.sampled
def test_a_result_too_large_for_the_client_is_refused_or_kept(client):
    options = {"client": client, "memory_limit_bytes": 1e6}
    with pytest.raises(MemoryError, match="out=client"):
        optimizer.einsum("ij,jk->ik", GRAPH, GRAPH, **options)
    assert optimizer.einsum("ij,jk->ik", GRAPH, GRAPH, out=client, **options).nnz == (GRAPH @ GRAPH).nnz


@pytest.mark.parametrize("suffix", ["npy", "npz", "mtx"])
def test_a_result_too_large_for_the_client_is_written(client, suffix, tmp_path):
    out = tmp_path / f"square.{suffix}"
    path = optimizer.einsum("ij,jk->ik", GRAPH, GRAPH, out=out, client=client, memory_limit_bytes=1e6)
    np.testing.assert_array_equal(densified(optimizer.load(path)), (GRAPH @ GRAPH).toarray())


def test_errors_name_their_cause(client):
    with pytest.raises(ValueError, match=r"client must be a dask\.distributed\.Client"):
        optimizer.einsum("i->", np.ones(2), client="tcp://127.0.0.1:8786")
    with pytest.raises(ValueError, match="operand 0 has negative values"):
        optimizer.einsum("i->", -np.ones(2), semiring="max_times", client=client)
    unknown = da.ones(4, chunks=2)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        optimizer.einsum("i->", unknown[unknown > 0], client=client)
    kept = optimizer.Tensor(np.ones(4), client=client)
    other = distributed.Client(client.scheduler.address, set_as_default=False)
    with other, pytest.raises(ValueError, match="another Dask client"):
        optimizer.einsum("i->", kept, client=other)
    with pytest.raises(ConnectionError, match="closed"):
        optimizer.einsum("i->", np.ones(2), client=other)


@pytest.mark.parametrize("kept", [False, True])
def test_a_program_runs_its_contractions_on_the_cluster(client, kept):
    def triangles(graph):
        square = optimizer.einsum("ij,jk->ik", optimizer.lazy(graph), graph)
        return np.sqrt(optimizer.einsum("ik,ki->i", square, graph))

    expression = triangles(optimizer.Tensor(GRAPH, client=client) if kept else GRAPH)
    with distributed.get_task_stream(client) as stream:
        result = optimizer.compute(expression, client=None if kept else client)
    assert any(task["key"].startswith("einplan_block") for task in stream.data)
    np.testing.assert_allclose(result, optimizer.compute(triangles(GRAPH)))


@settings(max_examples=EXAMPLES)
@given(seed=st.integers(0, 2**32))
def test_a_program_on_any_grid_agrees_with_numpy(client, seed):
    forest = Forest(seed, ["float64", "int64"])
    pairs = [forest.tree(forest.shape(), 3) for _ in range(1 + seed % 2)]
    with any_grid(seed):
        results = optimizer.compute([pair.lazy for pair in pairs], client=client)
    for pair, result in zip(pairs, results, strict=True):
        assert_same(result, pair.dense)


def test_a_product_and_its_readers_run_as_blocks_on_the_cluster(client):
    with any_grid(0), distributed.get_task_stream(client) as stream:
        result = optimizer.einsum(JACCARD, GRAPH, client=client)
    assert sum(task["key"].startswith("einplan_block") for task in stream.data) > 1
    assert_same(result, best_jaccard(GRAPH))


def test_a_map_reads_a_tensor_that_the_cluster_keeps(client):
    values = np.arange(4.0)
    kept = optimizer.lazy(optimizer.Tensor(values, client=client))
    np.testing.assert_allclose(optimizer.compute(np.exp(kept)), np.exp(values))


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(2))
def test_selections_softmax_and_dense_blocks_work_on_any_grid(client, seed):
    A, H = optimizer.lazy(GRAPH.astype(float)), optimizer.lazy(np.random.default_rng(0).standard_normal((600, 3)))
    weights = optimizer.softmax(1000 * (H[:, None] + H[None]), axis=1, where=A[:, :, None] != 0)
    outputs = [
        *optimizer.top_k(A @ A, 3),
        (H @ H.T).argmin(axis=1),
        optimizer.logsumexp(1000 * H @ H.T, axis=1),
        optimizer.einsum("ijh,jh->ih", weights, H),
        optimizer.einsum("ij,jh->ih", A, H, semiring="log"),
        np.tril(A)[::2].var(axis=0),
    ]
    for output in outputs:
        with any_grid(seed):
            found = optimizer.compute(output, client=client)
        np.testing.assert_allclose(found, optimizer.compute(output), 1e-9, 1e-12)


def test_gradients_work_on_any_grid(client, tmp_path):
    features = np.random.default_rng(0).standard_normal((600, 3)) * (np.arange(600) % 2)[:, None]
    A, H = optimizer.lazy(GRAPH.astype(float)), optimizer.lazy(features)
    by_A, by_H = optimizer.grad((A * np.tanh(H @ H.T)).sum() + (A @ H).max(axis=1).sum(), [A, H])
    with any_grid(0):
        found = [optimizer.compute(output, client=client) for output in (by_A, by_H)]
    optimizer.compute(by_A, out=tmp_path / "gradient.npz", memory_limit_bytes=2e6)
    assert found[0].nnz == optimizer.load(tmp_path / "gradient.npz").nnz == GRAPH.nnz
    for ours, local in zip(found, optimizer.compute([by_A, by_H]), strict=True):
        np.testing.assert_allclose(densified(ours), densified(local), 1e-9, 1e-12)


def test_conditions_and_orbits_work_on_any_grid(client):
    A, dense = GRAPH.astype(float), GRAPH.toarray().astype(float)
    with any_grid(1):
        found = optimizer.einsum("y[i] = sum[j,k] A[i,j] * A[j,k] * [i < k]", A, client=client)
        triangles = optimizer.einsum("ij,jk,ki->", A, A, A, client=client, distinct=True)
    assert np.array_equal(found, np.triu(dense @ dense, 1).sum(axis=1)) and triangles == (dense @ dense * dense).sum()
