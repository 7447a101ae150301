import numpy as np
import pytest
import scipy.sparse as sp

from optimizer._files import threads
from optimizer._files.assembly import assemble


@pytest.mark.parametrize("rows", ["sorted", "shuffled", "one"])
def test_threads_build_the_matrix_that_scipy_does(monkeypatch, rows):
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", 10)
    monkeypatch.setattr(threads, "cores", lambda: 3)
    i, j, values = np.random.default_rng(0).integers(0, 20, (3, 300), np.int32)
    i = {"sorted": np.sort(i), "shuffled": i, "one": np.where(i > 1, 7, i)}[rows]
    given = np.array([i, j, values])
    matrix, expected = assemble((i, j), values, (25, 20)), sp.csr_array((values, (i, j)), shape=(25, 20))
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(matrix, part), getattr(expected, part))
    np.testing.assert_array_equal([i, j, values], given)
