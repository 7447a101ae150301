"""The transforms that mark cells, through which a gradient goes back to where a value was selected."""

import numpy as np

from optimizer._formats import convert
from optimizer._formats.storage import Storage, filled, from_coordinates
from optimizer._machine import require_bytes
from optimizer._runtime.transforms.task import Task


def extremes(task: Task) -> Storage:
    """A row is compared with its own extreme. One that another step had computed might be rounded differently."""
    (source,), (only_first,) = task.inputs, task.how.numbers
    values, is_max = source.values, task.how.name == "is_max"
    extreme = np.maximum if is_max else np.minimum
    if not source.tree:
        marks = filled(task.shape, np.dtype(bool), 0 if only_first else None)
        if only_first:
            np.put_along_axis(marks, (np.argmax if is_max else np.argmin)(values, -1, keepdims=True), True, -1)
        else:
            np.equal(values, extreme.reduce(values, -1, keepdims=True), out=marks)
        return Storage(task.shape, (), marks)
    require_bytes(len(values) * (values.itemsize + 1), "the extremes of a sparse tensor's rows")
    pos = source.tree[-1].pos  # type: ignore[union-attr]
    lengths = np.diff(pos)
    starts = pos[:-1][lengths > 0]
    marked = np.flatnonzero(values == extreme.reduceat(values, starts).repeat(lengths[lengths > 0]))
    columns = [column.take(marked) for column in convert.listed(source)]
    if only_first:
        rows = starts.searchsorted(marked, "right")
        ranked = np.lexsort((columns[-1], rows))
        columns = [column[ranked[np.diff(rows, prepend=0) > 0]] for column in columns]
    return from_coordinates(task.shape, columns, np.ones(len(columns[0]), bool))


def one_hot(task: Task) -> Storage:
    positions = task.inputs[0].values
    require_bytes(positions.size * 8 * len(task.shape), "the coordinates of a sparse tensor")
    inside = (positions >= 0) & (positions < task.shape[-1])
    columns = [*(np.nonzero(inside) if positions.ndim else ()), positions[inside].astype(np.int64)]
    return from_coordinates(task.shape, columns, np.ones(len(columns[-1]), bool))
