"""Steps on the nonzeros alone, for the intermediates of a network that have turned out to be mostly zeros.

Switching to them midway is from Staudt et al., "Exploiting Dynamic Sparsity in Einsum" (2025). A tensor's axes, often
dozens of size 2, are merged into one integer key in which each has a field of bits.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from optimizer._formats.fibres import Array
from optimizer._formats.storage import filled, merge_duplicates
from optimizer._logical.query import Indices
from optimizer._logical.semirings import Arithmetic
from optimizer._machine import require_bytes
from optimizer._plan.nest import accumulator_for
from optimizer._runtime.network.pairs import Dense

MOST_BITS = 62
_TUPLE_BYTES = 56  # that a join holds for each product, beside its value
_DIGIT = 11  # bits looked up at a time
_BITS_OF_DIGITS = np.arange(1 << _DIGIT)[:, np.newaxis] >> np.arange(_DIGIT) & 1

Fields = dict[int, tuple[int, ...]]  # for each index, the places of its bits in a key, from the lowest


class Keyed(NamedTuple):
    fields: Fields
    keys: Array
    values: Array


def bits_of(size: int) -> int:
    return (size - 1).bit_length()


def keyed(tensor: Dense | Keyed, zero: float) -> Keyed:
    if isinstance(tensor, Keyed):
        return tensor
    array, axes = tensor
    values = array.reshape(-1)
    places = (values != zero).nonzero()[0]
    fields = _allotted({}, reversed(axes), dict(zip(axes, array.shape, strict=True)))
    keys = places
    if math.prod([1 << bits_of(size) for size in array.shape]) != array.size:
        # The keys of the first axes and of the last each fit in a small table.
        tables = [np.zeros(1, np.int64), np.zeros(1, np.int64)]
        for index, size in zip(axes, array.shape, strict=True):
            half = int(len(tables[0]) ** 2 >= array.size)
            tables[half] = (tables[half][:, np.newaxis] | np.arange(size) << min(fields[index], default=0)).reshape(-1)
        high, low = np.divmod(places, len(tables[1]))
        keys = tables[0].take(high) | tables[1].take(low)
    return Keyed(fields, keys, values.take(places))


def dense(tensor: Dense | Keyed, sizes: Sequence[int], zero: float) -> Dense:
    if not isinstance(tensor, Keyed):
        return tensor
    axes = tuple(sorted(tensor.fields, key=tensor.fields.__getitem__, reverse=True))
    array = filled([sizes[index] for index in axes], tensor.values.dtype, zero)
    weights = {
        place: stride // array.itemsize << bit
        for index, stride in zip(axes, array.strides, strict=True)
        for bit, place in enumerate(tensor.fields[index])
    }
    array.reshape(-1)[_weighed(tensor.keys, weights)] = tensor.values
    return array, axes


def keyed_step(inputs: Sequence[Keyed], kept: Indices, sizes: Sequence[int], arithmetic: Arithmetic) -> Keyed:
    """Of one input or two, whose indices together take at most `MOST_BITS`."""
    (fields, keys, values), *others = sorted(inputs, key=lambda tensor: -len(tensor.keys))
    semiring, dtype = arithmetic
    for other in others:
        # The larger input's keys stay as they are, and the other's bits move to fit them.
        shared = _mask(fields, other.fields)
        fields = _allotted(fields, other.fields, {index: sizes[index] for index in other.fields})
        moves = {old: 1 << new for x, own in other.fields.items() for old, new in zip(own, fields[x], strict=True)}
        theirs = _weighed(other.keys, moves)
        rows, partners = _matches(keys & shared, theirs & shared, _TUPLE_BYTES + 2 * dtype.itemsize)
        keys, values = keys.take(rows), values.take(rows)
        keys |= theirs.take(partners)
        semiring.multiply(values, other.values.take(partners), out=values)
    if len(kept) < len(fields) and len(keys):
        terms = math.prod([sizes[index] for index in fields if index not in kept]) * (semiring.add is np.add)
        mask, wide = _mask(fields, kept), values.astype(accumulator_for(dtype, terms), copy=False)
        (keys,), wide = merge_duplicates([keys & mask], [1 << mask.bit_length()], wide, semiring.add)
        values = wide.astype(dtype, copy=False)
    return Keyed({index: fields[index] for index in kept}, keys, values)


def _matches(many: Array, few: Array, tuple_bytes: int) -> tuple[Array, Array]:
    """Every pair of positions at which the two hold the same key."""
    order = few.argsort()
    distinct, starts, counts = np.unique(few.take(order), return_index=True, return_counts=True)
    if not len(distinct):
        return order, order
    groups = np.minimum(distinct.searchsorted(many), len(distinct) - 1)
    rows = (distinct.take(groups) == many).nonzero()[0]
    groups = groups.take(rows)
    if len(distinct) == len(few):
        return rows, order.take(groups)
    lengths = counts.take(groups)
    ends = lengths.cumsum()
    total = int(ends[-1]) if len(ends) else 0
    require_bytes(total * tuple_bytes, "a join of two intermediates' nonzeros")
    at = (starts.take(groups) - (ends - lengths)).repeat(lengths)
    at += np.arange(total)
    return rows.repeat(lengths), order.take(at)


def _allotted(fields: Fields, indices: Iterable[int], sizes: Mapping[int, int]) -> Fields:
    """With the lowest free bits given to those of the indices that have none."""
    taken = {place for places in fields.values() for place in places}
    free = (place for place in range(MOST_BITS) if place not in taken)
    return fields | {x: tuple([next(free) for _ in range(bits_of(sizes[x]))]) for x in indices if x not in fields}


def _mask(fields: Fields, indices: Iterable[int]) -> int:
    return sum([1 << place for index in indices for place in fields.get(index, ())])


def _weighed(keys: Array, weights: Mapping[int, int]) -> Array:
    """For each key, the sum of the weights of the places at which it has a bit."""
    total = np.zeros(len(keys), np.int64)
    for low in range(0, max(weights, default=-1) + 1, _DIGIT):
        own = np.array([weights.get(low + bit, 0) for bit in range(_DIGIT)])
        digits = keys >> low & (1 << _DIGIT) - 1
        total += (
            _BITS_OF_DIGITS.take(digits, 0) @ own if len(keys) < 1 << _DIGIT else (_BITS_OF_DIGITS @ own).take(digits)
        )
    return total
