"""Marginals, best assignments and shortest walks, against brute force."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special

import optimizer
from optimizer import compute, grad, lazy
from optimizer._bench.datasets import read_model
from tests.arrays import DATA, SCHEDULERS, densified, needs_data
from tests.gradients.programs import assert_near

SCOPES = ["ab", "bc", "cd", "da", "ac", "de", "e", "bb", "ef"]
SIZES = dict(zip("abcdef", (2, 3, 2, 3, 2, 2), strict=True))
TIMES = {"log": sum, "max_plus": sum, "min_plus": sum, "max_times": np.prod, "max_min": min}
ZEROS = {"log": -np.inf, "max_plus": -np.inf, "min_plus": np.inf, "max_times": 0, "max_min": -np.inf}


def model(seed, semiring, count, values):
    """Some tables are sparse. Returns them, and dense ones with the semiring's zero in the unstored cells."""
    rng, given, dense = np.random.default_rng(seed), [], []
    for scope in SCOPES[:count]:
        table = values(rng, tuple(map(SIZES.get, scope)))
        kept = (rng.random(table.shape) < 0.8) | (np.indices(table.shape).sum(axis=0) == 0) | (seed % 2 == 0)
        given.append(sp.coo_array(table * kept) if seed % 2 else table)
        dense.append(np.where(kept, table, ZEROS[semiring]))
    return given, dense


def assignments(count):
    labels = sorted(set("".join(SCOPES[:count])))
    for values in itertools.product(*[range(SIZES[label]) for label in labels]):
        yield [tuple(values[labels.index(label)] for label in scope) for scope in SCOPES[:count]]


def score(semiring, dense, cells):
    return TIMES[semiring]([table[cell] for table, cell in zip(dense, cells, strict=True)])


@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 2), (2, 4), (3, 5), (4, 9), (5, 9)])
def test_the_gradient_in_log_space_gives_the_marginals(seed, count):
    given, dense = model(seed, "log", count, lambda rng, shape: 500 + rng.normal(size=shape))
    factors, listed = list(map(lazy, given)), list(assignments(count))
    total = optimizer.einsum(",".join(SCOPES[:count]) + "->", *factors, semiring="log")
    expected = list(map(np.zeros_like, dense))
    for cells, chance in zip(listed, scipy.special.softmax([score("log", dense, x) for x in listed]), strict=True):
        for marginal, cell in zip(expected, cells, strict=True):
            marginal[cell] += chance
    for found, wanted in zip(compute(grad(total, factors), scheduler=SCHEDULERS[seed % 3]), expected, strict=True):
        assert_near(found, wanted, 10)


@pytest.mark.parametrize("semiring", ["max_plus", "min_plus", "max_times"])
@pytest.mark.parametrize(("seed", "count"), [(0, 2), (1, 3), (2, 9), (3, 9)])
@pytest.mark.sampled
def test_the_gradient_picks_one_best_assignment_among_ties(semiring, seed, count):
    given, dense = model(seed, semiring, count, lambda rng, shape: rng.integers(1, 3, shape).astype(float))
    factors = list(map(lazy, given))
    total = optimizer.einsum(",".join(SCOPES[:count]) + "->", *factors, semiring=semiring)
    value, *gradients = map(densified, compute([total, *grad(total, factors)]))
    cells = [tuple(cell) for gradient in gradients for cell in np.argwhere(gradient)]
    assert cells in list(assignments(count)) and score(semiring, dense, cells) == value
    for gradient, table, cell in zip(gradients, dense, cells, strict=True):
        assert gradient[cell] == (value / table[cell] if semiring == "max_times" else 1)


