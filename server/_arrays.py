"""One stored tensor's folder: its statistics, and its arrays as .npy files that workers map into memory."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from cachetools import LRUCache

import optimizer
from server._problem import Problem

STATISTICS = "statistics.json"
# Measuring degrees sorts a copy of the tensor, which takes about this much for each coordinate.
_MEASURING_BYTES = 16


def write(folder: Path, array: Any, room: int) -> dict[str, Any]:
    """Store the tensor in an empty folder, and return its summary."""
    if not scipy.sparse.issparse(array):
        parts = {"values": np.asarray(array)}
    elif array.format == "csr" and array.ndim == 2:
        array.sort_indices()  # or every worker would sort a copy
        parts = {"values": array.data, "indices": array.indices, "indptr": array.indptr}
    else:
        listed = array.tocoo()
        parts = {"values": listed.data} | {f"axis{axis}": column for axis, column in enumerate(listed.coords)}
    if (needed := sum(part.nbytes for part in parts.values())) > room:
        raise Problem(507, f"the tensor takes {needed:,} bytes, but --max-stored-bytes leaves room for {room:,}")
    for name, part in parts.items():
        np.save(folder / f"{name}.npy", part, allow_pickle=False)
    return seal(folder, np.shape(array))


def seal(folder: Path, shape: tuple[int, ...], memory_bytes: float = math.inf) -> dict[str, Any]:
    """Add the statistics to a folder of arrays, make it all durable, and return the tensor's summary."""
    array = _map(folder, shape)
    if scipy.sparse.issparse(array) and array.nnz * array.ndim * _MEASURING_BYTES > memory_bytes:
        statistics = optimizer.TensorStats(shape, array.nnz, array.dtype)
    else:
        statistics = optimizer.stats(array)
    (folder / STATISTICS).write_text(statistics.to_json())
    files = list(folder.iterdir())
    for path in (*files, folder, folder.parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return summary(array) | {"bytes": sum(path.stat().st_size for path in files)}


def summary(array: Any) -> dict[str, Any]:
    """SciPy's `size` is the number of values stored, as NumPy's is."""
    return {"shape": list(map(int, array.shape)), "dtype": array.dtype.name, "nnz": int(array.size)}


def read(folder: Path) -> Any:
    try:
        return _map(folder, tuple(json.loads((folder / STATISTICS).read_text())["shape"]))
    except (OSError, ValueError, EOFError) as error:
        raise Problem(500, f"a stored tensor is damaged ({type(error).__name__}); upload it again") from None


def _map(folder: Path, shape: tuple[int, ...]) -> Any:
    parts = {path.stem: np.asarray(np.load(path, mmap_mode="r")) for path in folder.glob("*.npy")}
    if "indptr" in parts:
        return scipy.sparse.csr_array((parts["values"], parts["indices"], parts["indptr"]), shape=shape)
    if "axis0" in parts:
        columns = tuple(parts[f"axis{axis}"] for axis in range(len(shape)))
        return scipy.sparse.coo_array((parts["values"], columns), shape=shape)
    return parts["values"]


class Mapped(LRUCache):
    """Tensors by folder. Each keeps its statistics and converted layouts from one request to the next."""

    def __missing__(self, folder: Path) -> optimizer.Tensor:
        # A stored tensor's files are never rewritten: its replacement gets a new folder.
        self[folder] = tensor = optimizer.Tensor(read(folder), mapped=True)
        return tensor

    def drop_deleted(self) -> None:
        """A mapping holds on to a deleted file's space."""
        for folder in [folder for folder in self if not folder.exists()]:
            del self[folder]
