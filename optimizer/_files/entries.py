"""A sparse tensor as a file lists it, before its shape and its names' numbers are settled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Axis:
    """One id from 0 for each entry. Where the file has names, an id is a position in `names`."""

    ids: np.ndarray
    names: Sequence[str] | None = None

    @cached_property
    def extent(self) -> int:
        return int(self.ids.max()) + 1 if len(self.ids) else 0


@dataclass(frozen=True)
class Entries:
    axes: tuple[Axis, ...]
    values: np.ndarray
    shape: tuple[int, ...] | None = None  # only if the file states it
    graph: bool = False  # an edge list: both axes range over the same nodes
    guessed_base: int | None = None  # only if it was inferred from the ids
    locate: Callable[[int], str] = field(default=lambda entry: f"entry {entry + 1}")

    @cached_property
    def ties(self) -> list[tuple[int, int]]:
        """The pairs of axes that range over the same things, such as a triple's head and tail."""
        if self.graph:
            return [(0, 1)]
        named = {n: set(axis.names) for n, axis in enumerate(self.axes) if axis.names is not None}
        return [(a, b) for a in named for b in named if a < b and not named[a].isdisjoint(named[b])]


Contents = np.ndarray | Entries


def listing(array: Any) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The coordinates and values to write as text, in types whose digits read back as the same numbers."""
    if isinstance(array, np.ndarray):
        coords = np.nonzero(array)
        values = array[coords]
    else:
        coo = array.tocoo()
        coords, values = coo.coords, coo.data
    return tuple(ids.astype(np.int64) for ids in coords), widened(values)


def needed_shape(coords: Sequence[np.ndarray]) -> tuple[int, ...]:
    return tuple(Axis(ids).extent for ids in coords)


def widened(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint64:
        return values
    return values.astype({"f": np.float64, "c": np.complex128}.get(values.dtype.kind, np.int64), copy=False)
