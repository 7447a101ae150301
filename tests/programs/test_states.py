"""Aggregates with a state: argmax, argmin, top-k and logsumexp, fused with a product, and the log semiring."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from optimizer import compute, lazy
from optimizer._planner import streaming
from tests.arrays import BACKENDS, densified

MAPS = [lambda x, v: x, lambda x, v: -x, lambda x, v: x * v, lambda x, v: np.minimum(x - 1, 1)]


@pytest.fixture
def fusing(monkeypatch):
    monkeypatch.setattr(streaming, "_WORTH_FUSING", 0)
    monkeypatch.setattr(streaming, "_WORTH_STREAMING", 0)


def stable_top(x, k):
    order = (x.shape[1] - 1 - np.argsort(x[:, ::-1], axis=1, kind="stable"))[:, ::-1][:, :k]
    return np.take_along_axis(x, order, 1), order


def factors(rng, sparse, dtype):
    """Few distinct values, so that there are many ties. Sparse ones have empty rows, and products that cancel."""
    shapes = ((60, 40), (40, 300)) if sparse else ((55, 3), (3, 300))
    left, right = (rng.integers(-2, 3, shape) * (rng.random(shape) < (0.06 if sparse else 1)) for shape in shapes)
    return left.astype(dtype), right.astype(dtype)


@pytest.mark.parametrize("how", range(len(MAPS)))
@pytest.mark.parametrize(("sparse", "dtype"), [(True, "float64"), (True, "int64"), (False, "float32")])
@pytest.mark.sampled
def test_selections_are_fused_with_the_product_and_break_ties_as_numpy(fusing, sparse, dtype, how):
    rng = np.random.default_rng(how)
    left, right = factors(rng, sparse, dtype)
    v = rng.integers(1, 3, 300).astype(dtype)
    wrap = sp.csr_array if sparse else np.asarray
    x, expected = MAPS[how](lazy(wrap(left)) @ wrap(right), v), MAPS[how](left @ right, v)
    outputs = [[x.argmax(axis=1)], [x.argmin(axis=1)], list(optimizer.top_k(x, 4))]
    wanted = [[expected.argmax(1)], [expected.argmin(1)], stable_top(expected, 4)]
    for output, values in zip(outputs, wanted, strict=True):
        profile = optimizer.analyze(output, backend="compiled", cache=False)
        for found, value in zip(profile.result, values, strict=True):
            np.testing.assert_array_equal(found, value, strict=True)
        assert how > 0 or "(fused)" in str(profile)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_fused_selection_takes_nan_for_the_best(fusing, sparse):
    left, right = factors(np.random.default_rng(0), sparse, float)
    right[0, [270, 5, 299]], right[1, 7], right[2, 9] = np.nan, np.inf, -np.inf
    pair = (sp.csr_array(left), sp.csr_array(right)) if sparse else (left, right)
    with np.errstate(invalid="ignore"):
        x, expected = lazy(pair[0]) @ pair[1], densified(pair[0] @ pair[1])
    for output, value in (
        (x.argmin(axis=1), expected.argmin(1)),
        (optimizer.top_k(x, 5)[1], stable_top(expected, 5)[1]),
    ):
        np.testing.assert_array_equal(compute(output, backend="compiled", cache=False), value)


def test_rows_that_a_hypersparse_product_lacks_still_get_their_first_cells(fusing):
    rows = sp.coo_array(([2.0, -1.0], ([5, 90_000], [0, 1])), (100_000, 2))
    found = compute(optimizer.top_k(lazy(rows) @ sp.csr_array([[0, 0, 3.0], [1, 0, 0]]), 2), backend="compiled")[1]
    assert found[[0, 5, 90_000]].tolist() == [[0, 1], [2, 0], [1, 2]]


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-5)])
def test_logsumexp_is_fused_with_a_product_of_large_scores(fusing, axis, dtype, tolerance):
    Q = (30 * np.random.default_rng(0).standard_normal((600, 4))).astype(dtype)
    profile = optimizer.analyze(optimizer.logsumexp(lazy(Q) @ Q.T, axis), backend="compiled", cache=False)
    assert "(fused)" in str(profile) and profile.result.dtype == dtype
    np.testing.assert_allclose(profile.result, scipy.special.logsumexp(Q.astype(float) @ Q.T, axis), tolerance)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("axis", [0, 1])
def test_logsumexp_of_infinities_and_nan(backend, axis):
    x = np.random.default_rng(0).standard_normal((5, 70))
    x[0], x[1, :2], x[2, 3], x[3, 4], x[:, 9] = -np.inf, np.inf, np.nan, 1e308, -np.inf
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce(x, axis)
    np.testing.assert_allclose(compute(optimizer.logsumexp(lazy(x), axis), backend=backend), expected)


def test_a_long_single_precision_logsumexp_keeps_its_digits():
    x = np.zeros((1_000_000, 2), np.float32)
    for backend in BACKENDS:
        np.testing.assert_allclose(compute(optimizer.logsumexp(lazy(x), 0), backend=backend), np.log(1e6), 1e-6)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_the_log_semiring_is_right_however_far_apart_its_values_lie(seed):
    rng = np.random.default_rng(seed)
    spread, dense, operands = rng.choice([1, 300, 5000]), [], []
    for shape in ((4, 5), (5, 6), (6, 3)):
        values = spread * (rng.standard_normal(shape) + rng.standard_normal((shape[0], 1)))
        stored = rng.random(shape) < rng.choice([0.4, 1])
        dense.append(np.where(stored, values, -np.inf))
        operands.append(sp.coo_array((values[stored], np.nonzero(stored)), shape) if rng.random() < 0.4 else dense[-1])
    terms = dense[0][:, :, None, None] + dense[1][:, :, None] + dense[2]
    output, summed = [("il", (1, 2)), ("", None), ("j", (0, 2, 3))][rng.integers(3)]
    backend = "compiled" if rng.random() < 0.2 else "auto"
    found = optimizer.einsum(f"ij,jk,kl->{output}", *operands, semiring="log", output="dense", backend=backend)
    np.testing.assert_allclose(found, np.logaddexp.reduce(terms, summed), 1e-12, 1e-12)


def test_a_log_product_runs_on_blas_whichever_way_it_is_written():
    A, B = 1000 + np.random.default_rng(0).standard_normal((2, 200, 200))
    expected = 2000 + np.log(np.exp(A - 1000) @ np.exp(B - 1000))
    written = optimizer.logsumexp(lazy(A)[:, :, None] + B[None], axis=1)
    for profile in (optimizer.analyze("ij,jk->ik", A, B, semiring="log"), optimizer.analyze(written)):
        assert [step.executor for step in profile.steps] == ["blas"]
        np.testing.assert_allclose(profile.result, expected, 1e-14)


def test_a_model_whose_sum_overflows_gets_its_logarithm():
    """A ring's sum is the trace of a power of its transfer matrix."""
    transfer, size = np.exp([[3.0, 1.0], [1.0, 2.5]]), 600
    arguments = [x for n in range(size) for x in (np.log(transfer), [n, (n + 1) % size])]
    expected = scipy.special.logsumexp(size * np.log(np.linalg.eigvalsh(transfer)))
    assert expected > 1000 and optimizer.einsum(*arguments, [], semiring="log") == pytest.approx(expected, 1e-12)
