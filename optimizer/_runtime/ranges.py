"""Cutting an index into ranges of about equal work."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from optimizer._formats.storage import Storage

Range = tuple[int, int]
Box = dict[int, Range]  # a block of the iteration space: the range of each index that is cut
_GRID = 4096
# Starting a row costs about as much as this many entries.
_ROW_WORK = 6
# In predicted seconds: slices aim to be this long, and none is longer than this.
_SLICE_SECONDS = 400e-6
_LONGEST_SLICE = 0.05


def count_parts(seconds: float, threads: int) -> int:
    """Spare slices even out the threads' loads, and short ones let an interrupt through."""
    each = max(min(seconds / _SLICE_SECONDS, 16) if threads > 1 else 1, min(seconds / _LONGEST_SLICE, 4096))
    return threads * max(math.ceil(each), 1)


def even_ranges(size: int, parts: int) -> list[Range]:
    parts = max(min(parts, size), 1)
    return list(itertools.pairwise(size * part // parts for part in range(parts + 1)))


def balanced_ranges(size: int, parts: int, rooted: Sequence[Storage]) -> list[Range]:
    """`rooted` holds the sparse tensors whose outermost level is the index."""
    if parts == 1 or not rooted:
        return even_ranges(size, parts)
    # The tensor with the fewest roots decides which coordinates have any work at all.
    storage = min(rooted, key=lambda s: (size if s.tree[0] is None else len(s.tree[0].crd), -len(s.values)))
    root = storage.tree[0]
    roots = size if root is None else len(root.crd)
    if not roots:
        return [(0, size)]
    points = min(roots, _GRID, 64 * parts)
    grid = below = np.arange(points + 1) * roots // points
    for level in storage.tree[1:]:
        assert level is not None
        below = level.pos[below]
    work = below + _ROW_WORK * grid
    cuts = grid[work.searchsorted(np.arange(1, parts) * (work[-1] / parts))]
    cuts = cuts[cuts < roots]
    return list(itertools.pairwise(sorted({0, size, *(cuts if root is None else root.crd[cuts]).tolist()})))
