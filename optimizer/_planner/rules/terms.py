"""A factor as a sum of any number of terms."""

from collections.abc import Mapping

import numpy as np

from optimizer._logical.nodes import Use, is_sum, mapped
from optimizer._planner.rewriter import Rewriter

_MOST_TERMS = 16  # each is planned as an einsum of its own, so a longer sum stays whole


def terms_of(search: Rewriter, factor: Use, dtype: np.dtype) -> list[Use]:
    """Those that may as well be added or subtracted in this type."""
    terms: list[Use] = []
    waiting = [factor]
    while waiting and len(terms) + len(waiting) <= _MOST_TERMS:
        node = waiting[-1].node
        fits = node.dtype == dtype or (node.dtype.kind in "fc" and np.can_cast(node.dtype, dtype))
        if is_sum(node) and fits and node not in search.barriers:
            waiting += waiting.pop().args[::-1]
        else:
            terms.append(waiting.pop())
    return [factor] if waiting else terms


def with_terms(factor: Use, values: Mapping[Use, Use], dtype: np.dtype) -> Use:
    """The same sum, with another value for each term."""
    if factor in values:
        return values[factor]
    return mapped(factor.node.op, [with_terms(arg, values, dtype) for arg in factor.args], dtype)
