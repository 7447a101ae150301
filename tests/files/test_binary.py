import gzip
import io
import json

import numpy as np
import pytest
import scipy.sparse as sp
import sparse

from optimizer._errors import (
    FileAccessError,
    FileFormatError,
    MemoryLimitError,
    MissingFileError,
    OptionError,
)
from optimizer._files import load

MATRIX = np.array([[1, 0, 2, 0], [0, 0, 3, 4]])
CSR = {"format": b"csr", "shape": (2, 4), "data": [1, 2, 3, 4], "indices": [0, 2, 2, 3], "indptr": [0, 2, 4]}


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_archives(tmp_path, kind):
    sp.save_npz(tmp_path / "a.npz", sp.csr_matrix(MATRIX).asformat(kind))
    matrix = load(tmp_path / "a.npz")
    assert isinstance(matrix, sp.csr_array)
    np.testing.assert_array_equal(matrix.toarray(), MATRIX, strict=True)


@pytest.mark.parametrize("shape", [(8,), (2, 4), (2, 2, 2)])
@pytest.mark.parametrize("kind", ["coo", "gcxs"])
def test_pydata_archives(tmp_path, kind, shape):
    dense = MATRIX.reshape(shape)
    coo = sparse.COO(np.array(dense.nonzero()), dense[dense != 0], shape, has_duplicates=False, sorted=True)
    sparse.save_npz(tmp_path / "a.npz", coo.asformat(kind))
    np.testing.assert_array_equal(load(tmp_path / "a.npz").toarray(), dense)


def test_a_fill_value_is_kept(tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.COO.from_numpy(np.array([1, 5, 1]), fill_value=1))
    assert load(tmp_path / "a.npz").tolist() == [1, 5, 1]


def test_binsparse_archives(tmp_path):
    description = json.dumps({"binsparse": {"format": "CSC", "shape": [4, 2]}})
    arrays = {"pointers_to_1": CSR["indptr"], "indices_1": CSR["indices"], "values": CSR["data"]}
    np.savez(tmp_path / "a.npz", binsparse=description, **arrays)
    np.testing.assert_array_equal(load(tmp_path / "a.npz").toarray(), MATRIX.T)


@pytest.mark.parametrize(
    ("structure", "above"),
    [("symmetric_lower", 2 + 1j), ("hermitian_lower", 2 - 1j), ("skew_symmetric_lower", -2 - 1j)],
)
def test_binsparse_structures(tmp_path, structure, above):
    def write(structure):
        description = json.dumps({"binsparse": {"format": "COO", "shape": [2, 2], "structure": structure}})
        np.savez(tmp_path / "a.npz", binsparse=description, indices_0=[1], indices_1=[0], values=[2 + 1j])
        return tmp_path / "a.npz"

    assert load(write(structure)).toarray().tolist() == [[0, above], [2 + 1j, 0]]
    with pytest.raises(FileFormatError, match="outside that triangle"):
        load(write(structure.replace("lower", "upper")))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (CSR | {"indices": [0, 2, 2, 4]}, "index 4 is outside axis 1"),
        (CSR | {"indices": [0, -1, 2, 3]}, "index -1 is outside"),
        (CSR | {"indices": [0, 0.5, 2, 3]}, "must be integers"),
        (CSR | {"indptr": [0, 9, 4]}, "pointers"),
        (CSR | {"shape": (2**60, 4)}, "pointers"),
        (CSR | {"format": b"coo"}, "lacks its 'row'"),
        ({"a": [1], "b": [2]}, r"\['a', 'b'\]"),
        ({"a": np.array([None])}, "pickled"),
        ({"a": ["text"]}, "not numbers"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(FileFormatError, match=message):
        load(tmp_path / "a.npz")


def test_an_absurd_npy_header_allocates_nothing(file):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    with pytest.raises(FileFormatError, match="header claims"):
        load(file("a.npy", stream.getvalue()))


def test_byte_order_becomes_native(tmp_path):
    np.save(tmp_path / "a.npy", np.array([1, 2], ">i4"))
    np.testing.assert_array_equal(load(tmp_path / "a.npy"), np.array([1, 2], np.int32), strict=True)


def test_the_unpacked_size_is_capped(tmp_path, file):
    np.savez_compressed(tmp_path / "a.npz", np.zeros(10_000))
    for path in (tmp_path / "a.npz", file("g.txt.gz", gzip.compress(b"0 1\n" * 10_000))):
        with pytest.raises(MemoryLimitError, match="max_unpacked_bytes"):
            load(path, max_unpacked_bytes=5000)


def test_a_format_overrides_any_name(file):
    assert load(file("upload.npy", gzip.compress(b"1 2 3\n")), "TNS").shape == (1, 2)


def test_files_that_cannot_be_read(tmp_path, file):
    with pytest.raises(MissingFileError):
        load(tmp_path / "absent")
    with pytest.raises(FileAccessError):
        load(tmp_path, "csv")
    with pytest.raises(OptionError, match="option format"):
        load(file("a.xyz", "0 1"))
    with pytest.raises(FileFormatError, match="cut short"):
        load(file("a.txt.gz", gzip.compress(b"0 1\n")[:-6]))


@pytest.mark.parametrize("options", [{"format": "xls"}, {"index_base": 2}, {"shape": (-1, 2)}, {"header": "no"}])
def test_bad_options(file, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        load(file("g.txt", "0 1\n"), **options)
