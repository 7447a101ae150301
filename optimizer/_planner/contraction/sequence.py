"""The steps of a given order of elimination, in time that is near linear in the number of operands."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from optimizer._logical.query import members
from optimizer._plan.nest import MOST_LOOPS
from optimizer._planner.contraction.problem import Problem

# The time to price a step, and to compile it, grows faster than its number of inputs. So more than this many tensors
# with the same indices are multiplied a few at a time.
MOST_ALIKE = 8


class _Tensor(NamedTuple):
    leaves: int
    mask: int
    sparse: bool


def steps_in_sequence(problem: Problem, indices: Iterable[int]) -> tuple[int, ...]:
    """A step takes the tensors that hold an index, and every other whose indices fit inside theirs."""
    pool = _Pool(problem)
    for index in indices:
        while holders := pool.holders[index]:
            spanned = 0
            for tensor in holders:
                spanned |= tensor.mask
            near = {tensor: None for other in members(spanned) for tensor in pool.holders[other]}
            group = [tensor for tensor in near if not tensor.mask & ~spanned]
            # Dense tensors reach BLAS as pairs.
            if spanned.bit_count() > MOST_LOOPS or not any([tensor.sparse for tensor in group]):
                group = _closest(list(holders)) if len(group) > 2 else group
            pool.multiply(group)
    queue = [(tensor.mask.bit_count(), tensor) for tensor in pool.live]
    heapq.heapify(queue)
    while len(queue) > 1 or not pool.steps:
        made = pool.multiply([heapq.heappop(queue)[1] for _ in queue[:2]])
        heapq.heappush(queue, (made.mask.bit_count(), made))
    return tuple(pool.steps)


def _closest(tensors: Sequence[_Tensor]) -> list[_Tensor]:
    """The one with the fewest indices, with the one that adds the fewest to it."""
    first = min(tensors, key=lambda tensor: tensor.mask.bit_count())
    others = [tensor for tensor in tensors if tensor is not first]
    return [first, *heapq.nsmallest(1, others, key=lambda tensor: (tensor.mask & ~first.mask).bit_count())]


class _Pool:
    """The tensors that no step has taken yet. Dicts stand for sets, since their order is the same in every run."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.live: dict[_Tensor, None] = {}
        self.holders: dict[int, dict[_Tensor, None]] = defaultdict(dict)
        self.steps: list[int] = []
        alike = defaultdict(list)
        for node in problem.leaves:
            alike[node.mask].append(self._add(_Tensor(node.leaves, node.mask, bool(node.depth))))
        for queue in alike.values():
            while len(queue) > MOST_ALIKE:
                queue.append(self.multiply(queue[:MOST_ALIKE]))
                del queue[:MOST_ALIKE]

    def _add(self, tensor: _Tensor) -> _Tensor:
        self.live[tensor] = None
        for index in members(tensor.mask):
            self.holders[index][tensor] = None
        return tensor

    def multiply(self, group: Sequence[_Tensor]) -> _Tensor:
        leaves = mask = 0
        for tensor in group:
            leaves, mask = leaves | tensor.leaves, mask | tensor.mask
            del self.live[tensor]
            for index in members(tensor.mask):
                del self.holders[index][tensor]
        self.steps.append(leaves)
        return self._add(_Tensor(leaves, self._problem.kept(leaves, mask), any([tensor.sparse for tensor in group])))
