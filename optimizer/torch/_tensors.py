"""PyTorch's tensors as operands and back, sharing their values."""

import weakref
from typing import Any

import numpy as np
import scipy.sparse
import torch

from optimizer._api.tensor import tensor_of
from optimizer._errors import DTypeError, OperandError
from optimizer._tensors.ingest import Pattern

_FORMS = {torch.sparse_coo: "coo", torch.sparse_csr: "csr", torch.sparse_csc: "csc"}
_TYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"


# By the memory of a tensor's last indices, so that an entry lasts as long as they do. No values are kept.
_PATTERNS: "weakref.WeakKeyDictionary[Any, Pattern]" = weakref.WeakKeyDictionary()


def from_torch(tensor: Any, name: str) -> Any:
    if not isinstance(tensor, torch.Tensor):
        raise DTypeError(f"{name} is a {type(tensor).__name__}, but optimizer.torch takes PyTorch's tensors")
    if tensor.device.type != "cpu":
        raise OperandError(f"{name} is on the device {tensor.device}, but einplan runs on the CPU; move it with .cpu()")
    if str(tensor.dtype).removeprefix("torch.") not in _TYPES.split():
        raise DTypeError(f"{name} is {tensor.dtype}, which einplan cannot compute in; convert it with .float()")
    tensor = tensor.detach()
    if tensor.layout == torch.strided:
        return _values(tensor)
    if tensor.layout not in _FORMS or tensor.dense_dim() or tensor.sparse_dim() != tensor.ndim:
        raise OperandError(f"{name} has blocks, batches or dense axes; give it as plain COO, CSR or CSC")
    if not tensor.ndim:
        return _values(tensor.to_dense())
    if tensor.layout == torch.sparse_coo:
        owner, values = tensor._indices(), tensor._values()
        indices = list(owner.numpy())
    else:
        is_csr = tensor.layout == torch.sparse_csr
        owner, values = tensor.col_indices() if is_csr else tensor.row_indices(), tensor.values()
        indices = [(tensor.crow_indices() if is_csr else tensor.ccol_indices()).numpy(), owner.numpy()]
    form, known = (_FORMS[tensor.layout], tuple(tensor.shape)), _PATTERNS.get(owner.untyped_storage())
    # Indices can be written to without PyTorch's knowing, so they are compared with the pattern's copy.
    if known is None or (known.form, known.shape) != form or not all(map(np.array_equal, known.indices, indices)):
        known = _PATTERNS[owner.untyped_storage()] = Pattern(*form, indices, len(values), name, narrowed=True)
    return tensor_of(known.holding(_values(values), name))


def _values(tensor: Any) -> np.ndarray:
    return tensor.numpy(force=True)  # it copies only a view that conjugates or negates


def to_torch(result: Any, layout: Any) -> Any:
    """A sparse matrix gets the layout. With any other number of axes, it is COO."""
    if not scipy.sparse.issparse(result):
        return torch.from_numpy(np.asarray(result))
    if result.ndim == 2 and layout != torch.sparse_coo:
        result = result.asformat(_FORMS[layout])
        result.sort_indices()
        parts = [np.asarray(part, np.int64) for part in (result.indptr, result.indices)]
        return torch.sparse_compressed_tensor(
            *map(torch.from_numpy, (*parts, result.data)), result.shape, layout=layout, check_invariants=False
        )
    if result.format == "csr":
        result.sort_indices()
    result = result.tocoo()
    result.sum_duplicates()
    parts = [torch.from_numpy(part) for part in (np.array(result.coords, np.int64), result.data)]
    return torch.sparse_coo_tensor(*parts, result.shape, is_coalesced=True, check_invariants=False)
