"""What a lazy array has to know of the array that it wraps. No entry is read."""

import sys
from typing import Any

import numpy as np

from optimizer._errors import OperandError
from optimizer._formats.scipy_arrays import is_scipy_sparse
from optimizer._logical.semirings import numeric_dtype


def signature_of(array: Any) -> tuple[tuple[int, ...], np.dtype, bool]:
    """Its shape and type, and whether it is sparse."""
    if type(array) is np.ndarray:
        return array.shape, numeric_dtype(array.dtype, "the type of the array"), False
    if (own := getattr(array, "_signature", None)) is not None:  # a `Tensor` or a `TensorStats`
        return own.shape, np.dtype(own.dtype), own.sparse
    sparse = _is_sparse(getattr(array, "_meta", array))  # a Dask array has a sample of its chunks
    if not sparse and not hasattr(array, "_meta"):
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise OperandError(f"what was to be made lazy is not an array: {error}") from None
    return tuple(map(int, array.shape)), numeric_dtype(array.dtype, "the type of the array"), sparse


def _is_sparse(array: Any) -> bool:
    return is_scipy_sparse(array) or isinstance(array, getattr(sys.modules.get("sparse"), "SparseArray", ()))
