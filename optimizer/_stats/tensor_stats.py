"""The statistics that users hold, store and send."""

import itertools
import json
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optimizer._errors import StatisticsError
from optimizer._formats.levels import dense_levels, sparse_levels
from optimizer._logical.program import Signature
from optimizer._logical.semirings import numeric_dtype
from optimizer._stats.degrees import Degrees
from optimizer._stats.detail import read_detail, write_detail
from optimizer._stats.summary import Summary

FORMAT_VERSION = 1
LAYOUTS = ("dense", "fortran", "csr", "csc", "csf", "coo")
_MOST_AXES = 64
# The number of pairs of axes grows quadratically, and each costs a sort.
_MOST_PAIRED_AXES = 5


class TensorStats:
    """What the planner needs to know of a tensor, without its entries.

    `optimizer.stats(array)` measures them. By hand, give the `shape`, and `nnz` if the tensor is sparse.
    `layout` is "dense", "fortran", "csr", "csc", "csf" or "coo".
    """

    __slots__ = ("_summary",)

    def __init__(
        self, shape: Iterable[int], nnz: int | None = None, dtype: Any = "float64", layout: str | None = None
    ) -> None:
        if not isinstance(shape, Iterable) or isinstance(shape, str | dict):
            raise StatisticsError(f"shape must be a list of sizes, not {shape!r}")
        sizes = tuple(_count(size, "each size in shape") for size in shape)
        if len(sizes) > _MOST_AXES or any(size >= 2**63 for size in sizes):
            raise StatisticsError(f"a shape has at most {_MOST_AXES} axes, each of size below 2**63")
        cells = math.prod(sizes)
        entries = cells if nnz is None else _count(nnz, "nnz")
        if entries > cells:
            raise StatisticsError(f"nnz is {entries}, but the shape {sizes} has only {cells} cells")
        if layout is None:
            layout = "dense" if nnz is None or not sizes else "csf"
        if layout not in LAYOUTS:
            raise StatisticsError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
        dense = layout in ("dense", "fortran")
        if (layout in ("csr", "csc") and len(sizes) != 2) or not (dense or sizes):
            raise StatisticsError(f"the layout {layout!r} does not fit a tensor of {len(sizes)} axes")
        if not dense and (nnz is None or entries >= 2**63):
            raise StatisticsError(f"the layout {layout!r} is sparse, so it needs an nnz below 2**63")
        order = tuple(range(len(sizes)))[:: -1 if layout in ("fortran", "csc") else 1]
        levels = dense_levels(len(sizes)) if dense else sparse_levels(sizes[order[0]], len(sizes), entries)
        self._summary = Summary(sizes, entries, numeric_dtype(dtype, "dtype"), order, levels, listed=layout == "coo")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._summary.shape

    @property
    def nnz(self) -> int:
        return self._summary.nnz

    @property
    def dtype(self) -> np.dtype:
        return self._summary.dtype

    @property
    def layout(self) -> str:
        return _layout_of(self._summary)

    @property
    def _signature(self) -> Signature:
        return self._summary.signature

    def to_json(self) -> str:
        """Versioned JSON, which `TensorStats.from_json` reads in this and every later release."""
        fields = {
            "version": FORMAT_VERSION,
            "shape": self.shape,
            "nnz": self.nnz,
            "dtype": self.dtype.name,
            "layout": self.layout,
        }
        return json.dumps(fields | write_detail(self._summary), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> "TensorStats":
        """Reads what `to_json` wrote, or an object with the constructor's arguments."""
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise StatisticsError(f"the statistics are not valid JSON: {error}") from None
        if not isinstance(fields, dict) or "shape" not in fields:
            raise StatisticsError('statistics must be a JSON object with at least a "shape"')
        if (version := fields.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise StatisticsError(
                f"the statistics have format version {version!r}, but this release reads {FORMAT_VERSION}"
            )
        stats = cls(**{key: fields.pop(key) for key in ("shape", "nnz", "dtype", "layout") if key in fields})
        read_detail(fields, stats._summary)
        return stats

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorStats) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash((self.shape, self.nnz))

    def __repr__(self) -> str:
        return f"TensorStats(shape={self.shape}, nnz={self.nnz}, dtype='{self.dtype}', layout={self.layout!r})"


def detach(live: Summary) -> TensorStats:
    """Gather everything now, so that the statistics hold no reference to the tensor."""
    stats = TensorStats(live.shape, live.nnz, live.dtype, _layout_of(live))
    if live.sparse:
        summary = stats._summary
        summary.degrees = live.degrees and tuple(replace(axis, whole=None) for axis in live.degrees)
        summary.symmetric, summary.closure = live.symmetric, live.closure
        summary.ones, summary.loopless = live.ones, live.loopless
        if 2 < len(live.shape) <= _MOST_PAIRED_AXES:
            for first, second in itertools.combinations(range(len(live.shape)), 2):
                live.pair(first, second, scan=True)
            summary.known_pairs = dict(live.known_pairs)
    return stats


def relabelled(stats: TensorStats, shape: tuple[int, ...], places: Sequence[np.ndarray | None]) -> TensorStats:
    """Of the same tensor in a larger shape. `places` has the new position of each coordinate, for axes where any moves.

    Samples are drawn by a hash of the coordinate, so degrees can move only if they are complete.
    """
    old = summary_of(stats)
    if not old.sparse and shape == old.shape:
        return stats
    moved = TensorStats(shape, int(old.stored), old.dtype, stats.layout if old.sparse else None)
    new = moved._summary
    new.ones, new.known_pairs = old.ones, old.known_pairs
    if old.degrees and all([own is None or not axis.threshold for axis, own in zip(old.degrees, places, strict=True)]):
        new.degrees = tuple(map(_moved, old.degrees, places))
        if old.symmetric and shape[0] == shape[1] and np.array_equal(*places):  # type: ignore[arg-type]
            new.symmetric, new.closure, new.loopless = True, old.closure, old.loopless
    return moved


def _moved(degrees: Degrees, places: np.ndarray | None) -> Degrees:
    if places is None:
        return degrees
    coordinates = places[degrees.coordinates].astype(np.int64)
    order = np.argsort(coordinates)
    return replace(degrees, coordinates=coordinates[order], counts=degrees.counts[order])


def summary_of(stats: TensorStats) -> Summary:
    return stats._summary


def _layout_of(summary: Summary) -> str:
    backwards = len(summary.order) > 1 and summary.order == tuple(reversed(range(len(summary.order))))
    if not summary.sparse:
        return "fortran" if backwards else "dense"
    if summary.listed:
        return "coo"
    return "csf" if len(summary.shape) != 2 else "csc" if backwards else "csr"


def _count(value: Any, what: str) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise StatisticsError(f"{what} must be a whole number, zero or more, not {value!r}")
    return operator.index(value)
