"""A server with little memory and room."""

import gzip

import numpy as np
import pytest
import scipy.sparse

import optimizer
from tests.service.running import ENDLESS, Server, file_of, refused

MEMORY = 12_000_000


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = f"--memory-limit-bytes={MEMORY}", "--max-stored-bytes=60000000"
    with Server(tmp_path_factory.mktemp("limited"), *flags) as running:
        yield running


def star(nodes):
    """Its square is full."""
    spokes = scipy.sparse.coo_array((np.ones(nodes - 1), ([0] * (nodes - 1), range(1, nodes))), shape=(nodes, nodes))
    return (spokes + spokes.T).tocsr()


@pytest.mark.slow
def test_a_dense_result_beyond_memory_is_refused_unless_it_is_stored(server):
    server.store("v", vector := np.arange(1500.0))
    assert "save_as" in refused(server.run("i,j->ij", "v", "v"), 422)
    assert "save_as" in refused(server.run("i,j->ij", "v", "v", memory_limit_bytes=10**9), 422)
    assert server.result("i,j->ij", "v", "v", save_as="big")["shape"] == [1500, 1500]
    np.testing.assert_array_equal(server.fetch("big"), np.outer(vector, vector))
    assert server.result("ii->", "big")["value"] == vector @ vector


def test_a_programs_result_beyond_memory_is_stored_too(server):
    server.store("v", vector := np.arange(1500.0))
    assert server.result("D[i,j] = abs(v[i] - v[j])", "v", save_as="big")["shape"] == [1500, 1500]
    np.testing.assert_array_equal(server.fetch("big"), abs(vector[:, None] - vector))


@pytest.mark.parametrize("einsum", ["ij,jk->ik", "ij,jk->ijk"])
def test_a_sparse_result_beyond_memory_is_stored_block_by_block(server, einsum):
    server.store("star", graph := star(1100))
    answer = server.run(einsum, "star", "star", save_as="big").raise_for_status().json()
    assert "block" in answer["profile"]["notes"][-1]
    stored = server.fetch("big").tocoo()
    square = scipy.sparse.csr_array((stored.data, (stored.coords[0], stored.coords[-1])), shape=graph.shape)
    assert (square != graph @ graph).nnz == 0
    assert server.get("/v1/tensors/big").json()["nnz"] == answer["result"]["nnz"] == stored.nnz


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ["auto", "uniform"])
def test_a_result_beyond_the_stored_bytes_is_refused_whether_or_not_that_was_foreseen(server, estimator):
    server.store("star", star(4000))
    server.store("big", np.arange(3))
    answer = server.run("ij,jk->ik", "star", "star", save_as="big", estimator=estimator)
    assert "--max-stored-bytes" in refused(answer, 507)
    assert server.fetch("big").tolist() == [0, 1, 2]


def test_a_compared_plan_that_overruns_its_prediction_is_stopped_alone():
    graph = star(100_000)
    options = {"estimator": "uniform", "memory_limit_bytes": 2e8, "max_seconds": 0.5}
    schedulers = optimizer.compare("ij,jk,k->i", graph, graph, np.ones(100_000), **options).schedulers
    assert schedulers["default"].error.startswith("stopped")
    assert schedulers["cost"].error is None


@pytest.mark.slow
def test_a_worker_that_overruns_its_time_is_replaced(tmp_path):
    with Server(tmp_path, "--max-seconds=3") as server:
        server.store_clique()
        assert "--max-seconds" in refused(server.post("/v1/run", json=ENDLESS), 504)
        assert server.result("ii->", "clique")["value"] == 0


def test_a_worker_that_overruns_its_memory_is_replaced(server):
    server.store_clique()
    gigabyte = gzip.compress(bytes(10**7), 1) * 100
    assert "--memory-limit-bytes" in refused(server.put("/v1/tensors/a?format=npy", content=gigabyte), 422)
    assert server.result("ii->", "clique")["value"] == 0


def test_each_size_limit_is_refused(tmp_path):
    flags = "--max-body-bytes=500", "--max-upload-bytes=50000", "--max-unpacked-bytes=99000", "--max-operands=2"
    with Server(tmp_path, *flags, EINPLAN_MAX_STORED_BYTES="60000") as server:
        assert "--max-body-bytes" in refused(server.run("i" * 500), 413)
        assert "--max-operands" in refused(server.run("i,i,i", "a", "a", "a"), 422)
        for content in (bytes(50_001), iter([bytes(30_000)] * 2)):
            assert "--max-upload-bytes" in refused(server.put("/v1/tensors/a?format=npy", content=content), 413)
        packed = gzip.compress(b"0 1\n" * 10**5)
        assert "--max-unpacked-bytes" in refused(server.put("/v1/tensors/a?format=edges", content=packed), 413)
        server.store("a", np.ones(5000))
        server.store("a", np.ones(5001))
        content = file_of(np.ones(5000))[1]
        assert "--max-stored-bytes" in refused(server.put("/v1/tensors/b?format=npy", content=content), 507)
        assert "--max-stored-bytes" in refused(server.run("i->i", "a", save_as="b"), 507)
        server.delete("/v1/tensors/a")
        server.store("b", np.ones(5000))
