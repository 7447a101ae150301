import subprocess
import sys

import numpy as np
import psutil
import pytest
import scipy.sparse

import optimizer
from tests.service.running import ENDLESS, Server, command, eventually, file_of, refused


def half_an_upload(server, name):
    """Returns the connection once the server has begun to write."""
    before = server.folders()
    connection = server.connection("PUT", f"/v1/tensors/{name}?format=edges", b"0 1\n" * 100_000, 800_000)
    eventually(lambda: any(f.stat().st_size for folder in server.folders() - before for f in folder.iterdir()))
    return connection


@pytest.mark.parametrize("format", ["mtx", "tns", "npy", "npz", "csv", "mtx.gz"])
def test_a_file_goes_up_and_comes_back(server, tmp_path, format):
    matrix = scipy.sparse.csr_array([[0, 1.5], [2, 3]])
    optimizer.save(path := tmp_path / f"a.{format}", matrix)
    answer = server.put("/v1/tensors/trip", params={"format": format}, content=path.read_bytes())
    assert optimizer.TensorStats.from_json(answer.text) == optimizer.stats(optimizer.load(path))
    assert server.get("/v1/tensors/trip").text == answer.text
    path.write_bytes(server.get("/v1/tensors/trip/data", params={"format": format}).content)
    assert (scipy.sparse.csr_array(optimizer.load(path)) != matrix).nnz == 0


def test_loading_options_listing_and_deleting(server):
    answer = server.put("/v1/tensors/G?format=edges&simple_graph=true&shape=5,5", content="0 1\n1 2\n2 0\n0 0\n")
    assert answer.headers["einplan-warnings"] == '["the file: dropped 1 self-loop"]'
    assert (answer.status_code, answer.json()["shape"]) == (201, [5, 5])
    server.store("g", np.ones(3))
    assert server.result("ij,jk,ik->", "G", "G", "G")["value"] == 6
    assert {"G": 6, "g": 3}.items() <= {
        t["name"]: t["nnz"] for t in server.get("/v1/tensors").json()["tensors"]
    }.items()
    assert server.delete("/v1/tensors/G").status_code == 204
    refused(server.get("/v1/tensors/G"), 404)
    refused(server.put("/v1/tensors/.hidden?format=edges", content="0 1\n"), 422)


def test_a_failed_upload_leaves_the_old_tensor(server):
    server.store("kept", np.arange(3))
    detail = refused(server.put("/v1/tensors/kept?format=tns", content="1 1 2.5\n1 x\n"), 422)
    assert "the file, line 2" in detail
    assert str(server.data) not in detail
    half_an_upload(server, "kept").close()
    eventually(lambda: len(server.folders()) == len(server.get("/v1/tensors").json()["tensors"]))
    assert server.fetch("kept").tolist() == [0, 1, 2]


def test_an_accepted_run_keeps_the_tensors_that_it_named(server):
    server.store("a", np.arange(3))
    server.store("b", np.arange(3))
    blocker = server.submit(ENDLESS)
    job = server.submit({"einsum": "i,i->", "tensors": ["a", "b"]})
    server.delete("/v1/tensors/a")
    server.delete(blocker)
    server.store("b", np.zeros(7))
    assert server.ended(job)["result"]["value"] == 5


@pytest.mark.slow
def test_kill_during_an_upload_and_a_run_loses_nothing_acknowledged(tmp_path):
    with Server(tmp_path) as server:
        server.store_clique()
        done = server.submit({"einsum": "ij->i", "tensors": ["clique"], "save_as": "degrees"})
        server.ended(done)
        kept = server.folders()
        running, queued = server.submit(ENDLESS | {"save_as": "degrees"}), server.submit(ENDLESS)
        server.job_in(running, "running")
        workers = server.workers()
        with half_an_upload(server, "clique"):
            server.process.kill()
        eventually(lambda: not any(map(is_alive, workers)))
    with Server(tmp_path) as server:
        assert server.folders() == kept
        assert server.fetch("clique").nnz == server.result("i->", "degrees")["value"] == 300 * 299
        assert [server.get(job).json()["state"] for job in (done, running, queued)] == ["done", "failed", "failed"]
        second = subprocess.run(command(tmp_path), capture_output=True, text=True, timeout=120)
        assert (second.returncode, "another server" in second.stderr) == (2, True)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limit on the size of a file")
def test_a_full_disk_leaves_the_old_tensor(server):
    server.store("kept", np.arange(3))
    format, content = file_of(np.ones(10**6))
    for processes in ([psutil.Process(server.process.pid)], server.workers()):
        limits = processes[0].rlimit(psutil.RLIMIT_FSIZE)
        for process in processes:
            process.rlimit(psutil.RLIMIT_FSIZE, (4 << 20, limits[1]))
        try:
            refused(server.put("/v1/tensors/kept", params={"format": format}, content=content), 507)
        finally:
            for process in processes:
                process.rlimit(psutil.RLIMIT_FSIZE, limits)
        assert server.fetch("kept").tolist() == [0, 1, 2]


def test_an_abandoned_upload_never_overtakes_an_acknowledged_one(server):
    with server.connection("PUT", "/v1/tensors/raced?format=edges", b"0 1\n" * 3_000_000):
        eventually(lambda: any(path.stat().st_size == 12_000_000 for path in server.data.glob("arrays/draft-*/upload")))
    server.store("raced", np.arange(3))
    eventually(lambda: server.metric('einplan_pending_tasks{pool="files"}') == 0)
    assert server.fetch("raced").tolist() == [0, 1, 2]


def test_a_write_can_depend_on_the_version_that_it_replaces(server):
    path, body = "/v1/tensors/tagged?format=edges", "0 1\n"
    refused(server.put(path, content=body, headers={"If-Match": "*"}), 412)
    first = server.put(path, content=body, headers={"If-None-Match": "*"}).headers["etag"]
    refused(server.put(path, content=body, headers={"If-None-Match": "*"}), 412)
    assert server.get("/v1/tensors/tagged/data").headers["etag"] == first
    assert server.get("/v1/tensors/tagged", headers={"If-None-Match": first}).status_code == 304
    with server.connection("PUT", path, b"0 1\n", 8, f"If-Match: {first}\r\n") as slow:
        eventually(lambda: list(server.data.glob("arrays/draft-*/upload")))
        second = server.put(path, content=body, headers={"If-Match": f'"other", {first}'}).headers["etag"]
        slow.sendall(b"1 2\n")
        assert slow.recv(12) == b"HTTP/1.1 412"
    refused(server.delete("/v1/tensors/tagged", headers={"If-Match": first}), 412)
    refused(server.get("/v1/tensors/tagged/data", headers={"If-Match": first}), 412)
    assert server.delete("/v1/tensors/tagged", headers={"If-Match": second}).status_code == 204


def test_a_large_download_takes_no_room_and_frees_its_worker_if_abandoned(server):
    server.store("large", values := np.arange(3e6))
    before = set(server.data.rglob("*"))
    with server.connection("GET", "/v1/tensors/large/data?format=csv") as abandoned:
        assert abandoned.recv(12) == b"HTTP/1.1 200"
        assert set(server.data.rglob("*")) <= before
        server.store("small", np.arange(3))
    eventually(lambda: server.metric('einplan_pending_tasks{pool="files"}') == 0)
    np.testing.assert_array_equal(server.fetch("large"), values)
    server.delete("/v1/tensors/large")
