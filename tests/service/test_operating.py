"""What an operator relies on: lists, limits, statuses and ids."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from pydantic import ValidationError

from server._schemas import PlanRequest
from tests.service.running import ENDLESS, Server, eventually, refused

PENDING = 'einplan_pending_tasks{pool="runners"}'
FILES = 'einplan_pending_tasks{pool="files"}'
QUICK = {"einsum": "ii->", "tensors": ["clique"]}


def every(server, route, **query):
    found, after = [], {}
    while after is not None:
        page = server.get(f"/v1/{route}", params=query | after).raise_for_status().json()
        found, after = found + page[route], {"after": page["next"]} if "next" in page else None
    return found


@pytest.mark.slow
def test_the_latest_jobs_are_kept_and_listed_in_pages(tmp_path):
    with Server(
        tmp_path, "--max-queue=99", first="import server._jobs as jobs; jobs._OLD = jobs._OLD.replace('1000', '40')"
    ) as server:
        for name in "abc":
            server.store(name, np.ones(2))
        ids = [server.submit({"einsum": "i->", "tensors": ["a"]}).rpartition("/")[2] for _ in range(43)]
        server.ended(f"/v1/jobs/{ids[-1]}")
        jobs = every(server, "jobs", limit=12, state="done")
        assert [job["id"] for job in jobs] == ids[:2:-1]
        assert all(job["submitted_at"] <= job["started_at"] <= job["ended_at"] and "result" not in job for job in jobs)
        assert server.get(f"/v1/jobs/{ids[3]}").json()["result"]["value"] == 2
        refused(server.get(f"/v1/jobs/{ids[2]}"), 404)
        assert [tensor["name"] for tensor in every(server, "tensors", limit=2)] == ["a", "b", "c"]


def test_files_are_served_and_readiness_fails_while_the_runners_are_full(server):
    assert server.get("/readyz").status_code == 200
    jobs = [server.submit(ENDLESS) for _ in range(3)]
    server.store("meanwhile", np.arange(3))
    assert server.fetch("meanwhile").tolist() == [0, 1, 2]
    assert "queue" in refused(server.get("/readyz"), 503) and server.get("/healthz").status_code == 200
    assert [server.delete(job).json()["state"] for job in reversed(jobs)] == ["cancelled"] * 3


@pytest.mark.parametrize("route", ["plan", "run", "compare"])
def test_clients_that_hang_up_in_the_queue_free_their_places(server, route):
    job = server.submit(ENDLESS)
    waiting = [
        server.connection("POST", f"/v1/{route}", json.dumps(ENDLESS | {"cache": False}).encode()) for _ in range(2)
    ]
    eventually(lambda: server.metric(PENDING) == 3)
    for connection in waiting:
        connection.close()
    eventually(lambda: server.metric(PENDING) == 1)
    server.delete(job)


def test_a_request_may_set_its_own_time_limit(server):
    assert "max_seconds" in refused(server.post("/v1/run", json=ENDLESS | {"max_seconds": 0.3}), 504)
    assert server.ended(server.submit(ENDLESS | {"max_seconds": 0.3}))["error"]["status"] == 504
    assert server.result("ii->", "clique", max_seconds=60)["value"] == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"tensors": [1] * 10**6},
        {"tensors": [{"shape": [[]] * 10**6}]},
        {"tensors": [{"shape": [1] * 10**6}]},
        {"tensors": {str(n): 1 for n in range(10**5)}},
        {"optimize": [[None] * 10**6]},
        {"optimize": [None] * 10**6},
        {str(n): 1 for n in range(10**5)},
    ],
)
def test_a_huge_wrong_body_gives_few_faults(fields):
    with pytest.raises(ValidationError) as refusal:
        PlanRequest.model_validate({"einsum": "i", "tensors": ["a"]} | fields)
    assert refusal.value.error_count() < 10


def test_a_million_tensors_are_refused_by_their_number(server):
    assert "--max-operands" in refused(server.post("/v1/run", json={"einsum": "i", "tensors": [1] * 10**6}), 422)


def test_an_unknown_method_is_told_every_one_that_is_allowed(server):
    for path, methods in {"/v1/tensors/a": "DELETE, GET, PUT", "/v1/jobs": "GET, POST", "/v1/run": "POST"}.items():
        refused(answer := server.patch(path), 405)
        assert answer.headers["allow"] == methods


def test_a_requests_id_is_in_its_answer_its_error_and_the_log(server):
    answer = server.get("/v1/tensors/absent")
    assert answer.json()["request_id"] == answer.headers["x-request-id"]
    eventually(lambda: answer.headers["x-request-id"] in server.log.read_text())
    assert server.get("/healthz", headers={"X-Request-Id": "mine-1"}).headers["x-request-id"] == "mine-1"
    assert server.get("/healthz", headers={"X-Request-Id": 'a "b"'}).headers["x-request-id"].isalnum()


def test_progress_comes_as_lines_before_the_answer_or_the_error(server):
    def lines(route, body):
        return list(
            map(json.loads, server.post(route, json=body, headers={"Accept": "application/x-ndjson"}).iter_lines())
        )

    first, *_, last = lines("/v1/compare", QUICK)
    assert first == {"progress": 0} and "the same plan" in last["answer"]["verdict"]
    assert all(entry["first_seconds"] > 0 for entry in last["answer"]["schedulers"].values())
    assert lines("/v1/run", ENDLESS | {"max_seconds": 1})[-1]["error"]["status"] == 504


@pytest.mark.slow
def test_a_request_that_a_shutdown_cuts_short_gets_a_503_and_an_empty_token_a_warning(tmp_path):
    with Server(tmp_path, EINPLAN_TOKEN="") as server, ThreadPoolExecutor(1) as pool:
        server.store_clique()
        answer = pool.submit(server.post, "/v1/run", json=ENDLESS)
        eventually(lambda: server.metric(PENDING) == 1)
        server.process.terminate()
        assert "stopped" in refused(answer.result(), 503)
    assert "no token is set" in server.log.read_text() and "Traceback" not in server.log.read_text()


@pytest.mark.parametrize("route", ["plan", "compare"])
def test_a_plan_that_is_given_up_does_not_cost_the_others_their_planner(server, route):
    body = {"einsum": "ij,jk,kl,lm->im", "tensors": [{"shape": [99, 99], "nnz": 99}] * 4, "cache": False}
    restarts = 'einplan_worker_restarts_total{pool="planner"}'
    before = server.metric(restarts)
    refused(server.post(f"/v1/{route}", json=body | {"max_seconds": 0.001}), 504)
    assert server.post("/v1/plan", json=body | {"einsum": "ij,jk,kl,lm->i"}).json()["einsum"] == "ij,jk,kl,lm->i"
    assert server.metric(restarts) == before


def test_a_large_body_is_kept_from_the_planner_of_small_queries(server):
    job = server.submit(ENDLESS)
    body = {"einsum": "i", "tensors": [{"shape": [1], "axes": [1] * 10**6}]}
    with server.connection("POST", "/v1/plan", json.dumps(body).encode()):
        eventually(lambda: server.metric(PENDING) == 2)
    server.delete(job)
    eventually(lambda: server.metric(PENDING) == 0)


def test_large_downloads_of_a_small_tensor_leave_a_worker_for_small_files(server):
    server.store("thin", scipy.sparse.coo_array(([1.0], ([0], [0])), shape=(4000, 4000)))
    path = "/v1/tensors/thin/data"
    with server.connection("GET", f"{path}?format=npy"), server.connection("GET", f"{path}?format=npy"):
        eventually(lambda: server.metric(FILES) == 2)
        assert server.get(path, timeout=40).status_code == 200
    eventually(lambda: server.metric(FILES) == 0)


def test_every_route_lists_the_refusal_of_a_large_body(server):
    with server.connection("GET", "/healthz", length=1 << 30) as connection:
        assert b" 413 " in connection.recv(100)
    paths = server.get("/openapi.json").json()["paths"]
    assert all("413" in route["responses"] for path in paths.values() for route in path.values())
