"""NumPy's functions and methods on lazy arrays, whose names and arguments differ here and there from the standard's."""

import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from optimizer._errors import DTypeError
from optimizer._frontend import functions, shaping
from optimizer._frontend.lazy import Lazy, apply_ufunc, checked_axes, lazy, matmul, permute_dims
from optimizer._frontend.namespace import NAMESPACE
from optimizer._frontend.tracing import traced

_signature = cache(inspect.signature)


def _spread(function: Callable[..., Lazy]) -> Callable[..., Lazy]:
    def with_ddof(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False, correction: Any = 0) -> Lazy:
        return function(a, axis, correction=ddof or correction, keepdims=keepdims)

    return with_ddof


def _scan(function: Callable[..., Lazy]) -> Callable[..., Lazy]:
    return lambda a, axis=None, dtype=None: function(
        shaping.reshape(a, -1) if axis is None else a, axis=axis, dtype=dtype
    )


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Lazy:
    return apply_ufunc("clip", [a, a_min if min is None else min, a_max if max is None else max])


def _round(a: Any, decimals: int = 0) -> Lazy:
    if decimals:
        raise DTypeError("a lazy array rounds only to whole numbers; scale it first")
    return apply_ufunc("round", [a])


def _swapaxes(a: Any, axis1: int, axis2: int) -> Lazy:
    order = list(range(lazy(a).ndim))
    (first,), (second,) = checked_axes([axis1], len(order)), checked_axes([axis2], len(order))
    order[first], order[second] = second, first
    return permute_dims(a, order)


def _dot(a: Any, b: Any) -> Lazy:
    a, b = lazy(a), lazy(b)
    return (
        a * b if not (a.ndim and b.ndim) else matmul(a, b) if b.ndim <= 2 else functions.tensordot(a, b, ([-1], [-2]))
    )


def _stacked(axis: int, least: int, arrays: Any) -> Lazy:
    parts = [shaping.expand_dims(x, tuple(range(max(least - x.ndim, 0)))) for x in map(lazy, arrays)]
    return shaping.concat(parts, axis=min(axis, parts[0].ndim - 1))


_OWN: dict[str, Callable[..., Any]] = {
    "amax": functions.max,
    "amin": functions.min,
    "var": _spread(functions.var),
    "std": _spread(functions.std),
    "cumsum": _scan(functions.cumulative_sum),
    "cumprod": _scan(functions.cumulative_prod),
    "clip": _clip,
    "round": _round,
    "around": _round,
    "dot": _dot,
    "outer": lambda a, b: shaping.reshape(a, (-1, 1)) * shaping.reshape(b, -1),
    "searchsorted": lambda a, v, side="left": functions.searchsorted(a, v, side=side),
    "transpose": permute_dims,
    "swapaxes": _swapaxes,
    "moveaxis": lambda a, source, destination: shaping.moveaxis(a, source, destination),
    "ravel": lambda a: shaping.reshape(a, -1),
    "flip": lambda m, axis=None: shaping.flip(m, axis=axis),
    "concatenate": lambda arrays, axis=0: shaping.concat(arrays, axis=axis),
    "stack": lambda arrays, axis=0: shaping.stack(arrays, axis=axis),
    "vstack": lambda tup: _stacked(0, 2, tup),
    "hstack": lambda tup: _stacked(1, 1, tup),
    "tril": lambda m, k=0: shaping.tril(m, k=k),
    "triu": lambda m, k=0: shaping.triu(m, k=k),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a: a.size,
    "einsum": lambda *arguments, **options: sys.modules["optimizer"].einsum(*arguments, **options),
    "_indexed": shaping.indexed,
}


def _called(name: str, *arguments: Any, **options: Any) -> Any:
    return _bound(name, arguments, tuple(options.items()))


@traced
def _bound(name: str, arguments: tuple[Any, ...], keywords: Any) -> Any:
    """An argument of NumPy's that is not taken here is named."""
    function, options = _FUNCTIONS[name], dict(keywords)
    try:
        return function(*arguments, **options)
    except TypeError:
        try:
            _signature(function).bind(*arguments, **options)
        except TypeError as error:
            raise DTypeError(f"a lazy array does not support numpy.{name} with these arguments: {error}") from None
        raise


_FUNCTIONS = {name: each for name, each in (NAMESPACE | _OWN).items() if callable(each)}
BY_NAME = {name: partial(_called, name) for name in _FUNCTIONS}
