"""One stored tensor's folder: its statistics, its names as text, and its arrays as .npy files that workers map."""

import json
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from cachetools import LRUCache

import optimizer
from server._layout import Stored, sync
from server._problem import Problem

STATISTICS = "statistics.json"
# Each file's CRC-32, and for each axis null, {"names": its file} or {"ids": the first axis that has the same ids}.
# A tensor that was stored in format version 1 has none.
_CONTENTS = "contents.json"
# Measuring degrees sorts a copy of the tensor, which takes about this much for each coordinate.
_MEASURING_BYTES = 16


def labelled(result: Any) -> optimizer.Labelled:
    return result if isinstance(result, optimizer.Labelled) else optimizer.Labelled(result, [None] * np.ndim(result))


def names_of(tensor: optimizer.Labelled) -> list[Any]:
    """For each axis, its names or None."""
    return [None if isinstance(labels, range) else labels for labels in tensor.labels]


def write(
    folders: Sequence[Path], tensors: Sequence[optimizer.Labelled], reserve: Callable[[int], object]
) -> list[dict[str, Any]]:
    """Store each tensor in its empty folder, once the space is held, and return their summaries."""
    parts = [_parts(tensor.array) for tensor in tensors]
    names = sum([len(bytes(own)) for tensor in tensors for own in set(names_of(tensor)) - {None}])
    reserve(names + sum([part.nbytes for own in parts for part in own.values()]))
    for folder, own in zip(folders, parts, strict=True):
        for name, part in own.items():
            np.save(folder / f"{name}.npy", part, allow_pickle=False)
    return [seal(folder, tensor.shape, tensor.labels) for folder, tensor in zip(folders, tensors, strict=True)]


def _parts(array: Any) -> dict[str, np.ndarray]:
    if not scipy.sparse.issparse(array):
        return {"values": np.asarray(array)}
    if array.format == "csr" and array.ndim == 2:
        array.sort_indices()  # or every worker would sort a copy
        return {"values": array.data, "indices": array.indices, "indptr": array.indptr}
    listed = array.tocoo()
    return {"values": listed.data} | {f"axis{axis}": column for axis, column in enumerate(listed.coords)}


def seal(folder: Path, shape: tuple[int, ...], labels: Sequence[Any], memory_bytes: float = math.inf) -> dict[str, Any]:
    """Add the statistics and the names to a folder of arrays, make it all durable, and return the tensor's summary."""
    tensor = optimizer.Labelled(array := _map(folder, shape), labels)
    if scipy.sparse.issparse(array) and array.nnz * array.ndim * _MEASURING_BYTES > memory_bytes:
        statistics = optimizer.TensorStats(shape, array.nnz, array.dtype)
    else:
        statistics = optimizer.stats(array)
    (folder / STATISTICS).write_text(statistics.to_json())
    axes: list[dict[str, Any] | None] = []
    for axis, own in enumerate(tensor.labels):
        if own is None or isinstance(own, range):
            axes.append(None if own is None else {"ids": [other is own for other in tensor.labels].index(True)})
            continue
        axes.append({"names": (file := f"names{(first := tensor.labels.index(own))}.txt")})
        if first == axis:
            (folder / file).write_bytes(bytes(own))  # type: ignore[arg-type]
    sums = {path.name: _checksum(path) for path in folder.iterdir()}
    (folder / _CONTENTS).write_text(json.dumps({"axes": axes, "crc32": sums}))
    sync(*folder.iterdir(), folder)
    return measured(folder, tensor)


def _checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total = zlib.crc32(block, total)
    return total


def summary(array: Any) -> dict[str, Any]:
    """SciPy's `size` is the number of values stored, as NumPy's is."""
    return {"shape": list(map(int, array.shape)), "dtype": array.dtype.name, "nnz": int(array.size)}


def dense_bytes(stored: Stored, format: str) -> int:
    """Of all its cells, if the format holds them all, and otherwise 0."""
    cells = math.prod(stored.summary["shape"]) if format.startswith("npy") else 0
    return cells * np.dtype(stored.summary["dtype"]).itemsize


