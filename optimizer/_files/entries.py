"""A sparse tensor as a file lists it, before its shape and its names' numbers are settled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from optimizer._cache import cached_property
from optimizer._formats.convert import indexable

# An ndarray or a SciPy sparse array, after the coordinates of its first cell.
Block = tuple[tuple[int, ...], Any]
Chunk = tuple[list[np.ndarray], np.ndarray]  # coordinates and values
CHUNK = 1 << 15


@dataclass(frozen=True)
class Axis:
    """One id from 0 for each entry. Where the file has names, an id is a position in `names`."""

    ids: np.ndarray
    names: Sequence[str] | None = None
    size: int | None = None  # if the file states this axis's, and not the whole shape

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
    is_table: bool = False  # repeated rows add up as whole numbers do, and not within their own type

    @cached_property
    def ties(self) -> list[tuple[int, int]]:
        """The pairs of axes that range over the same things, such as a triple's head and tail."""
        if self.graph:
            return [(0, 1)]
        named = {n: set(axis.names) for n, axis in enumerate(self.axes) if axis.names is not None}
        return [(a, b) for a in named for b in named if a < b and not named[a].isdisjoint(named[b])]


Contents = np.ndarray | Entries


class Written(NamedTuple):
    """What a format that writes block by block is told of the tensor."""

    shape: tuple[int, ...]
    dtype: np.dtype
    dense: bool
    names: Sequence[Sequence[str] | None]  # of each axis, if they go in the file itself
    zeros: bool  # a table lists the zeros of a dense tensor too
    folder: Path | None  # for temporary files


def listing(array: Any) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The coordinates and values to write as text, in types whose digits read back as the same numbers."""
    if isinstance(array, np.ndarray):
        coords = np.nonzero(array)
        view, places = indexable(array, coords)
        values = view[places]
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


def chunks_of(blocks: Iterable[Block], zeros: bool = False) -> Iterator[Chunk]:
    """Their entries, a few at a time. Those of a dense block are its nonzeros or, with `zeros`, all its cells."""
    for offsets, block in blocks:
        for coordinates, values in _chunks_of_one(block, zeros):
            yield (
                [ids.astype(np.int64) + offset for ids, offset in zip(coordinates, offsets, strict=True)],
                values.copy(),
            )
        block = coordinates = values = None  # type: ignore[assignment]  # or it would be held while the next is made


def _chunks_of_one(block: Any, zeros: bool) -> Iterator[tuple[Iterable[np.ndarray], np.ndarray]]:
    is_csr = getattr(block, "format", None) == "csr" and block.ndim == 2
    if not (is_csr or isinstance(block, np.ndarray)):
        block = block.tocoo()
    for start in range(0, block.size, CHUNK):
        window = slice(start, start + CHUNK)
        if isinstance(block, np.ndarray):
            values = block.squeeze().flat[window]  # `flat` takes at most 32 axes
            kept = np.arange(len(values)) if zeros else np.flatnonzero(values)
            yield np.unravel_index(start + kept, block.shape), values[kept]
        elif is_csr:
            places = np.arange(start, min(window.stop, block.size), dtype=block.indptr.dtype)
            yield (block.indptr.searchsorted(places, side="right") - 1, block.indices[window]), block.data[window]
        else:
            yield [ids[window] for ids in block.coords], block.data[window]
