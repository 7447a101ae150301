"""Operands whose entries are on a cluster, as a grid of tiles. The client holds only their statistics."""

import itertools
import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from optimizer._errors import OperandError, OptionError
from optimizer._formats.scipy_arrays import is_scipy_sparse
from optimizer._logical.semirings import numeric_dtype
from optimizer._runtime.cluster.workers import Workers
from optimizer._runtime.ranges import Box, Range, balanced_ranges, even_ranges
from optimizer._stats.summary import Summary
from optimizer._stats.tensor_stats import TensorStats, detach, summary_of
from optimizer._tensors.operand import Operand
from optimizer._tensors.pieces import pieces_of

Place = tuple[int, ...]  # of a tile in its grid
_TILE_BYTES = 128e6


class RemoteOperand(Operand):
    __slots__ = ("_stats", "client", "spans", "tiles")
    _summary: Summary

    def __init__(
        self, client: Any, stats: TensorStats, spans: Sequence[list[Range]], tiles: dict[Place, Any], pydata: bool
    ) -> None:
        """`spans` holds the tiles' ranges along each axis, and `tiles` their futures."""
        self._stats = stats
        self.client = client
        self.spans = spans
        self.tiles = tiles
        self.shape = stats.shape
        self.pydata = pydata
        self.sparse = summary_of(stats).sparse
        self._summary = summary_of(stats)

    @property
    def storage(self) -> NoReturn:  # type: ignore[override]
        raise OperandError(
            "a Tensor that is kept on a cluster can only be used there; fetch it with optimizer.einsum('...', tensor)"
        )

    @property
    def dtype(self) -> np.dtype:
        return self._summary.dtype

    def converted_bytes(self) -> int:
        return 0

    def is_fortran(self) -> bool:
        return False

    def summary(self, count_zeros: bool = False, zero: float = 0) -> Summary:
        return self._summary

    def is_keyed(self) -> bool:
        return False

    def is_symmetric(self) -> bool:
        return self._summary.symmetric

    def bucket(self, count_zeros: bool, zero: float = 0) -> Hashable:
        return "remote"

    def __copy__(self) -> "RemoteOperand":
        return RemoteOperand(self.client, self._stats, self.spans, self.tiles, self.pydata)

    def __reduce__(self) -> NoReturn:
        raise OperandError("a Tensor that is kept on a cluster belongs to its client, and cannot be pickled")

    def ranges(self, axis: int, parts: int) -> list[Range] | None:
        """Ranges that each take an equal share of the tiles, which were cut to hold equal work."""
        if not self.sparse or len(self.spans[axis]) == 1:
            return None
        bounds = [0, *(stop for _, stop in self.spans[axis])]
        cuts = np.interp(np.arange(1, parts) * (len(bounds) - 1) / parts, range(len(bounds)), bounds)
        return list(itertools.pairwise(sorted({0, bounds[-1], *(min(int(cut), bounds[-1]) for cut in cuts)})))

    def overlaps(self, window: Box) -> Iterator[tuple[Place, Box, Box]]:
        """Each tile that the window meets, with the overlap as the tile numbers it and as the window does."""
        wanted = [window.get(axis, (0, size)) for axis, size in enumerate(self.shape)]
        met = [
            [n for n, (start, stop) in enumerate(spans) if max(start, low) < min(stop, high)] or [0]
            for spans, (low, high) in zip(self.spans, wanted, strict=True)
        ]
        for place in itertools.product(*met):
            in_tile, in_window = {}, {}
            for axis, number in enumerate(place):
                (start, stop), (low, high) = self.spans[axis][number], wanted[axis]
                first, last = max(start, low), min(stop, high)
                if (first, last) != (start, stop):
                    in_tile[axis] = first - start, last - start
                if (first, last) != (low, high):
                    in_window[axis] = first - low, last - low
            yield place, in_tile, in_window


def client_of(operands: Sequence[Operand], given: Any) -> Any:
    """The client that was given, or else the one that keeps an operand."""
    for number, operand in enumerate(operands):
        if isinstance(operand, RemoteOperand):
            given = given or operand.client
            if operand.client is not given:
                raise OptionError(f"operand {number} is kept by another Dask client than the one that runs the einsum")
    return given


def is_dask_array(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def from_dask(array: Any, client: Any, name: str) -> RemoteOperand:
    """The chunks are computed on the cluster, and become the tiles."""
    from distributed import futures_of

    from optimizer._runtime.cluster.tiles import count_entries

    if any(math.isnan(size) for size in array.shape):
        raise OperandError(f"{name} is a Dask array with chunks of unknown size; call its compute_chunk_sizes() first")
    dtype, chunk = numeric_dtype(array.dtype, f"the type of {name}"), array._meta
    pydata = isinstance(chunk, getattr(sys.modules.get("sparse"), "SparseArray", ()))
    if pydata and chunk.fill_value != 0:
        raise OperandError(f"{name} has the fill value {chunk.fill_value}, but unstored entries must be zero")
    tiles = {tuple(future.key[1:]): future for future in futures_of(client.persist(array))}
    nnz = None
    if array.ndim and (pydata or is_scipy_sparse(chunk)):
        nnz = sum(client.gather(client.map(count_entries, list(tiles.values()))))
    spans = [list(itertools.pairwise([0, *itertools.accumulate(sizes)])) for sizes in array.chunks]
    return RemoteOperand(client, TensorStats(array.shape, nnz, dtype), spans, tiles, pydata)


def upload(operand: Operand, client: Any) -> RemoteOperand:
    """Spread a tensor over the workers, in tiles along its outermost axis."""
    workers, storage = Workers(client), operand.storage
    stats = detach(operand.summary(count_zeros=True))
    spans = [[(0, size)] for size in operand.shape]
    windows: list[Box] = [{}]
    if storage.values.size > 1:
        axis = operand.summary().order[0]
        parts = workers.threads * math.ceil(storage.nbytes / workers.threads / _TILE_BYTES)
        size = operand.shape[axis]
        spans[axis] = balanced_ranges(size, parts, [storage]) if storage.tree else even_ranges(size, parts)
        windows = [{axis: span} for span in spans[axis]]
    tiles = {}
    places = itertools.product(*(range(len(ranges)) for ranges in spans))
    for number, (place, window) in enumerate(zip(places, windows, strict=True)):
        tiles[place] = workers.send(pieces_of([operand], [window])[0], workers.owner(number, len(windows)))
    return RemoteOperand(client, stats, spans, tiles, operand.pydata)
