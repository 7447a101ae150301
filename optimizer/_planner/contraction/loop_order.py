"""Promising loop orders for a candidate: a dynamic program over prefixes, on a rough and additive cost.

The rough cost knows tuples, conversions and the price of hashing. The full model then ranks the few
orders that it proposes.
"""

import itertools
from collections.abc import Sequence
from operator import itemgetter

from optimizer._logical.query import Indices, members
from optimizer._plan.nest import COPY_BYTE_SECONDS
from optimizer._planner.contraction.candidate import Candidate
from optimizer._planner.contraction.conversion_cost import reading

# Up to this many indices every prefix is kept, and dense-only indices may go anywhere.
_EXHAUSTIVE = 4
_HOPELESS = 4


def loop_orders(candidate: Candidate, wanted: int, beam: int) -> list[Indices]:
    indices = members(candidate.mask)
    if len(indices) <= 2:
        return list(itertools.permutations(indices))
    problem, constants = candidate.problem, candidate.problem.constants
    exhaustive = len(indices) <= _EXHAUSTIVE and beam > 1

    # For each index, the sparse inputs that it forces to be converted unless these others are outside it.
    demands: dict[int, list[tuple[int, int, float]]] = {index: [] for index in indices}
    strided = dict.fromkeys(indices, 0.0)
    for number, node in enumerate(candidate.inputs):
        if node.depth > 1 and node.forced is None:
            backwards = (*node.order[node.depth - 1 :: -1], *node.order[node.depth :])
            seconds, outside = reading(problem, node, backwards).seconds * node.weight, 0
            for index in node.order[: node.depth]:
                demands[index].append((1 << number, outside, seconds))
                outside |= 1 << index
        elif not node.depth:
            for index in node.order[:-1]:
                strided[index] += node.stored * node.weight * constants.copy
    scattered = _scatter_seconds(candidate)
    # Threads that share an outermost summed index each need a copy of the output, or else one does all the work.
    copying = problem.cells[candidate.kept] * problem.dtype.itemsize * COPY_BYTE_SECONDS * (problem.request.threads - 1)
    neighbours = dict.fromkeys(indices, 0)
    for node in candidate.sparse:
        for index in node.order[: node.depth]:
            neighbours[index] |= node.sparse_mask

    # (cost, loops, prefix, converted inputs)
    states: list[tuple[float, Indices, int, int]] = [(0.0, (), 0, 0)]
    count, kept, probing = candidate.tuples, candidate.kept, constants.entry + constants.probe
    for remaining in range(len(indices), 0, -1):
        grown = []
        for cost, loops, prefix, converted in states:
            choices: Sequence[int] = members(candidate.mask & ~prefix)
            if not exhaustive:
                sparse = [index for index in choices if neighbours[index]]
                choices = [index for index in sparse if neighbours[index] & prefix] or sparse or choices
            entered = count(prefix)
            for index in choices:
                longer = prefix | 1 << index
                tuples = count(longer)
                if neighbours[index]:
                    seconds = cost + entered * constants.fibre + tuples * probing
                elif remaining > 1:
                    seconds = cost + tuples * constants.entry
                else:
                    seconds = cost + entered * constants.entry + tuples * constants.lane
                if remaining == 1:
                    seconds += min(strided[index], tuples * constants.near)
                now_converted = converted
                for bit, outside, conversion in demands[index]:
                    if outside & ~prefix and not converted & bit:
                        seconds += conversion
                        now_converted |= bit
                if not prefix & ~kept and not kept >> index & 1:  # the first summed index
                    if not prefix:
                        seconds += min(copying, count(candidate.mask) * constants.entry)
                    if (kept & ~prefix).bit_count() > 1:
                        seconds += scattered
                grown.append((seconds, (*loops, index), longer, now_converted))
        problem.work += len(grown) // 2
        grown.sort(key=itemgetter(0))
        states = grown[:wanted] if remaining == 1 else _best_per_prefix(grown, 2 if exhaustive else 1)
        if not exhaustive:
            del states[max(beam, wanted) :]
    states = [state for state in states if state[0] <= _HOPELESS * states[0][0]]
    if all(converted for *_, converted in states):
        # This cost sees neither intersections nor jumps between fibres, which reading in stored order may avoid.
        states += [state for state in grown if not state[3]][:1]
    orders = [loops for _, loops, _, _ in states]
    for table in [node for node in candidate.sparse if node.depth > 2 and node.summary and node.summary.keyed]:
        # Nor does it see that a table's rows take no loops at all.
        orders.append(tuple(dict.fromkeys([*table.order, *orders[0]])))
    return list(dict.fromkeys(orders))


def _scatter_seconds(candidate: Candidate) -> float:
    """What it costs when the output cannot be written row by row: hashing, or a dense array."""
    problem, constants = candidate.problem, candidate.problem.constants
    if not candidate.kept & candidate.sparse_mask or any(
        not candidate.kept & candidate.sparse_mask & ~node.sparse_mask for node in candidate.sparse
    ):
        return 0.0
    hashing = candidate.tuples(candidate.mask) * constants.hashed
    return min(hashing, problem.cells[candidate.kept] * problem.dtype.itemsize * constants.fresh_byte * 2)


def _best_per_prefix(ranked: list[tuple[float, Indices, int, int]], each: int) -> list[tuple[float, Indices, int, int]]:
    taken: dict[int, int] = {}
    states = []
    for state in ranked:
        taken[state[2]] = count = taken.get(state[2], 0) + 1
        if count <= each:
            states.append(state)
    return states
