"""The steps of a dense network that need no search, as in Gray and Kourtis (Quantum 5, 410), section 3.7."""

import math
from collections import deque
from itertools import islice

from optimizer._logical.query import Query
from optimizer._planner.contraction.trees import Network

# Tensors tried as the host of another. Any bound keeps an index that thousands of tensors hold from being quadratic.
_MOST_HOSTS = 32


class Simplifier:
    """Holds the steps taken, as groups of tensors, and the tensors that are left. Size-1 indices are ignored."""

    def __init__(self, query: Query) -> None:
        self.groups: list[tuple[int, ...]] = []
        self._query = query
        ignored = {index for index, size in enumerate(query.sizes) if size <= 1}
        self._output = frozenset(query.output) - ignored
        # A tensor that absorbs another keeps its key, and takes the number of that step's result.
        self._tensors = {key: frozenset(axes) - ignored for key, axes in enumerate(query.inputs)}
        self._numbers = list(self._tensors)
        self._holders: list[set[int]] = [set() for _ in query.sizes]
        for key, tensor in self._tensors.items():
            for index in tensor:
                self._holders[index].add(key)
        lonely = {index for index, keys in enumerate(self._holders) if len(keys) == 1} - self._output
        for key in sorted({key for index in lonely for key in self._holders[index]}):
            self._tensors[key] -= lonely
            self._record(key, (key,))

    def absorb(self, most_cells: int) -> None:
        """Contracts each tensor into a neighbour that does not grow by it and has at most `most_cells`."""
        tensors = self._tensors
        queue = deque(sorted(tensors, key=lambda key: len(tensors[key])))
        waiting = set(queue)
        scalar = None
        while queue:
            key = queue.popleft()
            waiting.remove(key)
            if not tensors[key]:
                if scalar is not None:
                    self._merge(scalar, key)
                scalar = key
            elif (host := self._host(key, most_cells)) is not None:
                self._merge(key, host)
                if host not in waiting:
                    waiting.add(host)
                    queue.append(host)

    def rest(self) -> tuple[Network, list[int]]:
        """The tensors that are left, and the number by which a later group names each."""
        network = Network(list(self._tensors.values()), self._output, self._query.sizes)
        return network, [self._numbers[key] for key in self._tensors]

    def _host(self, key: int, most_cells: int) -> int | None:
        tensors, holders, cells = self._tensors, self._holders, self._cells
        tensor = tensors[key]
        held_by = sorted([holders[index] for index in tensor], key=len)
        for other in islice(held_by[0], _MOST_HOSTS):
            if other != key and tensor <= tensors[other] and cells(tensors[other]) <= most_cells:
                return other
        for keys in held_by:
            if len(keys) > 2:
                break
            other = sum(keys) - key
            if len(keys) == 2:
                host = tensors[other]
                summed = [index for index in tensor & host if len(holders[index]) == 2 and index not in self._output]
                if cells(tensor - host) <= cells(summed) and cells(host) <= most_cells:
                    return other
        return None

    def _cells(self, indices: frozenset[int] | list[int]) -> int:
        return math.prod(map(self._query.sizes.__getitem__, indices))

    def _merge(self, key: int, host: int) -> None:
        tensor = self._tensors.pop(key)
        summed = []
        for index in tensor:
            keys = self._holders[index]
            keys.remove(key)
            keys.add(host)
            if len(keys) == 1 and index not in self._output:
                summed.append(index)
        if summed:
            self._tensors[host] = (self._tensors[host] | tensor).difference(summed)
        self._record(host, (self._numbers[key], self._numbers[host]))

    def _record(self, key: int, group: tuple[int, ...]) -> None:
        self._numbers[key] = len(self._numbers) + len(self.groups)
        self.groups.append(group)
