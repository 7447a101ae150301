"""Giving a tensor's coordinates the positions that they have in a longer list of names."""

from collections.abc import Sequence

import numpy as np

from optimizer._errors import ShapeError
from optimizer._formats import convert
from optimizer._formats.fibres import Array, Level, index_type
from optimizer._formats.levels import is_addressable
from optimizer._formats.storage import Storage, filled, from_coordinates
from optimizer._machine import require_bytes

_DISPLACED = "a tensor has values in positions without a name, which other operands' names now take"


def relabel(storage: Storage, shape: tuple[int, ...], places: Sequence[Array | None]) -> Storage:
    """For each level, `places` has the new position of each coordinate, or None if they stay. At -1 nothing may lie.

    The cells that are gained are not stored, so a dense tensor that gains any becomes sparse.
    """
    if not storage.tree:
        moved = [(axis, own) for axis, own in enumerate(places) if own is not None]
        if shape == storage.shape and all([own.min(initial=0) >= 0 for _, own in moved]):
            require_bytes(2 * storage.values.nbytes, "a tensor in the order of its names")
            values = storage.values
            for axis, own in moved:
                values = values.take(np.argsort(own), axis)
            return Storage(shape, (), values)
        storage, places = _without_gaps(storage, places)
        storage = convert.sparsify(convert.cast(storage, storage.values.dtype.newbyteorder("=")), None)
    require_bytes(2 * (storage.nbytes - storage.values.nbytes), "a tensor's coordinates under the shared names")
    if not all([own is None or (own[1:] > own[:-1]).all() for own in places]):
        columns = [
            _moved(column, own, size) for column, own, size in zip(convert.listed(storage), places, shape, strict=True)
        ]
        relabelled = from_coordinates(shape, columns, storage.values)
        relabelled.ones = storage.ones
        return relabelled
    # The order of the entries stays, so the values are shared.
    tree = [
        level and Level(size, level.pos, _moved(level.crd, own, size))
        for level, size, own in zip(storage.tree, shape, places, strict=True)
    ]
    if tree[0] is None and (places[0] is not None or shape[0] != storage.shape[0]):
        assert tree[1] is not None
        tree[:2] = _rooted(tree[1], shape[0], places[0], len(storage.values))
    kind = index_type(max(len(storage.values), *shape))
    tree = [x and Level(x.size, x.pos.astype(kind, copy=False), x.crd.astype(kind, copy=False)) for x in tree]
    return Storage(shape, tuple(tree), storage.values, storage.ordered, storage.ones)


def _without_gaps(dense: Storage, places: Sequence[Array | None]) -> tuple[Storage, list[Array | None]]:
    """Only the zeros that have no place are dropped, since in another semiring a 0 is a value."""
    values, kept = dense.values, list(places)
    for axis, own in enumerate(places):
        if own is not None and own.min(initial=0) < 0:
            require_bytes(2 * values.nbytes, "a tensor without its unnamed positions")
            if values.compress(own < 0, axis).any():
                raise ShapeError(_DISPLACED)
            values, kept[axis] = values.compress(own >= 0, axis), own[own >= 0]
    return dense if values is dense.values else Storage(values.shape, (), values), kept


def _moved(coordinates: Array, places: Array | None, size: int) -> Array:
    if places is None:
        return coordinates
    moved = places.astype(index_type(size), copy=False)[coordinates]
    if moved.min(initial=0) < 0:
        raise ShapeError(_DISPLACED)
    return moved


def _rooted(rows: Level, size: int, places: Array | None, entries: int) -> list[Level | None]:
    """The first two levels, from the fibres under a dense root."""
    present = np.flatnonzero(np.diff(rows.pos))
    coordinates = _moved(present, places, size)
    if not is_addressable(size, entries):
        root = Level(size, np.array([0, len(present)]), coordinates)
        return [root, Level(rows.size, np.append(rows.pos[present], rows.pos[-1]), rows.crd)]
    pos = filled((size + 1,), rows.pos.dtype, 0, "an array of row pointers")
    pos[coordinates + 1] = rows.pos[present + 1]
    return [None, Level(rows.size, np.maximum.accumulate(pos, out=pos), rows.crd)]
