"""A sparse tensor that a binary file holds as arrays of indices, which are checked here."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from optimizer._errors import EinplanError
from optimizer._files.entries import Axis, Contents, Entries
from optimizer._files.options import is_shape
from optimizer._files.source import Source
from optimizer._formats.fibres import index_type

Arrays = dict[str, np.ndarray]
Listing = tuple[Sequence[np.ndarray], np.ndarray]


@contextmanager
def naming_faults(source: Source) -> Iterator[None]:
    try:
        yield
    except EinplanError:
        raise
    except KeyError as error:
        raise source.error(f"the sparse array lacks its {error}") from None
    except (ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise source.error(f"the sparse array cannot be read: {error}") from None


def numeric(source: Source, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biufc":
        raise source.error(f"the values are of type {array.dtype}, not numbers")
    return array


def read_shape(sizes: Any) -> tuple[int, ...]:
    shape = tuple(integers(np.asarray(sizes)).tolist())
    if not is_shape(shape):
        raise ValueError(f"the shape {shape} is impossible")
    return shape


def integers(array: np.ndarray) -> np.ndarray:
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"sizes and indices must be integers, not {array.dtype}")
    return array if array.dtype == np.int32 else array.astype(np.int64, copy=False)


def expand(pointers: np.ndarray, slices: int, count: int) -> np.ndarray:
    """The slice that each of `count` entries lies in."""
    pointers = integers(pointers)
    if pointers.shape != (slices + 1,) or pointers[0] or pointers[-1] != count or (pointers[1:] < pointers[:-1]).any():
        raise ValueError(f"the index pointers must rise from 0 to {count} over {slices} slices")
    return np.repeat(np.arange(slices, dtype=index_type(slices)), np.diff(pointers))


def checked(
    source: Source, coords: Sequence[np.ndarray], values: np.ndarray, shape: tuple[int, ...], fill: np.ndarray
) -> Contents:
    coords, values = [integers(ids) for ids in coords], numeric(source, values)
    if len(coords) != len(shape) or values.ndim != 1 or any(ids.shape != values.shape for ids in coords):
        raise ValueError("its indices, values and shape do not match")
    for axis, (ids, size) in enumerate(zip(coords, shape, strict=True)):
        if len(ids) and not 0 <= ids.min() <= ids.max() < size:
            outside = ids.min() if ids.min() < 0 else ids.max()
            raise ValueError(f"the index {outside} is outside axis {axis}, of size {size}")
    if shape and fill.item() == 0:
        return Entries(tuple(map(Axis, coords)), values, shape)
    # SciPy has neither fill values nor sparse scalars.
    source.admit(math.prod(shape) * values.itemsize)
    dense = np.full(shape, fill.item(), values.dtype)
    if len(values):
        dense[tuple(coords)] = values if shape else values.item()
    return dense
