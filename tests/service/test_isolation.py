import subprocess

import httpx
import numpy as np
import pytest
import scipy.sparse

from tests.service.running import ENDLESS, Server, command, eventually, refused

PENDING = 'einplan_pending_tasks{pool="runners"}'
SMALL = {"einsum": "ij,jk->ik", "tensors": [{"shape": [9, 9], "nnz": 20}] * 2, "cache": False}


def test_a_full_queue_is_refused_while_plans_still_answer_and_jobs_cancel(server):
    jobs = [server.submit(ENDLESS) for _ in range(3)]
    server.job_in(jobs[0], "running")
    runner = server.runner()
    assert server.get(jobs[1]).json()["state"] == "queued"
    refused(answer := server.post("/v1/run", json=ENDLESS), 503)
    assert answer.headers["retry-after"].isdigit()
    assert server.post("/v1/plan", json=SMALL).status_code == server.get("/healthz").status_code == 200
    assert [server.delete(job).json()["state"] for job in reversed(jobs)] == ["cancelled"] * 3
    eventually(lambda: not runner.is_running())
    job = server.ended(server.submit({"einsum": "ij->", "tensors": ["clique"]}))
    assert (job["state"], job["progress"], job["result"]["value"]) == ("done", 1, 300 * 299)


def test_a_killed_worker_fails_its_job_and_is_replaced(server):
    job = server.submit(ENDLESS)
    server.job_in(job, "running")
    server.runner().kill()
    assert "worker died" in server.ended(job)["error"]["detail"]
    assert server.result("ii->", "clique")["value"] == 0


def test_hanging_up_stops_a_run(server):
    with pytest.raises(httpx.ReadTimeout):
        server.post("/v1/run", json=ENDLESS, timeout=0.3)
    eventually(lambda: server.metric(PENDING) == 0)


def test_a_request_outlives_a_worker_that_died_while_idle(server):
    assert server.result("ii->", "clique")["value"] == 0
    server.runner().kill()
    assert server.result("ii->", "clique")["value"] == 0


def test_a_job_shows_progress_before_it_ends(server):
    server.store("k90", scipy.sparse.csr_array(1 - np.eye(90)))
    job = server.submit({"einsum": "ab,ac,ad,ae,bc,bd,be,cd,ce,de->", "tensors": ["k90"] * 10})
    assert eventually(lambda: server.get(job).json()["progress"]) < 1
    server.delete(job)


@pytest.mark.slow
def test_shutdown_ends_jobs_and_workers(tmp_path):
    with Server(tmp_path) as server:
        server.store_clique()
        server.job_in(server.submit(ENDLESS), "running")
        workers = server.workers()
    assert server.process.returncode == 0
    assert not any(worker.is_running() for worker in workers)
    assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://a.example"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}, {"host": "a.example:8000"}],
)
def test_another_sites_page_is_refused(server, headers):
    refused(server.post("/v1/plan", json=SMALL, headers=headers), 403)
    assert server.post("/v1/plan", json=SMALL, headers={"origin": server.url}).status_code == 200


def test_a_token_guards_all_but_health_and_the_page(tmp_path):
    with Server(tmp_path, EINPLAN_TOKEN="sesame\n") as server:
        for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": b"Bearer \xff"}):
            refused(server.put("/v1/tensors/a?format=edges", content="0 1\n", headers=headers), 401)
        refused(server.get("/metrics"), 401)
        assert server.get("/healthz").status_code == server.get("/").status_code == 200
        assert server.get("/v1/tensors", headers={"authorization": "Bearer sesame"}).json() == {"tensors": []}
        assert server.get("/openapi.json").json()["security"] == [{"token": []}]


def test_a_wider_address_needs_a_token(tmp_path):
    # A file in the data folder's place stops the server before it listens, even if the check is broken.
    (tmp_path / "data").touch()
    ended = subprocess.run(command(tmp_path, "--host=0.0.0.0"), capture_output=True, text=True, timeout=120)
    assert (ended.returncode, "EINPLAN_TOKEN" in ended.stderr) == (2, True)
