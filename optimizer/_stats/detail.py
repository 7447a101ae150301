"""The measured part of the statistics JSON: writing it within its size, and checking it when read."""

import math
from typing import Any

import numpy as np

from optimizer._errors import StatisticsError
from optimizer._stats.degrees import NORM_POWERS, Degrees, thin
from optimizer._stats.summary import Pair, Summary

# Of the 100 kB that a tensor's statistics may take, the samples get this much.
_SAMPLE_BYTES = 75_000
_ROUNDING = 1 + 1e-9


def write_detail(summary: Summary) -> dict[str, Any]:
    if summary.degrees is None:
        return {}
    axes = []
    for size, degrees in zip(summary.shape, summary.degrees, strict=True):
        width = len(str(size)) + len(str(degrees.largest)) + 2
        degrees = thin(degrees, _SAMPLE_BYTES // (len(summary.shape) * width))
        sample = {
            "coordinates": degrees.coordinates.tolist(),
            "counts": degrees.counts.tolist(),
            "threshold": degrees.threshold,
        }
        norms = dict(zip(map(str, NORM_POWERS), degrees.norms, strict=False))
        axes.append({"distinct": degrees.distinct, "max_degree": degrees.largest, "norms": norms, "sample": sample})
    if summary.loopless:  # earlier readers of this version refuse a new field at the top, but not here
        axes[0]["loopless"] = True
    pairs = [
        {"axes": pair_axes, "distinct": pair.distinct, "max_degree": pair.largest}
        for pair_axes, pair in sorted(summary.known_pairs.items())
    ]
    return {
        "ones": summary.ones,
        "symmetric": summary.symmetric,
        "closure": summary.closure,
        "pairs": pairs,
        "axes": axes,
    }


def read_detail(fields: dict[str, Any], summary: Summary) -> None:
    if unknown := fields.keys() - {"ones", "symmetric", "closure", "pairs", "axes"}:
        raise StatisticsError(f"the statistics have an unknown field {min(unknown)!r}")
    try:
        _read(fields, summary)
    except StatisticsError:
        raise
    except KeyError as error:
        raise StatisticsError(f"the statistics lack the field {error}") from None
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
        raise StatisticsError(f"the statistics are malformed: {error}") from None


def _read(fields: dict[str, Any], summary: Summary) -> None:
    shape = summary.shape
    summary.ones = fields.get("ones") is True
    if fields.get("axes") is not None:
        _require(summary.sparse, "degrees are given, but the layout is dense")
        _require(len(fields["axes"]) == len(shape), f"the shape has {len(shape)} axes, but 'axes' does not")
        summary.degrees = tuple(_read_axis(axis, n, summary) for n, axis in enumerate(fields["axes"]))
        _require(
            summary.nnz <= math.prod(axis.distinct for axis in summary.degrees),
            f"the axes' distinct coordinates span fewer cells than nnz ({summary.nnz})",
        )
    for pair in fields.get("pairs") or ():
        first, second = pair["axes"]
        _require(0 <= first < second < len(shape), f"{pair['axes']} is not an ascending pair of axes")
        summary.known_pairs[first, second] = Pair(*_read_totals(pair, (first, second), summary))
    if fields.get("symmetric"):
        _require(len(shape) == 2 and shape[0] == shape[1], f"the shape {shape} cannot be symmetric")
        totals = {(axis.distinct, axis.largest) for axis in summary.degrees or ()}
        _require(len(totals) < 2, "the matrix is said to be symmetric, but its axes' degrees differ")
        summary.symmetric = True
    if any([axis.get("loopless") for axis in fields.get("axes") or ()]):
        _require(summary.sparse and len(shape) == 2, "only a sparse matrix can be said to be loopless")
        summary.loopless = True
    if fields.get("closure") is not None:
        _require(0 <= fields["closure"] <= 1, "closure is a share, so it must lie between 0 and 1")
        summary.closure = float(fields["closure"])


def _read_totals(fields: dict[str, Any], axes: tuple[int, ...], summary: Summary) -> tuple[int, int]:
    distinct, largest, nnz = fields["distinct"], fields["max_degree"], summary.nnz
    where = f"on axis {axes[0]}" if len(axes) == 1 else f"on axes {axes}"
    _require(
        all(type(count) is int and count >= 0 for count in (distinct, largest)),
        f"{where}, distinct and max_degree must be whole numbers, zero or more",
    )
    size = math.prod(summary.shape[axis] for axis in axes)
    others = math.prod(extent for axis, extent in enumerate(summary.shape) if axis not in axes)
    _require(distinct <= size, f"{where}, distinct ({distinct}) exceeds the size ({size})")
    _require(largest <= others, f"{where}, max_degree ({largest}) exceeds the {others} cells of a slice")
    _require(
        distinct + largest - 1 <= nnz <= distinct * largest,
        f"{where}, {distinct} distinct coordinates with max_degree {largest} cannot make {nnz} entries",
    )
    return distinct, largest


def _read_axis(fields: dict[str, Any], axis: int, summary: Summary) -> Degrees:
    distinct, largest = _read_totals(fields, (axis,), summary)
    norms = tuple(float(fields["norms"][str(p)]) for p in NORM_POWERS) if fields.get("norms") else ()
    for p, norm in zip(NORM_POWERS, norms, strict=False):
        least = max(largest, summary.nnz / max(distinct, 1) ** (1 - 1 / p))
        most = summary.nnz ** (1 / p) * largest ** (1 - 1 / p)
        _require(
            least / _ROUNDING <= norm <= most * _ROUNDING,
            f"on axis {axis}, the {p}-norm is {norm:g}, but the counts put it between {least:g} and {most:g}",
        )
    sample = fields.get("sample") or {"coordinates": [], "counts": [], "threshold": 1.0}
    coordinates, counts = (np.array(sample[key], dtype=np.int64) for key in ("coordinates", "counts"))
    threshold = float(sample["threshold"])
    _require(
        coordinates.ndim == 1 and coordinates.shape == counts.shape and 0 <= threshold < 2.0**128,
        f"on axis {axis}, the sample needs one count for each coordinate, and a finite threshold",
    )
    _require(
        bool((np.diff(coordinates, prepend=-1, append=summary.shape[axis]) > 0).all() and (coordinates >= 0).all()),
        f"on axis {axis}, the sample's coordinates must ascend and lie inside the axis",
    )
    total = sum(counts.tolist())
    _require(
        bool(((counts > 0) & (counts <= largest)).all())
        and len(counts) <= distinct
        and (total <= summary.nnz if threshold else (total, len(counts)) == (summary.nnz, distinct)),
        f"on axis {axis}, the sample's counts disagree with nnz, distinct or max_degree",
    )
    return Degrees(distinct, largest, norms, coordinates, counts, threshold)


def _require(holds: bool, reason: str) -> None:
    if not holds:
        raise StatisticsError(f"the statistics are inconsistent: {reason}")
