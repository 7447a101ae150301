"""Models on a joined table that is written out in full, and that the planner has to avoid."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from tests.arrays import BACKENDS, densified

ROWS, SUPPLIERS, PARTS, COLUMNS = 2400, 30, 400, 12
STAR = "let X[i,j] = sum[s,p] L[i,s,p] * (S[s,j] + P[p,j] + Q[p,j]); "
SELF = "let X[a,b,j] = sum[s,t,p] L[a,s,p] * L[b,t,p] * (S[s,j] + S[t,j] + P[p,j]); "
# Each model's text, with {0} for the indices of a row, and its value from the rows of X.
MODELS = {
    "linear": ("y[{0}] = sum[j] X[{0},j] * U[j,j]", lambda X, U: X @ np.diag(U)),
    "covariance": ("G[j,k] = sum[{0}] X[{0},j] * X[{0},k]", lambda X, U: X.T @ X),
    "network": (
        "let H[{0},k] = maximum(sum[j] X[{0},j] * U[j,k], 0); y[{0}] = sum[l] tanh(sum[k] H[{0},k] * U[k,l])",
        lambda X, U: np.tanh(np.maximum(X @ U, 0) @ U).sum(axis=1),
    ),
}


def tables(sparse=True, rows=None):
    """Some suppliers and parts have no features. `rows` gives the row of each entry of L."""
    rng = np.random.default_rng(0)
    keys = np.arange(ROWS) if rows is None else rows, rng.integers(SUPPLIERS, size=ROWS), rng.integers(PARTS, size=ROWS)
    L = sp.coo_array((rng.integers(1, 3, ROWS).astype(float), keys), (ROWS, SUPPLIERS, PARTS))
    S, P, Q = (rng.normal(size=(n, COLUMNS)) * (rng.random((n, COLUMNS)) < 0.2) for n in (SUPPLIERS, PARTS, PARTS))
    features = [sp.csr_array(table) if sparse else table for table in (S, P, Q)]
    return dict(zip("LSPQU", [L, *features, rng.normal(size=(COLUMNS, COLUMNS))], strict=True))


def star_table(named):
    L, (S, P, Q) = named["L"], (densified(named[name]) for name in "SPQ")
    X = np.zeros((ROWS, COLUMNS))
    np.add.at(X, L.coords[0], L.data[:, None] * (S[L.coords[1]] + (P + Q)[L.coords[2]]))
    return X


def self_table(named):
    L, S, P = named["L"], densified(named["S"]), densified(named["P"])
    (_, s, p), (a, b) = L.coords, np.nonzero(L.coords[2][:, None] == L.coords[2])
    return (L.data[a] * L.data[b])[:, None] * (S[s[a]] + S[s[b]] + P[p[a]]), (a, b)


def used(text, named):
    return {name: operand for name, operand in named.items() if f"{name}[" in text}


@pytest.mark.parametrize(("backend", "sparse"), [("reference", True), ("compiled", True), ("auto", False)])
@pytest.mark.parametrize("model", MODELS)
def test_models_on_a_star_join(model, backend, sparse):
    text, named = STAR + MODELS[model][0].format("i"), tables(sparse)
    found = optimizer.einsum(text, used(text, named), backend=backend)
    np.testing.assert_allclose(densified(found), MODELS[model][1](star_table(named), named["U"]), atol=1e-9)


@pytest.mark.parametrize("options", [{"backend": "reference"}, {"backend": "compiled"}, {"memory_limit_bytes": 2e6}])
@pytest.mark.parametrize("model", MODELS)
def test_models_on_a_self_join(model, options):
    text, named = SELF + MODELS[model][0].format("a,b"), tables()
    plan = optimizer.plan(text, used(text, named))
    found = optimizer.Plan.from_json(plan.to_json())(used(text, named), **options)
    X, pairs = self_table(named)
    expected = MODELS[model][1](X, named["U"])
    if model != "covariance":
        expected = sp.coo_array((expected, pairs), (ROWS, ROWS))
    assert abs(found - expected).max() < 1e-8


def test_the_work_follows_the_keys_and_not_the_features():
    L = optimizer.TensorStats((10**6, 1000, 10**4), 10**6)
    S, P, w = map(optimizer.TensorStats, [(1000, 200), (10**4, 200), (200,)])
    plan = optimizer.plan("let X[i,j] = sum[s,p] L[i,s,p] * (S[s,j] + P[p,j]); y[i] = sum[j] X[i,j] * w[j]", L, S, P, w)
    assert plan.flops < 20 * 10**6 and plan.peak_bytes < 10 * 10**6


def test_a_plan_that_relies_on_a_key_is_right_where_there_is_none():
    text = SELF + MODELS["covariance"][0].format("a,b")
    plan = optimizer.plan(text, used(text, tables()))
    assert "L is keyed" in plan.explain()
    named = used(text, tables(rows=np.arange(ROWS) // 2))
    expected = optimizer.einsum(text, named, scheduler="default")
    assert abs(plan(named) - expected).max() < 1e-9 * abs(expected).max()


@pytest.mark.parametrize("backend", BACKENDS)
def test_blocks_are_added_up_where_several_tuples_reach_an_entry(backend):
    text = SELF + "let H[a,b,k] = sum[j] X[a,b,j] * U[j,k]; y[a,b] = sum[k] abs(H[a,b,k])"
    named = used(text, tables(rows=np.arange(ROWS) // 40))
    plan = optimizer.plan(text, named)
    assert "csf(dcd) by workspace" in plan.explain()
    assert abs(plan(named, backend=backend) - optimizer.einsum(text, named, scheduler="default")).max() < 1e-9


@pytest.mark.parametrize("model", ["linear", "covariance"])
@pytest.mark.parametrize("share", [0.01, 1])
def test_tables_that_cancel_keep_their_digits(model, share):
    """In these parts, P and Q are huge and opposite, so that the written sum is exact and the pushed one is not."""
    text, named = STAR.replace("S[s,j] + P[p,j] + Q[p,j]", "P[p,j] + Q[p,j] + S[s,j]"), tables(sparse=False)
    text += MODELS[model][0].format("i")
    for name, sign in (("P", 1), ("Q", -1)):
        named[name][: int(share * PARTS)] += sign * 1e11
    with warnings.catch_warnings(action="error"):
        found = optimizer.einsum(text, used(text, named))
    np.testing.assert_allclose(found, MODELS[model][1](star_table(named), named["U"]), 1e-9, 1e-9)


def test_a_table_is_read_in_place_and_no_result_shares_it():
    L = tables()["L"]
    for result in (
        optimizer.einsum("isp->isp", L),
        optimizer.compute(2 * optimizer.lazy(L)[:, ::1].reshape(ROWS, 5, 6, PARTS)),
    ):
        assert not any(np.shares_memory(mine, theirs) for mine in result.coords for theirs in L.coords)
    L.coords[2][7] = PARTS
    with pytest.raises(ValueError, match="damaged"):
        optimizer.einsum("isp->i", L)


@pytest.mark.parametrize("offset", [1e4, 1e6, 1e7])
def test_weights_of_both_signs_do_not_hide_tables_that_cancel(offset):
    rng, rows = np.random.default_rng(0), 20_000
    s, p, signs = rng.integers(30, size=rows), rng.integers(400, size=rows), np.resize([1.0, -1], rows)
    L = sp.coo_array((np.ones(rows), (np.arange(rows), s, p)), (rows, 30, 400))
    S, P, Q = rng.normal(size=(30, 40)), rng.normal(size=(400, 40)) + offset, rng.normal(size=(400, 40)) - offset
    text = "let X[i,j] = sum[s,p] L[i,s,p] * (P[p,j] + Q[p,j] + S[s,j]); G[j,k] = sum[i] c[i] * X[i,j] * X[i,k]"
    X = (P + Q)[p] + S[s]
    np.testing.assert_allclose(optimizer.einsum(text, L, P, Q, S, signs), X.T @ (signs[:, None] * X), 1e-8, 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_random_sums_that_meet_on_a_key(seed):
    rng, rows = np.random.default_rng(seed), 5000
    keys = rng.integers(20, size=(2, rows))
    L, S = sp.coo_array((rng.normal(size=rows), (np.arange(rows), *keys)), (rows, 20, 20)), rng.normal(size=(20, 20))
    reads, kept = ["isp", "ips" if seed % 2 else "isp"], [["p", "p"], ["p", "j"], ["j", "j"], ["j", "p"]][seed // 2]
    sums = [
        f"sum[{'s,p' if x == 'j' else 's'}] L[{','.join(read)}] * S[s,{x}]" for read, x in zip(reads, kept, strict=True)
    ]
    text = f"let x[i,{kept[0]}] = {sums[0]}; let y[i,{kept[1]}] = {sums[1]}; G[k] = sum[i] x[i,k] * y[i,k]"
    x, y = (np.einsum(f"{read},s{x}->i{x}", L.toarray(), S) for read, x in zip(reads, kept, strict=True))
    np.testing.assert_allclose(optimizer.einsum(text, L, S), (x * y).sum(axis=0), 1e-9, 1e-9)
