"""Writing a tensor that comes block by block, and is never whole in memory."""

import itertools
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from optimizer._files import named_table
from optimizer._files.entries import CHUNK, Block, chunks_of, needed_shape, widened
from optimizer._files.formats import delimited, edge_list, frostt, matrix_market
from optimizer._files.saving import save_to
from optimizer._files.target import Target, forward_only
from optimizer._files.text import write_rows
from optimizer._formats.fibres import index_type
from optimizer._names.labelled import Labelled
from optimizer._names.numbering import Numbering


def save_blocks(
    target: Target, shape: tuple[int, ...], names: Sequence[Numbering | None], blocks: Iterator[Block]
) -> None:
    """There is at least one block. Dense ones must follow each other in the tensor's row-major order."""
    first = [next(blocks)]
    if first[0][1].shape == shape:
        save_to(target, Labelled(first.pop()[1], names))
        next(blocks, None)  # lets the producer finish
        return
    told = target.told(shape, first[0][1], names)
    dtype, dense = told.dtype, told.dense
    blocks = itertools.chain((first.pop() for _ in range(1)), blocks)
    with target.opened(names) as opened, _whole_or_nothing(opened, target) as stream:
        if write_blocks := target.chosen.write_blocks:
            write_blocks(stream, told, blocks)
        elif target.holds(names):
            named_table.write(stream, shape, names, chunks_of(blocks, zeros=True), target.delimiter)
        elif target.kind == "npy":
            _write_dense(stream, shape, dtype, blocks)
        elif target.kind != "npz":
            _write_text(stream, target, shape, dtype, blocks)
        else:
            with forward_only(stream) as forward, zipfile.ZipFile(forward, "w") as archive:
                if dense:
                    with archive.open("arr_0.npy", "w", force_zip64=True) as member:
                        _write_dense(member, shape, dtype, blocks)
                else:
                    _write_coo(archive, shape, dtype, blocks, target.folder)


@contextmanager
def _whole_or_nothing(stream: BinaryIO, target: Target) -> Iterator[BinaryIO]:
    """A run may have to start again, and what has gone down a stream cannot be taken back."""
    if target.path is not None:
        yield stream
        return
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        shutil.copyfileobj(spool, stream)


def _write_header(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> None:
    npy.write_array_header_1_0(stream, {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape})


def _write_dense(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Block]) -> None:
    _write_header(stream, shape, dtype)
    for _, block in blocks:
        for chunk in np.nditer(block, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=CHUNK):
            stream.write(np.asarray(chunk).tobytes())
        block = chunk = None  # type: ignore[assignment]  # or it would be held while the next is computed


def _write_coo(
    archive: zipfile.ZipFile, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Block], folder: Path | None
) -> None:
    """SciPy's layout. Each array's header states its length, so the arrays wait on disk until that is known."""
    ids, count = np.dtype(index_type(max(shape))), 0
    with ExitStack() as stack:
        *axes, data = (stack.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(len(shape) + 1))
        for coordinates, values in chunks_of(blocks):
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
    stream: BinaryIO, target: Target, shape: tuple[int, ...], dtype: np.dtype, blocks: Iterable[Block]
) -> None:
    kind, delimiter, base = target.kind, target.delimiter, int(target.kind in ("mtx", "tns"))
    count, needed = 0, (0,) * len(shape)
    with tempfile.TemporaryFile(dir=target.folder) as spool:
        for coordinates, values in chunks_of(blocks, target.zeros):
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
