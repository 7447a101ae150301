"""Operands that cannot be read where they lie: padded, packed, byte-swapped, unaligned or mapped."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import sparse

import optimizer
from tests.arrays import BACKENDS, densified

A2 = sp.csr_array([[0.0, 5], [7, 0]])
PADDED = {"bsr": A2.tobsr((2, 2)), "dia": sp.dia_array(([[7.0, 9], [0, 0], [9, 5]], [-1, 0, 1]), shape=(2, 2))}


def nearest(matrix, **options):
    return optimizer.einsum("ij,j->i", matrix, np.zeros(2), semiring="min_plus", **options).tolist()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("form", PADDED)
def test_padding_is_no_entry(form, backend):
    matrix = PADDED[form]
    assert nearest(matrix, backend=backend) == nearest(optimizer.Tensor(matrix), backend=backend) == [5, 7]
    assert nearest(matrix, backend=backend, memory_limit_bytes=1e6) == [5, 7]
    assert optimizer.einsum("ij,j->i", matrix, [np.inf, 1], backend=backend).tolist() == [5, np.inf]
    assert optimizer.stats(matrix).nnz == optimizer.Tensor(matrix).nnz == 2


@pytest.mark.parametrize("form", PADDED)
def test_padding_is_no_entry_in_files(form, tmp_path):
    sp.save_npz(tmp_path / "scipy.npz", PADDED[form])
    for name in ("ours.npz", "ours.mtx", "ours.tns"):
        optimizer.save(tmp_path / name, PADDED[form])
    assert [nearest(optimizer.load(path)) for path in tmp_path.iterdir()] == [[5, 7]] * 4
    assert PADDED[form].nnz == 4


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok"])
def test_a_stored_zero_is_an_entry(form):
    matrix = sp.csr_array(([0.0, 5, 7], [0, 1, 0], [0, 2, 3]), shape=(2, 2)).asformat(form)
    assert nearest(matrix) == [0, 7]


def thinned(shape, density, dtype=float):
    rng = np.random.default_rng(0)
    return (rng.integers(1, 9, shape) * (rng.random(shape) < density)).astype(dtype)


def assert_reads_as(operand, dense):
    """Under a limit too, where the conversion is another."""
    tensor, weights = optimizer.Tensor(operand), np.arange(dense.shape[-1]) % 5
    assert (tensor.nnz, tensor.dtype) == (np.count_nonzero(dense), dense.dtype)
    np.testing.assert_array_equal(optimizer.einsum("...", tensor, output="dense"), dense, strict=True)
    limit = 60 * tensor.nnz + 40 * dense.size // dense.shape[-1] + 3e5
    found = optimizer.einsum("...j,j", operand, weights, memory_limit_bytes=limit, output="dense", backend="compiled")
    np.testing.assert_array_equal(found, dense @ weights)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("density", [0, 0.002, 0.6])
@pytest.mark.parametrize("shape", [(6, 6), (300, 240), (900, 6), (6, 900)])
@pytest.mark.parametrize("form", ["bsr", "one block", "dia", "lil", "dok"])
def test_scipy_formats(form, shape, density):
    dense = thinned(shape, density)
    blocks = {"bsr": (3, 2), "one block": shape}.get(form)
    assert_reads_as(sp.bsr_array(dense, blocksize=blocks) if blocks else sp.csr_array(dense).asformat(form), dense)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32", "complex128"])
def test_blocks_that_are_unsorted_and_repeated(dtype):
    matrix = sp.bsr_array((thinned((4, 2, 3), 0.7, dtype), [2, 0, 2, 1], [0, 3, 3, 4]), shape=(6, 9))
    assert_reads_as(matrix, matrix.toarray())
    assert matrix.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize("shape", [(5, 3), (5, 9), (40, 4), (0, 3)])
def test_diagonals_that_are_short_long_or_outside(shape):
    matrix = sp.dia_array((thinned((5, 6), 0.8), [2, -50, -3, 0, 30]), shape=shape)
    assert_reads_as(matrix, matrix.toarray())


def test_formats_with_far_more_rows_than_entries():
    size = 10**12
    keys = sp.dok_array((size, size))
    keys[size - 1, 3] = 6
    for matrix in (keys, sp.dia_array(([[1.0, 2, 3]], [5 - size]), shape=(size, size))):
        assert optimizer.einsum("ij->", matrix) == 6
    tall = sp.bsr_array((np.ones((1, 3000, 1)), [0], [0] * 100 + [1]), shape=(300_000, 1))
    assert_reads_as(tall, tall.toarray())


@pytest.mark.parametrize("form", ["csr", "dok"])
def test_scipy_vectors(form):
    assert_reads_as(sp.coo_array(dense := thinned(9000, 0.5)).asformat(form), dense)


@pytest.mark.parametrize("density", [0, 0.01, 0.5])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((9000,), None), ((90, 80), [0]), ((90, 80), [1]), ((50, 40, 45), [1]), ((9, 8, 20, 7), [0, 2])],
)
def test_pydata_formats(shape, axes, density):
    listed = sparse.COO.from_numpy(dense := thinned(shape, density))
    packed = sparse.GCXS.from_coo(listed, compressed_axes=axes)
    for operand in (listed, packed, sparse.DOK.from_coo(listed)):
        assert_reads_as(operand, dense)
        assert len(shape) == 1 or isinstance(optimizer.einsum("...", operand), sparse.COO)


@pytest.mark.parametrize("dtype", ["float16", "int64"])
def test_gcxs_with_unsorted_and_repeated_indices(dtype):
    arrays = np.array([1, 2, 3, 4]), np.array([5, 0, 5, 2], np.uint8), np.array([0, 3, 4], np.uint8)
    dense = np.array([[2, 0, 0, 0, 0, 4], [0, 0, 4, 0, 0, 0]], dtype)
    for shape in ((2, 6), (2, 2, 3)):
        operand = sparse.GCXS(tuple(map(np.copy, arrays)), shape=shape, compressed_axes=[0])
        # Its constructor may sort, and cannot take float16.
        operand.data, operand.indices, operand.indptr = arrays[0].astype(dtype), *arrays[1:]
        assert_reads_as(operand, dense.reshape(shape))
        assert operand.indices.tolist() == [5, 0, 5, 2]


@pytest.mark.parametrize("place", [1, 65_535, 65_536, 65_537, 131_071])
def test_one_repeated_index_is_found_anywhere_in_a_long_row(place):
    indices = np.arange(131_072)
    indices[place] -= 1
    assert optimizer.Tensor(sp.csr_array((np.ones(len(indices)), indices, [0, 0, len(indices)]))).nnz == 131_071
    assert optimizer.Tensor(sp.coo_array((np.ones(len(indices)), (indices,)))).nnz == 131_071


def test_damaged_formats_are_refused():
    blocks, pointers, diagonals, lists = A2.tobsr((1, 1)), A2.tobsr((1, 1)), A2.todia(), A2.tolil()
    cube = sparse.GCXS.from_numpy(np.ones((2, 2, 2)))
    blocks.indices[0], pointers.indptr[1], lists.rows[0][0], cube.indices[0] = 2, 9, -1, 4
    diagonals.offsets = diagonals.offsets[:1]
    for operand in (blocks, pointers, diagonals, lists, cube):
        with pytest.raises(optimizer.EinplanError, match="operand 0 is damaged"):
            optimizer.einsum("...", operand)


def foreign(dense, kind):
    if kind == "swapped":
        return dense.astype(dense.dtype.newbyteorder())
    if kind == "unaligned":
        array = np.ndarray(dense.shape, dense.dtype, np.zeros(dense.nbytes + 1, np.uint8), 1)
    else:
        # With 8 bytes before it, a complex field is aligned, but its stride is no whole number of elements.
        array = np.zeros(dense.shape, [("tag", "i8" if dense.dtype.kind == "c" else "i1"), ("x", dense.dtype)])["x"]
    array[...] = dense
    return array


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["float64", "float16", "int32", "complex128"])
@pytest.mark.parametrize("kind", ["swapped", "unaligned", "field"])
def test_dense_arrays_that_kernels_cannot_read(kind, dtype, backend):
    dense, graph = thinned((12, 12), 0.4, dtype), sp.csr_array(thinned((12, 12), 0.3, np.int8))
    array = foreign(dense, kind)
    for subscripts, pick in {
        "ij->ij": lambda a: [a],
        "ii->i": lambda a: [a],
        "ij,kj->ik": lambda a: [a, a.T],
        "ij,jk->ik": lambda a: [graph, a.T],
        "ij,j,i,->": lambda a: [graph, a[0], a[:, 1], a[2, 2, ...]],
    }.items():
        expected = densified(optimizer.einsum(subscripts, *pick(dense), backend=backend))
        found = densified(optimizer.einsum(subscripts, *pick(array), backend=backend))
        np.testing.assert_array_equal(found, expected, strict=True)
    assert optimizer.stats(array[0]).to_json() == optimizer.stats(dense[0]).to_json()
    assert optimizer.Tensor(array).dtype == dense.dtype
    lazy = optimizer.lazy(array)
    np.testing.assert_array_equal(optimizer.compute((lazy * lazy + lazy).sum(axis=0)), (dense * dense + dense).sum(0))


@pytest.mark.parametrize("kind", ["swapped", "unaligned", "field"])
def test_sparse_arrays_whose_parts_kernels_cannot_read(kind):
    matrix = sp.csr_array(dense := thinned((90, 80), 0.5))
    matrix.data, matrix.indices, matrix.indptr = (
        foreign(a, kind) for a in (matrix.data, matrix.indices, matrix.indptr)
    )
    assert_reads_as(matrix, dense)


def mapped(folder, name, array):
    np.save(folder / f"{name}.npy", array)
    return np.load(folder / f"{name}.npy", mmap_mode="r")


@pytest.mark.parametrize("form", ["dense", "csr", "tensor"])
def test_a_tensor_of_a_memory_map_is_a_copy(form, tmp_path):
    matrix = sp.csr_array(dense := thinned((90, 80), 0.5))
    if form == "csr":
        parts = [mapped(tmp_path, name, getattr(matrix, name)) for name in ("data", "indices", "indptr")]
        tensor = optimizer.Tensor(sp.csr_array(tuple(parts), shape=dense.shape))
    else:
        array = mapped(tmp_path, "dense", dense)
        tensor = optimizer.Tensor(array if form == "dense" else optimizer.Tensor(array, mapped=True))
    for keep in (1, 0):  # rewritten, then cut
        for path in tmp_path.iterdir():
            path.write_bytes(bytes(keep * path.stat().st_size))
        np.testing.assert_array_equal(optimizer.einsum("ij->i", tensor), dense.sum(axis=1))


def test_a_mapped_tensor_shares_only_read_only_maps(tmp_path):
    array, writable = mapped(tmp_path, "ones", np.ones(5)), np.ones(5)
    shared, copied = optimizer.Tensor(array, mapped=True), optimizer.Tensor(writable, mapped=True)
    pickled = pickle.loads(pickle.dumps(shared))
    np.load(tmp_path / "ones.npy", mmap_mode="r+")[:] = writable[:] = 2
    assert [optimizer.einsum("i->", tensor) for tensor in (shared, copied, pickled)] == [10, 5, 5]
    with pytest.raises(optimizer.EinplanError, match="mapped must be"):
        optimizer.Tensor(array, mapped="no")
