"""What derivatives cost, what they look like, and how they are refused."""

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from optimizer import TensorStats, compute, grad, jacobian, jvp, lazy
from tests.arrays import BACKENDS, random_sparse
from tests.gradients.programs import assert_near

NODES, EDGES, RANK = 10**6, 10**7, 16


def described(*shape):
    return lazy(TensorStats(shape))


def softplus(x):
    return np.log1p(np.exp(-x))


LOSSES = {
    "links": lambda A, U, V: (A * softplus(U @ V.T)).sum(),
    "divergence": lambda A, U, V: (A * np.log(A / (U @ V.T)) - A + U @ V.T).sum(),
    "squares": lambda A, U, V: ((A - U @ V.T) ** 2).sum(),
    "encoder": lambda A, U, V: (A * softplus((Z := A @ np.tanh(A @ U)) @ Z.T)).sum() + ((Z @ V.T) ** 2).mean(),
    "attention": lambda A, U, V: ((optimizer.softmax(U @ V.T, axis=1, where=A != 0) @ V) ** 2).sum() + A.sum(),
    "moves": lambda A, U, V: np.tanh(np.triu(A)[5:] @ U).sum() + np.sin(A.reshape(-1, 2 * NODES)[:, ::2] @ V).sum(),
    "pooling": lambda A, U, V: ((A[:, :, None] * U[None]).max(axis=1) * V).sum(),
    "maxima": lambda A, U, V: (A * U[:, 0]).max(axis=1) @ V[:, 1],
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.slow
def test_the_backward_pass_follows_the_entries(name):
    operands = [lazy(TensorStats((NODES, NODES), EDGES)), described(NODES, RANK), described(NODES, RANK)]
    loss = LOSSES[name](*operands)
    plan = optimizer.plan([loss, *grad(loss, operands)])
    assert plan.flops < 40 * EDGES * RANK and plan.peak_bytes < 16 * 8 * (EDGES + NODES * RANK)


def test_the_value_and_the_gradients_share_the_scores():
    A, U, V = lazy(TensorStats((NODES, NODES), EDGES)), described(NODES, 64), described(NODES, 64)
    loss = LOSSES["links"](A, U, V)
    assert optimizer.plan([loss, *grad(loss, [U, V])]).flops < 3.3 * 2 * EDGES * 64


def test_identities_in_a_jacobian_are_never_formed():
    X, W = described(10**4, 300), described(300, 200)
    J = jacobian(X @ W, W)
    assert J.shape == (10**4, 200, 300, 200)
    product = optimizer.plan(optimizer.einsum("abij,abkl,kl->ij", J, J, described(300, 200)))
    assert product.flops <= 4 * 10**4 * 300 * 200 and "one_hot" not in product.explain()


def test_a_sparse_jacobian_holds_only_its_entries():
    x = np.arange(1.0, 100_001)
    found = compute(jacobian((v := lazy(x)) ** 2, v), output="sparse")
    assert found.nnz == len(x) and np.array_equal(found.diagonal(), 2 * x)


@pytest.mark.parametrize("options", [{"backend": name} for name in BACKENDS] + [{"memory_limit_bytes": 1.5e6}])
def test_a_sparse_gradient_has_exactly_the_operands_entries(options):
    A, U = random_sparse((3000, 3000), 30_000), np.random.default_rng(0).normal(size=(3000, 4))
    A.data[::7], U[::3] = 0, 0
    a = lazy(A)
    for loss, expected in [
        ((a @ U * U).sum(), (U[A.tocoo().row] * U[A.indices]).sum(axis=1)),
        ((a * a).sum(), 2 * A.data),
    ]:
        found = -compute(-grad(loss, a), **options)
        assert np.array_equal(found.indptr, A.indptr) and np.array_equal(found.indices, A.indices)
        assert_near(found.data, expected, 12)


def test_a_limit_has_the_forward_pass_computed_again():
    X, W = np.random.default_rng(0).normal(size=(2, 2000, 8))
    x, w = lazy(X), lazy(W)
    total = np.tanh(x @ w.T).sum()
    found = compute(grad(total**2, [x, w]), memory_limit_bytes=8e6)
    slopes = 2 * np.tanh(X @ W.T).sum() / np.cosh(X @ W.T) ** 2
    assert_near(found[0], slopes @ W, 10), assert_near(found[1], slopes.T @ X, 10)


def test_each_lazy_array_is_a_variable_of_its_own():
    ones = np.ones(2)
    x, y, scale = lazy(ones), lazy(ones), lazy(np.float64(1))
    value = (x * y * y * scale * scale).sum()
    expressions = [*grad(value, [x, y]), grad(grad(value, scale), scale)]
    for found in (compute(expressions), optimizer.plan(expressions)()):
        assert [part.tolist() for part in found] == [[1, 1], [2, 2], 4]


def test_a_gradient_has_its_operands_type_and_is_zero_through_a_comparison():
    x, y = lazy(np.ones((2, 1), np.float32)), lazy(np.ones(3))
    found = compute(grad(((x > 0) * y).sum() + x[0, 0], [x, y]))
    assert found[0].dtype == np.float32 and found[0].tolist() == [[1], [0]] and found[1].tolist() == [2, 2, 2]


def test_a_singular_slope_is_zero_in_both_directions():
    A = lazy(sp.csr_array([[1.0, 3], [0, 0]]))
    assert compute(jvp(A.std(axis=1).sum(), A, np.eye(2))) == -0.5


def test_text():
    rng = np.random.default_rng(0)
    named = {"A": sp.csr_array(rng.random((3, 4))), "x": rng.random(4), "c": rng.random(3), "t": rng.random(4)}
    text = """
    let y[i] = tanh(sum[j] A[i,j] * x[j])
    back[i] = grad(y[i], x[i], c[i])
    forth[i] = jvp(y[i], x[j], t[j])
    J[i,j] = jacobian(y[i], x[j])
    let g[j] = grad(sum[i] y[i], x[j])
    H[j,k] = jacobian(g[j], x[k])
    """
    A, y = named["A"].toarray(), np.tanh(named["A"] @ named["x"])
    J = (1 - y**2)[:, None] * A
    expected = named["c"] @ J, J @ named["t"], J, A.T @ (-2 * y[:, None] * J)
    for found, wanted in zip(optimizer.einsum(text, named), expected, strict=True):
        assert_near(found, wanted, 12)
    assert optimizer.einsum("g[i] = grad(sum[i] x[i]^2, x[i])", np.arange(2), dtype=float).tolist() == [0, 2]


X, WHOLE = lazy(np.ones(3), name="X"), lazy(np.arange(3), name="counts")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: grad((X * WHOLE).sum(), WHOLE), "counts is int64"),
        (lambda: grad(X.sum(), [X, lazy(np.ones(3))]), r"does not come from x\[1\]"),
        (lambda: grad(2 * X, X), r"shape \(3,\).*cotangent"),
        (lambda: grad((1j * X).sum(), X), "complex.*cotangent"),
        (lambda: grad(2 * X, X, cotangent=np.ones(4)), r"cotangent has the shape \(4,\)"),
        (lambda: grad(X.sum(), 2 * X), "computed from other arrays"),
        (lambda: grad(X.sum(), np.ones(3)), "x is not a lazy array"),
        (lambda: grad(X.argmax(), X), "int64 has no derivative"),
        (lambda: jvp(X, [X], np.ones(3)), "one tangent for each"),
        (lambda: optimizer.einsum("g[i] = grad(x[i], x[i])", np.ones(3)), "cotangent"),
        (lambda: optimizer.einsum("g[i] = grad(sum[i] x[i], x[i])", np.arange(3)), "x is int64"),
        (lambda: optimizer.einsum("J[i] = jacobian(x[i], x[i])", np.ones(3)), "no index in common"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(optimizer.EinplanError, match=message):
        mistake()
