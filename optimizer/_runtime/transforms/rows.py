"""The transforms that reduce each row: its product, the place of its extreme, and its largest values.

A sparse row's unstored cells all hold the fill value, so they are counted, and only the first few are ever listed.
Threads take bands of rows, which also bounds the temporaries.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array, coordinates_of, unroll
from optimizer._formats.storage import Storage, filled
from optimizer._machine import require_bytes
from optimizer._runtime.threads import run_each
from optimizer._runtime.transforms.task import Task

_BAND = 1 << 18  # values
# A row is cut into so many runs for each value that is wanted. More leave fewer candidates, but each costs a call.
_RUNS = 2


class _Band(NamedTuple):
    """Some rows. Dense ones have `values` with two axes, and nothing else."""

    values: Array
    pos: Array | None
    crd: Array | None
    width: int
    fill: Any


def product(task: Task) -> Storage:
    def of_band(band: _Band) -> Array:
        if band.pos is None:
            return band.values.prod(1, task.dtype)
        lengths = np.diff(band.pos)
        products, some = np.ones(len(lengths), task.dtype), lengths > 0
        products[some] = np.multiply.reduceat(band.values, band.pos[:-1][some], dtype=task.dtype)
        unstored = np.power(task.dtype.type(band.fill), band.width - lengths.astype(np.int64))
        if task.dtype.kind in "iu":  # NumPy would take the power of a uint64 in floats
            unstored = np.power(
                np.array(band.fill).astype(np.uint64), (band.width - lengths.astype(np.int64)).view(np.uint64)
            )
        return np.where(lengths < band.width, products * unstored.astype(task.dtype), products)

    return _by_bands(task, 1, of_band)


def position(task: Task) -> Storage:
    def of_band(band: _Band) -> Array:
        if band.pos is None:
            return (np.argmax if task.how.name == "argmax" else np.argmin)(band.values, 1)
        if task.how.name == "argmin":
            reverse = np.negative if band.values.dtype.kind in "fc" else np.invert
            band = band._replace(values=reverse(band.values), fill=reverse(band.fill))
        return _largest(band, 1)[0]

    return _by_bands(task, 1, of_band)


def top_k(task: Task) -> Storage:
    def of_band(band: _Band) -> Array:
        return np.concatenate(_largest(band, task.shape[-1] // 2), 1, dtype=task.dtype, casting="unsafe")

    return _by_bands(task, task.shape[-1], of_band)


def _by_bands(task: Task, each: int, work: Callable[[_Band], Array]) -> Storage:
    """`work` gives `each` values for every row."""
    source, fill = task.inputs[0], task.inputs[1].values.astype(task.inputs[0].values.dtype)[()]
    count, width = math.prod(source.shape[:-1]), source.shape[-1]
    out = filled(task.shape, task.dtype, None)
    if source.tree:
        pos, crd, values = _pointers(source, count), source.tree[-1].crd, source.values  # type: ignore[union-attr]
        load = pos + each * np.arange(count + 1)
        cuts = np.unique([0, *load.searchsorted(np.arange(_BAND, load[-1], _BAND)), count]).tolist()
    else:
        values = (source.values if source.values.ndim <= 2 else convert.contiguous(source.values)).reshape(count, width)
        cuts = [*range(0, count, max(_BAND // width, 1)), count]
    require_bytes(
        min(source.values.size, _BAND) * (values.itemsize + 2) * min(task.threads, len(cuts) - 1), "a band of rows"
    )

    def run(number: int) -> None:
        start, stop = cuts[number : number + 2]
        if source.tree:
            entries = slice(pos[start], pos[stop])
            band = _Band(values[entries], pos[start : stop + 1] - pos[start], crd[entries], width, fill)
        else:
            band = _Band(values[start:stop], None, None, width, fill)
        with np.errstate(all="ignore"):
            out.reshape(count, each)[start:stop] = work(band).reshape(-1, each)

    run_each(run, range(len(cuts) - 1), task.threads)
    return Storage(task.shape, (), out)


def _pointers(source: Storage, rows: int) -> Array:
    """Where each row's entries start, whether or not the tree has the row."""
    *upper, last = source.tree
    assert last is not None
    if upper in ([], [None]):
        return last.pos.astype(np.int64)
    pos = filled((rows + 1,), np.dtype(np.int64), 0, "an array of row pointers")
    pos[1 + np.ravel_multi_index(coordinates_of(tuple(upper)), source.shape[:-1])] = np.diff(last.pos)
    return pos.cumsum(out=pos)


def _largest(band: _Band, k: int) -> tuple[Array, Array]:
    """Each row's k largest values, after their columns. NaN is the largest, and of equals the first is."""
    values = band.values.reshape(-1)
    pos = np.arange(len(band.values) + 1) * band.width if band.pos is None else band.pos
    lengths = np.diff(pos)
    floors, bounded = _floors(values, pos, lengths, k)
    places = np.flatnonzero(
        ~(values < floors.repeat(lengths))
        if bounded.all()
        else ~((values < floors.repeat(lengths)) & bounded.repeat(lengths))
    )
    rows = pos.searchsorted(places, "right") - 1
    columns, found = places - pos[rows] if band.crd is None else band.crd.take(places), values.take(places)
    if band.crd is not None and (needy := (lengths < band.width) & ~(bounded & (floors > band.fill))).any():
        more = _first_unstored(band, np.flatnonzero(needy), k)
        rows, columns = np.concatenate([rows, more[0]]), np.concatenate([columns, more[1]])
        found = np.concatenate([found, np.full(len(more[0]), band.fill)])
    ranked = np.lexsort((~columns, np.where(found != found, np.nan, found) if found.dtype.kind == "c" else found, rows))
    chosen = ranked[np.bincount(rows, minlength=len(lengths)).cumsum()[:, np.newaxis] - np.arange(1, k + 1)]
    return columns[chosen], found[chosen]


def _floors(values: Array, pos: Array, lengths: Array, k: int) -> tuple[Array, Array]:
    """For the rows that are long enough to have one, a value that at least k of their entries reach.

    It is the k-th largest of the maxima of some runs, which leaves about 2k entries to sort.
    """
    runs = _RUNS * k if k > 1 else 1
    floors, bounded = np.zeros(len(lengths), values.dtype), lengths >= runs
    if bounded.any():
        starts = pos[:-1][bounded, np.newaxis] + lengths[bounded, np.newaxis] * np.arange(runs + 1) // runs
        # The last run of each row is followed by one that covers any short rows, and is dropped.
        edges = starts.reshape(-1)
        maxima = np.maximum.reduceat(values[: edges[-1]], edges[:-1])
        maxima = np.append(maxima, maxima[-1]).reshape(-1, runs + 1)[:, :-1]
        floors[bounded] = np.sort(maxima, 1)[:, runs - k]
    return floors, bounded


def _first_unstored(band: _Band, rows: Array, k: int) -> tuple[Array, Array]:
    """At least the first k unstored cells of these rows, as far as they have them."""
    assert band.pos is not None and band.crd is not None
    lengths = band.pos[rows + 1] - band.pos[rows]
    reach = np.minimum(lengths + k, band.width)
    owners, columns = unroll(np.zeros(len(rows), np.int64), reach)
    own, at = unroll(band.pos[rows], lengths)
    near = band.crd[at] < reach[own]
    free = np.ones(len(columns), bool)
    free[(reach.cumsum() - reach)[own[near]] + band.crd[at[near]]] = False
    return rows[owners[free]], columns[free]
