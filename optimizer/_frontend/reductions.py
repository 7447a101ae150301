"""The reductions as users write them, over any labels. Most are made of the engine's own sums, maxima and maps."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from optimizer._errors import DTypeError, ShapeError
from optimizer._frontend.arithmetic import pointwise, where
from optimizer._logical.nodes import How, Use, cast, constant, folded, mapped, masked, over_stored, sizes_of
from optimizer._logical.operators import ADD, AGGREGATES, CAST, OPERATORS
from optimizer._logical.sparsity import split
from optimizer._logical.transforms import POSITION, arange, by_rows, moved

Labels = Sequence[Any]

_BOOL = np.dtype(bool)
# A dense vector along an axis of up to this many cells takes tens of megabytes, which a sparse program can bear.
MOST_NUMBERED = 1 << 22
_FLAT = object()  # the label of several axes made one


def _count(use: Use, over: Labels) -> int:
    return math.prod(map(sizes_of([use]).__getitem__, over))


def _inexact(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def mean(use: Use, over: Labels, dtype: np.dtype | None = None) -> Use:
    dtype = dtype or _inexact(use.node.dtype)
    wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    return cast(pointwise("divide", [folded(ADD, use, over, wide), float(_count(use, over))]), dtype)


def var(use: Use, over: Labels, correction: float = 0.0) -> Use:
    """In two passes, which is accurate far from zero. The unstored cells of a sparse tensor are counted."""
    dtype = _inexact(use.node.dtype)
    # The rounding of a narrow mean would be taken for variance.
    deviations = pointwise("subtract", [use, mean(use, over, np.promote_types(dtype, np.float64))])
    parts = [pointwise(name, [deviations]) for name in ("real", "imag")] if dtype.kind == "c" else [deviations]
    first, *others = [pointwise("multiply", [part, part]) for part in parts]
    total = folded(ADD, pointwise("add", [first, *others]) if others else first, over)
    return cast(pointwise("divide", [total, float(max(_count(use, over) - correction, 0))]), np.finfo(dtype).dtype)


def std(use: Use, over: Labels, correction: float = 0.0) -> Use:
    dtype = np.finfo(_inexact(use.node.dtype)).dtype
    wide = cast(use, np.dtype(np.float32)) if dtype == np.float16 else use
    return cast(mapped(OPERATORS["deviation"], [var(wide, over, correction)]), dtype)


def count_nonzero(use: Use, over: Labels) -> Use:
    return folded(ADD, cast(use, _BOOL), over, POSITION)


def all_(use: Use, over: Labels) -> Use:
    return pointwise("logical_not", [folded(ADD, pointwise("logical_not", [use]), over, _BOOL)])


def prod(use: Use, over: Labels, dtype: np.dtype | None = None) -> Use:
    use = cast(use, dtype or np.zeros(0, use.node.dtype).prod().dtype)
    if not _count(use, over):
        return pointwise("add", [folded(ADD, use, over, use.node.dtype), constant(1, use.node.dtype)])
    for label in over:
        use = by_rows("prod", use, label, {}, use.node.dtype)
    return use


def position(name: str, use: Use, over: Labels) -> Use:
    """`argmax` or `argmin`. Over several axes, it counts their cells in row-major order."""
    if not _count(use, over):
        raise ShapeError(f"an empty axis has no {name}")
    rows = {label: size for label, size in sizes_of([use]).items() if label not in over}
    if not over:
        return mapped(CAST, [constant(0, POSITION)], POSITION, rows)
    if len(over) == 1:
        return by_rows(name, use, over[0], {}, POSITION)
    if use.node.kind != "dense" and _count(use, [*rows, *over[:-1]]) > MOST_NUMBERED:
        flat = moved(How("reshape", len(rows)), use, over, rows | {_FLAT: _checked_count(use, over)})
        return position(name, flat, [_FLAT])
    # By the last axis first, so that a product is still read a block of rows at a time.
    *upper, last = over
    best = position(name, folded(AGGREGATES[name[3:]], use, [last]), upper)
    sizes = {label: sizes_of([use])[label] for label in upper}
    numbered = moved(How("reshape", 0), arange(_FLAT, math.prod(sizes.values())), [_FLAT], sizes)
    within = folded(ADD, where(pointwise("equal", [numbered, best]), position(name, use, [last]), 0), upper)
    return pointwise("add", [pointwise("multiply", [best, sizes_of([use])[last]]), within])


def _checked_count(use: Use, over: Labels) -> int:
    if (count := _count(use, over)) >= 2**63:
        raise ShapeError(f"these axes have {count:.3g} cells, and a position must be below 2**63")
    return count


def top_k(use: Use, label: Any, k: int, rank: Any) -> tuple[Use, Use]:
    """The values and their positions, under the label `rank`."""
    dtype, size = use.node.dtype, sizes_of([use])[label]
    if not 0 <= k <= size:
        raise ShapeError(f"top_k cannot take {k} values of an axis of size {size}")
    # One tensor holds both, so its type must be exact for either.
    both = np.promote_types(dtype, np.float64) if dtype.kind == "f" else dtype if dtype == np.uint64 else POSITION
    if dtype.kind == "c":
        raise DTypeError("top_k cannot order complex numbers; take their abs or real first")
    if both.kind == "f" and size > 2**53:
        raise ShapeError("top_k of floats takes an axis of at most 2**53 cells")
    state = by_rows("top_k", use, label, {rank: 2 * k}, both)
    halves = [How("slice", len(state.axes) - 1, (start, 1)) for start in (k, 0)]
    values, positions = [moved(how, state, [rank], sizes_of([state]) | {rank: k}) for how in halves]
    return cast(values, dtype), cast(positions, POSITION)


def _shift(largest: Use) -> Use:
    return mapped(OPERATORS["shift"], [largest], largest.node.dtype)


def _weights(use: Use, shift: Use) -> Use:
    return pointwise("exp", [pointwise("subtract", [use, shift])])


def _scores(use: Use, name: str) -> Use:
    if use.node.dtype.kind == "c":
        raise DTypeError(f"{name} takes real numbers, not {use.node.dtype}")
    return cast(use, np.promote_types(_inexact(use.node.dtype), np.float32))


def logsumexp(use: Use, over: Labels) -> Use:
    scores = _scores(use, "logsumexp")
    if not _count(use, over):
        return cast(pointwise("log", [folded(ADD, scores, over)]), _inexact(use.node.dtype))
    if (found := split(scores)) and found.support is None:
        return cast(folded(AGGREGATES["logsumexp"], scores, over), _inexact(use.node.dtype))
    # A maximum and a sum can count the cells that are not stored.
    largest = folded(AGGREGATES["max"], scores, over)
    weights = _weights(scores, shift := _shift(where(pointwise("isfinite", [largest]), largest, 0)))
    return cast(pointwise("add", [pointwise("log", [folded(ADD, weights, over)]), shift]), _inexact(use.node.dtype))


def softmax(use: Use, over: Labels, mask: Use | None) -> Use:
    """With a sparse mask, only its entries are ever computed."""
    scores, dtype = _scores(use, "softmax"), _inexact(use.node.dtype)
    if mask is not None:
        mask = cast(mask, _BOOL)
        scores = where(mask, scores, -math.inf)
    if not _count(scores, over):
        return cast(scores, dtype)
    kept = tuple([label for label in scores.axes if label not in over])
    if mask is not None and mask.node.kind == "sparse":
        largest = over_stored(AGGREGATES["max"], masked(mask, scores), kept, scores.node.dtype, "dense")
    else:
        largest = folded(AGGREGATES["max"], scores, over)
    if mask is None:
        weights = _weights(scores, _shift(largest))
        return cast(pointwise("divide", [weights, folded(ADD, weights, over)]), dtype)
    weights = where(mask, _weights(_scores(use, "softmax"), _shift(largest)), 0)
    totals = over_stored(ADD, weights, kept, weights.node.dtype, "dense")
    return cast(where(mask, pointwise("divide", [weights, totals]), 0), dtype)


# Each takes a tensor and the labels to reduce.
REDUCTIONS: dict[str, Callable[..., Use]] = {
    **{name: partial(folded, AGGREGATES[name]) for name in ("sum", "max", "min")},
    "any": lambda use, over: folded(ADD, use, over, _BOOL),
    "all": all_,
    "prod": prod,
    "mean": mean,
    "var": var,
    "std": std,
    "count_nonzero": count_nonzero,
    "logsumexp": logsumexp,
    "argmax": partial(position, "argmax"),
    "argmin": partial(position, "argmin"),
}
