"""The parts of a symmetric matrix that a step reads if it visits one order of its indices."""

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array, Level
from optimizer._formats.storage import Storage, from_coordinates
from optimizer._machine import require_bytes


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
