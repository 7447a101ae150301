"""Functions and aggregates run inside generated nests, and a large product is read a row or a tile at a time."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import optimizer
from optimizer import TensorStats, compute, lazy
from tests.arrays import BACKENDS, needs_data, random_sparse, to_format
from tests.programs.trees import assert_same
from tests.real_data import graph

JACCARD = (
    "let C[i,j] = sum[k] A[i,k]*A[k,j]; let d[i] = sum[k] A[i,k]; best[i] = max[j] C[i,j] / (d[i] + d[j] - C[i,j])"
)
# Each takes a namespace, two sparse matrices, a dense one and a vector.
EXPRESSIONS = {
    "union": lambda xp, X, Y, D, v: xp.maximum(X, Y) - X * 2,
    "union with a transpose": lambda xp, X, Y, D, v: abs(X - Y.T).sum(axis=1),
    "intersection": lambda xp, X, Y, D, v: (X * xp.exp(Y)).max(axis=0),
    "probed": lambda xp, X, Y, D, v: X * (Y + D),
    "fill": lambda xp, X, Y, D, v: xp.exp(X + Y).min(axis=1),
    "fill of one index": lambda xp, X, Y, D, v: xp.minimum((X - v) / 2, 1) @ D,
    "fill times a vector": lambda xp, X, Y, D, v: (xp.exp(X) * v).max(),
    "comparison": lambda xp, X, Y, D, v: (v < X).any(axis=0),
    "every cell": lambda xp, X, Y, D, v: xp.sqrt(abs(X - D)),
}
# Each takes a namespace, a product and a vector for each of its axes.
READERS = {
    "row maxima": lambda xp, P, u, v: P.max(axis=1),
    "column minima": lambda xp, P, u, v: (P - u[:, None]).min(axis=0),
    "a total": lambda xp, P, u, v: xp.sqrt(abs(P * v)).sum(),
}


def executors(profile):
    return {step.executor for step in profile.steps}


def best_jaccard(A):
    C, degrees = (A @ A).tocoo(), A.sum(axis=1)
    best = np.zeros(len(degrees))
    np.maximum.at(best, C.row, C.data / (degrees[C.row] + degrees[C.col] - C.data))
    return best


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_an_expression_runs_in_generated_kernels(name):
    rng = np.random.default_rng(0)
    X, Y = (rng.integers(-3, 4, (37, 37)) * (rng.random((37, 37)) < 0.3) * 1.0 for _ in range(2))
    X[0], X[1], X[:, 2] = -5, 0, -5
    D, v = rng.standard_normal((37, 37)), rng.standard_normal(37)
    expression = EXPRESSIONS[name](optimizer, *map(lazy, (to_format(X, "csr"), to_format(Y, "coo"), D, v)))
    profile = optimizer.analyze(expression, backend="compiled")
    assert executors(profile) <= {"compiled", "blas"}
    assert_same(profile.result, EXPRESSIONS[name](np, X, Y, D, v))


@pytest.mark.parametrize("name", ["union", "intersection", "fill", "fill times a vector", "comparison"])
def test_unstored_cells_are_not_visited(name):
    X, Y, v = TensorStats((10**6, 10**6), 10**6), TensorStats((10**6, 10**6), 10**6), TensorStats((10**6,))
    assert optimizer.plan(EXPRESSIONS[name](optimizer, lazy(X), lazy(Y), None, lazy(v))).flops < 50e6


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(("dtype", "gram"), [("float64", True), ("float32", False)])
def test_a_thin_dense_product_is_read_a_tile_at_a_time(name, dtype, gram):
    rng = np.random.default_rng(0)
    Q, R = (rng.standard_normal((rows, 5)).astype(dtype) for rows in (2503, 2701))
    R = Q if gram else R
    u, v = Q[:, 0].copy(), R[:, 1].copy()
    plan = optimizer.plan(READERS[name](optimizer, lazy(Q) @ lazy(R).T, u, v))
    profile = plan.analyze(backend="compiled")
    assert "fused" in executors(profile) and plan.peak_bytes < 8e6
    assert_same(profile.result, READERS[name](np, Q @ R.T, u, v))


def test_a_wide_dense_product_is_read_in_tiles_from_blas():
    Q = np.random.default_rng(0).standard_normal((2100, 140))
    plan = optimizer.plan((lazy(Q) @ Q.T).max(axis=1))
    profile = plan.analyze()
    assert "blas" in executors(profile) and plan.peak_bytes < 10e6
    assert_same(profile.result, (Q @ Q.T).max(axis=1))


@pytest.mark.parametrize("shape", [(49, 51, 1), (257, 300, 7), (50, 700, 512)])
@pytest.mark.parametrize("form", ["dense", "fortran", "strided"])
def test_tiles_cover_every_pair_of_rows(shape, form):
    rng = np.random.default_rng(0)
    P, Q = (rng.standard_normal((rows, shape[2])) for rows in shape[:2])
    gaps = lazy(to_format(P, form))[:, None] - lazy(to_format(Q, form))[None]
    np.testing.assert_allclose(compute(abs(gaps).sum(axis=2), backend="compiled"), cdist(P, Q, "cityblock"))


@pytest.mark.parametrize("name", READERS)
def test_a_sparse_product_is_read_as_its_rows_are_made(name):
    A, B = random_sparse((2600, 200), 26_000, seed=1), random_sparse((200, 2500), 25_000, seed=2)
    u, v = np.linspace(-1, 1, 2600), np.linspace(-2, 2, 2500)
    profile = optimizer.analyze(READERS[name](optimizer, lazy(A) @ B, u, v), backend="compiled")
    assert "fused" in executors(profile) or "slices" in profile.explain()
    assert_same(profile.result, READERS[name](np, (A @ B).toarray(), u, v))


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_best_jaccard_neighbour(backend):
    half = random_sparse((3000, 3000), 50_000) != 0
    A = (half + half.T).astype(float)
    np.testing.assert_allclose(optimizer.einsum(JACCARD, A, backend=backend), best_jaccard(A))


@needs_data
def test_the_best_jaccard_neighbour_in_enron_needs_no_product():
    profile = optimizer.analyze(JACCARD, graph("email-Enron"), backend="compiled", memory_limit_bytes=50e6)
    assert executors(profile) == {"compiled", "fused"}
    assert profile.result.tolist() == [1] * 36_692  # each vertex is its own best neighbour


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_product_of_sparse_and_dense_is_an_ndarray(backend):
    A = sp.csr_array([[0, 5], [7, 0]])
    for result in (
        optimizer.einsum("Y[i,k] = sum[j] A[i,j] * X[j,k]", A, np.eye(2), backend=backend),
        compute(lazy(A) @ np.eye(2), backend=backend),
        compute((lazy(A)[:, :, None] * np.eye(2)).sum(axis=1), backend=backend),
    ):
        assert type(result) is np.ndarray and result.tolist() == [[0, 5], [7, 0]]


@pytest.mark.parametrize("mirror", [False, True])
def test_a_map_writes_over_nothing_that_is_still_read(mirror):
    A, B = random_sparse((300, 300), 2000), np.random.default_rng(0).random((300, 300))
    before, product, expected = B.copy(), lazy(A) @ B, A @ B
    result = compute(optimizer.sqrt(abs(product + (product.T if mirror else B))), backend="compiled")
    assert_same(result, np.sqrt(abs(expected + (expected.T if mirror else B))))
    both = compute([product, product + 1], backend="compiled")
    assert_same(both[0], expected)
    assert np.array_equal(B, before)


def test_a_cast_is_no_barrier_to_reordering():
    A, X = TensorStats((36_692,) * 2, 367_662, dtype="float32"), TensorStats((36_692, 128), dtype="float32")
    operands = A, X, TensorStats((128, 16))
    plan = optimizer.plan("Y[i,h] = sum[j,f] A[i,j]*X[j,f]*W[f,h]", *operands)
    assert plan.peak_bytes <= optimizer.plan("ij,jf,fh->ih", *operands).peak_bytes < 55e6
