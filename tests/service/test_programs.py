import numpy as np
import pytest
import scipy.sparse

from tests.service.running import refused

X = scipy.sparse.random_array((30, 30), density=0.1, format="csr", rng=2)
U = np.random.default_rng(2).random((30, 4))
LOSS = {"einsum": "loss[] = sum[i,j] (X[i,j] - sum[k] U[i,k] * U[j,k])^2", "tensors": ["X", "U"]}


@pytest.fixture(scope="module", autouse=True)
def stored(server):
    server.store("X", X)
    server.store("U", U)


def test_a_program_is_planned_run_and_compared(server):
    expected = pytest.approx(((X.toarray() - U @ U.T) ** 2).sum())
    plan = server.post("/v1/plan", json=LOSS).raise_for_status().json()
    assert server.result(LOSS["einsum"], "X", "U")["value"] == expected
    assert server.result(None, "X", "U", plan=plan)["value"] == expected
    comparison = server.post("/v1/compare", json=LOSS).raise_for_status().json()
    assert (comparison["agree"], comparison["result"]["value"]) == (True, expected)


def test_each_output_is_stored_under_its_own_name(server):
    program = "rows[i] = sum[j] X[i,j]; columns[j] = sum[i] X[i,j]"
    assert "2 result" in refused(server.run(program, "X", save_as="rows"), 422)
    assert [result["name"] for result in server.result(program, "X", save_as=["r", "c"])] == ["r", "c"]
    np.testing.assert_allclose([server.fetch("r"), server.fetch("c")], [X.sum(axis=1), X.sum(axis=0)])


def test_a_mistake_in_a_program_is_located(server):
    assert "line 1" in refused(server.run("y[i] = sum[j] X[i,j] * * 2", "X"), 422)


def test_a_gradient(server):
    program = "let " + LOSS["einsum"] + "; g[i,k] = grad(loss, U[i,k])"
    server.result(program, "X", "U", save_as="g")
    residuals = U @ U.T - X.toarray()
    np.testing.assert_allclose(server.fetch("g"), 2 * (residuals + residuals.T) @ U)


def test_distinct_indices(server):
    request = {"einsum": "ij,jk->", "tensors": "X", "distinct": "ik"}
    expected = pytest.approx((X @ X).sum() - (X @ X).trace())
    assert server.post("/v1/run", json=request).raise_for_status().json()["result"]["value"] == expected
    plan = server.post("/v1/plan", json=request).raise_for_status().json()
    assert server.result(None, "X", "X", plan=plan)["value"] == expected
