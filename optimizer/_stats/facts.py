"""What decides whether a condition on indices is needed. Operands with other facts get another plan."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from optimizer._stats.summary import Summary


class Facts(NamedTuple):
    """Each set has the first operand of those that are one tensor."""

    firsts: tuple[int, ...]  # for each operand, the first that is the same tensor
    symmetric: frozenset[int]
    loopless: frozenset[int]
    binary: frozenset[int]
    disjoint: frozenset[tuple[int, int]]


def facts_of(summaries: Sequence[Summary]) -> Facts:
    numbers: dict[Summary, int] = {}
    firsts = tuple([numbers.setdefault(summary, number) for number, summary in enumerate(summaries)])
    vectors = [summary for summary in numbers if len(summary.shape) == 1]
    return Facts(
        firsts,
        frozenset([number for summary, number in numbers.items() if summary.symmetric]),
        frozenset([number for summary, number in numbers.items() if summary.loopless]),
        frozenset([number for summary, number in numbers.items() if summary.binary]),
        frozenset(
            [(numbers[one], numbers[other]) for one, other in combinations(vectors, 2) if are_disjoint([one, other])]
        ),
    )


def are_disjoint(vectors: Sequence[Summary]) -> bool:
    return all([not one.support & other.support for one, other in combinations(vectors, 2)])
