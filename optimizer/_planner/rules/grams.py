"""Multiplying out the Gram matrix of a sum, so that each pair of its terms meets in an einsum of its own."""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations

import numpy as np

from optimizer._logical.nodes import (
    Aggregate,
    Node,
    Use,
    cast,
    constant,
    contracted,
    like,
    mapped,
    semiring_of,
    sizes_of,
)
from optimizer._logical.operators import ADD, MULTIPLY
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.rewriter import Expansion, Rewriter, Way
from optimizer._planner.rules.flatten import flattened
from optimizer._planner.rules.guarding import HANDICAP, absolute, marked
from optimizer._planner.rules.terms import terms_of, with_terms

# The pairs grow as the square of the terms, and each is planned. Two terms are left to `distribute`.
_MOST_TERMS = 6


def expand_gram(search: Rewriter, node: Node) -> Iterator[Way]:
    is_matrix = isinstance(node, Aggregate) and node.ndim == 2 and node.kind != "filled"
    if not is_matrix or semiring_of(node) is not PLUS_TIMES or node.dtype.kind != "f" or search.as_written:
        return
    flat = flattened(search, node, nested=False)
    swapped = {index: index for index in sizes_of(flat.factors)} | {0: 1, 1: 0}
    for left, right in combinations(flat.factors, 2):
        rest, terms = [x for x in flat.factors if x not in (left, right)], terms_of(search, left, node.dtype)
        shared = sizes_of(rest)
        is_gram = left.renamed(swapped) == right != left and len(rest) + 2 == len(flat.factors)
        # Every pair of terms then has the node's own indices, so none is merely repeated along one.
        spans = all([len({0, 1} & set(term.axes)) == 1 for term in (left, *terms)])
        spans = spans and set(left.axes) - {0, 1} == set(left.axes) & set(shared) and not {0, 1} & set(shared)
        if is_gram and spans and 2 < len(terms) <= _MOST_TERMS:
            yield _expanded(search, node, left if 0 in left.axes else right, list(map(search.best, rest)), swapped)


def _expanded(search: Rewriter, node: Node, factor: Use, rest: list[Use], swapped: dict[int, int]) -> Way:
    dtype, terms = np.result_type(node.dtype, np.float64), terms_of(search, factor, node.dtype)
    blocks: dict[tuple[Use, Use], Use] = {}
    for place, one in enumerate(terms):
        for other in terms[place:]:
            pair = search.best(one), search.best(other).renamed(swapped)
            blocks[one, other] = search.add(contracted([*pair, *rest], (0, 1), dtype, sparse=False))
            blocks.setdefault((other, one), blocks[one, other].renamed(swapped))
    rows = {one: with_terms(factor, {other: blocks[one, other] for other in terms}, dtype) for one in terms}
    value = search.add(with_terms(factor, rows, dtype))
    if search.costs.request.rounding != "trusted":
        # Terms may cancel in a cell. And if they cancel in a column, the diagonal shows it, whatever the cell does.
        # Weights of both signs may cancel within a block, so the squares are measured under their magnitudes.
        weights = [search.add(absolute(weight)) for weight in rest]
        squares = _sum([search.add(contracted([search.best(term)] * 2 + weights, (0,), dtype)) for term in terms])
        diagonal = search.add(contracted([value.renamed([0, 0])], (0,), dtype))
        poison = search.add(mapped(MULTIPLY, [marked(node, Expansion(diagonal, squares)), constant(0, dtype)]))
        value = marked(node, Expansion(value, _sum(list(map(absolute, blocks.values())))))
        value = _sum([value, poison, poison.renamed(swapped)])
    if node.kind == "dense":
        return Way(search.add(like(node, value)), HANDICAP, checked=True)
    return Way(
        search.add(contracted([cast(value, node.dtype)], (0, 1), node.dtype, sparse=True)), HANDICAP, checked=True
    )


def _sum(uses: list[Use]) -> Use:
    return reduce(lambda one, other: mapped(ADD, [one, other]), uses)
