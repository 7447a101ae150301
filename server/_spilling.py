"""Storing a result that does not fit in a worker's memory. The library writes it block by block, as an .npz file."""

import errno
import json
import os
import resource
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import optimizer
from server._problem import Problem

_ARCHIVE = "result.npz"
_CHUNK = 1 << 20


@contextmanager
def capped(folder: Path, plan: optimizer.Plan, reserve: Callable[[int], int]) -> Iterator[Path]:
    """The path to write to. A sparse result's size is only estimated, so the system stops it when room runs out."""
    room = reserve(int(plan.output_nnz) * np.dtype(json.loads(plan.to_json())["dtype"]).itemsize)
    too_large = Problem(507, f"the result takes more than the {room:,} bytes that --max-stored-bytes leaves")
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    if soft == resource.RLIM_INFINITY or room < soft:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, hard))
    try:
        yield folder / _ARCHIVE
    except ConnectionError:  # no fault of the file's
        raise
    except OSError as error:
        if os.strerror(errno.EFBIG) in str(error):
            raise too_large from None
        raise Problem(507, str(error).replace(str(folder / _ARCHIVE), "the data folder")) from None
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


def unpack(folder: Path) -> tuple[tuple[int, ...], list[Any]]:
    """Replace the archive with a stored tensor's arrays, none of them ever in memory. Returns its shape and names."""
    loose = folder / "members"
    with zipfile.ZipFile(folder / _ARCHIVE) as archive:
        archive.extractall(loose)
    (folder / _ARCHIVE).unlink()
    if (dense := loose / "arr_0.npy").exists():
        shape = np.load(dense.rename(folder / "values.npy"), mmap_mode="r").shape
    else:
        shape = tuple(np.load(loose / "shape.npy").tolist())
        (loose / "data.npy").rename(folder / "values.npy")
        if len(shape) == 2:
            _place_matrix(loose, folder, shape)
        else:
            for axis, column in enumerate(np.load(loose / "coords.npy", mmap_mode="r")):
                np.save(folder / f"axis{axis}.npy", column)
    shutil.rmtree(loose)
    beside = folder / f"{_ARCHIVE}.names.json"
    names = json.loads(beside.read_bytes()) if beside.exists() else [None] * len(shape)
    beside.unlink(missing_ok=True)
    return shape, names


def _place_matrix(loose: Path, folder: Path, shape: tuple[int, ...]) -> None:
    """As CSR with sorted rows where possible, which workers can use without a copy."""
    rows = np.load(loose / "row.npy", mmap_mode="r")
    if shape[0] > len(rows) or len(rows) > np.iinfo(rows.dtype).max or not _ascends(rows):
        (loose / "row.npy").rename(folder / "axis0.npy")
        (loose / "col.npy").rename(folder / "axis1.npy")
        return
    indptr = rows.searchsorted(np.arange(shape[0] + 1, dtype=rows.dtype)).astype(rows.dtype)
    np.save(folder / "indptr.npy", indptr)
    (loose / "col.npy").rename(folder / "indices.npy")
    values, indices = (np.load(folder / f"{name}.npy", mmap_mode="r+") for name in ("values", "indices"))
    scipy.sparse.csr_array((values, indices, indptr), shape=shape).sort_indices()
    values.flush()
    indices.flush()


def _ascends(column: np.ndarray) -> bool:
    return all((np.diff(column[start : start + _CHUNK + 1]) >= 0).all() for start in range(0, len(column), _CHUNK))
