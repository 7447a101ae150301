"""The .npz archives of SciPy, pydata/sparse and binsparse, and plain ones that hold a single array."""

import json
import lzma
import math
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from optimizer._errors import EinplanError
from optimizer._files.entries import Axis, Contents, Entries
from optimizer._files.formats.npy import numeric, read_array
from optimizer._files.options import is_shape
from optimizer._files.source import Source
from optimizer._files.symmetry import MIRRORS, mirrored
from optimizer._formats.fibres import index_type

_Arrays = dict[str, np.ndarray]
_Listing = tuple[Sequence[np.ndarray], np.ndarray]


def read(source: Source) -> Contents:
    arrays = _members(source)
    if len(arrays) == 1:
        return numeric(source, *arrays.values())
    try:
        if "binsparse" in arrays:
            return _binsparse(source, arrays)
        if "shape" not in arrays or "data" not in arrays:
            raise source.error(f"expected one array or a sparse array, but found the arrays {list(arrays)}")
        shape = _shape(arrays["shape"])
        coords, values = _listing(arrays, shape)
        return _checked(source, coords, values, shape, arrays.get("fill_value", np.zeros(())))
    except EinplanError:
        raise
    except KeyError as error:
        raise source.error(f"the sparse array lacks its {error}") from None
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError) as error:
        raise source.error(f"the sparse array cannot be read: {error}") from None


def _members(source: Source) -> _Arrays:
    with source.open() as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                # zipfile returns no more of a member than the directory claims for it.
                source.admit(sum(member.file_size for member in archive.infolist()))
                arrays = {}
                for member in archive.infolist():
                    with archive.open(member) as part:
                        arrays[member.filename.removesuffix(".npy")] = read_array(source, part, member.file_size)
                return arrays
        except EinplanError:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            lzma.LZMAError,
            EOFError,
            RuntimeError,
            ValueError,
            OSError,
        ) as error:
            raise source.error(f"not a readable .npz archive: {error}") from None


def _shape(sizes: Any) -> tuple[int, ...]:
    shape = tuple(_integers(np.asarray(sizes)).tolist())
    if not is_shape(shape):
        raise ValueError(f"the shape {shape} is impossible")
    return shape


def _integers(array: np.ndarray) -> np.ndarray:
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"sizes and indices must be integers, not {array.dtype}")
    return array if array.dtype == np.int32 else array.astype(np.int64, copy=False)


def _expand(pointers: np.ndarray, slices: int, count: int) -> np.ndarray:
    """The slice that each of `count` entries lies in."""
    pointers = _integers(pointers)
    if pointers.shape != (slices + 1,) or pointers[0] or pointers[-1] != count or (pointers[1:] < pointers[:-1]).any():
        raise ValueError(f"the index pointers must rise from 0 to {count} over {slices} slices")
    return np.repeat(np.arange(slices, dtype=index_type(slices)), np.diff(pointers))


