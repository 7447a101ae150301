"""How a contraction of two dense tensors becomes a batched matrix product, copying only what it must."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from optimizer._logical.query import Indices

# Leaving an operand in place is worth extra batches only if each matrix keeps this many rows.
_FEWEST_ROWS = 24
_MOST_TBLIS_INDICES = 52
# With fewer inner terms than this, mirroring a cell of a symmetric product costs more than computing it.
THICK = 64

Sizes = Sequence[int] | Mapping[int, int]  # by index


class Side(NamedTuple):
    rows: Indices  # the kept indices that form the matrix
    outer: Indices  # its other kept indices, which become batches
    presummed: Indices  # the indices that only this operand has, and the output lacks
    copied: bool


class Matmul(NamedTuple):
    batch: Indices
    inner: Indices
    left: Side
    right: Side

    @property
    def output(self) -> Indices:
        return (*self.batch, *self.left.rows, *self.right.rows)


def as_matmul(left: Indices, right: Indices, kept: Sequence[int], sizes: Sizes) -> Matmul:
    """`left` and `right` list each operand's indices from the longest stride to the shortest."""
    larger = max(left, right, key=lambda order: math.prod([sizes[x] for x in order]))
    inner = tuple([x for x in larger if x in left and x in right and x not in kept])
    shared = tuple([x for x in larger if x in left and x in right and x in kept])
    one, other = _side(left, right, inner, kept, sizes), _side(right, left, inner, kept, sizes)
    return Matmul((*shared, *one.outer, *other.outer), inner, one, other)


def suits_tblis(left: Indices, right: Indices, kept: Sequence[int], dtype: np.dtype) -> bool:
    """Whether TBLIS is installed and takes this pair: it has one-letter labels, and sums only shared indices."""
    return (
        dtype.char in "fdFD"
        and len({*left, *right}) <= _MOST_TBLIS_INDICES
        and set(left).symmetric_difference(right) <= set(kept)
        and _has_tblis()
    )


@cache
def _has_tblis() -> bool:
    return find_spec("pytblis") is not None


def _side(order: Indices, partner: Indices, inner: Indices, kept: Sequence[int], sizes: Sizes) -> Side:
    own = tuple([x for x in order if x not in partner and x in kept])
    presummed = tuple([x for x in order if x not in partner and x not in kept])
    # Axes of size 1 have no say in the memory layout.
    laid = [x for x in order if sizes[x] != 1 and x not in presummed]
    summed = [x for x in inner if sizes[x] != 1]
    at = laid.index(summed[0]) if summed else len(laid)
    if laid[at : at + len(summed)] != summed:
        return Side(own, (), presummed, True)

    # BLAS needs a unit stride, so the last axis must belong to the inner indices or to the rows.
    before = laid[:at] if at + len(summed) == len(laid) else laid
    while before is not laid and before and before[-1] not in own:
        before.pop()
    rows: list[int] = []
    while len(rows) < len(before) and before[-1 - len(rows)] in own:
        rows.insert(0, before[-1 - len(rows)])
    outer = tuple([x for x in own if x not in rows and sizes[x] != 1])
    unit_stride = not laid or laid[-1] in summed or laid[-1] in rows
    if not unit_stride or (outer and math.prod([sizes[x] for x in rows]) < _FEWEST_ROWS):
        return Side(own, (), presummed, True)
    return Side(tuple([x for x in own if x not in outer]), outer, presummed, False)
