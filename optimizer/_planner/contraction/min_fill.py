"""Elimination orders by the min-fill rule, with the incremental counts and random ties of Kask et al. (AAAI 2011)."""

import heapq
from collections.abc import Collection, Iterable, Sequence

from optimizer._plan.nest import MOST_LOOPS

Graph = dict[int, set[int]]

_PER_NEIGHBOUR = 1e-3  # fills; small enough only to break ties


def graph_of(tensors: Iterable[Collection[int]]) -> Graph:
    """Two indices are neighbours if a tensor holds both."""
    graph: Graph = {}
    for tensor in tensors:
        for index in tensor:
            graph.setdefault(index, set()).update(tensor)
    for index, neighbours in graph.items():
        neighbours.remove(index)
    return graph


def min_fill(graph: Graph, kept: Collection[int], bias: Sequence[float]) -> tuple[list[int], int]:
    """An order of the indices that are not `kept`, and the work that it took, in neighbours visited.

    An index's fill is the number of pairs of its neighbours that summing it would join for the first time. The next
    index is the one with the least fill, plus its `bias`. Ties go to the one with fewer neighbours.
    """
    graph = {index: set(neighbours) for index, neighbours in graph.items()}
    fill = {
        index: (len(near) * (len(near) - 1) - sum([len(near & graph[other]) for other in near])) // 2
        for index, near in graph.items()
    }
    scores = {i: fill[i] + bias[i] + _PER_NEIGHBOUR * len(graph[i]) for i in graph if i not in kept}
    heap = sorted([(score, index) for index, score in scores.items()])
    order: list[int] = []
    work = sum(map(len, graph.values()))
    while scores:
        score, index = heapq.heappop(heap)
        if scores.get(index) != score:
            continue
        if len(graph[index]) >= MOST_LOOPS:
            # No step can take this index, so the rest of the order does not matter.
            return order + sorted(scores, key=scores.__getitem__), work
        del scores[index]
        order.append(index)
        near = graph.pop(index)
        changed = set(near)
        for one in near:
            graph[one].remove(index)
            fill[one] -= len(graph[one]) - len(graph[one] & near)
        for one in near if fill[index] else ():
            ones = graph[one]
            for other in near - ones:
                if other != one:
                    others = graph[other]
                    common = ones & others
                    for third in common:
                        fill[third] -= 1
                    changed |= common
                    fill[one] += len(ones) - len(common)
                    fill[other] += len(others) - len(common)
                    ones.add(other)
                    others.add(one)
                    work += 1 + len(common) // 8
        work += len(changed)
        for one in changed:
            if one in scores:
                scores[one] = score = fill[one] + bias[one] + _PER_NEIGHBOUR * len(graph[one])
                heapq.heappush(heap, (score, one))
    return order, work
