"""Binsparse in HDF5, as Finch and the reference libraries write it."""

import math
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from optimizer._errors import EinplanError, OperandError
from optimizer._files import binsparse
from optimizer._files.arrays import Arrays, naming_faults
from optimizer._files.entries import CHUNK, Block, Contents, Written
from optimizer._files.extras import imported
from optimizer._files.source import Source
from optimizer._formats.fibres import index_type
from optimizer._formats.storage import merge_duplicates

_RECORD_BYTES = 4000  # measured with h5py 3.16, on chunks of one cell
_CHUNK_CELLS = 1 << 12  # HDF5 stores whole chunks, so larger ones would bloat a small file


@contextmanager
def _library() -> Iterator[Any]:
    """h5py's exit handler takes its converters of strings out of HDF5, which would crash on them after Python's end.

    In another exit handler, it may have run already, or come too late to be run. Its work is then done here.
    """
    is_new, h5py = "h5py" not in sys.modules, imported("h5py", "hdf5")
    is_late = (main := threading.main_thread()) is threading.current_thread() and not main.is_alive()
    if not is_late or (not is_new and _converts_strings(h5py)):
        yield h5py
        return
    if not is_new:
        h5py._conv.register_converters()
    try:
        yield h5py
    finally:
        h5py._conv.unregister_converters()


def _converts_strings(h5py: Any) -> bool:
    return h5py.h5t.find(h5py.h5t.py_create(h5py.string_dtype(), logical=True), h5py.h5t.PYTHON_OBJECT) is not None


def read(source: Source) -> Contents:
    with _library() as h5py, source.open() as stream:
        try:
            with h5py.File(stream, "r") as file:
                group = _described_group(source, h5py, file)
                text, arrays = group.attrs["binsparse"], _arrays(source, h5py, group)
        except EinplanError:
            raise
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
            raise source.error(f"not a readable HDF5 file: {error}") from None
    with naming_faults(source):
        return binsparse.read(source, text.item() if isinstance(text, np.ndarray) else text, arrays)


def _members(h5py: Any, group: Any, kind: type) -> dict[str, Any]:
    """A link could lead to another file, so none is followed."""
    own = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    return {name: group[name] for name in own if isinstance(group[name], kind)}


def _described_group(source: Source, h5py: Any, file: Any) -> Any:
    if "binsparse" in file.attrs:
        return file
    groups = {name: group for name, group in _members(h5py, file, h5py.Group).items() if "binsparse" in group.attrs}
    if len(groups) != 1:
        found = (
            f"the groups {', '.join(list(groups)[:10])} each hold one" if groups else "it has no attribute binsparse"
        )
        raise source.error(f"expected one tensor in the binsparse format, but {found}")
    return groups.popitem()[1]


def _arrays(source: Source, h5py: Any, group: Any) -> Arrays:
    prefixes = ("values", "fill_value", "indices_", "pointers_to_")
    wanted = {name: x for name, x in _members(h5py, group, h5py.Dataset).items() if name.startswith(prefixes)}
    for name, dataset in wanted.items():
        if dataset.external or dataset.is_virtual or dataset.dtype.kind not in "biufc":
            raise source.error(f"the array {name} must hold numbers, and hold them in this file")
    source.admit(sum([x.nbytes for x in wanted.values()]) + max(map(_working_bytes, wanted.values()), default=0))
    return {name: np.asarray(x[()], x.dtype.newbyteorder("=")) for name, x in wanted.items()}


def _working_bytes(dataset: Any) -> int:
    """HDF5 unpacks a chunk whole, however few of its cells are used, and keeps a record of each chunk."""
    if dataset.chunks is None:
        return 0
    count = math.prod([-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)])
    return math.prod(dataset.chunks) * dataset.dtype.itemsize + count * _RECORD_BYTES


def write_blocks(stream: BinaryIO, tensor: Written, blocks: Iterable[Block]) -> None:
    """HDF5 goes back to what it has written, so the file is made in a temporary one."""
    ids = np.dtype(index_type(max(tensor.shape, default=0)))
    nothing, name = binsparse.encoded(np.zeros(0, tensor.dtype))
    dtypes = {f"indices_{axis}": ids for axis in range(len(tensor.shape) * (not tensor.dense))} | {
        "values": nothing.dtype
    }
    count, chunk = 0, (min(_CHUNK_CELLS, max(math.prod(tensor.shape), 1)),)
    with _library() as h5py, tempfile.TemporaryFile(dir=tensor.folder) as spool:
        with h5py.File(spool, "w") as file:
            datasets = [file.create_dataset(x, (0,), dtypes[x], maxshape=(None,), chunks=chunk) for x in dtypes]
            for *coordinates, values in _cells(blocks) if tensor.dense else _entries(blocks):
                count += len(values)
                for dataset, array in zip(datasets, [*coordinates, binsparse.encoded(values)[0]], strict=True):
                    dataset.resize((len(dataset) + len(array),))
                    dataset[len(dataset) - len(array) :] = array
            types = {key: dtype.name for key, dtype in dtypes.items()} | {"values": name}
            file.attrs["binsparse"] = binsparse.describe(tensor.shape, count, tensor.dense, types)
        spool.seek(0)
        shutil.copyfileobj(spool, stream)


def _cells(blocks: Iterable[Block]) -> Iterator[list[np.ndarray]]:
    for _, block in blocks:
        for part in np.nditer(block, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=16 * CHUNK):
            yield [np.asarray(part)]


def _entries(blocks: Iterable[Block]) -> Iterator[list[np.ndarray]]:
    """In row-major order, which the format demands."""
    last: list[int] = []
    for corner, block in blocks:
        if (listed := block.tocoo()).nnz:
            columns, values = merge_duplicates(listed.coords, listed.shape, listed.data, np.add)
            columns = [ids.astype(np.int64) + offset for ids, offset in zip(columns, corner, strict=True)]
            if [int(ids[0]) for ids in columns] <= last:
                raise OperandError("the result's blocks do not come in order; raise memory_limit_bytes, or use npz")
            last = [int(ids[-1]) for ids in columns]
            yield [*columns, values]
