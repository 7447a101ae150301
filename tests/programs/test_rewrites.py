"""What the rewrites do to plans. Their answers are checked on random trees, and here on the shapes that they target."""

import numpy as np
import pytest

import optimizer
from optimizer import TensorStats, lazy
from tests.arrays import random_sparse, to_format
from tests.programs.trees import assert_same, whimsical_costs

N, ENTRIES, RANK = 10**6, 10**6, 4
# Each takes a namespace, two sparse matrices, two tall factors and a vector.
NEVER_DENSE = {
    "fill": lambda xp, X, Y, U, V, v: xp.exp(X).sum(axis=1),
    "fill in a product": lambda xp, X, Y, U, V, v: xp.exp(X) @ U,
    "two fills": lambda xp, X, Y, U, V, v: (xp.exp(X) @ (Y + 1)).sum(axis=0),
    "union": lambda xp, X, Y, U, V, v: xp.max(xp.maximum(X, Y.T) - 3, axis=0),
    "broadcast sum": lambda xp, X, Y, U, V, v: (X + v[:, None]).sum(axis=0),
    "broadcast max": lambda xp, X, Y, U, V, v: (X - v[:, None]).max(axis=1),
    "outer min": lambda xp, X, Y, U, V, v: (-(v[:, None] - v)).min(),
    "softmax": lambda xp, X, Y, U, V, v: xp.exp(X - X.max(axis=1, keepdims=True)).sum(axis=1),
    "threshold": lambda xp, X, Y, U, V, v: (v < X).sum(),
    "mean loss": lambda xp, X, Y, U, V, v: ((X - U @ V.T) ** 2 / 7).sum(),
    "narrow factors": lambda xp, X, Y, U, V, v: ((X - U.astype("f") @ V.astype("f").T) ** 2).sum(),
    "gradient": lambda xp, X, Y, U, V, v: (X - U @ V.T).T @ U,
    "Poisson loss": lambda xp, X, Y, U, V, v: (U @ V.T - X * xp.log(U @ V.T)).sum(),
    "sampled quotient": lambda xp, X, Y, U, V, v: (X / (U @ V.T)) @ V,
}


@pytest.mark.parametrize("name", NEVER_DENSE)
def test_no_step_holds_every_cell(name):
    stats = [
        TensorStats((N, N), ENTRIES),
        TensorStats((N, N), ENTRIES),
        *map(TensorStats, [(N, RANK), (N, RANK), (N,)]),
    ]
    plan = optimizer.plan(NEVER_DENSE[name](optimizer, *map(lazy, stats)))
    assert max(step.nnz for step in plan.steps) <= N * RANK
    assert plan.flops < 200 * N


@pytest.mark.parametrize("name", NEVER_DENSE)
def test_those_plans_are_right(name):
    rng = np.random.default_rng(0)
    matrices = [rng.integers(-3, 4, (6, 6)) * (rng.random((6, 6)) < 0.4) * 1.0 for _ in range(2)]
    matrices[0][0], matrices[0][1] = -40, 0
    dense = [rng.integers(1, 4, shape) * 1.0 for shape in [(6, 2), (6, 2), (6,)]]
    operands = [lazy(to_format(matrix, "csr")) for matrix in matrices] + list(map(lazy, dense))
    with whimsical_costs(0):
        result = optimizer.compute(NEVER_DENSE[name](optimizer, *operands), cache=False)
    assert_same(result, NEVER_DENSE[name](np, *matrices, *dense))


def outline(plan):
    """The steps, apart from their labels and the order of their factors."""
    return [(sorted(s.inputs), s.kernel, len(s.loops), s.format, s.flops, s.seconds) for s in plan.steps]


def test_mttkrp_by_broadcasting_gets_its_einsums_plan():
    B, C, D = random_sparse((300, 200, 100), 5000), np.ones((200, 16)), np.ones((100, 16))
    written = (lazy(B)[:, :, :, None] * C[None, :, None, :] * lazy(D)[None, None, :, :]).sum(axis=(1, 2))
    plan, wanted = optimizer.plan(written), optimizer.plan("ikl,kj,lj->ij", B, C, D)
    assert outline(plan) == outline(wanted)
    assert_same(plan(B, C[None, :, None, :], D), wanted(B, C, D))


@pytest.mark.parametrize(
    "write",
    [
        lambda S, U, V: S * (U @ V.T),
        lambda S, U, V: (S.T * (U @ V.T).T).T,
        lambda S, U, V: (S[:, :, None] * U[:, None, :] * V[None, :, :]).sum(axis=2),
    ],
)
def test_sddmm_by_broadcasting_gets_its_einsums_plan(write):
    operands = random_sparse((2000, 1500), 8000), np.ones((2000, 32)), np.ones((1500, 32))
    plan, wanted = optimizer.plan(write(*map(lazy, operands))), optimizer.plan("ij,ik,jk->ij", *operands)
    assert (outline(plan), plan.path) == (outline(wanted), wanted.path)


def test_a_product_is_distributed_only_where_that_is_cheaper():
    A, B, C = (lazy(TensorStats((500, 500))) for _ in range(3))
    assert [step.kernel for step in optimizer.plan((A + B) @ C).steps] == ["pointwise", "matmul"]


def test_equal_subexpressions_are_computed_once():
    A, B = lazy(TensorStats((500, 300))), lazy(TensorStats((500, 300)))
    plan = optimizer.plan([optimizer.exp(A.T @ B), optimizer.exp(B.T @ A), A.T @ B])
    assert [step.kernel for step in plan.steps] == ["matmul", "pointwise"]


def test_unions_and_intersections_are_estimated():
    X, Y = random_sparse((300, 300), 30_000, seed=1), random_sparse((300, 300), 20_000, seed=2)
    for expression, actual in ((lazy(X) + Y, X + Y), (lazy(X) * Y, X * Y)):
        plan = optimizer.plan(expression)
        assert plan.output_nnz == pytest.approx(actual.nnz, rel=0.05)
        assert plan.output_nnz_bound >= actual.nnz


def test_the_search_over_a_long_cheap_program_is_bounded(monkeypatch):
    from optimizer._planner import costs

    priced, decide = [], costs.best_plans
    monkeypatch.setattr(costs, "best_plans", lambda *args, **options: priced.append(1) or decide(*args, **options))
    A, ranks, expected = random_sparse((30, 30), 100), lazy(np.ones(30)), np.ones(30)
    for _ in range(20):
        ranks, expected = 0.2 * (A @ ranks) + 0.1, 0.2 * (A @ expected) + 0.1
    assert_same(optimizer.compute(ranks), expected)
    assert len(priced) < 400
