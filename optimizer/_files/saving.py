"""Writing a tensor to a file, all or nothing."""

import gzip
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from optimizer._errors import DTypeError, FileAccessError, MissingFileError, OperandError
from optimizer._files.formats import Format, find_format
from optimizer._machine import require_bytes


def check_savable(path: str | os.PathLike[str], *, format: str | None = None) -> None:
    """Raise what `save` would raise for this path, whatever the array."""
    target = Path(os.path.realpath(path))
    if os.path.isdir(target):
        raise FileAccessError(f"{path} is a folder; name a file")
    find_format(Path(path), format, reading=False)
    if not os.path.isdir(target.parent):
        raise MissingFileError(f"{path}: the folder {target.parent} does not exist")
    if os.path.exists(target) and not (os.path.isfile(target) and os.access(target, os.W_OK)):
        raise FileAccessError(f"{path} is read-only, or is not a regular file")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise FileAccessError(f"{path}: the folder {target.parent} is read-only")


def save(path: str | os.PathLike[str], array: Any, *, format: str | None = None) -> None:
    """Write a dense or sparse array in `format`, by default that of the suffix. A final .gz compresses it.

    A save that fails leaves any earlier file as it was.
    """
    check_savable(path, format=format)
    array = _plain(array)
    chosen = checked_format(path, format, array.shape)
    with drafted(path, format) as stream:
        chosen.write(stream, array)


def checked_format(path: str | os.PathLike[str], format: str | None, shape: tuple[int, ...]) -> Format:
    chosen = find_format(Path(path), format, reading=False)
    if len(shape) not in chosen.orders:
        raise OperandError(f"{path}: the format {chosen.suffixes[0]} cannot hold the shape {shape}; use npy or npz")
    return chosen


@contextmanager
def drafted(path: str | os.PathLike[str], format: str | None) -> Iterator[BinaryIO]:
    """A stream whose contents take the file's place once they are complete."""
    target = Path(os.path.realpath(path))  # write through a link, not over it
    draft = target.with_name(f".einplan-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if any(str(name).lower().endswith(".gz") for name in (path, format)):
                with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
                    yield cast(BinaryIO, packed)
            else:
                yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise FileAccessError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def _plain(array: Any) -> Any:
    """An ndarray or a SciPy sparse array with the same values."""
    from scipy import sparse

    if hasattr(array, "fill_value") and hasattr(array, "asformat"):  # pydata/sparse
        coo = array.asformat("coo")
        if coo.ndim and coo.fill_value == 0:
            values = coo.data.astype(np.float32) if coo.dtype == np.float16 else coo.data
            return sparse.coo_array((values, tuple(coo.coords)), shape=coo.shape)
        require_bytes(coo.size * coo.dtype.itemsize, f"an array whose fill value is {coo.fill_value}")
        array = coo.todense()
    if not sparse.issparse(array):
        array = np.asarray(array)
    if array.dtype.kind not in "biufc":
        raise DTypeError(f"only arrays of numbers can be saved, not of {array.dtype}")
    if sparse.issparse(array) and array.format in ("bsr", "dia"):
        array = array.tocoo(copy=True)
        array.eliminate_zeros()  # they are padding, and would be read back as entries
    return array
