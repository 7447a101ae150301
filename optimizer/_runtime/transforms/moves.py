"""The transforms that only move values. A sparse tensor's entries get new coordinates, so none is ever densified."""

import math
from collections.abc import Sequence

import numpy as np

from optimizer._formats import convert
from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage, filled, from_coordinates
from optimizer._machine import require_bytes
from optimizer._runtime.transforms.task import Task


def sliced(task: Task) -> Storage:
    (source,), at, (start, step) = task.inputs, task.how.at, task.how.numbers
    picked = range(start, start + step * math.prod(task.shape[task.span(task.shape)]), step)
    if not source.tree:
        view = source.values[(slice(None),) * at + (slice(start, None, step),)]
        return _borrowed(view[(slice(None),) * at + (slice(len(picked)),)].reshape(task.shape))
    low, high = sorted((picked[0], picked[-1]))
    if at == 0:  # only the fibres in between are read
        source, start, low, high = convert.narrow(source, 0, low, high + 1), start - low, 0, high - low
    columns = convert.listed(source)
    kept = np.flatnonzero((columns[at] >= low) & (columns[at] <= high))
    places = columns[at].take(kept).astype(np.int64) - start
    if step != 1:
        places, missed = np.divmod(places, step)
        kept, places = kept[missed == 0], places[missed == 0]
    columns = [column.take(kept) for column in columns]
    columns[at : at + 1] = [places] * (len(task.shape) - task.shared)
    return _listed(task, columns, source.values.take(kept))


def reshaped(task: Task) -> Storage:
    (source,) = task.inputs
    if not source.tree:
        return _borrowed(
            convert.contiguous(source.values).reshape(task.shape), copied=not source.values.flags.c_contiguous
        )
    columns, taken = convert.listed(source), task.span(source.shape)
    flat = np.zeros(len(source.values), np.int64)
    for column, size in zip(columns[taken], source.shape[taken], strict=True):
        flat = flat * size + column
    made: list[Array] = []
    for size in reversed(task.shape[task.span(task.shape)]):
        flat, place = np.divmod(flat, size)
        made.insert(0, place)
    columns[taken] = made
    return _listed(task, columns, source.values.copy())


def concatenated(task: Task) -> Storage:
    """An input may lack the axis, which then has the length 1."""
    at, shapes = task.how.at, [list(task.shape) for _ in task.inputs]
    for shape, source in zip(shapes, task.inputs, strict=True):
        shape[at] = math.prod(source.shape[task.span(source.shape)])
    if not any([source.tree for source in task.inputs]):
        arrays = [source.values.reshape(shape) for source, shape in zip(task.inputs, shapes, strict=True)]
        return Storage(
            task.shape, (), np.concatenate(arrays, at, filled(task.shape, task.dtype, None), casting="unsafe")
        )
    tables, offset = [], 0
    for source, shape in zip(task.inputs, shapes, strict=True):
        if math.prod(shape):
            if not source.tree:
                source = convert.sparsify(Storage(tuple(shape), (), source.values.reshape(shape)), 0)
            columns = convert.listed(source)
            own = (
                columns.pop(at).astype(np.int64)
                if len(columns) == len(shape)
                else np.zeros(len(source.values), np.int64)
            )
            tables.append([*columns[:at], own + offset, *columns[at:], source.values])
        offset += shape[at]
    *columns, values = [np.concatenate(column) for column in zip(*tables, strict=True)]
    return _listed(task, columns, values)


def band(task: Task) -> Storage:
    (source,), at, (lowest, highest) = task.inputs, task.how.at, task.how.numbers
    entries = source if source.tree else convert.sparsify(source, None)
    columns = convert.listed(entries)
    offsets = columns[at + 1].astype(np.int64) - columns[at]
    kept = np.flatnonzero((offsets >= lowest) & (offsets <= highest))
    return _listed(task, [column.take(kept) for column in columns], entries.values.take(kept))


def _listed(task: Task, columns: Sequence[Array], values: Array) -> Storage:
    if not columns:
        return Storage((), (), np.asarray(values[0] if len(values) else 0, values.dtype))
    require_bytes(sum([column.nbytes for column in columns]), "the coordinates of a sparse tensor")
    return from_coordinates(task.shape, columns, values)


def _borrowed(view: Array, copied: bool = False) -> Storage:
    """No step may write over it, and a caller must not get it."""
    storage = Storage(view.shape, (), view.view())
    storage.values.flags.writeable, storage.borrowed = copied, not copied
    return storage
