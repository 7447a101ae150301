"""Writing a whole tensor."""

import os
from typing import Any, BinaryIO

import numpy as np

from optimizer._errors import DTypeError, OptionError
from optimizer._files import named_table
from optimizer._files.entries import chunks_of, widened
from optimizer._files.target import Target
from optimizer._machine import require_bytes
from optimizer._names.labelled import labels_of, names_of, unlabelled


def save(
    path: str | os.PathLike[str] | BinaryIO, array: Any, *, format: str | None = None, labels: bool = False
) -> None:
    """Write a dense or sparse array in `format`, by default that of the suffix. A final .gz compresses it.

    The names of a `Labelled` array go in `PATH.names.json` or, with `labels`, in the table itself. A save that fails
    leaves any earlier file as it was. `path` may be a binary stream, which needs a `format` and has no file of names.
    """
    if not isinstance(labels, bool | np.bool_):
        raise OptionError("the option labels is true or false; give the names themselves to optimizer.Labelled")
    (target := Target(path, format, bool(labels))).check()
    save_to(target, array)


def save_to(target: Target, array: Any) -> None:
    plain = _plain(unlabelled(array))
    names = names_of(labels_of(array, plain.ndim))
    target.check_fits(plain.shape, names)
    with target.opened(names) as stream:
        write, write_blocks = target.chosen.write, target.chosen.write_blocks
        if write is None:
            assert write_blocks is not None
            write_blocks(stream, target.told(plain.shape, plain, names), [((0,) * plain.ndim, plain)])
        elif target.holds(names):
            chunks = chunks_of([((0,) * plain.ndim, plain)], zeros=True)
            named_table.write(stream, plain.shape, names, chunks, target.delimiter)
        elif target.lists_zeros and isinstance(plain, np.ndarray):
            from scipy import sparse

            cells = tuple(np.indices(plain.shape).reshape(plain.ndim, -1))
            write(stream, sparse.coo_array((widened(plain.ravel()), cells), shape=plain.shape))
        else:
            write(stream, plain)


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
