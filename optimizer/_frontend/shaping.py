"""Indexing, reshaping and joining lazy arrays. None of it densifies a sparse one."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._errors import DTypeError, IndexingError, ShapeError
from optimizer._frontend.arithmetic import pointwise, where
from optimizer._frontend.lazy import Lazy, checked_axes, lazy, permute_dims, squeezed
from optimizer._frontend.reductions import MOST_NUMBERED
from optimizer._logical.nodes import (
    MOST_AXES,
    Aggregate,
    How,
    Use,
    cast,
    constant,
    densified,
    in_order,
    mapped,
    masked,
    sizes_of,
)
from optimizer._logical.operators import CAST, OTHERWISE
from optimizer._logical.transforms import arange, entries_and_fill, moved, sliced, transformed

_FARTHEST = 2**63 - 1


def along(x: Lazy, *axes: int) -> Use:
    """With a label on these axes, even if their size is 1."""
    missing = {axis: 1 for axis in axes if axis not in x._use.axes}
    return mapped(CAST, [x._use], x.dtype, sizes_of([x._use]) | missing) if missing else x._use


def indexed(x: Lazy, key: Any) -> Lazy:
    items = list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum([item is not None and item is not ... for item in items])
    ellipses = [place for place, item in enumerate(items) if item is ...]
    if spare < 0 or len(ellipses) > 1:
        raise IndexingError(f"the index {key!r} does not fit an array of {x.ndim} axes")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * spare
    use, axes, labels, ndim = x._use, iter(enumerate(x.shape)), {}, 0
    for item in items:
        if item is not None:
            axis, size = next(axes)
            picked, labels[axis] = _picked(item, axis, size), ndim
            if picked != range(size) and axis in use.axes:
                use = sliced(use, axis, picked)
            elif picked != range(size):
                use = mapped(CAST, [use], x.dtype, sizes_of([use]) | {axis: 0})
            if not isinstance(item, slice):
                use = squeezed(use, [axis] * (axis in use.axes))
        ndim += item is None or isinstance(item, slice)
    return Lazy(use.renamed(labels), ndim)


def _picked(item: Any, axis: int, size: int) -> range:
    try:
        if isinstance(item, slice):
            picked = range(size)[item]
            return picked if len(picked) > 1 else range(picked.start, picked.start + 1) if picked else range(0)
        if not isinstance(item, bool | np.bool_ | Lazy):
            start = range(size)[operator.index(item)]
            return range(start, start + 1)
    except IndexError:
        raise IndexingError(f"the index {item} is beyond axis {axis}, which has size {size}") from None
    except ValueError:
        raise IndexingError("a slice's step cannot be zero") from None
    except TypeError:
        pass
    raise DTypeError(f"a lazy array can be indexed only by whole numbers, slices, None and '...', not by {item!r}")


def _shape(shape: Any) -> list[int]:
    try:
        sizes = [operator.index(size) for size in (shape if np.iterable(shape) else [shape])]
    except TypeError:
        raise DTypeError(f"a shape holds whole numbers, unlike {shape!r}") from None
    if len(sizes) > MOST_AXES or max(sizes, default=0) > _FARTHEST:
        raise ShapeError(f"a shape has at most {MOST_AXES} axes, each of size below 2**63")
    return sizes


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Lazy:
    """The lazy array with the same values in row-major order. One size may be -1. `copy` makes no difference."""
    x, wanted = lazy(x), _shape(shape)
    if wanted.count(-1) == 1 and (known := -math.prod(wanted)) > 0:
        wanted[wanted.index(-1)] = x.size // known
    if math.prod(wanted) != x.size or min(wanted, default=0) < 0:
        raise ShapeError(f"an array of shape {x.shape} cannot be reshaped to {shape}")
    old, new = [[axis for axis, size in enumerate(own) if size != 1] for own in (x.shape, wanted)]
    # Axes that keep their sizes at either end are left as they are, so that they can be cut.
    before = after = 0
    while before < min(len(old), len(new)) and x.shape[old[before]] == wanted[new[before]] and x.size:
        before += 1
    while before + after < min(len(old), len(new)) and x.shape[old[~after]] == wanted[new[~after]] and x.size:
        after += 1
    labels: dict[int, Any] = {axis: ("taken", axis) for axis in x._use.axes}
    labels |= {old[n]: new[n] for n in (*range(before), *range(-after, 0))}
    use = x._use.renamed(labels)
    use = squeezed(use, [labels[axis] for axis in x._use.axes if x.shape[axis] == 1])
    if (taken := [labels[axis] for axis in old[before : len(old) - after]]) or len(old) != len(new):
        if math.prod([x.shape[axis] for _, axis in taken]) > _FARTHEST:
            raise ShapeError(f"the axes that reshape regroups must have fewer than 2**63 cells, unlike {x.shape}")
        use = moved(How("reshape", before), use, taken, {axis: wanted[axis] for axis in new})
    if use.node.kind != "dense" and len(use.axes) == 1 < len(wanted):  # it then stays sparse as a row or a column
        unit = wanted.index(1)
        sizes = dict(sorted((sizes_of([use]) | {unit: 1}).items()))
        use = moved(How("reshape", list(sizes).index(unit)), use, [], sizes)
    return Lazy(use, len(wanted))


def broadcast_to(x: Any, /, shape: Any) -> Lazy:
    """The lazy array repeated along new leading axes and along those of size 1."""
    x, wanted = lazy(x), _shape(shape)
    extra = len(wanted) - x.ndim
    if (
        extra < 0
        or min(wanted, default=0) < 0
        or any(own not in (1, size) for own, size in zip(x.shape, wanted[extra:], strict=True))
    ):
        raise ShapeError(f"an array of shape {x.shape} cannot be broadcast to {shape}")
    use = x._use.renamed(range(extra, len(wanted)))
    use = squeezed(use, [axis for axis, size in sizes_of([use]).items() if size != wanted[axis]])
    sizes = {axis: size for axis, size in enumerate(wanted) if size != 1 or axis in use.axes}
    return Lazy(use if len(sizes) == len(use.axes) else mapped(CAST, [use], x.dtype, sizes), len(wanted))


def expand_dims(x: Any, /, axis: Any = 0) -> Lazy:
    """The lazy array with an axis of size 1 at each of these places."""
    x = lazy(x)
    ndim = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added = checked_axes(axis, ndim)
    return Lazy(x._use.renamed([place for place in range(ndim) if place not in added]), ndim)


def squeeze(x: Any, /, axis: Any = None) -> Lazy:
    """The lazy array without these axes of size 1, or without all such."""
    x = lazy(x)
    gone = [n for n, size in enumerate(x.shape) if size == 1] if axis is None else checked_axes(axis, x.ndim)
    if any(x.shape[n] != 1 for n in gone):
        raise ShapeError(f"only axes of size 1 can be squeezed, and {axis!r} of the shape {x.shape} is not")
    return indexed(x, tuple([0 if n in gone else slice(None) for n in range(x.ndim)]))


def moveaxis(x: Any, source: Any, destination: Any, /) -> Lazy:
    """The lazy array with these axes moved, and the others in their order."""
    x = lazy(x)
    sources, destinations = checked_axes(source, x.ndim), checked_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ShapeError(f"moveaxis needs a destination for each source, not {destination!r} for {source!r}")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def matrix_transpose(x: Any, /) -> Lazy:
    """The lazy array with its last two axes swapped."""
    return moveaxis(x, -2, -1)


def flip(x: Any, /, *, axis: Any = None) -> Lazy:
    """The lazy array reversed along these axes, or along all."""
    x = lazy(x)
    axes = range(x.ndim) if axis is None else checked_axes(axis, x.ndim)
    return indexed(x, tuple([slice(None, None, -1 if n in axes else 1) for n in range(x.ndim)]))


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Lazy:
    """The lazy arrays joined along an axis, or flattened and joined. The result is sparse if any of them is."""
    parts = [lazy(array) if axis is not None else reshape(array, -1) for array in arrays]
    if not parts:
        raise ShapeError("there are no arrays to join")
    (axis,), dtype = checked_axes([axis or 0], parts[0].ndim), np.result_type(*[part.dtype for part in parts])
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ShapeError(f"the shapes {', '.join(str(part.shape) for part in parts)} differ beside axis {axis}")
    sizes = dict(enumerate(parts[0].shape)) | {axis: _shape(sum([part.shape[axis] for part in parts]))[0]}
    sizes = {n: size for n, size in sizes.items() if n == axis or all([n in part._use.axes for part in parts])}
    uses = [cast(squeezed(part._use, [n for n in part._use.axes if n not in sizes]), dtype) for part in parts]
    kinds = {use.node.kind for use in uses}
    if "filled" not in kinds or "dense" in kinds:
        return Lazy(_joined(list(map(densified, uses)) if "filled" in kinds else uses, axis, sizes), parts[0].ndim)
    # The entries are joined, and so are the fill values, as one vector along the axis.
    entries, fills = zip(*map(entries_and_fill, uses), strict=True)
    if any([use.node.kind == "dense" for use in entries]):
        return Lazy(_joined(list(map(densified, uses)), axis, sizes), parts[0].ndim)
    runs = [
        mapped(CAST, [fill or constant(0, dtype)], dtype, {axis: part.shape[axis]})
        for fill, part in zip(fills, parts, strict=True)
    ]
    both = [_joined(entries, axis, sizes), _joined(runs, axis, {axis: sizes[axis]})]
    return Lazy(mapped(OTHERWISE, both, dtype, sizes), parts[0].ndim)


def _joined(uses: Sequence[Use], axis: int, sizes: dict[int, int]) -> Use:
    taken = [[axis] * (axis in use.axes) for use in uses]
    return transformed(How("concat", list(sizes).index(axis)), uses, taken, sizes, uses[0].node.dtype)


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Lazy:
    """The lazy arrays, which have one shape, joined along a new axis."""
    parts = list(map(lazy, arrays))
    if len({part.shape for part in parts}) > 1:
        raise ShapeError(f"stack needs one shape, not {', '.join(str(part.shape) for part in parts)}")
    return concat([expand_dims(part, axis) for part in parts], axis=axis)


def tril(x: Any, /, *, k: int = 0) -> Lazy:
    """The lazy matrices with zeros above their `k`-th diagonal."""
    return _band(lazy(x), -_FARTHEST, k)


def triu(x: Any, /, *, k: int = 0) -> Lazy:
    """The lazy matrices with zeros below their `k`-th diagonal."""
    return _band(lazy(x), k, _FARTHEST)


def _band(x: Lazy, lowest: Any, highest: Any) -> Lazy:
    if not x.ndim or not all(hasattr(bound, "__index__") for bound in (lowest, highest)):
        raise ShapeError("a triangle needs an array with axes, and a whole number for k")
    x = x if x.ndim > 1 else broadcast_to(x, x.shape * 2)
    bounds = tuple([max(min(operator.index(bound), _FARTHEST), -_FARTHEST) for bound in (lowest, highest)])
    rows, columns = x.ndim - 2, x.ndim - 1
    is_sparse = x._use.node.kind == "sparse"
    is_product = any([isinstance(node, Aggregate) for node in in_order([x._use])])
    if is_sparse and not (is_product and max(x.shape[-2:]) <= MOST_NUMBERED):
        use = along(x, rows, columns)
        sizes = dict(sorted(sizes_of([use]).items()))
        return Lazy(transformed(How("band", len(sizes) - 2, bounds), [use], [[rows, columns]], sizes, x.dtype), x.ndim)
    # As a map, it is fused into the loops that read it, so a product under it is never whole.
    offsets = pointwise("subtract", [arange(columns, x.shape[-1]), arange(rows, x.shape[-2])])
    name, bound = ("less_equal", bounds[1]) if bounds[1] < _FARTHEST else ("greater_equal", bounds[0])
    kept = where(pointwise(name, [offsets, bound]), x._use, constant(0, x.dtype))
    return Lazy(masked(x._use, kept) if is_sparse else kept, x.ndim)
