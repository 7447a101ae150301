"""How a relation's entries spread over one index, as a product of powers of the operands' degrees."""

import numpy as np

from optimizer._cache import cached_property
from optimizer._formats.fibres import Array
from optimizer._stats.degrees import Degrees

Powers = tuple[tuple[Degrees, float], ...]
# With fewer coordinates in common than this, partial samples say too little and independence is assumed.
_FEWEST_SHARED = 4
_LARGEST_POWER = 6.0


class Marginal:
    """Coordinate v has a share of the entries in proportion to the product of `degree(v) ** power`.

    A power of 0 only restricts the support. With no powers at all, the spread is even.
    """

    def __init__(self, size: int, powers: Powers, table: "Marginals") -> None:
        self.size = size
        self.powers = powers
        self._table = table
        self._products: dict[Marginal, tuple[Marginal, float]] = {}

    @cached_property
    def _sample(self) -> tuple[Array, Array] | None:
        """How many coordinates each sampled one stands for, and its unnormalised share."""
        shared = self._table.shared_sample(tuple(degrees for degrees, _ in self.powers))
        if shared is None:
            return None
        weights, logs = shared
        return weights, np.exp(np.dot([power for _, power in self.powers], logs))

    @cached_property
    def moments(self) -> tuple[float, float, float]:
        """The sums over the coordinates of the unnormalised share to the powers 0, 1 and 2."""
        if self._sample is not None:
            weights, shares = self._sample
            weighted = weights * shares
            return float(weights.sum()), float(weighted.sum()), float(weighted @ shares)
        if len(self.powers) < 2:
            support = float(self.powers[0][0].distinct if self.powers else self.size)
            return support, support, support
        support = total = squares = float(self.size)
        for term in self.powers:
            own = self._table.get(self.size, (term,)).moments
            support, total, squares = (a * b / self.size for a, b in zip((support, total, squares), own, strict=True))
        return support, total, squares

    @property
    def skew(self) -> float:
        """One plus the squared coefficient of variation of the shares."""
        support, total, squares = self.moments
        return max(support * (squares / total) / total, 1.0) if total else 1.0

    def times(self, other: "Marginal") -> "tuple[Marginal, float]":
        """The spread of a join on this index, and the chance that two entries agree on it."""
        found = self._products.get(other)
        if found is None:
            if not self.powers or not other.powers:
                found = (self if self.powers else other), 1 / self.size
            else:
                merged = dict(self.powers)
                for degrees, power in other.powers:
                    merged[degrees] = merged.get(degrees, 0.0) + power
                product = self._table.get(self.size, tuple(merged.items()))
                apart = self.moments[1] * other.moments[1]
                found = product, min(product.moments[1] / apart, 1.0) if apart else 0.0
            self._products[other] = found
        return found

    def reached(self, tuples: float) -> float:
        """The coordinates that so many tuples touch."""
        support, total, _ = self.moments
        if not total:
            return 0.0
        if self._sample is None:
            return float(-support * np.expm1(-tuples / support))
        weights, shares = self._sample
        expected = shares * (tuples / total)
        # Between chance (Poisson) and the certainty of a key join.
        return float(weights @ (expected / np.sqrt(1 + np.minimum(expected, 1e100) ** 2)))

    def flattened(self, factor: float) -> "Marginal":
        """Summing merges more of the heavy coordinates' tuples. Powers are rounded so that sums are reused."""
        powers = tuple((degrees, min(round(4 * p * factor) / 4, _LARGEST_POWER)) for degrees, p in self.powers)
        return self._table.get(self.size, powers)


class Marginals:
    """Interns the marginals of one query, so that each sum over a sample is taken once."""

    def __init__(self) -> None:
        self._ranks: dict[Degrees, int] = {}
        self._marginals: dict[tuple[int, Powers], Marginal] = {}
        self._samples: dict[tuple[Degrees, ...], tuple[Array, Array] | None] = {(): None}

    def get(self, size: int, powers: Powers) -> Marginal:
        for degrees, _ in powers:
            self._ranks.setdefault(degrees, len(self._ranks))
        if len(powers) > 1:
            powers = tuple(sorted(powers, key=lambda term: self._ranks[term[0]]))
        found = self._marginals.get((size, powers))
        if found is None:
            found = self._marginals[size, powers] = Marginal(size or 1, powers, self)
        return found

    def shared_sample(self, axes: tuple[Degrees, ...]) -> tuple[Array, Array] | None:
        """For the coordinates in every sample: their weights, and the logarithms of their relative degrees."""
        if axes not in self._samples:
            self._samples[axes] = _intersect(axes)
        return self._samples[axes]


def _intersect(axes: tuple[Degrees, ...]) -> tuple[Array, Array] | None:
    if not all(axis.threshold for axis in axes):
        axes = tuple(axis.whole or axis for axis in axes)
    common = min(axes, key=lambda axis: len(axis.coordinates)).coordinates
    counts = np.empty((len(axes), len(common)))
    present = np.ones(len(common), dtype=bool)
    for row, axis in zip(counts, axes, strict=True):
        if axis.coordinates is common:
            row[:] = axis.counts
        else:
            at = axis.coordinates.searchsorted(common)
            present &= axis.coordinates.take(at, mode="clip") == common
            row[:] = axis.counts.take(at, mode="clip")
    counts = counts[:, present]
    thresholds = np.array([[axis.threshold] for axis in axes])
    if counts.shape[1] < _FEWEST_SHARED and thresholds.any():
        return None
    # Dividing by the largest degree keeps every power from overflowing.
    largest = np.array([[float(axis.largest or 1)] for axis in axes])
    return np.maximum((thresholds / counts).max(axis=0), 1.0), np.log(counts / largest)
