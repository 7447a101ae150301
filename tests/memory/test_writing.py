"""Results that are written to a file block by block."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import optimizer
from tests.arrays import densified, einsums, skewed_graph
from tests.test_answers import assert_like_numpy

GRAPH = skewed_graph(400, 1500)


@given(case=einsums(), limit=st.sampled_from([None, 200, 2000]), suffix=st.sampled_from(["npy", "npz"]))
@settings(max_examples=40)
def test_a_written_result_agrees_with_numpy(case, limit, suffix, tmp_path):
    path = tmp_path / f"result.{suffix}"
    assert optimizer.einsum(case.subscripts, *case.operands, out=path, memory_limit_bytes=limit) == path
    assert_like_numpy(optimizer.load(path), case)


@pytest.mark.parametrize("suffix", ["npy", "npz", "mtx", "mtx.gz", "tns", "csv", "tsv", "edges"])
def test_a_result_over_the_limit_goes_to_any_format(suffix, tmp_path):
    path, expected = tmp_path / f"square.{suffix}", (GRAPH @ GRAPH).toarray()
    with pytest.raises(MemoryError, match="out="):
        optimizer.einsum("ij,jk->ik", GRAPH, GRAPH, memory_limit_bytes=3e5)
    profile = optimizer.analyze("ij,jk->ik", GRAPH, GRAPH, memory_limit_bytes=3e5, out=path)
    assert profile.result == path and "block(s)" in profile.explain()
    np.testing.assert_array_equal(densified(optimizer.load(path, shape=expected.shape)), expected)


def test_a_stopped_run_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "square.npz"
    path.write_bytes(b"earlier")

    def stop_midway(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        optimizer.plan("ij,jk->ik", GRAPH, GRAPH)(GRAPH, GRAPH, out=path, memory_limit_bytes=3e5, progress=stop_midway)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"earlier"


def test_a_result_that_the_disk_cannot_hold_is_refused(tmp_path):
    with pytest.raises(OSError, match="the result takes 8 PB"):
        optimizer.einsum("i,j,k->ijk", *[np.ones(10**5)] * 3, out=tmp_path / "cube.npy")
