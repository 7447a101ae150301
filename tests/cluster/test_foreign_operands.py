"""Dense arrays that kernels cannot read in place, as tiles."""

import numpy as np
import pytest

import optimizer
from tests.test_operands import foreign, thinned


@pytest.mark.parametrize("kind", ["swapped", "unaligned", "field"])
def test_workers_convert_their_tiles(client, finely, kind):
    dask_array = pytest.importorskip("dask.array")
    array = foreign(dense := thinned((8, 8), 0.8), kind)
    kept, chunked = optimizer.Tensor(array, client=client), dask_array.from_array(array, chunks=3)
    for left, right in ((kept, kept), (array, chunked)):
        found = optimizer.einsum("ij,jk->ik", left, right, client=client)
        np.testing.assert_array_equal(found, dense @ dense, strict=True)
