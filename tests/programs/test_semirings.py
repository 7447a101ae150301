"""Each semiring's zero and domain, on both backends, eagerly and in programs."""

import numpy as np
import pytest
import scipy.sparse as sp

import optimizer
from tests.arrays import BACKENDS
from tests.test_answers import SEMIRINGS


def operand(seed, semiring):
    """A matrix with stored zeros and, where allowed, negative values; and the same with the semiring's zero shown."""
    rng = np.random.default_rng(seed)
    stored = rng.random((7, 7)) < 0.35
    values = rng.integers(0 if semiring == "max_times" else -3, 4, (7, 7)) / 2
    zero = SEMIRINGS[semiring][2]
    return sp.csr_array((values[stored], np.nonzero(stored)), shape=(7, 7)), np.where(stored, values, zero).astype(
        type(zero)
    )


def product(left, right, semiring):
    add, multiply, _ = SEMIRINGS[semiring]
    return add.reduce(multiply(left[:, :, None], right[None]), axis=1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("semiring", SEMIRINGS)
def test_every_spelling_gives_the_definition(semiring, backend):
    (A, a), (B, b) = operand(0, semiring), operand(1, semiring)
    expected, chosen = product(product(a, b, semiring), b, semiring), {"semiring": semiring}
    inner = optimizer.einsum("ij,jk->ik", optimizer.lazy(A), B, **chosen)
    results = [
        optimizer.einsum("ij,jk,kl->il", A, B, B, output="dense", backend=backend, **chosen),
        optimizer.einsum("ij,jk,kl->il", A, b, B, output="dense", backend=backend, **chosen),
        optimizer.einsum("C[i,l] = sum[j,k] A[i,j]*B[j,k]*B[k,l]", A, B, output="dense", backend=backend, **chosen),
        optimizer.compute(optimizer.einsum("ik,kl->il", inner, B, **chosen), output="dense", backend=backend),
    ]
    for result in results:
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("semiring", ["min_plus", "max_plus", "max_min"])
def test_a_sparse_result_stores_its_zeros_and_not_its_infinities(semiring, backend):
    A, a = operand(0, semiring)
    expected, lazily = product(a, a, semiring), optimizer.einsum("ij,jk->ik", optimizer.lazy(A), A, semiring=semiring)
    assert (expected == 0).any()
    eager = optimizer.einsum("ij,jk->ik", A, A, semiring=semiring, backend=backend)
    for result in (eager, optimizer.compute(lazily, output="sparse", backend=backend)):
        listed = result.tocoo()
        assert listed.nnz == np.isfinite(expected).sum()
        np.testing.assert_array_equal(listed.data, expected[listed.coords])
    np.testing.assert_array_equal(optimizer.compute(lazily), expected)
    np.testing.assert_array_equal(
        optimizer.compute(optimizer.minimum(lazily, 1).max(axis=0)), np.minimum(expected, 1).max(0)
    )


def test_domains():
    whole = np.array([[1, -2]])
    types = {name: optimizer.einsum("ij->i", abs(whole), semiring=name).dtype.kind for name in SEMIRINGS}
    assert types == dict.fromkeys(SEMIRINGS, "f") | {"plus_times": "i", "max_times": "i", "or_and": "b"}
    with pytest.raises(ValueError, match="negative"):
        optimizer.compute(optimizer.einsum("ij->i", optimizer.lazy(whole), semiring="max_times"))
    with pytest.raises(TypeError, match="cannot work in complex"):
        optimizer.einsum("ij->i", whole * 1j, semiring="min_plus")
