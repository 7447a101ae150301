"""The Array API's statistical, searching and linear-algebra functions. Several hide builtins, so they stand apart."""

import numbers
import operator
from typing import Any

import numpy as np

from optimizer._errors import DTypeError, OptionError, ShapeError, choice
from optimizer._frontend import reductions
from optimizer._frontend.lazy import Lazy, aligned, apply_ufunc, checked_axes, contract, fold, lazy
from optimizer._frontend.shaping import along, concat, indexed, moveaxis
from optimizer._frontend.subscripts import Subscripts
from optimizer._frontend.tracing import traced
from optimizer._logical.nodes import How, cast, densified, sizes_of
from optimizer._logical.semirings import numeric_dtype
from optimizer._logical.transforms import transformed


def _optional(dtype: Any) -> np.dtype | None:
    return None if dtype is None else numeric_dtype(dtype, "dtype")


def sum(x: Any, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Lazy:
    """The lazy sum over these axes, or over all."""
    return fold("sum", x, axis, keepdims, _optional(dtype))


def prod(x: Any, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Lazy:
    """The lazy product over these axes, unstored zeros included."""
    return fold("prod", x, axis, keepdims, _optional(dtype))


def mean(x: Any, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Lazy:
    """The lazy mean over these axes, unstored zeros included."""
    return fold("mean", x, axis, keepdims, _optional(dtype))


def var(x: Any, /, axis: Any = None, *, correction: float = 0.0, keepdims: bool = False) -> Lazy:
    """The lazy variance. The squares are divided by their number less `correction`."""
    return fold("var", x, axis, keepdims, _correction(correction))


def std(x: Any, /, axis: Any = None, *, correction: float = 0.0, keepdims: bool = False) -> Lazy:
    """The lazy standard deviation, which is the root of `var`."""
    return fold("std", x, axis, keepdims, _correction(correction))


def _correction(correction: Any) -> float:
    if not isinstance(correction, numbers.Real):
        raise DTypeError(f"correction must be a number, not {correction!r}")
    return float(correction)


def max(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """The lazy maximum over these axes, unstored zeros included."""
    return fold("max", x, axis, keepdims)


def min(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """The lazy minimum over these axes, unstored zeros included."""
    return fold("min", x, axis, keepdims)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """Lazily, whether any value along these axes is nonzero."""
    return fold("any", x, axis, keepdims)


def all(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """Lazily, whether every value along these axes is nonzero."""
    return fold("all", x, axis, keepdims)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """The lazy number of nonzero values along these axes."""
    return fold("count_nonzero", x, axis, keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Lazy:
    """The lazy position of the first maximum, or of the first NaN. Without an axis, it is in the flattened array."""
    return fold("argmax", x, None if axis is None else [axis], keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Lazy:
    """The lazy position of the first minimum, or of the first NaN. Without an axis, it is in the flattened array."""
    return fold("argmin", x, None if axis is None else [axis], keepdims)


def logsumexp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Lazy:
    """The lazy `log(sum(exp(x)))`, without overflow. An unstored cell is 0, and so adds 1."""
    return fold("logsumexp", x, axis, keepdims)


def softmax(x: Any, /, axis: Any = -1, where: Any = None) -> Lazy:
    """The lazy `exp(x) / sum(exp(x))`, without overflow.

    Only the cells where `where` is true take part, and the others are 0. The result is sparse if `where` is.
    """
    return _softmax(lazy(x), axis, None if where is None else lazy(where))


@traced
def _softmax(x: Lazy, axis: Any, where: Lazy | None) -> Lazy:
    (scores, mask), ndim = aligned([x, where])
    labelled = sizes_of([scores, *([mask] if mask else [])])
    over = range(ndim) if axis is None else checked_axes(axis, ndim)
    return Lazy(reductions.softmax(scores, [label for label in over if label in labelled], mask), ndim)


def top_k(x: Any, k: int, axis: int = -1) -> tuple[Lazy, Lazy]:
    """The `k` largest values along the axis and their positions, lazily and largest first.

    Ties go to the lowest position, NaN counts as the largest, and unstored cells count as zeros.
    """
    x = lazy(x)
    (axis,) = checked_axes([axis], x.ndim)
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise DTypeError(f"k must be a whole number, not {k!r}")
    values, positions = reductions.top_k(along(x, axis), axis, operator.index(k), axis)
    return Lazy(values, x.ndim), Lazy(positions, x.ndim)


def cumulative_sum(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Lazy:
    """The lazy running sum, which is dense."""
    return _scanned("cumulative_sum", lazy(x), axis, dtype, include_initial)


def cumulative_prod(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Lazy:
    """The lazy running product, which is dense."""
    return _scanned("cumulative_prod", lazy(x), axis, dtype, include_initial)


def _scanned(name: str, x: Lazy, axis: int | None, dtype: Any, include_initial: bool) -> Lazy:
    if axis is None and x.ndim > 1:
        raise OptionError(f"{name} needs an axis for an array that has {x.ndim}")
    x = x if x.ndim else indexed(x, None)
    (axis,) = checked_axes([axis or 0], x.ndim)
    use = densified(cast(along(x, axis), dtype := _optional(dtype) or np.zeros(0, x.dtype).sum().dtype))
    sizes = dict(sorted(sizes_of([use]).items()))
    scanned = Lazy(transformed(How(name, list(sizes).index(axis)), [use], [[axis]], sizes, dtype), x.ndim)
    if not include_initial:
        return scanned
    nothing = indexed(scanned, (*[slice(None)] * axis, slice(0)))
    return concat(
        [(sum if name == "cumulative_sum" else prod)(nothing, axis, dtype=dtype, keepdims=True), scanned], axis=axis
    )


def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: None = None) -> Lazy:
    """Lazily, where each value of `x2` belongs in the ascending vector `x1`."""
    ascending, wanted = lazy(x1), lazy(x2)
    if sorter is not None:
        raise OptionError("searchsorted takes no sorter here; sort the vector first")
    if ascending.ndim != 1:
        raise ShapeError(f"searchsorted looks in a vector, not in an array of shape {ascending.shape}")
    how = How("searchsorted", 0, (int(choice("side", side, ("left", "right")) == "right"),))
    args = [densified(wanted._use), densified(along(ascending, 0))]
    return Lazy(transformed(how, args, [[], [0]], sizes_of(args[:1]), np.dtype(np.int64)), wanted.ndim)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Lazy:
    """The lazy inner products along an axis, with the conjugate of `x1`."""
    left, right = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if left.shape[-1] != right.shape[-1]:
        raise ShapeError(f"vecdot needs one length along the axis, not {left.shape[-1]} and {right.shape[-1]}")
    left = apply_ufunc("conj", [left]) if left.dtype.kind == "c" else left
    return contract(Subscripts((("...", "i"), ("...", "i")), ("...",)), [left, right], {})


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
