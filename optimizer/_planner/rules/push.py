"""Pushing weights into the tables of a join: `L * (S + P) * w` becomes `L * (S·w + P·w)`, so the join is walked once.

This is factorised learning (Kumar, Naughton and Patel, SIGMOD 2015). The terms may cancel, so floats are guarded.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from optimizer._logical.nodes import Aggregate, Node, Use, cast, contracted, mapped, semiring_of, sizes_of
from optimizer._logical.operators import ADD
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.rewriter import Expansion, Rewriter, Way
from optimizer._planner.rules.flatten import flattened
from optimizer._planner.rules.guarding import absolute, marked
from optimizer._planner.rules.products_of_sums import may_cancel
from optimizer._planner.rules.terms import terms_of, with_terms

# A tuple that fails its guard by chance spoils its whole cell, so a cell may take only so many flops.
_MOST_FLOPS_PER_CELL = 1 << 15


def push_weights(search: Rewriter, node: Node) -> Iterator[Way]:
    if not isinstance(node, Aggregate) or semiring_of(node) is not PLUS_TIMES or node.kind == "filled":
        return
    rounds = node.dtype.kind in "fc"
    flat = flattened(search, node, nested=True)
    if (search.as_written and rounds) or node.dtype.kind == "b" or may_cancel(search, node, flat):
        return
    for place, factor in enumerate(flat.factors):
        terms, rest = terms_of(search, factor, node.dtype), flat.factors[:place] + flat.factors[place + 1 :]
        joined = sizes_of([other for other in rest if other.node.kind != "dense"])
        if len(terms) < 2 or not joined:
            continue
        shared = set.intersection(*[set(term.axes) for term in terms]).difference(joined, node.whole.axes)
        weights, gone = _weights(rest, shared, {*joined, *factor.axes, *node.whole.axes})
        if gone:
            others = [search.best(other) for other in rest if other not in weights]
            yield from _pushed(search, node, factor, terms, weights, gone, others)


def _weights(factors: Sequence[Use], shared: set[Any], needed: set[Any]) -> tuple[list[Use], set[Any]]:
    """The factors that have the shared indices or hang on those that do, and the indices that they then sum."""
    gone = set(shared)
    while True:
        weights = [factor for factor in factors if not gone.isdisjoint(factor.axes)]
        if not (more := set(sizes_of(weights)) - needed - gone):
            return weights, gone
        gone |= more


def _pushed(
    search: Rewriter, node: Node, factor: Use, terms: list[Use], weights: list[Use], gone: set[Any], others: list[Use]
) -> Iterator[Way]:
    rounds = node.dtype.kind in "fc"
    dtype = np.result_type(node.dtype, np.float64) if rounds else node.dtype

    def table(factors: Sequence[Use], dtype: np.dtype) -> Use:
        kept = tuple([index for index in sizes_of(factors) if index not in gone])
        return search.best(contracted(factors, kept, dtype, sparse=False))

    tables = {term: table([term, *weights], dtype) for term in terms}
    value = with_terms(factor, tables, dtype)
    if rounds and search.costs.request.rounding != "trusted":
        # A term that is cancelled is no larger than the others together, so the dearest need not be measured.
        _, *measured = sorted(terms, key=lambda term: -search.costs.seconds([tables[term]]))
        sizes = [table(list(map(absolute, [term, *weights])), np.finfo(dtype).dtype) for term in measured]
        value = marked(node, Expansion(value, reduce(lambda one, other: mapped(ADD, [one, other]), sizes)))
    factors = [*others, search.add(cast(value, node.dtype))]
    use = search.add(contracted(factors, node.whole.axes, node.dtype, sparse=node.kind != "dense"))
    fragment = search.costs.of(use.node)
    if not fragment.refusal and fragment.plans[0].flops <= _MOST_FLOPS_PER_CELL * fragment.steps[-1].estimate.stored:
        yield Way(use, checked=True)