def measured(folder: Path, tensor: optimizer.Labelled) -> dict[str, Any]:
    size = sum([path.stat().st_size for path in folder.iterdir()])
    return summary(tensor.array) | {"named": [own is not None for own in names_of(tensor)], "bytes": size}


@contextmanager
def reading(stored: Stored) -> Iterator[None]:
    """Whatever goes wrong is a fault of the tensor's files."""
    try:
        yield
    except (OSError, ValueError, EOFError, LookupError, TypeError) as error:
        missing = isinstance(error, FileNotFoundError) and Path(error.filename).name
        cause = f"its {missing} is missing" if missing else str(error).replace(str(stored.folder), "its folder")
        raise Problem(500, f"the stored tensor {stored.name!r} is damaged: {cause}; upload it again") from None


def read(stored: Stored) -> optimizer.Labelled:
    with reading(stored):
        tensor = read_folder(stored.folder, tuple(stored.summary["shape"]))
        if (
            not (summary(tensor.array) | {"named": [x is not None for x in names_of(tensor)]}).items()
            <= stored.summary.items()
        ):
            raise ValueError("its files hold another shape, type, count or names than were stored")
        return tensor


def read_folder(folder: Path, shape: tuple[int, ...] | None = None) -> optimizer.Labelled:
    shape = tuple(json.loads((folder / STATISTICS).read_bytes())["shape"]) if shape is None else shape
    return optimizer.Labelled(_map(folder, shape), _labels(folder, shape))


def read_statistics(stored: Stored) -> optimizer.Labelled:
    with reading(stored):
        statistics = optimizer.TensorStats.from_json((stored.folder / STATISTICS).read_bytes())
        return optimizer.Labelled(statistics, _labels(stored.folder, statistics.shape))


def verify(stored: Stored) -> None:
    """Reads every byte."""
    with reading(stored):
        for name, stated in _contents(stored.folder).get("crc32", {}).items():
            if _checksum(stored.folder / name) != stated:
                raise ValueError(f"its {name} has changed")
        optimizer.Tensor(read(stored).array, mapped=True)
    read_statistics(stored)


def _contents(folder: Path) -> dict[str, Any]:
    return json.loads((folder / _CONTENTS).read_bytes()) if (folder / _CONTENTS).exists() else {}


def _labels(folder: Path, shape: tuple[int, ...]) -> list[Any]:
    ids = list(map(range, shape))
    return [
        axis and (ids[axis["ids"]] if "ids" in axis else (folder / axis["names"]).read_bytes())
        for axis in _contents(folder).get("axes", [None] * len(shape))
    ]


def _map(folder: Path, shape: tuple[int, ...]) -> Any:
    def part(name: str) -> np.ndarray:
        return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))

    present = {path.stem for path in folder.glob("*.npy")}.union(
        [Path(x).stem for x in _contents(folder).get("crc32", ())]
    )
    if present & {"indptr", "indices"}:
        return scipy.sparse.csr_array((part("values"), part("indices"), part("indptr")), shape=shape)
    if any([name.startswith("axis") for name in present]):
        return scipy.sparse.coo_array(
            (part("values"), tuple([part(f"axis{a}") for a in range(len(shape))])), shape=shape
        )
    return part("values")


class Opened(LRUCache):
    """By folder. A stored tensor's files are never rewritten: its replacement gets a new folder."""

    def tensor(self, stored: Stored) -> optimizer.Labelled:
        """It keeps its statistics and converted layouts from one request to the next."""
        if (key := (stored.folder, "tensor")) not in self:
            found = read(stored)
            with reading(stored):
                self[key] = optimizer.Labelled(optimizer.Tensor(found.array, mapped=True), found.labels)
        return self[key]

    def statistics(self, stored: Stored) -> optimizer.Labelled:
        if (key := (stored.folder, "statistics")) not in self:
            self[key] = read_statistics(stored)
        return self[key]

    def drop_deleted(self) -> None:
        """A mapping holds on to a deleted file's space."""
        for key in [key for key in self if not key[0].exists()]:
            del self[key]
