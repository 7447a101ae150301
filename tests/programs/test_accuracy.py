"""A result is as accurate as the program evaluated as written, whatever it was rewritten to."""

import contextlib

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import optimizer
from optimizer import compute, lazy
from tests.arrays import BACKENDS, densified, random_sparse, to_format
from tests.programs.bounded import Grower
from tests.programs.trees import whimsical_costs

pytestmark = pytest.mark.filterwarnings("error")
on_each_backend = pytest.mark.parametrize("backend", BACKENDS)


def rand(shape):
    return np.random.default_rng(0).random(shape)


@settings(max_examples=settings().max_examples // 3)
@given(
    seed=st.integers(0, 2**32),
    whimsical=st.booleans(),
    backend=st.sampled_from(["reference", "reference", "compiled"]),
    room=st.sampled_from([None, 3e5]),
)
def test_ill_conditioned_programs_stay_within_the_error_of_their_written_form(seed, whimsical, backend, room):
    grower = Grower(seed)
    program = grower.program()
    assume(np.max(abs(program.value) + program.error) < np.finfo(grower.dtype).max / 1e8)
    with whimsical_costs(seed) if whimsical else contextlib.nullcontext():
        try:
            result = densified(compute(program.lazy, backend=backend, memory_limit_bytes=room, cache=not whimsical))
        except MemoryError:
            assume(not whimsical)  # random prices may choose a form that cannot fit
            raise
    assert result.dtype == grower.dtype
    assert np.all(abs(result - program.value) <= 4 * program.error)


@on_each_backend
@pytest.mark.parametrize("form", ["dense", "fortran", "csr", "csc"])
@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e3), ("float64", 1e9)])
def test_the_deviation_of_values_far_from_zero(backend, form, dtype, offset):
    X = (offset + rand((20_000, 20))).astype(dtype)
    means = X.mean(axis=0, dtype=float).astype(dtype)
    deviations = optimizer.sqrt(((lazy(to_format(X, form)) - means) ** 2).sum(axis=0) / len(X))
    expected = np.sqrt(((X.astype(float) - means) ** 2).mean(axis=0))
    np.testing.assert_allclose(compute(deviations, backend=backend), expected, rtol=1e-5)
    np.testing.assert_allclose(expected, 0.289, rtol=0.02)


@on_each_backend
@pytest.mark.parametrize("features", [100, 600])
def test_near_pairs_keep_their_digits(backend, features):
    X = rand((400, features))
    X[1::2] = X[::2] + rand((200, features)) * np.logspace(-12, -2, 200)[:, None]
    distances = optimizer.sqrt(((lazy(X)[:, None] - lazy(X)[None]) ** 2).sum(axis=2))
    np.testing.assert_allclose(compute(distances, backend=backend), cdist(X, X), rtol=1e-9)


def test_only_the_cells_that_lost_their_digits_are_computed_again():
    X = rand((500, 600))
    profile = optimizer.analyze(((lazy(X)[:, None] - lazy(X)[None]) ** 2).sum(axis=2))
    assert "blas" in [step.executor for step in profile.steps]
    assert "computed again as written" in profile.explain()
    assert not profile.result.diagonal().any()
    assert profile.flops < 1.1 * 2 * 500 * 500 * 600


@on_each_backend
def test_the_loss_of_a_nearly_perfect_fit(backend):
    U, V = rand((2, 300, 3))
    X = U @ V.T + 1e-9 * rand((300, 300))
    loss = ((lazy(sp.csr_array(X)) - lazy(U) @ V.T) ** 2).sum()
    assert compute(loss, backend=backend) == pytest.approx(((X - U @ V.T) ** 2).sum(), rel=1e-5, abs=0)


def test_a_loss_that_is_too_dear_to_check_comes_with_a_warning():
    U = np.zeros((300_000, 2))
    U[:30] = rand((30, 2))
    X = sp.csr_array(U) @ sp.csr_array(U).T
    with pytest.warns(RuntimeWarning, match="100 times as long"):
        assert abs(compute(((lazy(X) - lazy(U) @ U.T) ** 2).sum())) < 1e-10


@on_each_backend
def test_a_logarithm_under_a_sparse_factor_is_taken_at_its_entries(backend):
    X = abs(random_sparse((30_000, 20_000), 40_000))
    X.eliminate_zeros()
    W, H = 0.1 + rand((30_000, 8)), 0.1 + rand((20_000, 8))
    P = lazy(W) @ H.T
    plan = optimizer.plan((lazy(X) * optimizer.log(lazy(X) / P) - X + P).sum())
    model = np.vecdot(W[X.tocoo().row], H[X.tocoo().col])
    assert plan(backend=backend) == pytest.approx(X.data @ np.log(X.data / model) - X.sum() + W.sum(0) @ H.sum(0))
    assert plan.peak_bytes < 50 * X.nnz


