"""Putting a step's output together from the parts that its slices produce."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array, index_type
from optimizer._formats.storage import Storage, filled
from optimizer._logical.query import Indices
from optimizer._logical.semirings import Arithmetic
from optimizer._machine import ALLOWANCE, SLIGHT_BYTES, require_bytes, spare_bytes
from optimizer._plan.nest import accumulator_for
from optimizer._runtime.pieces import Piece, join_rows, join_unordered, piece_of
from optimizer._runtime.ranges import Box

_HEADROOM = 1.25  # over the estimate


class DenseJoiner:
    def __init__(self, output: Indices, sizes: Sequence[int], arithmetic: Arithmetic, terms: int) -> None:
        """A cell is the sum of several `terms` if an index that the output lacks may be cut."""
        self.output = output
        self.overlapping = terms > 1
        self.semiring, self.dtype = arithmetic
        self.parts = 0
        wide = accumulator_for(self.dtype, terms * self.semiring.rounds)
        self.values = filled([sizes[index] for index in output], wide, self.semiring.zero if terms > 1 else None)

    def add(self, box: Box, part: Storage) -> None:
        cells: tuple[Any, ...] = (*[slice(*box.get(index, (None,))) for index in self.output], ...)
        window = self.values[cells]
        self.parts += 1
        if self.overlapping and not all([index in self.output for index in box]):
            with np.errstate(all="ignore"):
                self.semiring.add(window, part.values, out=window)
        else:
            window[...] = part.values

    def result(self, threads: int) -> Storage:
        return convert.cast(Storage(self.values.shape, (), self.values), self.dtype)


class SparseJoiner:
    """Takes parts in the order of their boxes. Unless it is to `keep` them, it only checks that they would fit."""

    overlapping = True

    def __init__(
        self, output: Indices, depth: int, sizes: Sequence[int], arithmetic: Arithmetic, keep: bool, expected: float = 0
    ) -> None:
        """`expected` is the number of values that the parts should hold."""
        self.output = output
        self.depth = depth
        self.shape = tuple(sizes[index] for index in output)
        self.semiring = arithmetic.semiring
        self.keep = keep
        self.allowance = ALLOWANCE.get()
        self.rows: list[list[Array]] = []  # of each part: its rows' coordinates, and where their entries end
        self.by_rows = self.ordered = True
        self.entries = self.parts = 0
        # The entries go straight into long arrays, and so are never held twice. Under a limit those are as long as the
        # room allows. Pages that are never written take no memory.
        kind = np.dtype(index_type(self.shape[depth - 1]))
        cell_bytes = arithmetic.dtype.itemsize * math.prod(self.shape[depth:])
        self.entry_bytes = kind.itemsize + cell_bytes
        wanted = _HEADROOM * expected * arithmetic.dtype.itemsize / (cell_bytes or 1)
        room = self.allowance.room if self.allowance else min(wanted * self.entry_bytes, spare_bytes())
        most = int(room / self.entry_bytes) + 1 if keep else 0
        self.crd = np.empty(most, kind)
        self.values = np.empty((most, *self.shape[depth:]), arithmetic.dtype)

    def add(self, box: Box, part: Storage) -> None:
        self.parts += 1
        start, self.entries = self.entries, self.entries + len(part.values)
        if self.allowance is not None:
            what = f"a sparse tensor of shape {self.shape} with at least {self.entries:,} entries"
            self.allowance.take(len(part.values) * self.entry_bytes, what)
        if not self.keep:
            return
        self.by_rows &= box.keys() <= {self.output[0]}
        self.ordered &= part.ordered
        piece = piece_of(part, [box.get(index, (0,))[0] for index in self.output[: self.depth]])
        tail = self.output[self.depth :]
        if not box.keys().isdisjoint(tail):
            values = np.full((len(part.values), *self.shape[self.depth :]), self.semiring.zero, part.values.dtype)
            values[:, *(slice(*box.get(index, (None,))) for index in tail)] = part.values
            piece = piece._replace(values=values)
        assert piece.ends is not None
        if self.allowance is not None:
            self.allowance.held += 8 * self.depth * len(piece.ends)
        if self.entries > len(self.crd):
            require_bytes(self.entries * self.entry_bytes, f"a sparse tensor of shape {self.shape}")
            self.crd, self.values = (_lengthened(whole, start, 2 * self.entries) for whole in (self.crd, self.values))
        self.crd[start : self.entries], self.values[start : self.entries] = piece.crd, piece.values
        self.rows.append([*[row.copy() for row in piece.rows], piece.ends.astype(np.int64) + start])

    def result(self, threads: int) -> Storage:
        for whole in (self.crd, self.values):
            whole.resize((self.entries, *whole.shape[1:]), refcheck=False)
        *rows, ends = [np.concatenate(column) for column in zip(*self.rows, strict=True)]
        pieces = [Piece(rows, ends, self.crd, self.values)]
        if self.allowance is not None:
            self.allowance.held -= SLIGHT_BYTES
        if self.by_rows:
            return join_rows(self.shape, pieces, None, self.ordered, threads)
        require_bytes(8 * self.depth * self.entries, f"merging {self.entries:,} entries")
        return join_unordered(self.shape, pieces, self.semiring.add)


def _lengthened(array: Array, used: int, length: int) -> Array:
    longer = np.empty((length, *array.shape[1:]), array.dtype)
    longer[:used] = array[:used]
    return longer
