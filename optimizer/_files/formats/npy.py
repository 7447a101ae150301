"""NumPy's .npy: one dense array."""

import io
import math
from contextlib import suppress
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from optimizer._files.arrays import numeric
from optimizer._files.source import Source
from optimizer._machine import require_bytes


def read(source: Source) -> np.ndarray:
    if source.options.mapped and not source.piped and source.path.is_file():
        # A file that is gzipped or damaged is left to the reader below, which unpacks it or names the fault.
        with suppress(OSError, ValueError, TypeError, OverflowError, SyntaxError, TokenError):
            return numeric(source, np.asarray(npy.open_memmap(source.path, "r")))
    with source.open() as stream:
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        return numeric(source, read_array(source, stream, size))


def read_array(source: Source, stream: IO[bytes], size: int) -> np.ndarray:
    """NumPy allocates what the header claims, so the claim is first held against the `size` in bytes."""
    try:
        first_version = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(stream)
        claimed, present = math.prod(shape) * dtype.itemsize, size - stream.tell()
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects, which are never loaded")
        if claimed > present:
            raise ValueError(f"the header claims {claimed} bytes for shape {shape}, but {present} follow")
        require_bytes(claimed, str(source.path))
        stream.seek(0)
        array = npy.read_array(stream, allow_pickle=False)
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError) as error:
        raise source.error(f"not a readable NumPy array: {error}") from None
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def write(stream: BinaryIO, array: Any) -> None:
    if not isinstance(array, np.ndarray):
        needed = math.prod(array.shape) * array.dtype.itemsize
        require_bytes(needed, f"a dense array of shape {array.shape}", "save it as .npz, which stays sparse")
        array = array.toarray()
    npy.write_array(stream, array, allow_pickle=False)