@pytest.mark.parametrize("semiring", TIMES)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.sampled
def test_cotangents_and_second_derivatives_in_a_semiring(semiring, sparse):
    rng = np.random.default_rng(0)
    A, B, C, weights, direction = rng.random((5, 4, 4)) + 0.1
    A, direction = (x * (np.arange(16).reshape(4, 4) % 3 > 0) if sparse else x for x in (A, direction))

    def loss(A):
        a, b = lazy(sp.csr_array(A) if sparse else A), lazy(B)
        y = optimizer.einsum("ij,jk,kl->il", a, b, C, semiring=semiring)
        value = (np.sin(y) * weights).sum()
        return value, (grad(value, b) * weights).sum(), a

    *values, a = loss(A)
    ahead, behind = (np.array(compute(list(loss(A + h * direction)[:2]))) for h in (1e-6, -1e-6))
    found = [(densified(x) * direction).sum() for x in compute([grad(value, a) for value in values])]
    assert_near(np.array(found), (ahead - behind) / 2e-6)


def test_a_shortest_walk_in_text():
    edges = sp.csr_array(([1.0, 1, 1, 1, 5], ([0, 0, 1, 2, 0], [1, 2, 3, 3, 3])), (4, 4))
    ends = np.where(np.eye(4)[[0, 3]], 0, np.inf)
    text = "d[] = sum[i,j,k] s[i] * A[i,j] * A[j,k] * t[k]; used[i,j] = grad(d, A[i,j])"
    length, used = optimizer.einsum(text, ends[0], edges, ends[1], semiring="min_plus")
    assert length == 2 and np.argwhere(used.toarray()).tolist() in ([[0, 1], [1, 3]], [[0, 2], [2, 3]])


@pytest.mark.parametrize("semiring", ["plus_times", "log"])
def test_all_marginals_of_a_grid_cost_a_few_sums(semiring):
    side = 5
    pairs = [
        [n, n + step]
        for n in range(side**2)
        for step in (1, side)
        if n + step < side**2 and (step > 1 or (n + 1) % side)
    ]
    factors = [lazy(optimizer.TensorStats((8, 8))) for _ in pairs]
    total = optimizer.einsum(*itertools.chain(*zip(factors, pairs, strict=True)), [], semiring=semiring)
    assert optimizer.plan([total, *grad(total, factors)]).flops <= 4 * optimizer.plan(total).flops


@needs_data
def test_the_marginals_of_a_real_model():
    scopes, tables = zip(*read_model(DATA / "models" / "Promedus_24.uai.gz"), strict=True)
    factors = list(map(lazy, tables))
    total = optimizer.einsum(*itertools.chain(*zip(factors, scopes, strict=True)), [])
    value, *gradients = compute([total, *grad(total, factors)])
    for number in (0, 77, 199):
        others = [x for n in range(len(tables)) if n != number for x in (tables[n], scopes[n])]
        expected = optimizer.einsum(*others, np.ones_like(tables[number]), scopes[number], scopes[number])
        assert_near(gradients[number] / value, expected / value, 10)


def test_a_vertex_that_cannot_be_reached_has_no_walk():
    lengths = lazy(np.where(np.eye(3, k=1) * [0, 1, 0], 1, np.inf))
    distances = optimizer.einsum("i,ij,jk->k", np.array([0, np.inf, np.inf]), lengths, lengths, semiring="min_plus")
    assert not compute(grad(distances[2], lengths)).any()


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_an_entry_that_cancels_is_still_an_entry(scheduler):
    A, B = np.array([[1.0, -1, 0], [0, 2, 3], [0, 0, 0]]), np.array([[1.0, 0, 2], [1, 0, 0], [0, 1, 0]])
    product, shifts, reached = lazy(sp.csr_array(A)) @ sp.csr_array(B), lazy(np.eye(3)), abs(A) @ abs(B) > 0
    assert compute(optimizer.einsum("ij->", 2 * product, semiring="min_plus"), scheduler=scheduler) == 0
    total = optimizer.einsum("ij,ij->", product, shifts, semiring="log")
    expected = scipy.special.softmax(np.where(reached, A @ B + np.eye(3), -np.inf))
    assert_near(compute(grad(total, shifts), scheduler=scheduler), expected, 12)
