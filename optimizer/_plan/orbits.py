"""The summed indices of a step that can be swapped without changing any term, so that one order of them is enough.

Visiting only that order, and weighing it, is the symmetry breaking of Grochow and Kellis (RECOMB 2007). Here a
symmetric matrix joins every two indices of an orbit, so the order is kept by reading half of that matrix.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations

from optimizer._logical.query import Indices
from optimizer._plan.schedule import Access, Step

# A matrix with a diagonal takes a run for each way in which neighbouring indices of an orbit can tie.
_MOST_SWAPS = 9
# Gives what stands for a read's tensor, and whether that is a symmetric matrix.
Identify = Callable[[Access], tuple[Hashable, bool]]


def orbits_in(step: Step, identify: Identify) -> tuple[Indices, ...]:
    """Each lists its indices from the outermost loop in."""
    if step.kernel != "loops" or step.expression:
        return ()
    known = [identify(access) for access in step.inputs]
    edges = {frozenset(a.axes) for a, (_, symmetric) in zip(step.inputs, known, strict=True) if symmetric}

    def spelled(swap: dict[int, int]) -> Counter[Hashable]:
        reads = zip(step.inputs, known, strict=True)
        return Counter(
            (
                tensor,
                access.conversion == "nonzeros",
                (frozenset if symmetric else tuple)(map(swap.get, access.axes, access.axes)),
            )
            for access, (tensor, symmetric) in reads
        )

    orbits: list[list[int]] = []
    plain, swaps = spelled({}), 0
    for index in [index for index in step.loops if index not in step.output] if edges else ():
        for orbit in orbits if swaps < _MOST_SWAPS else ():
            if frozenset([orbit[0], index]) in edges and spelled({orbit[0]: index, index: orbit[0]}) == plain:
                orbit.append(index)
                swaps += 1
                break
        else:
            orbits.append([index])
    return tuple([tuple(orbit) for orbit in orbits if len(orbit) > 1])


def halved_inputs(step: Step, orbit: Indices, identify: Identify) -> list[int]:
    """The places of the reads that order the orbit. They are of one matrix, since each has an order of its own."""
    pairs = set(map(frozenset, combinations(orbit, 2)))
    reads = {place: identify(a) for place, a in enumerate(step.inputs) if frozenset(a.axes) in pairs}
    first = next(found for found in reads.values() if found[1])
    return [place for place, found in reads.items() if found == first]


def orders_of(orbits: Sequence[Indices]) -> int:
    """How many tuples each visited one stands for, where none of its indices tie."""
    return math.prod([math.factorial(len(orbit)) for orbit in orbits])
