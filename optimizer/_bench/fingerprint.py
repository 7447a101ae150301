"""Checking that results agree, without moving them between processes."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

_PROJECTIONS = 2


class Fingerprint(NamedTuple):
    """The result contracted with seeded random vectors on every axis, so a value in the wrong place shows too."""

    shape: tuple[int, ...]
    projections: np.ndarray
    slack: float  # what rounding may account for

    def agrees(self, other: "Fingerprint") -> bool:
        slack = max(self.slack, other.slack)
        return self.shape == other.shape and np.allclose(self.projections, other.projections, 0, slack)


def fingerprint(result: Any) -> Fingerprint:
    listed = result.tocoo() if sp.issparse(result) else None
    values = np.asarray(result) if listed is None else listed.data
    precision = float(np.finfo(values.dtype).eps if values.dtype.kind in "fc" else np.finfo(float).eps)
    if not np.isfinite(values).all():
        values = np.nan_to_num(values, posinf=-1, neginf=-2, nan=-3)
    shape = np.shape(result)
    projections = []
    for seed in range(_PROJECTIONS):
        total = values
        for axis in reversed(range(len(shape))):
            if listed is None:
                total = total @ _weights(np.arange(shape[axis]), seed, axis)
            else:
                total = total * _weights(listed.coords[axis], seed, axis)
        projections.append(np.sum(total))
    return Fingerprint(shape, np.array(projections, complex), precision**0.7 * float(np.abs(values).sum(dtype=float)))


def _weights(coordinates: np.ndarray, seed: int, axis: int) -> np.ndarray:
    """Between 0.5 and 1.5, from a table of prime length, since an axis may be too long for a vector."""
    table = np.random.default_rng([seed, axis]).uniform(0.5, 1.5, (65_521, 65_519)[seed])
    return table[coordinates % len(table)]
