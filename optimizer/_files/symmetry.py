"""Completing a matrix of which a file lists one triangle."""

from collections.abc import Callable

import numpy as np

from optimizer._files.entries import Axis, Entries

MIRRORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "symmetric": np.asarray,
    "skew-symmetric": np.negative,
    "hermitian": lambda values: values.conj(),
}


def mirrored(i: np.ndarray, j: np.ndarray, values: np.ndarray, lone: np.ndarray, size: int, symmetry: str) -> Entries:
    """`lone` marks the entries whose mirror images are not listed."""
    axes = Axis(np.concatenate([i, j[lone]])), Axis(np.concatenate([j, i[lone]]))
    return Entries(axes, np.concatenate([values, MIRRORS[symmetry](values[lone])]), (size, size))