def _listing(arrays: _Arrays, shape: tuple[int, ...]) -> _Listing:
    values = arrays["data"]
    # Older versions of pydata/sparse name no format.
    kind = arrays["format"].astype(str).item() if "format" in arrays else "coo" if "coords" in arrays else "gcxs"
    if kind.lower() == "coo":
        return list(arrays["coords"]) if "coords" in arrays else [arrays["row"], arrays["col"]], values
    if kind == "dia":
        diagonal, columns = np.nonzero(values[:, : shape[1]])
        rows = columns - _integers(arrays["offsets"])[diagonal]
        inside = (rows >= 0) & (rows < shape[0])
        return [rows[inside], columns[inside]], values[diagonal, columns][inside]
    indices = _integers(arrays["indices"])
    if len(shape) == 1 and kind.lower() in ("csr", "gcxs"):
        return [indices], values
    if kind == "bsr":
        _, height, width = values.shape
        block, i, j = np.nonzero(values)  # the zeros are padding
        rows = _expand(arrays["indptr"], shape[0] // max(height, 1), len(values)).astype(np.int64)
        return [rows[block] * height + i, indices.astype(np.int64)[block] * width + j], values[block, i, j]
    if kind.lower() not in ("csr", "csc", "gcxs"):
        raise ValueError(f"the format {kind!r} is unknown")
    outer = {"csr": [0], "csc": [1]}.get(kind.lower()) or _integers(arrays["compressed_axes"]).tolist()
    inner = [axis for axis in range(len(shape)) if axis not in outer]
    slices = _expand(arrays["indptr"], math.prod(shape[axis] for axis in outer), len(values))
    coords: dict[int, np.ndarray] = {}
    for axes, flat in ((outer, slices), (inner, indices)):
        parts = [flat] if len(axes) == 1 else np.unravel_index(flat, [shape[axis] for axis in axes])
        coords.update(zip(axes, parts, strict=True))
    return [coords[axis] for axis in range(len(shape))], values


def _binsparse(source: Source, arrays: _Arrays) -> Contents:
    description = json.loads(arrays["binsparse"].item())
    description = description.get("binsparse", description)
    kind, shape, values = (
        description["format"],
        _shape(description["shape"]),
        numeric(source, arrays["values"]),
    )
    value_type = description.get("data_types", {}).get("values", "")
    structure = description.get("structure", "general")
    if "complex" in value_type and values.dtype.kind == "f":
        values = values.view(np.result_type(values, np.complex64))
    if "bint8" in value_type:
        values = values.astype(bool)
    if kind in ("DVEC", "DMAT", "DMATR", "DMATC") and structure == "general":
        return values.reshape(shape, order="F" if kind == "DMATC" else "C")
    if kind in ("CSR", "CSC", "DCSR", "DCSC"):
        pointers, inner = arrays["pointers_to_1"], arrays["indices_1"]
        outer = _expand(pointers, len(pointers) - 1, len(inner))
        coords = [arrays["indices_0"][outer] if kind.startswith("D") else outer, inner]
    elif kind in ("CVEC", "COO", "COOR", "COOC"):
        coords = [arrays[f"indices_{axis}"] for axis in range(len(shape))]
    else:
        raise ValueError(f"binsparse's format {kind!r} with the structure {structure!r} is not supported")
    if value_type.startswith("iso"):
        values = np.repeat(values[:1], len(coords[0]))
    fill = arrays.get("fill_value", np.zeros(()))
    if kind in ("CSC", "DCSC", "COOC"):
        coords.reverse()
    if structure == "general":
        return _checked(source, coords, values, shape, fill)
    all_coords, all_values = _both_triangles(coords, values, shape, structure)
    return _checked(source, all_coords, all_values, shape, fill)


def _both_triangles(
    coords: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...], structure: str
) -> _Listing:
    symmetry, _, side = structure.replace("_", "-").rpartition("-")
    if symmetry not in MIRRORS or side not in ("lower", "upper"):
        raise ValueError(f"binsparse's structure {structure!r} is unknown")
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"the structure {structure} needs a square matrix, not the shape {shape}")
    i, j = map(_integers, coords)
    if (i < j if side == "lower" else i > j).any():
        raise ValueError(f"the structure is {structure}, but an entry lies outside that triangle")
    if symmetry == "skew-symmetric" and values.dtype.kind in "bu":
        raise ValueError(f"the structure {structure} needs signed values, not {values.dtype}")
    whole = mirrored(i, j, values, i != j, shape[0], symmetry)
    return [axis.ids for axis in whole.axes], whole.values


def _checked(
    source: Source, coords: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...], fill: np.ndarray
) -> Contents:
    coords, values = [_integers(ids) for ids in coords], numeric(source, values)
    if len(coords) != len(shape) or values.ndim != 1 or any(ids.shape != values.shape for ids in coords):
        raise ValueError("its indices, values and shape do not match")
    for axis, (ids, size) in enumerate(zip(coords, shape, strict=True)):
        if len(ids) and not 0 <= ids.min() <= ids.max() < size:
            outside = ids.min() if ids.min() < 0 else ids.max()
            raise ValueError(f"the index {outside} is outside axis {axis}, of size {size}")
    if shape and fill.item() == 0:
        return Entries(tuple(map(Axis, coords)), values, shape)
    # SciPy has neither fill values nor sparse scalars.
    source.admit(math.prod(shape) * values.itemsize)
    dense = np.full(shape, fill.item(), values.dtype)
    if len(values):
        dense[tuple(coords)] = values if shape else values.item()
    return dense


def write(stream: BinaryIO, array: Any) -> None:
    from scipy.sparse import save_npz

    if isinstance(array, np.ndarray):
        np.savez(stream, array)
    else:
        save_npz(stream, array if array.format in ("csr", "csc") else array.tocoo(), compressed=False)
