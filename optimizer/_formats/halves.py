"""The halves of symmetric tensors: those that a step reads, and those that it makes."""

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array, Level
from optimizer._formats.relabel import relabel
from optimizer._formats.storage import Storage, from_coordinates
from optimizer._machine import require_bytes

_TILE = 64  # rows mirrored at a time, so that the lines being read stay in the cache


def by_degree(storage: Storage) -> tuple[Storage, Array]:
    """A symmetric matrix relabelled from its longest row to its shortest, with the old label of each new one.

    The hubs, which most entries lead to, then lie side by side in memory, and threads start with the most work.
    """
    level = storage.tree[1]
    assert level is not None and storage.tree[0] is None
    order = np.negative(np.diff(level.pos)).argsort(kind="stable")
    return relabel(storage, storage.shape, [order.argsort()] * 2), order


def mirrored(storage: Storage, row: int, column: int) -> Storage:
    """What lies above the diagonal of these two axes is replaced by the mirror image of what lies below."""
    if storage.tree:
        rows, columns = convert.listed(storage)[:: 1 if row < column else -1]
        kept, copied = np.flatnonzero(columns <= rows), np.flatnonzero(columns < rows)
        places = [np.concatenate([a.take(kept), b.take(copied)]) for a, b in ((rows, columns), (columns, rows))]
        return from_coordinates(storage.shape, places, storage.values.take(np.concatenate([kept, copied])))
    square = np.moveaxis(storage.values, (row, column), (-2, -1))
    for start in range(0, storage.shape[row], _TILE):
        tile = slice(start, start + _TILE)
        square[..., :start, tile] = square[..., tile, :start].swapaxes(-1, -2)
        corner = square[..., tile, tile]
        np.copyto(corner, corner.swapaxes(-1, -2), where=~np.tri(corner.shape[-1], dtype=bool))
    return storage


def towards_hubs(storage: Storage) -> Storage:
    """The entries whose column has the higher degree, or the same and the higher number.

    No row then has more than the root of the number of entries (Chiba and Nishizeki, SIAM J. Comput. 1985).
    """
    root, level = storage.tree
    assert level is not None
    require_bytes(20 * len(level.crd) + 16 * len(level.pos), "half of a symmetric matrix")
    degrees = np.diff(level.pos)
    ranks = np.empty(len(degrees), level.pos.dtype)
    ranks[degrees.argsort(kind="stable")] = np.arange(len(ranks))
    columns = level.crd if root is None else root.crd.searchsorted(level.crd)
    half = _kept(storage, ranks.repeat(degrees) < ranks.take(columns))
    half.short = True
    return half


def diagonal(storage: Storage) -> Storage:
    return _kept(storage, np.equal(*convert.listed(storage)))


def _kept(storage: Storage, is_kept: Array) -> Storage:
    (root, level), kept = storage.tree, np.flatnonzero(is_kept)
    assert level is not None
    if root is None:
        pos = np.zeros(len(is_kept) + 1, level.pos.dtype)
        np.cumsum(is_kept, out=pos[1:])
        tree = None, Level(level.size, pos.take(level.pos), level.crd.take(kept))
        part = Storage(storage.shape, tree, storage.values.take(kept), storage.ordered)
    else:
        part = from_coordinates(
            storage.shape, [x.take(kept) for x in convert.listed(storage)], storage.values.take(kept)
        )
    part.ones = bool((part.values == 1).all())
    return part
