"""Clearing the cells of an intermediate that a zero elsewhere in the network would annihilate later.

A nogood, in the words of constraint solving, is an assignment of some indices at which an operand is zero. A tree that
was chosen for dense tensors meets many of them late, so applying them early leaves far fewer nonzeros to carry.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

import numpy as np

from optimizer._runtime.network.keyed import Keyed
from optimizer._runtime.network.pairs import Dense

_MOST_FOR_AN_OPERAND = 4  # each takes a pass over the keys, and those of a larger table clear little


class Nogoods:
    def __init__(self, operands: Sequence[Dense], zero: float) -> None:
        self._zero = zero
        self._by_index: dict[int, list[dict[int, int]]] = defaultdict(list)  # each under one of its indices
        for array, axes in operands:
            if axes and np.count_nonzero(zeros := array == zero) <= _MOST_FOR_AN_OPERAND:
                cells = np.argwhere(zeros)
                self._by_index[axes[0]] += [dict(zip(axes, cell, strict=True)) for cell in cells.tolist()]

    def applied(self, tensor: Dense | Keyed, done: Sequence[Set[int]]) -> Dense | Keyed:
        """A dense tensor is changed in place. The nogoods within any of the `done` sets of indices hold already."""
        if not isinstance(tensor, Keyed):
            array, axes = tensor
            for nogood in self._within(set(axes), done):
                array[tuple([nogood.get(index, slice(None)) for index in axes])] = self._zero
            return tensor
        fields, keys, values = tensor
        good = np.ones(len(keys), bool)
        for nogood in self._within(fields.keys(), done):
            bits = [(place, value >> bit & 1) for x, value in nogood.items() for bit, place in enumerate(fields[x])]
            good &= keys & sum([1 << place for place, _ in bits]) != sum([bit << place for place, bit in bits])
        return tensor if good.all() else Keyed(fields, keys[good], values[good])

    def _within(self, indices: Set[int], done: Sequence[Set[int]]) -> Iterator[dict[int, int]]:
        for index in indices:
            for nogood in self._by_index.get(index, ()):
                if nogood.keys() <= indices and not any([nogood.keys() <= own for own in done]):
                    yield nogood
