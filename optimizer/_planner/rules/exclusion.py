"""Indices that must differ, by inclusion and exclusion: every term, less those in which some of them are one.

Each way of merging indices is a plain einsum, which can sum early where the conditions would not let it. ESCAPE counts
subgraphs so (Pinar, Seshadhri and Vishal, WWW 2017).
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from optimizer._logical.conditions import compared, symbol_of
from optimizer._logical.nodes import Aggregate, Use, constant, contracted, like, mapped, sizes_of, whole_number
from optimizer._logical.operators import ADD, MULTIPLY, UFUNCS, WHERE
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.rewriter import Expansion, Way
from optimizer._planner.rules.guarding import absolute, guarded
from optimizer._planner.rules.patterns import Pattern

Pair = tuple[int, int]
Merging = tuple[int, ...]  # for each index, the lowest that it has become one with

_MOST_TERMS = 1000
# Planning a term takes about this many seconds for each of its factors, as timed on the yeast queries. A plan that the
# user holds, or that is made for `Tensor`s, is taken to run so many times.
_FACTOR_SECONDS = 2e-3
_TERMS_THAT_DOUBLE = 32  # looking for what the terms share takes the longer for each, the more there are
_RUNS = 10
# The excluded terms may be 2 to this power times the result, which then keeps twelve digits.
_LOST_BITS = 12


def by_exclusion(pattern: Pattern, apart: Sequence[Pair], seconds: float) -> Iterator[Way]:
    """No term has a pair that is `apart` equal. The other ways take so many `seconds`."""
    search, node, sizes = pattern.search, pattern.node, sizes_of(pattern.factors)
    outer = [use for use in pattern.conditions if max(use.axes) < node.ndim]
    inner = [use for use in pattern.conditions if use not in outer]
    rounds = node.dtype.kind in "fc"
    if (
        not (inner and isinstance(node, Aggregate) and pattern.semiring is PLUS_TIMES)
        or node.dtype.kind == "b"
        or (rounds and search.as_written)
        or not sizes.keys() >= {*node.whole.axes, *sizes_of(inner)}
        or any([symbol_of(use) != "!=" or len(set(use.node.shape)) > 1 for use in inner])
    ):
        return
    apart = [*apart, *[compared(use) for use in outer if symbol_of(use) in ("!=", "<")]]
    counts = _mergings(max(sizes) + 1, list(map(compared, inner)), apart)
    is_reused = search.costs.request.lasting or all([search.costs.is_kept(use.node) for use in pattern.factors])
    planning = len(counts) * len(pattern.factors) * _FACTOR_SECONDS / (_RUNS if is_reused else 1)
    planning *= 1 + len(counts) / _TERMS_THAT_DOUBLE
    if not counts or planning > seconds or any([labels[: node.ndim] != node.whole.axes for labels in counts]):
        return
    dtype = np.result_type(node.dtype, np.float64) if rounds else node.dtype

    def summed(labels: Merging, measured: bool = False) -> Use:
        factors = [x if not measured or pattern.is_binary(x) else absolute(x) for x in pattern.merged(labels)]
        return search.add(
            contracted(
                factors, node.whole.axes, np.finfo(dtype).dtype if measured else dtype, sparse=node.kind != "dense"
            )
        )

    terms: Counter[Use] = Counter()
    for labels, count in counts.items():
        terms[summed(labels)] += count
    value = _times(_total(terms), outer, dtype)
    if not rounds or search.costs.request.rounding == "trusted":
        yield Way(search.add(like(node, value)))
        return
    # The terms that count round as in the plain sum. The others add an error in proportion to their magnitudes.
    excluded: Counter[Use] = Counter()
    for labels, count in list(counts.items())[1:]:
        excluded[summed(labels, measured=True)] += abs(count)
    magnitude = _total(excluded) if excluded else constant(0.0)
    if all(map(pattern.is_binary, pattern.factors)):  # whole numbers are exact up to a point
        is_exact = mapped(UFUNCS["less"], [magnitude, constant(2.0**52)])
        magnitude = mapped(WHERE, [is_exact, constant(0.0), magnitude], magnitude.node.dtype)
    found = Expansion(value, _times(magnitude, outer, magnitude.node.dtype))
    yield from guarded(search, node, found, 1.0, _LOST_BITS if dtype == node.dtype else None)


def _mergings(indices: int, unequal: Sequence[Pair], apart: Sequence[Pair]) -> dict[Merging, int]:
    """How often each counts, starting with the one that merges nothing. It is empty if there are too many."""
    counts = {tuple(range(indices)): 1}
    for left, right in unequal:
        counts = {labels: count for labels, count in counts.items() if labels[left] != labels[right]}
        for labels, count in list(counts.items()):
            stays, gone = sorted((labels[left], labels[right]))
            merged = tuple([stays if label == gone else label for label in labels])
            if all([merged[one] != merged[other] for one, other in apart]):
                counts[merged] = counts.get(merged, 0) - count
        if len(counts) > _MOST_TERMS:
            return {}
    return {labels: count for labels, count in counts.items() if count}


def _total(terms: Counter[Use]) -> Use:
    """Added in pairs, so that no sum lies deep."""
    uses = [mapped(MULTIPLY, [x, constant(whole_number(n, x.node.dtype))]) if n != 1 else x for x, n in terms.items()]
    while len(uses) > 1:
        uses = [mapped(ADD, uses[n : n + 2]) if n + 1 < len(uses) else uses[n] for n in range(0, len(uses), 2)]
    return uses[0]


def _times(use: Use, conditions: Sequence[Use], dtype: np.dtype) -> Use:
    return reduce(lambda left, right: mapped(MULTIPLY, [left, right], dtype), conditions, use)
