"""Writing a tensor that comes block by block, and is never whole in memory."""

import itertools
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import numpy as np
from numpy.lib import format as npy

from optimizer._errors import FileAccessError
from optimizer._files.entries import needed_shape, widened
from optimizer._files.formats import delimited, edge_list, find_format, frostt, matrix_market
from optimizer._files.saving import checked_format, drafted, save
from optimizer._files.text import write_rows
from optimizer._formats.fibres import index_type
from optimizer._machine import format_bytes

# An ndarray or a SciPy sparse array, after the coordinates of its first cell.
Block = tuple[tuple[int, ...], Any]
_CHUNK = 1 << 15


def is_dense_format(path: str | os.PathLike[str]) -> bool:
    return find_format(Path(path), None, reading=False).suffixes[0] == "npy"


def check_disk(path: str | os.PathLike[str], dense_bytes: int) -> None:
    """Text leaves zeros out and gzip shrinks them, so only a plain binary file's size is known beforehand."""
    if not str(path).lower().endswith((".npy", ".npz")):
        return
    free = shutil.disk_usage(Path(os.path.realpath(path)).parent).free
    if dense_bytes > free:
        raise FileAccessError(
            f"{path}: the result takes {format_bytes(dense_bytes)}, and the disk has {format_bytes(free)}"
        )


def save_blocks(path: str | os.PathLike[str], shape: tuple[int, ...], blocks: Iterator[Block]) -> None:
    """There is at least one block. Dense ones must follow each other in the tensor's row-major order."""
    kind = checked_format(path, None, shape).suffixes[0]
    folder = Path(os.path.realpath(path)).parent
    first = [next(blocks)]
    if first[0][1].shape == shape:
        save(path, first.pop()[1])
        next(blocks, None)  # lets the producer finish
        return
    dtype, dense = first[0][1].dtype, isinstance(first[0][1], np.ndarray)
    blocks = itertools.chain((first.pop() for _ in range(1)), blocks)
    with drafted(path, None) as stream:
        if kind == "npy":
            _write_dense(stream, shape, dtype, blocks)
        elif kind != "npz":
            _write_text(stream, kind, shape, dtype, blocks, folder)
        else:
            with zipfile.ZipFile(cast(BinaryIO, _Forward(stream)), "w") as archive:
                if dense:
                    with archive.open("arr_0.npy", "w", force_zip64=True) as member:
                        _write_dense(member, shape, dtype, blocks)
                else:
                    _write_coo(archive, shape, dtype, blocks, folder)


class _Forward:
    """Hides `seek`, so that zipfile writes in one pass, as gzip needs."""

    def __init__(self, stream: BinaryIO) -> None:
        self.write, self.flush = stream.write, stream.flush


def _write_header(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
    npy.write_array_header_1_0(stream, {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape})


def _write_dense(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Block]) -> None:
    _write_header(stream, shape, dtype)
    for _, block in blocks:
        for chunk in np.nditer(block, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=_CHUNK):
            stream.write(np.asarray(chunk).tobytes())
        block = chunk = None  # type: ignore[assignment]  # or it would be held while the next is computed


def _entries(blocks: Iterable[Block]) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
    for offsets, block in blocks:
        for coordinates, values in _entries_of(block):
            yield (
                [ids.astype(np.int64) + offset for ids, offset in zip(coordinates, offsets, strict=True)],
                values.copy(),
            )
        block = coordinates = values = None  # type: ignore[assignment]


def _entries_of(block: Any) -> Iterator[tuple[Iterable[np.ndarray], np.ndarray]]:
    for start in range(0, block.size, _CHUNK):
        window = slice(start, start + _CHUNK)
        if isinstance(block, np.ndarray):
            values = block.flat[window]
            yield np.unravel_index(start + np.flatnonzero(values), block.shape), values[values != 0]
        elif block.format == "csr":
            places = np.arange(start, min(window.stop, block.size), dtype=block.indptr.dtype)
            yield (block.indptr.searchsorted(places, side="right") - 1, block.indices[window]), block.data[window]
        else:
            yield [ids[window] for ids in block.coords], block.data[window]


def _write_coo(
    archive: zipfile.ZipFile, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Block], folder: Path
) -> None:
    """SciPy's layout. Each array's header states its length, so the arrays wait on disk until that is known."""
    ids, count = np.dtype(index_type(max(shape))), 0
    with ExitStack() as stack:
        *axes, data = (stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(len(shape) + 1))
        for coordinates, values in _entries(blocks):
            count += len(values)
            for spool, column in zip([*axes, data], [*(c.astype(ids) for c in coordinates), values], strict=True):
                spool.write(column.tobytes())
        members: list[tuple[str, tuple[int, ...], np.dtype, list[Any]]] = [("data", (count,), dtype, [data])]
        if len(shape) == 2:
            members += [("row", (count,), ids, axes[:1]), ("col", (count,), ids, axes[1:])]
        else:
            members.append(("coords", (len(shape), count), ids, axes))
        for name, extent, kind, spools in members:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_header(member, extent, kind)
                for spool in spools:
                    spool.seek(0)
                    shutil.copyfileobj(spool, member)
    for name, value in (("format", b"coo"), ("shape", shape), ("_is_array", True)):
        with archive.open(f"{name}.npy", "w") as member:
            npy.write_array(member, np.array(value))


def _write_text(
    stream: BinaryIO, kind: str, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Block], folder: Path
) -> None:
    delimiter, base = {"mtx": (" ", 1), "tns": (" ", 1), "csv": (",", 0)}.get(kind, ("\t", 0))
    count, needed = 0, (0,) * len(shape)
    with tempfile.TemporaryFile(dir=folder) as spool:
        for coordinates, values in _entries(blocks):
            count += len(values)
            needed = tuple(map(max, needed, needed_shape(coordinates)))
            values = widened(values)
            numbers = [values.real, values.imag] if kind == "mtx" and dtype.kind == "c" else [values]
            write_rows(spool, "", [*(ids + base for ids in coordinates), *numbers], delimiter)
        match kind:
            case "mtx":
                head = matrix_market.heading(shape, count, dtype)
            case "tns":
                head = frostt.heading(shape, count)
            case "edges":
                head = edge_list.heading(shape, needed)
            case _:
                head = delimited.heading(shape, needed, delimiter)
        stream.write(head.encode())
        spool.seek(0)
        shutil.copyfileobj(spool, stream)
