"""Putting a sparse tensor together from the pieces that slices produce."""

import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimizer._formats.fibres import Array, Level, coordinates_of, index_type
from optimizer._formats.storage import Storage, filled, from_coordinates, grow_tree
from optimizer._runtime.threads import run_each

_WORTH_THREADS = 1 << 16


class Piece(NamedTuple):
    rows: list[Array]  # the coordinates on every sparse level but the last
    ends: Array | None  # where each row's entries end; None if `rows` lists every entry
    crd: Array
    values: Array


def piece_of(storage: Storage, offsets: Sequence[int]) -> Piece:
    """A slice's result, moved back to where the slice starts on each of its sparse axes."""
    *upper, last = storage.tree
    assert last is not None
    nonempty = np.flatnonzero(np.diff(last.pos))
    columns = [nonempty] if upper == [None] else coordinates_of(tuple(upper))
    columns.append(last.crd)
    columns = [
        column.astype(index_type(offset + size), copy=False) + offset if offset else column
        for column, offset, size in zip(columns, offsets, storage.shape, strict=False)
    ]
    return Piece(columns[:-1], last.pos[1:][nonempty], columns[-1], storage.values)


class Collector:
    """Moves each slice's entries to their place in the whole, as soon as the slices before it have been counted.

    The slices' own buffers are then reused while they are warm, and only the whole is new memory.
    """

    def __init__(self, crd: Array, values: Array, slices: int) -> None:
        self._crd, self._values = crd, values
        self._slices: list[list[Piece] | None] = [None] * slices
        self._turn = self._end = 0
        self._lock = threading.Lock()

    def add(self, number: int, pieces: list[Piece]) -> None:
        moves = []
        with self._lock:
            self._slices[number] = pieces
            while self._turn < len(self._slices) and (ready := self._slices[self._turn]) is not None:
                for place, piece in enumerate(ready):
                    window = slice(self._end, self._end + len(piece.crd))
                    self._end = window.stop
                    if self._end <= len(self._crd):
                        ready[place] = piece._replace(crd=self._crd[window], values=self._values[window])
                        moves.append((ready[place], piece))
                self._turn += 1
        for target, source in moves:
            target.crd[...], target.values[...] = source.crd, source.values

    def pieces(self) -> list[Piece]:
        return [piece for pieces in self._slices for piece in pieces or ()]

    def whole(self) -> tuple[Array, Array] | None:
        """The coordinates and values of all the pieces, unless there were too many."""
        return (self._crd[: self._end], self._values[: self._end]) if self._end <= len(self._crd) else None


def join_rows(
    shape: tuple[int, ...],
    pieces: Sequence[Piece],
    lengths: Array | None,
    ordered: bool,
    threads: int,
    whole: tuple[Array, Array] | None = None,
) -> Storage:
    """The pieces' rows ascend. `lengths[i + 1]`, if given, is the length of row i of a CSR output."""
    offsets = [0, *itertools.accumulate([len(piece.crd) for piece in pieces])]
    crd, values = whole or (pieces[0].crd, pieces[0].values)
    if len(pieces) > 1 and whole is None:
        kind = np.result_type(*{piece.crd.dtype for piece in pieces})
        crd = filled(offsets[-1:], kind, None, "a sparse tensor's coordinates")
        values = filled((offsets[-1], *values.shape[1:]), values.dtype, None, "a sparse tensor's values")

        def copy(number: int) -> None:
            window = slice(offsets[number], offsets[number + 1])
            crd[window], values[window] = pieces[number].crd, pieces[number].values

        run_each(copy, range(len(pieces)), threads if values.size > _WORTH_THREADS else 1)
    if lengths is not None:
        pos = np.add.accumulate(lengths, dtype=lengths.dtype if len(crd) < 2**31 else np.int64)
        return Storage(shape, (None, Level(shape[1], pos, crd)), values, ordered)
    depth = len(pieces[0].rows) + 1
    if depth == 1:
        pos = np.array([0, len(crd)], index_type(max(len(crd), shape[0])))
        return Storage(shape, (Level(shape[0], pos, crd),), values, ordered)
    rows = [np.concatenate(column) for column in zip(*(piece.rows for piece in pieces), strict=True)]
    ends = [p.ends.astype(np.int64) + at for p, at in zip(pieces, offsets, strict=False) if p.ends is not None]
    last = Level(shape[depth - 1], np.concatenate([[0], *ends]), crd)
    return Storage(shape, grow_tree(shape, rows, last), values, ordered)


def join_unordered(shape: tuple[int, ...], pieces: Sequence[Piece], add: np.ufunc) -> Storage:
    """The pieces may overlap, and their entries come in any order."""
    tables = []
    for rows, ends, crd, _ in pieces:
        lengths = 1 if ends is None else np.diff(ends, prepend=0)
        tables.append([*(np.repeat(row, lengths) for row in rows), crd])
    columns = [np.concatenate(column) for column in zip(*tables, strict=True)]
    with np.errstate(all="ignore"):
        return from_coordinates(shape, columns, np.concatenate([piece.values for piece in pieces]), add)
