"""What `__array_namespace__()` offers, by the names of the Python array API standard."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from optimizer._errors import OptionError
from optimizer._frontend import functions, shaping
from optimizer._frontend.elementwise import ELEMENTWISE
from optimizer._frontend.lazy import API_VERSIONS, Lazy, lazy, matmul, permute_dims

_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"
_FUNCTIONS = """all any argmax argmin count_nonzero cumulative_prod cumulative_sum max mean min prod searchsorted std
    sum tensordot var vecdot"""
_SHAPING = "broadcast_to concat expand_dims flip matrix_transpose moveaxis reshape squeeze stack tril triu"


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Lazy:
    """The lazy array in another type. `copy` makes no difference."""
    if device not in (None, Lazy.device):
        raise OptionError(f"the only device is {Lazy.device!r}, not {device!r}")
    return lazy(x).astype(dtype)


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Lazy:
    """`optimizer.lazy`, by the standard's name. Values are read when they are computed, so it cannot copy them."""
    if copy and not isinstance(obj, Lazy):
        raise OptionError("a lazy array does not copy its values; wrap a copy, or a Tensor")
    return astype(obj, lazy(obj).dtype if dtype is None else dtype, device=device)


def _on_dtypes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*[x.dtype if isinstance(x, Lazy) else x for x in arguments])


NAMESPACE: dict[str, Any] = {
    "__array_api_version__": API_VERSIONS[-1],
    **{"e": math.e, "inf": math.inf, "nan": math.nan, "pi": math.pi, "newaxis": None},
    **{name: getattr(np, name) for name in _DTYPES.split()},
    **{name: _on_dtypes(getattr(np, name)) for name in ("can_cast", "finfo", "iinfo", "isdtype", "result_type")},
    **{function.__name__: function for function in (asarray, astype, matmul, permute_dims)},
    **{name: getattr(functions, name) for name in _FUNCTIONS.split()},
    **{name: getattr(shaping, name) for name in _SHAPING.split()},
    **ELEMENTWISE,
}
