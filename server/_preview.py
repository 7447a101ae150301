"""A glimpse of a stored tensor of any size: some of its entries, and where a matrix's lie."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import optimizer
from server._arrays import names_of
from server._values import lossless

_SIDE = 96  # of the pattern, in cells
_CHUNK = 1 << 18


def preview(tensor: optimizer.Labelled, rows: int, largest: bool) -> dict[str, Any]:
    """The rows are the first, or those of the largest magnitude, with NaN last."""
    array, names = tensor.array, names_of(tensor)
    values = array.flat if isinstance(array, np.ndarray) else array.data
    chosen = np.arange(min(rows, array.size))
    for span in _spans(array.size) if largest else ():
        candidates = np.union1d(chosen, span)
        chosen = candidates[np.argsort(-abs(values[candidates].astype(complex)), kind="stable")[:rows]]
    coordinates = [column.tolist() for column in _coordinates(array, chosen)]
    labels = [
        [own[at] if own is not None and at < len(own) else lossless(at) for at in column]
        for own, column in zip(names, coordinates, strict=True)
    ]
    found = [{"at": at, "value": value} for *at, value in zip(*labels, lossless(values[chosen].tolist()), strict=True)]
    return {"rows": found, "pattern": _pattern(array, values) if array.ndim == 2 and array.size else None}


def _spans(count: int) -> Iterator[np.ndarray]:
    return (np.arange(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))


def _coordinates(array: Any, places: np.ndarray) -> list[np.ndarray]:
    if isinstance(array, np.ndarray):
        return list(np.unravel_index(places, array.shape)) if array.ndim and len(places) else [places] * array.ndim
    if array.format == "csr":
        return [array.indptr.searchsorted(places.astype(array.indptr.dtype), side="right") - 1, array.indices[places]]
    return [column[places] for column in array.coords]


def _pattern(array: Any, values: Any) -> list[list[int]]:
    """The number of nonzeros in each block of a grid."""
    sides = [min(size, _SIDE) for size in array.shape]
    counts = np.zeros(sides[0] * sides[1], np.int64)
    for span in _spans(array.size):
        row, column = (
            np.minimum(((at + 0.5) * (side / size)).astype(np.int64), side - 1)
            for at, side, size in zip(_coordinates(array, span[values[span] != 0]), sides, array.shape, strict=True)
        )
        counts += np.bincount(row * sides[1] + column, minlength=len(counts))
    return counts.reshape(sides).tolist()
