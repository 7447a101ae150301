import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import sparse

import optimizer
from optimizer._errors import (
    DTypeError,
    FileAccessError,
    MemoryLimitError,
    MissingFileError,
    OperandError,
    OptionError,
)
from optimizer._files import load, save
from optimizer._files.target import Target

VALUES = [
    np.array([True, True]),
    np.array([-128, 7], np.int8),
    np.array([2**53 + 1, -(2**63)]),
    np.array([2**64 - 1, 1], np.uint64),
    np.array([0.1, 1e30], np.float32),
    np.array([1 / 3, 5e-324]),
    np.array([np.nan, -np.inf]),
    np.array([1 - 2.5j, 3j]),
]


def dense(array):
    return array.toarray() if sp.issparse(array) else array


@pytest.mark.parametrize("values", VALUES, ids=lambda values: str(values.dtype))
@pytest.mark.parametrize("suffix", ["mtx", "MTX.GZ", "tns", "npy", "npy.gz", "npz", "npz.gz", "csv", "tsv", "edges"])
def test_matrices_come_back(tmp_path, suffix, values):
    matrix = np.diag(values)[::-1]
    for array in (matrix, sp.csc_array(matrix)):
        save(tmp_path / f"a.{suffix}", array)
        back = dense(load(tmp_path / f"a.{suffix}"))
        np.testing.assert_array_equal(back, matrix, strict=suffix.startswith("np"))


@pytest.mark.parametrize("suffix", ["mtx", "tns", "npz", "csv", "tsv", "edges"])
@pytest.mark.parametrize("shape", [(2, 2), (2, 5), (4, 4)])
def test_trailing_empty_slices_survive(tmp_path, suffix, shape):
    matrix = sp.csr_array(([2, 3], ([0, 1], [1, 0])), shape=shape)
    save(tmp_path / f"whole.{suffix}", matrix)
    optimizer.einsum("ij->ij", matrix, out=tmp_path / f"blocks.{suffix}")
    for name in ("whole", "blocks"):
        np.testing.assert_array_equal(load(tmp_path / f"{name}.{suffix}").toarray(), matrix.toarray(), strict=True)


@pytest.mark.parametrize("shape", [(3,), (2, 3), (0, 3), (2, 3, 4)])
@pytest.mark.parametrize("suffix", ["tns", "npz", "csv"])
def test_empty_slices_survive(tmp_path, suffix, shape):
    save(tmp_path / f"a.{suffix}", sp.coo_array(shape))
    assert load(tmp_path / f"a.{suffix}").shape == shape


@pytest.mark.parametrize("suffix", ["tns", "npz", "csv"])
@pytest.mark.parametrize("order", [1, 3])
def test_huge_shapes_come_back(tmp_path, suffix, order):
    coords = np.array([[0, 2**40 - 1]] * order)
    save(tmp_path / f"a.{suffix}", sp.coo_array(([2, 3], coords), shape=(2**40,) * order))
    back = load(tmp_path / f"a.{suffix}")
    assert (back.shape, back.data.tolist()) == ((2**40,) * order, [2, 3])
    np.testing.assert_array_equal(back.coords, coords)


def test_scipy_and_numpy_read_what_we_write(tmp_path):
    matrix = np.array([[0.1, 0, 0], [0, 1 / 3, 0]])
    for name, read in (("a.mtx.gz", scipy.io.mmread), ("a.npz", sp.load_npz), ("a.npy", np.load)):
        save(tmp_path / name, sparse.COO.from_numpy(matrix))
        np.testing.assert_array_equal(dense(read(tmp_path / name)), matrix, strict=True)


@pytest.mark.parametrize("format", ["npy", "npz"])
def test_scalars_and_fill_values(tmp_path, format):
    save(tmp_path / "a", np.float32(2), format=format)
    np.testing.assert_array_equal(load(tmp_path / "a", format), np.array(2, np.float32), strict=True)
    save(tmp_path / "a", sparse.COO.from_numpy(np.array([1, 5, 1]), fill_value=1), format=format)
    assert load(tmp_path / "a", format).tolist() == [1, 5, 1]


@pytest.mark.parametrize(
    ("name", "array", "error"),
    [
        ("a.mtx", np.ones(3), OperandError),
        ("a.tns", np.float64(1), OperandError),
        ("a.npy", np.array(["text"]), DTypeError),
        ("a.npy", sp.coo_array((2**40, 2**40)), MemoryLimitError),
    ],
)
def test_a_failed_save_leaves_the_old_file(file, name, array, error):
    path = file(name, "old")
    with pytest.raises(error):
        save(path, array)
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_a_path_is_checked_before_anything_is_written(tmp_path):
    Target(tmp_path / "a.npz").check()
    assert not list(tmp_path.iterdir())
    for name, error in (("out.xyz", OptionError), ("absent/a.npz", MissingFileError), ("", FileAccessError)):
        with pytest.raises(error):
            Target(tmp_path / name).check()
