"""Doing without SciPy until something needs it, since it takes longer to import than most einsums take to run."""

import sys
from typing import Any

from optimizer._formats.fibres import Array

# Entries. NumPy sorts them in some 60 ns more each than SciPy, which takes 80 ms or more to import.
_MOST_FOR_NUMPY = 400_000


class BareCsr:
    """What the engine reads of a SciPy CSR array. It is never handed to a user."""

    format = "csr"

    def __init__(self, shape: tuple[int, ...], indptr: Array, indices: Array, data: Array) -> None:
        self.shape, self.indptr, self.indices, self.data = shape, indptr, indices, data
        self.dtype, self.nnz = data.dtype, len(data)


def sorts_sooner_in_numpy(entries: int) -> bool:
    return 0 < entries <= _MOST_FOR_NUMPY and "scipy.sparse" not in sys.modules


def is_scipy_sparse(array: Any) -> bool:
    # The test is missing while another thread is still importing the module, and then no such array exists.
    issparse = getattr(sys.modules.get("scipy.sparse"), "issparse", None)
    return issparse is not None and issparse(array)
