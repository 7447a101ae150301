"""Pointwise programs of sparse operands on generated kernels, where fibres are merged, intersected and looked up."""

import operator
import random

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from optimizer import compute, lazy
from tests.arrays import densified, to_format

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")


def grown(seed):
    """Long fibres of unrelated patterns, some of which lack an axis. Returns the lazy array and its values."""
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    shape = choose.choice([(40,), (9, 23), (17, 17), (17, 17), (5, 6, 11)])

    def leaf():
        own = shape[choose.choice([0, 0, 0, 0, len(shape) - 1]) :]
        values = rng.integers(-3, 4, own) * (rng.random(own) < choose.choice([0.05, 0.3, 0.7])).astype(float)
        return lazy(to_format(values, choose.choice(["csr", "csr", "csc", "coo", "coo", "dense"]))), values

    def tree(depth):
        if not depth or choose.random() < 0.15:
            return leaf()
        (left, x), (right, y) = tree(depth - 1), tree(depth - 1)
        function = choose.choice(
            [operator.mul] * 4 + [operator.add, operator.add, operator.sub, np.maximum, np.minimum]
        )
        return function(left, right), function(x, y)

    array, values = tree(choose.choice([2, 2, 3]))
    if choose.random() < 0.3:
        array, values = abs(array - 1), abs(values - 1)
    fold, axis = choose.choice([None, None, "sum", "max"]), choose.choice([None, 0, -1])
    return (array, values) if fold is None else (getattr(array, fold)(axis=axis), getattr(values, fold)(axis=axis))


@settings(max_examples=settings().max_examples // 2)
@given(seed=st.integers(0, 2**32), scheduler=st.sampled_from(["cost", "default"]))
def test_compiled_patterns_agree_with_numpy(seed, scheduler):
    array, expected = grown(seed)
    np.testing.assert_array_equal(densified(compute(array, backend="compiled", scheduler=scheduler)), expected)


def test_a_factor_that_is_looked_up_beside_a_union_keeps_up_with_it():
    a, b, c = (sp.csr_array(np.array([row], float)) for row in ([0, 0, 0, 1], [1, 0, 2, 0], [0, 3, 4, 0]))
    assert compute(lazy(a) + lazy(b) * c, backend="compiled").toarray().tolist() == [[0, 0, 8, 1]]


@pytest.mark.parametrize("form", ["dense", "csr"])
def test_a_sum_of_a_value_less_itself_keeps_nan(form):
    values = np.ones((40, 200))
    values[0, 0], values[1, 1] = np.nan, np.inf
    x = lazy(to_format(values, form))
    np.testing.assert_array_equal(compute((x - x).sum(axis=1), backend="compiled"), (values - values).sum(axis=1))


def test_distances_from_sparse_rows_to_dense_centres_visit_only_the_entries():
    X, K = sp.random_array((2000, 2000), density=0.002, format="csr", rng=0), np.random.default_rng(0).random((5, 2000))
    profile = optimizer.analyze("m[i] = min[c] sum[k] abs(X[i,k] - K[c,k])", X, K)
    np.testing.assert_allclose(profile.result, np.min([abs(X.toarray() - centre).sum(axis=1) for centre in K], axis=0))
    assert profile.flops < 2000 * 2000


def test_centring_a_sparse_matrix_by_its_own_mean_fails_no_check():
    S, w = sp.random_array((20_000, 300), density=0.005, format="csr", rng=0), np.random.default_rng(0).random((300, 4))
    centred = S.toarray() - S.mean(axis=0)
    z = lazy(S) - lazy(S).sum(axis=0) / 20_000
    for program, expected in ((z.T @ z, centred.T @ centred), (z.T @ (z @ w), centred.T @ (centred @ w))):
        profile = optimizer.analyze(program)
        np.testing.assert_allclose(profile.result, expected, rtol=1e-8)
        assert not profile.replanned and profile.flops < S.shape[0] * S.shape[1]
