"""Distributing an einsum over a factor that is a sum, or that is a background plus a sparse correction.

The terms may cancel, so floats are computed in double precision beside the sum of the terms' magnitudes. A cell that
is tiny against that sum has lost its digits. It becomes NaN, which has the driver compute it again as written.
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
from optimizer._logical.operators import ADD, MULTIPLY, SUBTRACT, UFUNCS, WHERE, Operator
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._logical.sparsity import split
from optimizer._planner.rewriter import Expansion, Rewriter, Way, axes_by_label, axes_of
from optimizer._planner.rules.fuse import flattened
from optimizer._planner.rules.restrict import restricted_to

# Cells may have to be computed again, so distributing has to win clearly, unless an outer sum is checked anyway.
_HANDICAP = 1.5
# Of double precision's 53 bits, a cell may lose so many. That leaves ten digits, or all that single precision has.
_LOST_BITS, _LOST_BITS_OF_SINGLE = 20, 27
# Where a sum of computed terms occurs once, the written form cancels as much, so only a collapse is caught.
_LOST_BITS_OF_COMPUTED = 32


def distribute(search: Rewriter, node: Node) -> Iterator[Way]:
    if not isinstance(node, Aggregate) or semiring_of(node) is not PLUS_TIMES or node.kind == "filled":
        return
    if search.as_written and node.dtype.kind in "fc":
        return
    factors = flattened(search, node, nested=True)[0]
    scalars, arrays = [f for f in factors if not f.axes], [f for f in factors if f.axes]
    if scalars and arrays:
        # Kept inside, a scalar would be repeated in every term, and would keep equal terms from merging.
        total = search.best(contracted(arrays, node.whole.axes, node.dtype, sparse=node.kind != "dense"))
        for scalar in scalars:
            total = mapped(MULTIPLY, [total, search.best(scalar)], node.dtype, axes_of(node))
        yield Way(search.add(total), checked=True)
        return
    for position, factor in enumerate(factors):
        if search.has_budget and factor.node not in [f.node for f in factors[:position]]:
            yield from _distributed(search, node, factor, factors[:position] + factors[position + 1 :])


def _distributed(search: Rewriter, node: Node, factor: Use, rest: list[Use]) -> Iterator[Way]:
    inner, rounds = factor.node, node.dtype.kind in "fc"
    dtype = np.result_type(node.dtype, np.float64) if rounds else node.dtype
    if not inner.ndim or not isinstance(inner, Map):
        return
    fits = inner.dtype == node.dtype or (rounds and inner.dtype.kind in "fc" and np.can_cast(inner.dtype, node.dtype))
    if inner.op.name in MULTIPLY.distributes_over and fits:
        if inner not in search.barriers:
            computed = any(isinstance(x, Aggregate) for x in in_order([factor], needs=_of_maps))
            yield from _expanded(search, node, inner.op, factor.args, factor, rest, dtype, computed)
        return
    splits = rest and dtype.kind != "b" and inner.kind != "sparse" and np.can_cast(inner.dtype, node.dtype)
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
        sides = [_sum(search, node, list(map(_absolute, [term, *rest])), sizes, magnitude.node.dtype) for term in terms]
        magnitude = mapped(ADD, [magnitude, min([s.value for s in sides], key=lambda x: search.costs.seconds([x]))])
    bits = _LOST_BITS_OF_COMPUTED if once and computed else _LOST_BITS if node.dtype == dtype else _LOST_BITS_OF_SINGLE
    least = mapped(MULTIPLY, [magnitude, constant(2.0**-bits, magnitude.node.dtype)])
    lost = mapped(UFUNCS["less"], [_absolute(total), least])
    marked = mapped(WHERE, [lost, constant(np.nan, dtype), total], dtype, axes_of(node))
    if node.kind in ("dense", marked.node.kind):
        use = search.add(like(node, marked))
        search.proposed[use.node] = Expansion(search.add(total), search.add(magnitude)).renamed(axes_by_label(use))
        yield Way(use, _HANDICAP if rest and not search.expanding else 1.0, checked=True)


def _absolute(use: Use) -> Use:
    return mapped(UFUNCS["absolute"], [use if use.node.dtype.kind in "fc" else cast(use, np.dtype(float))])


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
        found = Expansion(total, _absolute(total))
    repeats = math.prod(size for index, size in sizes.items() if index >= node.ndim and index not in present)
    if repeats == 1:
        return found
    return Expansion(*(mapped(MULTIPLY, [part, constant(whole_number(repeats, part.node.dtype))]) for part in found))
