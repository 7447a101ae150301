"""Distributing an einsum over a factor that is a sum, or that is a background plus a sparse correction.

The terms may cancel, so floats are guarded by the sum of the terms' magnitudes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optimizer._logical.nodes import (
    Aggregate,
    Map,
    Node,
    Use,
    cast,
    constant,
    contracted,
    in_order,
    like,
    mapped,
    masked,
    semiring_of,
    sizes_of,
    whole_number,
)
from optimizer._logical.operators import ADD, MULTIPLY, SUBTRACT, Operator
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._logical.sparsity import split
from optimizer._planner.rewriter import Expansion, Rewriter, Way, axes_by_label, axes_of
from optimizer._planner.rules.flatten import flattened
from optimizer._planner.rules.guarding import HANDICAP, absolute, guarded
from optimizer._planner.rules.products_of_sums import may_cancel
from optimizer._planner.rules.restrict import restricted_to

# Where a sum of other sums occurs once, the written form cancels as much, so only a collapse is caught.
_LOST_BITS_OF_COMPUTED = 32


def distribute(search: Rewriter, node: Node) -> Iterator[Way]:
    if not isinstance(node, Aggregate) or semiring_of(node) is not PLUS_TIMES or node.kind == "filled":
        return
    if search.as_written and node.dtype.kind in "fc":
        return
    flat = flattened(search, node, nested=True)
    factors = flattened(search, node, nested=False).factors if may_cancel(search, node, flat) else flat.factors
    scalars, arrays = [f for f in factors if not f.axes], [f for f in factors if f.axes]
    if scalars and arrays:
        # Kept inside, a scalar would be repeated in every term, and would keep equal terms from merging.
        total = search.best(contracted(arrays, node.whole.axes, node.dtype, sparse=node.kind != "dense"))
        scales = list(map(search.best, scalars))
        use = search.add(_scaled(total, scales, node.dtype, axes_of(node)))
        if known := search.expansions.get(total.node):
            # An outer sum checks the terms with its own. Alone they may cancel to nothing, as after centring.
            value, magnitude = known.renamed(total.axes)
            value = _scaled(value, scales, value.node.dtype, axes_of(node))
            magnitude = _scaled(magnitude, list(map(absolute, scales)), magnitude.node.dtype, None)
            search.proposed[use.node] = Expansion(search.add(value), search.add(magnitude)).renamed(axes_by_label(use))
        yield Way(use, checked=True)
        return
    for position, (factor, place) in enumerate(zip(flat.factors, flat.places, strict=True)):
        if (
            search.has_budget
            and isinstance(factor.node, Map)
            and factor.node not in [f.node for f in flat.factors[:position]]
        ):
            # The other sums stay closed, so that each term can tell whether it multiplies sums by each other.
            own = flattened(search, node, nested=True, towards=place)
            if place in own.places:
                at = own.places.index(place)
                yield from _distributed(search, node, own.factors[at], own.factors[:at] + own.factors[at + 1 :])


def _scaled(use: Use, scalars: Sequence[Use], dtype: np.dtype, sizes: dict[Any, int] | None) -> Use:
    for scalar in scalars:
        use = mapped(MULTIPLY, [use, scalar], dtype, sizes)
    return use


def _distributed(search: Rewriter, node: Node, factor: Use, rest: list[Use]) -> Iterator[Way]:
    inner, rounds = factor.node, node.dtype.kind in "fc"
    dtype = np.result_type(node.dtype, np.float64) if rounds else node.dtype
    if not inner.ndim or not isinstance(inner, Map):
        return
    fits = inner.dtype == node.dtype or (rounds and inner.dtype.kind in "fc" and np.can_cast(inner.dtype, node.dtype))
    if inner.op.name in MULTIPLY.distributes_over and fits:
        if inner not in search.barriers:
            computed = any(isinstance(x, Aggregate) and x.op is ADD for x in in_order([factor], needs=_of_maps))
            yield from _expanded(search, node, inner.op, factor.args, factor, rest, dtype, computed)
        return
    splits = dtype.kind != "b" and inner.kind != "sparse" and np.can_cast(inner.dtype, node.dtype)
    found = split(factor) if splits else None
    if found and found.support and len(found.background.axes) < len(set(factor.axes)):
        support, background = search.best(found.support), search.add(cast(found.background, dtype))
        value = cast(restricted_to(search, support, factor), dtype)
        correction = search.add(masked(support, mapped(SUBTRACT, [value, background])))
        yield from _expanded(search, node, ADD, [background, correction], factor, rest, dtype, False)


def _of_maps(node: Node) -> Sequence[Use]:
    return node.args if isinstance(node, Map) else ()


def _expanded(
    search: Rewriter,
    node: Node,
    op: Operator,
    terms: Sequence[Use],
    factor: Use,
    rest: list[Use],
    dtype: np.dtype,
    computed: bool,
) -> Iterator[Way]:
    sizes = sizes_of([factor, *rest])
    search.expanding += 1
    sums = [_sum(search, node, [term, *rest], sizes, dtype) for term in terms]
    search.expanding -= 1
    total = mapped(op, [each.value for each in sums], dtype, axes_of(node))
    if node.kind != "dense" and total.node.kind != node.kind:
        return
    if dtype.kind not in "fc" or search.costs.request.rounding == "trusted":
        yield Way(search.add(like(node, total)))
        return
    magnitude = mapped(ADD, [each.magnitude for each in sums])
    once = factor.node not in [other.node for other in rest]
    if once and not computed:
        # Each term may cancel within itself. Where the two cancel each other they are alike, so one is measured.
        sides = [_sum(search, node, list(map(absolute, [term, *rest])), sizes, magnitude.node.dtype) for term in terms]
        magnitude = mapped(ADD, [magnitude, min([s.value for s in sides], key=lambda x: search.costs.seconds([x]))])
    bits = _LOST_BITS_OF_COMPUTED if once and computed else None
    yield from guarded(
        search, node, Expansion(total, magnitude), HANDICAP if rest or factor.args != list(terms) else 1.0, bits
    )


def _sum(search: Rewriter, node: Node, factors: list[Use], sizes: dict[Any, int], dtype: np.dtype) -> Expansion:
    """One term of a distributed sum. A summed index that the term lacks only repeats it."""
    present = sizes_of(factors)
    kept = tuple(index for index in range(node.ndim) if index in present)
    if len(factors) == 1 and sorted(factors[0].axes) == list(kept):
        total = search.best(cast(factors[0], dtype))
    else:
        total = search.best(contracted(factors, kept, dtype))
    if known := search.expansions.get(total.node):
        found = known.renamed(total.axes)
    else:
        if isinstance(total.node, Aggregate) and total.node.written:
            # The whole sum is checked, so a term need not be.
            total = search.add(Use(replace(total.node, written=None), total.axes))
        found = Expansion(total, absolute(total))
    repeats = math.prod(size for index, size in sizes.items() if index >= node.ndim and index not in present)
    if repeats == 1:
        return found
    return Expansion(*(mapped(MULTIPLY, [part, constant(whole_number(repeats, part.node.dtype))]) for part in found))
