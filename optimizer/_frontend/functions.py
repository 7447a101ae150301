"""The functions of the Python array API on lazy arrays. Several hide builtins, so they are kept apart."""

from typing import Any

import numpy as np

from optimizer._errors import ShapeError
from optimizer._frontend.lazy import Lazy, apply_ufunc, checked_axes, contract, fold, lazy
from optimizer._frontend.subscripts import Subscripts


def sum(x: Any, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Lazy:
    """The lazy sum over these axes, or over all."""
    return fold("sum", x, axis, keepdims, dtype)


def max(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """The lazy maximum over these axes, unstored zeros included."""
    return fold("max", x, axis, keepdims)


def min(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """The lazy minimum over these axes, unstored zeros included."""
    return fold("min", x, axis, keepdims)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """Lazily, whether any value along these axes is nonzero."""
    return fold("any", x, axis, keepdims)


def abs(x: Any, /) -> Lazy:
    """The lazy absolute value."""
    return apply_ufunc("absolute", [x])


def exp(x: Any, /) -> Lazy:
    """The lazy exponential, which is 1 where `x` stores nothing."""
    return apply_ufunc("exp", [x])


def log(x: Any, /) -> Lazy:
    """The lazy natural logarithm, which is -inf where `x` stores nothing."""
    return apply_ufunc("log", [x])


def sqrt(x: Any, /) -> Lazy:
    """The lazy square root."""
    return apply_ufunc("sqrt", [x])


def maximum(x1: Any, x2: Any, /) -> Lazy:
    """The lazy larger of each pair of values."""
    return apply_ufunc("maximum", [x1, x2])


def minimum(x1: Any, x2: Any, /) -> Lazy:
    """The lazy smaller of each pair of values."""
    return apply_ufunc("minimum", [x1, x2])


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Lazy:
    """The lazy sum of products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    left, right = lazy(x1), lazy(x2)
    pair = list(axes) if np.iterable(axes) else [range(-axes, 0), range(axes)]
    if len(pair) != 2 or (not np.iterable(axes) and axes < 0):
        raise ShapeError(f"axes must be a count or a pair of lists of axes, not {axes!r}")
    mine, theirs = checked_axes(pair[0], left.ndim), checked_axes(pair[1], right.ndim)
    if [left.shape[axis] for axis in mine] != [right.shape[axis] for axis in theirs]:
        raise ShapeError(f"axes {mine} of the shape {left.shape} do not match axes {theirs} of {right.shape}")
    first = tuple(f"a{axis}" for axis in range(left.ndim))
    second = tuple(first[mine[theirs.index(axis)]] if axis in theirs else f"b{axis}" for axis in range(right.ndim))
    output = tuple(label for label in first + second if (label in first) != (label in second))
    return contract(Subscripts((first, second), output), [left, right], {})