@on_each_backend
@pytest.mark.parametrize("form", ["dense", "coo"])
@pytest.mark.parametrize(
    ("program", "shape"),
    [
        ("i->", (10**6,)),
        ("ij->j", (10**6, 2)),
        ("ij->i", (2, 10**6)),
        ("t[] = sum[i] abs(x[i])", (10**6,)),
        ("t[j] = sum[i] abs(x[i,j])", (10**6, 2)),
    ],
)
def test_a_long_sum_in_single_precision(backend, form, program, shape):
    total = optimizer.einsum(program, to_format(np.full(shape, 0.1, np.float32), form), backend=backend)
    assert total.dtype == np.float32
    np.testing.assert_allclose(total, 100_000, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log"])
def test_generated_functions_are_right_to_two_units_in_the_last_place(name, dtype):
    limits, spread = np.finfo(dtype), rand(20_000)
    span = np.log([limits.smallest_subnormal, limits.max], dtype=float)
    exponents = np.concatenate([span[0] + spread * (span[1] - span[0]), spread - 0.5, (spread - 0.5) * 1e-6])
    awkward = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.min, limits.smallest_subnormal, *span, 1e3]
    x = np.concatenate([exponents if name == "exp" else np.exp(exponents), awkward]).astype(dtype)
    result = compute(getattr(optimizer, name)(lazy(x)), backend="compiled")
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(result[finite], expected[finite], 2)


def contrasts(dtype, offset):
    """Features far from zero, and two sets of weights that each sum to zero."""
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((2, 8, 200))
    return (offset + rng.random((5000, 8))).astype(dtype), *(weights - weights.mean(axis=1, keepdims=True)).astype(
        dtype
    )


@pytest.mark.parametrize(
    ("dtype", "offset", "digits"), [("float32", 1e3, 1e-3), ("float64", 1e8, 1e-6), ("float32", 0, 1e-4)]
)
@pytest.mark.parametrize(
    "program",
    [
        lambda X, W, V: ((X @ W) ** 2).sum(axis=0),
        lambda X, W, V: ((X @ W) ** 2).sum(),
        lambda X, W, V: (X @ W).T @ (X @ W),
        lambda X, W, V: ((X @ W) * (X @ V)).sum(axis=0),
        lambda X, W, V: ((X @ W) ** 4).sum(),
        lambda X, W, V: ((X @ W - X @ V) ** 2).sum(),
    ],
)
@pytest.mark.sampled
def test_a_product_of_sums_that_cancel_keeps_its_digits(program, dtype, offset, digits):
    arrays = contrasts(dtype, offset)
    expected = program(*[array.astype(np.longdouble) for array in arrays])
    assert np.max(abs(compute(program(*map(lazy, arrays))) - expected)) <= digits * np.max(abs(expected))


def test_a_square_of_a_product_that_does_not_cancel_is_still_a_gram_matrix():
    X, W, _ = contrasts("float64", 0)
    profile = optimizer.analyze(((lazy(X) @ W) ** 2).sum(axis=0))
    assert profile.flops < 0.1 * 2 * 5000 * 8 * 200 and not profile.replanned


def test_a_difference_of_maxima_keeps_its_digits():
    X, w = 1e7 + rand((1500, 8)), rand(1500)

    def program(X, Y):
        return ((X.max(axis=1)[:, None] - Y.max(axis=1)[None]) * w[None]).sum(axis=1)

    np.testing.assert_allclose(compute(program(lazy(X), lazy(X[::-1]))), program(X, X[::-1]), rtol=1e-9)


@pytest.mark.parametrize("backend", ["reference", "compiled"])
def test_another_order_of_factors_does_not_overflow(backend):
    x, y = (1 + rand((2, 1500))).astype("float32") * np.array([[1e-25], [1e25]], "float32")
    for written in (lambda x: x[:, None] * y * y, lambda x: y * (x[:, None] * y), lambda x: x[:, None] / (1 / y) * y):
        result = compute(written(lazy(x)).sum(axis=1), backend=backend)
        np.testing.assert_allclose(result, written(x).sum(axis=1), rtol=1e-5)
    np.testing.assert_allclose(compute(lazy(x) * y * y, backend=backend), x * y * y, rtol=1e-5)


def test_when_most_cells_fail_the_whole_program_is_computed_as_written():
    X = 1e7 + rand((300, 600))
    profile = optimizer.analyze(((lazy(X)[:, None] - lazy(X)[None]) ** 2).sum(axis=2))
    assert any("so it was computed as written" in note for note in profile.notes)
    np.testing.assert_allclose(profile.result, cdist(X, X, "sqeuclidean"), rtol=1e-9)
