import re
import subprocess
import sys

import httpx
import pytest

import optimizer


@pytest.fixture(scope="module")
def client():
    command = [sys.executable, "-m", "optimizer._cli", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as server:
        address = next(match[0] for line in server.stderr if (match := re.search(r"http://[\d.:]+", line)))
        with httpx.Client(base_url=address, trust_env=False) as connection:
            yield connection
        server.terminate()


def test_a_posted_einsum_gets_a_plan(client):
    tensors = [{"shape": [900, 900], "nnz": 20_000}] * 2 + [{"shape": [900]}]
    answer = client.post("/v1/plan", json={"einsum": "ij,jk,k->i", "tensors": tensors})
    assert optimizer.Plan.from_json(answer.text).path == [(1, 2), (0, 1)]


def test_a_bad_request_is_a_problem_document(client):
    answer = client.post("/v1/plan", json={"einsum": "ij", "tensors": [{"shape": [2, 2], "nnz": 5}]})
    assert (answer.status_code, answer.headers["content-type"]) == (422, "application/problem+json")
    assert "only 4 cells" in answer.json()["detail"]
