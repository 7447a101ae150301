"""Binsparse in HDF5, against the format's reference library."""

import json

import numpy as np
import pytest
import scipy.sparse as sp

pytest.importorskip("binsparse")

import h5py
from binsparse import load_binsparse, save_binsparse
from binsparse.conversions import from_numpy, from_scipy, to_sparse
from binsparse.tensor import CustomTensor, DenseLevel, ElementLevel, SparseLevel

import optimizer
from optimizer import load, save
from tests.arrays import densified, random_sparse

RNG = np.random.default_rng(0)
CUBE = RNG.integers(1, 9, (3, 4, 5)) * (RNG.random((3, 4, 5)) < 0.3)


def levels_of(block, kinds):
    """`block` has one row for each position of the level above."""
    if not kinds:
        return ElementLevel(block.ravel())
    (kind, rank), *rest = kinds
    if kind == "dense":
        return DenseLevel(rank, levels_of(block.reshape(-1, *block.shape[1 + rank :]), rest))
    parents, *indices = places = block.any(axis=tuple(range(1 + rank, block.ndim))).nonzero()
    pointers = parents.searchsorted(np.arange(len(block) + 1))
    return SparseLevel(rank, levels_of(block[places], rest), tuple(indices), pointers)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
@pytest.mark.parametrize(
    "kinds", ["s3", "d3", "d1 s1 s1", "s1 s2", "d2 s1", "s2 d1", "s1 d1 s1", "d1 s1 d1", "d1 d1 s1"]
)
def test_custom_formats(tmp_path, kinds, order):
    kinds = [({"d": "dense", "s": "sparse"}[kind], int(rank)) for kind, rank in kinds.split()]
    last = level = levels_of(CUBE.transpose(order)[None], kinds)
    while not isinstance(last, ElementLevel):
        last = last.level
    save_binsparse(CustomTensor(CUBE.shape, len(last.values), level=level, transpose=order), tmp_path / "t.bsp.h5")
    np.testing.assert_array_equal(densified(load(tmp_path / "t.bsp.h5")), CUBE)


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array, sp.coo_array, np.asarray, np.asfortranarray])
def test_named_formats(tmp_path, form):
    matrix = form(CUBE[1] * 1.5j)
    save_binsparse((from_scipy if sp.issparse(matrix) else from_numpy)(matrix), tmp_path / "m.h5")
    np.testing.assert_array_equal(densified(load(tmp_path / "m.h5")), CUBE[1] * 1.5j)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32, complex])
@pytest.mark.parametrize("dense", [CUBE, CUBE[1], CUBE[1, 1], CUBE[:0], CUBE[0, 0, 0]], ids=lambda x: str(x.shape))
def test_what_is_saved_reads_back_here_and_there(tmp_path, dense, dtype):
    dense = np.asarray(dense, dtype)
    for array in [dense, *([sp.coo_array(dense)] if dense.ndim else [])]:
        save(tmp_path / "t.h5", array)
        loaded, theirs = load(tmp_path / "t.h5"), load_binsparse(tmp_path / "t.h5")
        assert (loaded.dtype, sp.issparse(loaded), theirs.shape) == (dense.dtype, sp.issparse(array), dense.shape)
        np.testing.assert_array_equal(densified(loaded), dense)
    if dense.ndim > 1 and dense.size:
        np.testing.assert_array_equal(to_sparse(theirs).todense(), dense)


@pytest.mark.parametrize("suffix", ["h5", "parquet", "h5.gz"])
@pytest.mark.parametrize("form", [sp.csr_array, densified])
def test_a_result_is_written_block_by_block(tmp_path, suffix, form):
    A = random_sparse((700, 700), 9000)
    optimizer.einsum("ij,jk->ik", A, form(A), out=tmp_path / f"r.{suffix}", memory_limit_bytes=1.2e6)
    np.testing.assert_allclose(densified(load(tmp_path / f"r.{suffix}")), (A @ A).toarray())


def written(path, description=(), group="/", **arrays):
    arrays = {"pointers_to_1": [0, 1, 2], "indices_1": [0, 0], "values": [5.0, 7.0]} | arrays
    with h5py.File(path, "w") as file:
        own = file.require_group(group)
        own.attrs["binsparse"] = json.dumps({"binsparse": {"format": "CSR", "shape": [2, 2], **dict(description)}})
        for name, array in arrays.items():
            own[name] = array
    return path


def test_half_of_a_symmetric_matrix_with_one_value_in_a_group(tmp_path):
    description = {"version": "0.1", "structure": "symmetric_lower", "data_types": {"values": "iso[int64]"}}
    assert load(written(tmp_path / "m.h5", description, "A", values=[3])).toarray().tolist() == [[3, 3], [3, 0]]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"indices_1": [0, 2]}, "index 2 is outside axis 1"),
        ({"pointers_to_1": [0, 3, 2]}, "pointers must rise"),
        ({"values": [1.0]}, "do not match"),
        ({"values": [b"a", b"b"]}, "must hold numbers"),
        ({"values": h5py.ExternalLink("other.h5", "values")}, "lacks its 'values'"),
        ({"description": {"format": "ELL"}}, "format 'ELL' is not supported"),
        ({"description": {"version": "2.0"}}, "version 2.0"),
        (
            {"description": {"format": "DMAT", "shape": [10**7] * 2, "data_types": {"values": "iso[float64]"}}},
            "unpacks",
        ),
    ],
)
def test_damage_is_named(tmp_path, fault, message):
    with pytest.raises(optimizer.EinplanError, match=rf"m\.h5.*{message}"):
        load(written(tmp_path / "m.h5", **fault))


def test_a_file_that_is_cut_short_or_unpacks_to_too_much(tmp_path, file):
    whole = written(tmp_path / "m.h5").read_bytes()
    with pytest.raises(optimizer.EinplanError, match=r"cut\.h5: not a readable HDF5 file"):
        load(file("cut.h5", whole[:900]))
    with h5py.File(tmp_path / "m.h5", "a") as opened:
        opened.create_dataset("fill_value", (10**9,), float, compression="gzip")
    with pytest.raises(MemoryError, match="max_unpacked_bytes"):
        load(tmp_path / "m.h5", max_unpacked_bytes=1e6)


@pytest.mark.parametrize(("cells", "chunk"), [(1, 10**6), (10**4, 1)])
def test_the_memory_that_chunks_take_counts_towards_the_cap(tmp_path, cells, chunk):
    with h5py.File(tmp_path / "t.h5", "w") as opened:
        opened.attrs["binsparse"] = json.dumps({"format": "DVEC", "shape": [cells]})
        opened.create_dataset("values", (cells,), float, maxshape=(None,), chunks=(chunk,), compression="gzip")
    with pytest.raises(MemoryError, match="max_unpacked_bytes"):
        load(tmp_path / "t.h5", max_unpacked_bytes=1e6)


def test_the_description_says_whether_there_is_a_fill_and_how_many_values(tmp_path):
    def loaded(**description):
        with h5py.File(tmp_path / "t.h5", "w") as opened:
            opened.attrs["binsparse"] = json.dumps({"format": "CVEC", "shape": [2], **description})
            opened.update(indices_0=[1], values=[5], fill_value=[7])
        return densified(load(tmp_path / "t.h5")).tolist()

    assert (loaded(fill=True), loaded(fill=False)) == ([7, 5], [0, 5])
    with pytest.raises(optimizer.EinplanError, match="promises 2 stored values, but has 1"):
        loaded(number_of_stored_values=2)
