import numpy as np
import pytest
import tensorly
from tensorly.decomposition import _cp

import optimizer
from tests.arrays import random_sparse

SHAPE, RANK = (12, 9, 10), 3
ENTRIES = random_sparse(SHAPE, 200)


class Mttkrp:
    def __init__(self):
        self.tensor, self.calls = optimizer.Tensor(ENTRIES), 0

    def __call__(self, factors, mode):
        self.calls += 1
        others = [item for axis in range(3) if axis != mode for item in (factors[axis], [axis, 3])]
        return optimizer.einsum(self.tensor, [0, 1, 2], *others, [mode, 3])


def start():
    rng = np.random.default_rng(0)
    return [np.asfortranarray(rng.random((size, RANK))) for size in SHAPE]


def test_pyttb(monkeypatch):
    pyttb = pytest.importorskip("pyttb")
    tensor = pyttb.tensor(ENTRIES.toarray()).to_sptensor()

    def decompose():
        model, _, report = pyttb.cp_als(tensor, RANK, maxiters=5, stoptol=0, init=pyttb.ktensor(start()), printitn=0)
        return model.full().data, report["fit"]

    expected, fit = decompose()
    ours = Mttkrp()
    monkeypatch.setattr(pyttb.sptensor, "mttkrp", lambda _, factors, mode: ours(factors, mode))
    found, our_fit = decompose()
    assert (ours.calls, our_fit) == (15, pytest.approx(fit))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_tensorly(monkeypatch):
    def decompose():
        model = _cp.parafac(ENTRIES.toarray(), RANK, n_iter_max=5, tol=0, init=(np.ones(RANK), start()))
        return tensorly.cp_to_tensor(model)

    expected = decompose()
    ours = Mttkrp()
    monkeypatch.setattr(_cp, "unfolding_dot_khatri_rao", lambda _, model, mode: ours(model[1], mode) * model[0])
    found = decompose()
    assert ours.calls == 15
    np.testing.assert_allclose(found, expected, atol=1e-9)
