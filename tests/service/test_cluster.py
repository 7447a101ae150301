import numpy as np
import pytest
import scipy.sparse

from tests.service.running import Server, refused

distributed = pytest.importorskip("distributed")


@pytest.mark.slow
def test_runs_go_to_the_cluster_and_its_absence_is_a_clear_error(tmp_path):
    matrix = scipy.sparse.random_array((300, 300), density=0.05, format="csr", rng=1)
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **where) as cluster,
        Server(tmp_path, f"--cluster={cluster.scheduler_address}") as server,
    ):
        server.store("A", matrix)
        job = server.ended(server.submit({"einsum": "ij,jk->ik", "tensors": ["A", "A"], "save_as": "B"}))
        assert job["state"] == "done", job
        np.testing.assert_allclose(server.fetch("B").toarray(), (matrix @ matrix).toarray())
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) > 0
        cluster.close()
        assert "Dask scheduler" in refused(server.run("ij->", "A"), 503)
