import json

import numpy as np
import pytest
import scipy.sparse

import optimizer
from tests.service.running import refused

A = scipy.sparse.random_array((40, 40), density=0.1, format="csr", rng=1)
X = np.arange(40.0)
CHAIN = {"einsum": "ij,jk,k->i", "tensors": [{"shape": [900, 900], "nnz": 20_000}] * 2 + [{"shape": [900]}]}


@pytest.fixture(scope="module", autouse=True)
def stored(server):
    server.store("M", A)
    server.store("x", X)


def test_a_posted_einsum_gets_a_plan_and_a_repeat_hits_the_cache(server):
    first = server.post("/v1/plan", json=CHAIN).text
    assert optimizer.Plan.from_json(first).path == [(1, 2), (0, 1)]
    hits = server.metric(name := 'einplan_plan_cache_total{outcome="hit"}')
    assert server.post("/v1/plan", json=CHAIN).text == first
    assert server.metric(name) == hits + 1


def test_a_plan_follows_a_replaced_tensor(server):
    body = {"einsum": "ij,j->i", "tensors": ["changing", {"shape": [40]}]}
    server.store("changing", A)
    before = server.post("/v1/plan", json=body).json()["flops"]
    server.store("changing", A[:5])
    assert server.post("/v1/plan", json=body).json()["flops"] < before


def test_digits_are_labels(server):
    chosen = server.post("/v1/plan", json={"einsum": "a1,1->a", "tensors": ["M", "x"]}).json()
    for query in ({"plan": chosen}, {"einsum": "01,1"}):
        answer = server.post("/v1/run", json=query | {"tensors": ["M", "x"]}).json()
        np.testing.assert_allclose(answer["result"]["value"], A @ X)


def test_an_einsum_and_its_posted_plan_give_the_answer(server):
    chosen = server.post("/v1/plan", json={"einsum": "ij,jk,k->i", "tensors": ["M", "M", "x"]}).json()
    for query in ({"plan": chosen}, {"einsum": "ij,jk,k->i"}):
        answer = server.post("/v1/run", json=query | {"tensors": ["M", "M", "x"]}).json()
        np.testing.assert_allclose(answer["result"]["value"], A @ A @ X)
        assert answer["profile"]["flops"] > 0
    assert "semiring" in refused(server.run(None, "M", "M", "x", plan=chosen, semiring="min_plus"), 422)
    assert "operand 1 has 1 axes" in refused(server.run(None, "M", "x", "x", plan=chosen), 422)
    chosen["steps"][0]["loops"] = [7, 0]
    assert "plan" in refused(server.run(None, "M", "M", "x", plan=chosen), 422)


def test_a_saved_result_is_a_tensor_like_any_other(server):
    assert server.result("ij,jk->ik", "M", "M", save_as="M2")["name"] == "M2"
    np.testing.assert_allclose(server.fetch("M2").toarray(), (A @ A).toarray())
    server.result("ij,j->i", "M2", "x", save_as="M2")
    np.testing.assert_allclose(server.fetch("M2"), A @ A @ X)
    server.result("i->", "x", save_as="total")
    assert server.result("->", "total")["value"] == X.sum()


@pytest.mark.parametrize(
    ("array", "value"),
    [
        (np.array([np.nan, np.inf, -np.inf, 0.1]), ["NaN", "Infinity", "-Infinity", 0.1]),
        (np.array([complex(1, np.inf)]), [{"re": 1.0, "im": "Infinity"}]),
        (np.array([2**53 + 1, 2**53 - 1, -(2**63)]), ["9007199254740993", 2**53 - 1, "-9223372036854775808"]),
        (np.array([True, False]), [True, False]),
        (np.array([1], np.longdouble) / 3, [str(np.longdouble(1) / 3)]),
        (np.zeros(0), []),
    ],
)
def test_values_cross_json_without_loss(server, array, value):
    server.store("odd", array)
    assert json.loads(server.run("i->i", "odd").text, parse_constant=pytest.fail)["result"]["value"] == value


def test_a_sparse_result_shows_the_semirings_zero_or_lists_its_entries(server):
    server.store("roads", scipy.sparse.csr_array([[0, 2.0], [3, 0]]))
    value = server.result("ij,jk->ik", "roads", "roads", semiring="min_plus")["value"]
    assert value == [[5, "Infinity"], ["Infinity", 5]]
    server.put("/v1/tensors/vast?format=tns", content=f"{2**60} 1 2 7\n")
    entries = server.result("ijk->kji", "vast")["entries"]
    assert entries == {"coords": [[1], [0], [str(2**60 - 1)]], "values": [7]}


