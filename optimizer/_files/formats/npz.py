"""The .npz archives of SciPy, pydata/sparse and binsparse, and plain ones that hold a single array."""

import lzma
import math
import zipfile
import zlib
from typing import Any, BinaryIO

import numpy as np

from optimizer._errors import EinplanError
from optimizer._files import binsparse
from optimizer._files.arrays import Arrays, Listing, checked, expand, integers, naming_faults, numeric, read_shape
from optimizer._files.entries import Contents
from optimizer._files.formats.npy import read_array
from optimizer._files.source import Source


def read(source: Source) -> Contents:
    arrays = _members(source)
    if len(arrays) == 1:
        return numeric(source, *arrays.values())
    with naming_faults(source):
        if "binsparse" in arrays:
            return binsparse.read(source, arrays["binsparse"].item(), arrays)
        if "shape" not in arrays or "data" not in arrays:
            raise source.error(f"expected one array or a sparse array, but found the arrays {list(arrays)}")
        shape = read_shape(arrays["shape"])
        coords, values = _listing(arrays, shape)
        return checked(source, coords, values, shape, arrays.get("fill_value", np.zeros(())))


def _members(source: Source) -> Arrays:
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


def _listing(arrays: Arrays, shape: tuple[int, ...]) -> Listing:
    values = arrays["data"]
    # Older versions of pydata/sparse name no format.
    kind = arrays["format"].astype(str).item() if "format" in arrays else "coo" if "coords" in arrays else "gcxs"
    if kind.lower() == "coo":
        return list(arrays["coords"]) if "coords" in arrays else [arrays["row"], arrays["col"]], values
    if kind == "dia":
        diagonal, columns = np.nonzero(values[:, : shape[1]])
        rows = columns - integers(arrays["offsets"])[diagonal]
        inside = (rows >= 0) & (rows < shape[0])
        return [rows[inside], columns[inside]], values[diagonal, columns][inside]
    indices = integers(arrays["indices"])
    if len(shape) == 1 and kind.lower() in ("csr", "gcxs"):
        return [indices], values
    if kind == "bsr":
        _, height, width = values.shape
        block, i, j = np.nonzero(values)  # the zeros are padding
        rows = expand(arrays["indptr"], shape[0] // max(height, 1), len(values)).astype(np.int64)
        return [rows[block] * height + i, indices.astype(np.int64)[block] * width + j], values[block, i, j]
    if kind.lower() not in ("csr", "csc", "gcxs"):
        raise ValueError(f"the format {kind!r} is unknown")
    outer = {"csr": [0], "csc": [1]}.get(kind.lower()) or integers(arrays["compressed_axes"]).tolist()
    inner = [axis for axis in range(len(shape)) if axis not in outer]
    slices = expand(arrays["indptr"], math.prod(shape[axis] for axis in outer), len(values))
    coords: dict[int, np.ndarray] = {}
    for axes, flat in ((outer, slices), (inner, indices)):
        parts = [flat] if len(axes) == 1 else np.unravel_index(flat, [shape[axis] for axis in axes])
        coords.update(zip(axes, parts, strict=True))
    return [coords[axis] for axis in range(len(shape))], values


def write(stream: BinaryIO, array: Any) -> None:
    from scipy.sparse import save_npz

    if isinstance(array, np.ndarray):
        np.savez(stream, array)
    else:
        save_npz(stream, array if array.format in ("csr", "csc") else array.tocoo(), compressed=False)
