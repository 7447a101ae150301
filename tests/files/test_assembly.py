import numpy as np
import pytest
import scipy.sparse as sp

from optimizer._files import assembly, threads


@pytest.mark.parametrize("width", [20, 2**31 - 1, 2**62])
@pytest.mark.parametrize("rows", ["sorted", "shuffled", "one"])
def test_threads_build_the_matrix_that_scipy_does(monkeypatch, rows, width):
    monkeypatch.setattr(assembly, "_IN_CACHE", 32)
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", 10)
    monkeypatch.setattr(threads, "cores", lambda: 3)
    i, j, values = np.random.default_rng(0).integers(0, 20, (3, 300), np.int32)
    i = {"sorted": np.sort(i), "shuffled": i, "one": np.where(i > 1, 7, i)}[rows]
    j = np.where(j % 3, j, width - 1 - j.astype(np.int64))
    given = np.array([i, j, values])
    matrix = assembly.assemble((i, j), values, (32, width))
    expected = sp.csr_array((values, (i, j)), shape=(32, width))
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(matrix, part), getattr(expected, part))
    np.testing.assert_array_equal([i, j, values], given)