def test_sizes_may_be_strings(server):
    body = {"einsum": "ij->j", "tensors": [{"shape": [str(2**53 + 1), 3], "nnz": "5"}]}
    assert server.post("/v1/plan", json=body).json()["query"]["sizes"] == [2**53 + 1, 3]


def test_a_plan_keeps_to_a_memory_limit_only_if_given_one(server):
    body = {"einsum": "ij,jk->ik", "tensors": [{"shape": [10**6, 10**6]}] * 2}
    assert server.post("/v1/plan", json=body).json()["peak_bytes"] >= 8e12
    assert "memory" in refused(server.post("/v1/plan", json=body | {"memory_limit_bytes": 1e9}), 422)


def test_a_cost_beyond_a_float_is_still_json(server):
    body = {"einsum": "...->...", "tensors": [{"shape": [2**62] * 26}]}
    for route in ("plan", "compare"):
        json.loads(server.post(f"/v1/{route}", json=body).raise_for_status().text, parse_constant=pytest.fail)


def test_compare_measures_only_stored_tensors(server):
    predicted = server.post("/v1/compare", json=CHAIN).json()["schedulers"]
    assert predicted["cost"]["plan"]["flops"] < predicted["default"]["plan"]["flops"]
    assert predicted["cost"]["seconds"] is None
    assert "for " in predicted["cost"]["explanation"]
    measured = server.post("/v1/compare", json={"einsum": "ij,jk,k->i", "tensors": ["M", "M", "x"]}).json()
    assert measured["agree"] is True
    np.testing.assert_allclose(measured["result"]["value"], A @ A @ X)
    assert all(entry["seconds"] and entry["peak_bytes"] for entry in measured["schedulers"].values())


def test_a_scheduler_over_a_limit_is_reported_and_the_others_run(server):
    server.store("long", np.ones(10**6))
    body = {"einsum": "i,j,i,j->", "tensors": ["long"] * 4}
    answer = server.post("/v1/compare", json=body).json()["schedulers"]
    assert answer["default"]["error"] and answer["default"]["seconds"] is None
    assert answer["cost"]["seconds"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"einsum": "ij", "tensors": [{"shape": [2, 2], "nnz": 5}]}', 422, "only 4 cells"),
        ('{"einsum": "ij", "tensors": [{"shape": [NaN, 2]}]}', 422, "shape.0"),
        ('{"einsum": "ij,jk", "tensors": ["M", {"shape": [3, 3]}]}', 422, "'j' has size 40"),
        ('{"einsum": "ij", "tensors": ["absent"]}', 404, "absent"),
        ('{"einsum": "ij", "tensors": ["M"], "schedular": "cost"}', 422, "schedular"),
        ('{"einsum": "ij", "tensors": ["M"], "scheduler": "best"}', 422, "'greedy'"),
        ('{"einsum": "ij", "tensors": ["M"], "dtype": "(,"}', 422, "dtype"),
        ('{"einsum": "\\ud800", "tensors": ["M"]}', 422, "einsum"),
        ('{"einsum": "ij", "tensors": ["M"], "memory_limit_bytes": 5e-324}', 422, "memory_limit_bytes"),
        ('{"einsum": ', 422, "JSON"),
        pytest.param("[" * 100_000, 400, "parsing", id="nested"),
    ],
)
def test_a_bad_request_is_a_problem_that_names_the_cause(server, body, status, cause):
    assert cause in refused(server.post("/v1/plan", content=body, headers={"content-type": "application/json"}), status)


def test_other_mistakes_are_problems_too(server):
    assert "Content-Type" in refused(server.post("/v1/plan", data={"einsum": "i"}), 415)
    refused(server.get("/v2"), 404)
    refused(server.get("/v1/plan"), 405)


def test_requests_are_logged_and_counted_by_route(server):
    before = server.metric(name := 'einplan_requests_total{method="GET",route="/v1/tensors/{name}",status="200"}')
    server.get("/v1/tensors/x")
    assert server.metric(name) == before + 1
    assert '"method": "GET", "path": "/v1/tensors/x", "status": 200' in server.log.read_text()
