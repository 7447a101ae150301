"""The degrees of an axis: how many entries each of its coordinates has."""

from dataclasses import dataclass, replace

import numpy as np

from optimizer._formats.fibres import Array

NORM_POWERS = (2, 3, 4, 6, 10)
MOST_SAMPLED = 2048
_MOST_KEPT_WHOLE = 1 << 17


@dataclass(frozen=True, slots=True, eq=False)
class Degrees:
    """Exact totals, and a sample that holds a coordinate with probability `min(1, degree / threshold)`.

    Every tensor draws with the same hash of the coordinate, so samples of different tensors overlap as
    much as they can (coordinated priority sampling). That is what reveals their correlation.
    """

    distinct: int
    largest: int
    norms: tuple[float, ...]
    coordinates: Array
    counts: Array
    threshold: float
    # Of a live tensor: every coordinate, in which those of a small tensor can be looked up. Never stored.
    whole: "Degrees | None" = None


def summarise(coordinates: Array, counts: Array, sampled: int = MOST_SAMPLED) -> Degrees:
    """`coordinates` are sorted and distinct, and every count is positive."""
    largest = int(counts.max(initial=0))
    if largest <= 4 * len(counts):
        repeats = np.bincount(counts)
        values = np.arange(len(repeats)) / max(largest, 1)
    else:
        repeats, values = np.ones(len(counts), np.int64), counts / largest
    norms = tuple(largest * float((repeats * values**p).sum()) ** (1 / p) for p in NORM_POWERS)
    whole = Degrees(len(counts), largest, norms, coordinates.astype(np.int64), counts, 0.0)
    return replace(thin(whole, sampled), whole=whole if sampled < len(counts) <= _MOST_KEPT_WHOLE else None)


def thin(degrees: Degrees, sampled: int) -> Degrees:
    if len(degrees.counts) <= sampled:
        return degrees
    priority = degrees.counts / _uniform_hash(degrees.coordinates)
    threshold = float(np.partition(priority, -sampled - 1)[-sampled - 1])
    kept = priority > threshold
    return Degrees(
        degrees.distinct,
        degrees.largest,
        degrees.norms,
        degrees.coordinates[kept],
        degrees.counts[kept],
        threshold,
    )


def _uniform_hash(coordinates: Array) -> Array:
    """SplitMix64's finaliser, scaled into (0, 1]. Stored statistics depend on it: it must never change."""
    mixed = coordinates.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return ((mixed >> np.uint64(11)).astype(np.float64) + 1) / 2**53
