"""The indices of a step that can be swapped without changing any term, so that one order of them is enough.

Visiting only that order, and weighing it, is the symmetry breaking of Grochow and Kellis (RECOMB 2007). Here a
symmetric matrix joins every two indices of an orbit, so the order is kept by reading half of that matrix.
If the output has both indices, half of it is computed and mirrored, as in SySTeC (Patel, Ahrens and Amarasinghe, 2025).
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations

from optimizer._formats.levels import CSR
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

    orbits: list[list[int]] = []
    plain, swaps = _spelled(step, known, {}), 0
    for index in [index for index in step.loops if index not in step.output] if edges else ():
        for orbit in orbits if swaps < _MOST_SWAPS else ():
            swap = {orbit[0]: index, index: orbit[0]}
            if frozenset(swap) in edges and _spelled(step, known, swap) == plain:
                orbit.append(index)
                swaps += 1
                break
        else:
            orbits.append([index])
    return tuple([tuple(orbit) for orbit in orbits if len(orbit) > 1])


def mirror_in(step: Step, identify: Identify) -> Indices:
    """The two indices in which the output is symmetric, the outer loop's first. Empty if there are none."""
    is_matrix = step.assembly == "workspace" and step.levels.depth == len(step.output) == 2
    if step.expression or step.how or step.orbits or not (is_matrix or step.assembly == "dense"):
        return ()
    known = [identify(access) for access in step.inputs]
    plain = _spelled(step, known, {})
    pairs = combinations([index for index in step.loops if index in step.output], 2)
    return next(((a, b) for a, b in pairs if _spelled(step, known, {a: b, b: a}) == plain), ())


def _spelled(step: Step, known: Sequence[tuple[Hashable, bool]], swap: dict[int, int]) -> Counter[Hashable]:
    """Its factors, with some indices exchanged."""
    return Counter(
        (
            tensor,
            access.conversion == "nonzeros",
            (frozenset if symmetric else tuple)(map(swap.get, access.axes, access.axes)),
        )
        for access, (tensor, symmetric) in zip(step.inputs, known, strict=True)
    )


def can_rank(step: Step, identify: Identify) -> bool:
    """Whether all that is sparse in the step is one symmetric matrix on summed indices, free to be relabelled."""
    sparse = [access for access in step.inputs if access.levels.depth]
    is_summed = all(
        [a.levels == CSR and a.conversion != "diagonal" and {*a.axes}.isdisjoint(step.output) for a in sparse]
    )
    return bool(step.orbits) and is_summed and len(set(map(identify, sparse))) == 1


def halved_inputs(step: Step, orbit: Indices, identify: Identify) -> list[int]:
    """The places of the reads that order the orbit. They are of one matrix, since each has an order of its own."""
    pairs = set(map(frozenset, combinations(orbit, 2)))
    reads = {place: identify(a) for place, a in enumerate(step.inputs) if frozenset(a.axes) in pairs}
    first = next(found for found in reads.values() if found[1])
    return [place for place, found in reads.items() if found == first]


def orders_of(orbits: Sequence[Indices]) -> int:
    """How many tuples each visited one stands for, where none of its indices tie."""
    return math.prod([math.factorial(len(orbit)) for orbit in orbits])
