"""Multiplying out a product of sums, as a Gram matrix does to `((X @ W) ** 2).sum()`.

Opening one sum only reorders its terms. Opening two multiplies their errors: if each cancels to a thousandth of its
terms, the product loses six digits where the written one lost three. So it is guarded.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from optimizer._logical.nodes import Aggregate, Node, Use, constant, contracted, mapped, semiring_of, sizes_of
from optimizer._logical.operators import MULTIPLY, UFUNCS
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.rewriter import Expansion, Rewriter, Way
from optimizer._planner.rules.flatten import Flat, is_under
from optimizer._planner.rules.guarding import HANDICAP, absolute, guarded

# Products of either sign cancel by chance, as they do when written. So such a cell may be this much smaller again.
_BY_CHANCE = 2.0**-8


def may_cancel(search: Rewriter, node: Node, flat: Flat) -> bool:
    """Whether sums of floats are multiplied by each other."""
    if len(flat.sums) < 2 or node.dtype.kind not in "fc" or semiring_of(node) is not PLUS_TIMES:
        return False
    return search.costs.request.rounding != "trusted" and len(flat.innermost) > 1


def guarded_product(search: Rewriter, node: Node, flat: Flat) -> Iterator[Way]:
    """It gains only if the sums share an index that is then summed."""
    if node.kind != "dense" or not isinstance(node, Aggregate) or not _linking(node, _groups(flat)[0]):
        return
    dtype = np.result_type(node.dtype, np.float64)
    flat = flat._replace(factors=list(map(search.best, flat.factors)))
    groups, rest = _groups(flat)
    sizes, linking = sizes_of(flat.factors), _linking(node, groups)
    # By Hölder's inequality, from each sum's terms to the power of the number of sums, or to the next of two.
    copies = 1 << (len(groups) - 1).bit_length()
    grams = _Grams(search, flat.factors, linking if copies == 2 else (), dtype)
    powers = []
    for group in groups:
        factors = [*map(absolute, rest), *[x for factor in group for x in grams.power(factor, copies)]]
        present = sizes_of(factors)
        kept = tuple([index for index in range(node.ndim) if index in present])
        total = contracted(list(map(search.add, factors)), kept, np.finfo(dtype).dtype, sparse=False)
        repeats = math.prod([sizes[index] for index in linking if index not in present and index not in grams.summed])
        size = mapped(MULTIPLY, [total, constant(float(repeats))]) if repeats > 1 else total
        for _ in range(copies.bit_length() - 1):
            size = mapped(UFUNCS["sqrt"], [size])
        powers.append(search.add(size))
    magnitude = reduce(lambda one, other: mapped(MULTIPLY, [one, other]), powers)
    if not _is_power(node, groups, linking):
        magnitude = mapped(MULTIPLY, [magnitude, constant(_BY_CHANCE)])
    value = search.add(contracted(grams.factors, node.whole.axes, dtype, sparse=False))
    yield from guarded(search, node, Expansion(value, magnitude), HANDICAP)


def _groups(flat: Flat) -> tuple[list[list[Use]], list[Use]]:
    """The factors of each of the sums that are multiplied, and the other factors."""
    groups: dict[object, list[Use]] = {own: [] for own in flat.innermost}
    rest = []
    for factor, place in zip(flat.factors, flat.places, strict=True):
        above = max([own for own in flat.sums if is_under(place, own)], key=len, default=None)
        below = [own for own in flat.innermost if above is not None and is_under(own, above)]
        groups[below[0]].append(factor) if len(below) == 1 else rest.append(factor)
    return list(groups.values()), rest


def _is_power(node: Node, groups: Sequence[Sequence[Use]], linking: Sequence[int]) -> bool:
    """Whether the sums are all one, so that their product cannot change its sign."""
    outer = {*range(node.ndim), *linking}
    return len({tuple([(x.node, *[a in outer and (a,) for a in x.axes]) for x in group]) for group in groups}) == 1


def _linking(node: Node, groups: Sequence[Sequence[Use]]) -> list[int]:
    counts = Counter([index for group in groups for index in sizes_of(group) if index >= node.ndim])
    return [index for index, count in counts.items() if count > 1]


class _Grams:
    """A tall real matrix that meets only itself on an index becomes its Gram matrix, whose diagonal has its squares."""

    def __init__(self, search: Rewriter, factors: Sequence[Use], indices: Sequence[int], dtype: np.dtype) -> None:
        self.factors = list(factors)
        self.summed: set[int] = set()
        self._squares: dict[Use, Use] = {}
        for index in indices if dtype.kind == "f" else ():
            pair = [factor for factor in self.factors if index in factor.axes]
            if (
                len(pair) != 2
                or pair[0].node is not pair[1].node
                or pair[0] not in factors
                or pair[0].node.kind != "dense"
            ):
                continue
            (matrix, first), (_, second) = pair
            at = first.index(index)
            if len({*first, *second}) == 3 == matrix.ndim + 1 and second[at] == index:
                kept = first[1 - at], second[1 - at]
                if matrix.sizes[at] > matrix.sizes[1 - at]:
                    gram = search.add(contracted(pair, kept, dtype))
                    self.factors = [factor for factor in self.factors if factor not in pair] + [gram]
                    self.summed.add(index)
                    self._squares |= {x: Use(gram.node, (own, own)) for x, own in zip(pair, kept, strict=True)}

    def power(self, factor: Use, copies: int) -> list[Use]:
        """Factors whose product is its magnitude to that power, perhaps summed already over its own long index."""
        if factor in self._squares:
            return [self._squares[factor]]
        return [absolute(factor) if factor.node.dtype.kind == "c" else factor] * copies
