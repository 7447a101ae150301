"""The tasks that cut, join and add the tiles of a tensor. They run on the workers, and never change their inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._formats import convert
from optimizer._formats.storage import Storage, with_ones_noted
from optimizer._logical.semirings import PLUS_TIMES, Arithmetic
from optimizer._runtime.joining import DenseJoiner, SparseJoiner
from optimizer._runtime.pieces import join_unordered, piece_of
from optimizer._runtime.ranges import Box
from optimizer._runtime.task import check_failed
from optimizer._tensors.ingest import ingest
from optimizer._tensors.operand import Operand
from optimizer._tensors.pieces import pieces_of


class Part:
    """A tile of a result, or one term of such a tile, with the records of the runs that made it."""

    def __init__(self, storage: Storage, records: list[Any]) -> None:
        self.storage = storage
        self.records = records

    def __sizeof__(self) -> int:
        """Dask weighs transfers and spills by it."""
        return self.storage.nbytes


def operand_of(tile: Any) -> Operand:
    """A tile is an operand, a part of a result, or a chunk of a Dask array."""
    if isinstance(tile, Operand):
        return tile
    if isinstance(tile, Part):
        return Operand(convert.sort_fibres(tile.storage))
    operand = ingest(tile, "a chunk of a Dask array")
    return Operand(operand.storage, operand.order)


def count_entries(tile: Any) -> int:
    return (tile if isinstance(tile, Part) else operand_of(tile)).storage.values.size


def report(part: Part) -> tuple[int, list[Any]]:
    return count_entries(part), part.records


def cut_tile(window: Box, tile: Any) -> Operand:
    return pieces_of([operand_of(tile)], [window])[0]


def join_tiles(shape: tuple[int, ...], boxes: Sequence[Box], *tiles: Any) -> Operand:
    """The boxes cover the shape once, in row-major order."""
    storages = [in_axis_order(operand_of(tile)) for tile in tiles]
    joiner = joiner_for(shape, storages[0].values.dtype, bool(storages[0].tree))
    for box, storage in zip(boxes, storages, strict=True):
        joiner.add(box, storage)
    whole = joiner.result(1)
    return Operand(with_ones_noted(whole) if whole.tree else whole)


def joiner_for(shape: tuple[int, ...], dtype: np.dtype, sparse: bool) -> DenseJoiner | SparseJoiner:
    """For tiles that do not overlap, so that no semiring's addition is ever used."""
    axes, arithmetic = tuple(range(len(shape))), Arithmetic(PLUS_TIMES, dtype)
    if sparse:
        return SparseJoiner(axes, len(axes), shape, arithmetic, keep=True)
    return DenseJoiner(axes, shape, arithmetic, 1)


def in_axis_order(operand: Operand) -> Storage:
    return operand.storage if operand.order is None else convert.arrange(operand.storage, operand.order)


def add_parts(add: np.ufunc, *parts: Part) -> Part:
    first = parts[0].storage
    records = [record for part in parts for record in part.records]
    if first.tree:
        pieces = [piece_of(part.storage, [0] * len(first.shape)) for part in parts]
        return Part(join_unordered(first.shape, pieces, add), records)
    total = first.values.copy(order="K")
    with np.errstate(all="ignore"):
        for part in parts[1:]:
            add(total, part.storage.values, out=total)
    return Part(Storage(first.shape, (), total), records)


def finish_part(dtype: np.dtype | None, checked: bool, part: Part) -> Part:
    if checked and not Operand(part.storage).is_finite():
        raise check_failed()
    return part if dtype is None else Part(convert.cast(part.storage, dtype), part.records)
