"""The most axes that NumPy allows, one more, and limits beyond any float."""

import numpy as np
import pytest
import scipy.sparse as sp
from opt_einsum import get_symbol

import optimizer

LABELS = "".join(map(get_symbol, range(65)))
SHAPE = (2, 1, 3, *[1] * 61)
DENSE = np.arange(6.0).reshape(SHAPE)
SPARSE = sp.coo_array((np.arange(1.0, 6.0), np.nonzero(DENSE)), shape=SHAPE)


@pytest.mark.parametrize("suffix", ["tns", "csv", "npy", "npz"])
@pytest.mark.parametrize("array", [DENSE, SPARSE], ids=["dense", "sparse"])
def test_a_tensor_of_64_axes_is_saved_and_loaded(tmp_path, suffix, array):
    optimizer.save(file := tmp_path / f"x.{suffix}", array)
    loaded = optimizer.load(file)
    assert loaded.shape == SHAPE
    assert sorted(filter(None, (loaded.data if sp.issparse(loaded) else loaded).ravel())) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("suffix", ["tns", "csv", "npy", "npz"])
def test_a_result_of_40_axes_is_written(tmp_path, suffix):
    optimizer.einsum("...,->...", DENSE.reshape(SHAPE[:40]), 2.0, out=tmp_path / f"x.{suffix}")
    assert optimizer.einsum(LABELS[:40] + "->", optimizer.load(tmp_path / f"x.{suffix}")) == 30


def test_a_sparse_operand_of_64_axes():
    assert optimizer.einsum(f"{LABELS[:64]},{LABELS[:64]}->", SPARSE, SPARSE) == 55


@pytest.mark.parametrize("verb", [optimizer.einsum, optimizer.plan, optimizer.compare])
def test_65_output_axes_are_refused(verb):
    with pytest.raises(optimizer.EinplanError, match="at most 64 axes"):
        verb(f"{LABELS[:33]},{LABELS[33:]}->{LABELS}", np.ones((1,) * 33), np.ones((1,) * 32))


@pytest.mark.parametrize("verb", [optimizer.einsum, optimizer.plan, optimizer.compare, optimizer.analyze])
def test_a_limit_beyond_any_float(verb):
    verb("ij,jk", np.eye(2), np.eye(2), memory_limit_bytes=10**400)
    with pytest.raises(optimizer.EinplanError, match="positive"):
        verb("ij,jk", np.eye(2), np.eye(2), memory_limit_bytes=-(10**400))
