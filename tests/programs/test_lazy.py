"""What lazy arrays mean, what they give back, and what they refuse."""

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from optimizer import compute, lazy
from optimizer._api.einsum import _REPEATS, CALLS
from tests.arrays import SCHEDULERS, densified, random_sparse
from tests.programs.trees import assert_same, whimsical_costs

D = np.array([[-1.0, 0, -2], [0, 0, 0], [-3, -4, -5]])
S, x = sp.csr_array(D), lazy(sp.csr_array(D))
v = np.array([1.0, 2, 4])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("write", "kind"),
    [
        (lambda a: a.max(axis=1), np.ndarray),
        (lambda a: (-a).min(axis=1, keepdims=True), np.ndarray),
        (lambda a: a.max(), np.float64),
        (lambda a: np.exp(a), np.ndarray),
        (lambda a: np.exp(a) - 1, sp.csr_array),
        (lambda a: np.log(abs(a)), np.ndarray),
        (lambda a: np.sqrt(a), sp.csr_array),
        (lambda a: a**-1, np.ndarray),
        (lambda a: a**7, sp.csr_array),
        (lambda a: a / v, sp.csr_array),
        (lambda a: a + v, np.ndarray),
        (lambda a: a - a.T, sp.csr_array),
        (lambda a: a < -1, sp.csr_array),
        (lambda a: a == 0, np.ndarray),
        (lambda a: ((a < 0) & ~(a < -3)).any(axis=0), np.ndarray),
        (lambda a: np.maximum(a, -2), sp.csr_array),
        (lambda a: a[:, None, :] * v[:, None], sp.coo_array),
        (lambda a: np.tensordot(a, a, ([0], [1])), sp.csr_array),
        (lambda a: v @ a @ v, np.float64),
        (lambda a: np.sum(a.astype(np.float16), axis=0), np.ndarray),
    ],
)
def test_values_are_numpys_and_the_type_follows_the_fill_value(write, kind):
    result = compute(write(x))
    assert type(result) is kind
    assert_same(result, write(D))


@pytest.mark.parametrize("other", [D, S, sp.coo_matrix(D), optimizer.Tensor(S)], ids=type)
def test_other_arrays_on_the_left_defer_to_a_lazy_one(other):
    for result, expected in zip(compute([other @ x, other - x, other * x]), (D @ D, D - D, D * D), strict=True):
        assert_same(result, expected)


def test_pydata_operands_give_pydata_results():
    sparse = pytest.importorskip("sparse")
    result = compute(lazy(sparse.COO.from_numpy(D)) @ x + x)
    assert isinstance(result, sparse.COO)
    assert_same(result, D @ D + D)


def test_results_share_no_memory():
    doubled = lazy(v) * 2
    matrix, scaled, vector, first, second = compute([x, x * 2, lazy(v), doubled, doubled])
    pairs = [(matrix.data, S.data), (scaled.indices, S.indices), (vector, v), (first, second)]
    assert not any(np.shares_memory(*pair) for pair in pairs)


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_unstored_entries_contribute_nothing_against_inf(scheduler):
    eye, wild = lazy(sp.eye_array(2)), np.array([[1, np.inf], [np.nan, 2]])
    results = compute([eye * wild, (eye * wild).sum(), eye @ wild[0], eye / np.eye(2)], scheduler=scheduler)
    expected = [np.diag([1, 2]), 3, [1, np.inf], np.diag([1, 1])]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(densified(result), wanted)


@pytest.mark.parametrize("seed", range(4))
def test_a_distributed_sum_that_meets_inf_is_run_as_written(seed):
    U = np.array([[1.0], [np.inf], [2]])
    with whimsical_costs(seed):
        assert compute(((abs(x) - lazy(U) @ v[None, :]) ** 2).sum(), cache=False) == np.inf


def test_a_sum_too_large_to_run_as_written_warns_of_inf():
    X, U = random_sparse((10**6, 10**6), 10), np.ones((10**6, 1))
    X.data[0] = np.inf
    with pytest.warns(RuntimeWarning, match="inf or NaN"):
        assert not np.isfinite(compute(((X - lazy(U) @ U.T) ** 2).sum()))


def test_a_loop_that_changes_a_number_keeps_its_plan():
    CALLS.clear()
    _REPEATS.clear()
    for rate in (0.5, 0.25, 0.125):
        assert_same(compute(v - rate * (x @ v)), v - rate * (D @ v))
    assert len(CALLS) == 1


def test_values_are_read_when_computing():
    changing = np.ones(3)
    total = lazy(changing).sum()
    changing[0] = 5
    assert compute(total) == 7


def test_the_options_of_a_run(tmp_path):
    fractions, out = [], np.empty((3, 3))
    assert compute(x @ x + x, out=out, progress=fractions.append) is out
    assert_same(out, D @ D + D)
    assert (fractions[0], fractions[-1], fractions) == (0, 1, sorted(fractions))
    assert_same(optimizer.load(compute(x * 2, out=tmp_path / "twice.npz")), D * 2)
    assert type(compute(x * 2, output="dense")) is np.ndarray
    assert_same(compute(x + 1, output="sparse").toarray(), D + 1)


def test_a_memory_limit_covers_pointwise_steps():
    column = lazy(np.ones(3000))
    with pytest.raises(MemoryError, match="memory_limit_bytes"):
        compute(optimizer.exp(column[:, None] - column), memory_limit_bytes=10**7)
    assert compute((column[:, None] - 2 * column).sum(), memory_limit_bytes=10**7) == -(3000**2)


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (lambda: x[[0, 1]], TypeError, "indexed only"),
        (lambda: bool(x), TypeError, "compute"),
        (lambda: np.asarray(x), TypeError, "compute"),
        (lambda: np.cbrt(x), TypeError, "numpy.cbrt"),
        (lambda: np.sort(x), TypeError, "numpy.sort"),
        (lambda: x + np.ones(2), ValueError, "broadcast"),
        (lambda: x @ np.ones(2), ValueError, "matrix product"),
        (lambda: x.sum(axis=2), ValueError, "axes"),
        (lambda: lazy(np.ones((0, 2))).max(axis=0), ValueError, "empty axis"),
        (lambda: lazy(np.array(["a"])), TypeError, "only bool"),
        (lambda: optimizer.einsum("ij->", x, threads=1), ValueError, "give threads to optimizer.compute"),
        (lambda: compute(x, semiring="min_plus"), ValueError, "einsum"),
        (lambda: compute(x, scheduler="best"), ValueError, "scheduler"),
        (lambda: compute([x, x], out=np.empty((3, 3))), ValueError, "one result"),
        (lambda: compute(lazy(optimizer.stats(S))), TypeError, "TensorStats"),
    ],
)
def test_what_is_unsupported_is_named(attempt, error, words):
    with pytest.raises(error, match=words) as caught:
        attempt()
    assert isinstance(caught.value, optimizer.EinplanError)
