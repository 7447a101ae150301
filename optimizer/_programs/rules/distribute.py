"""Distributing a contraction over a factor that is a sum, or that has a fill value."""

import math
from collections.abc import Iterator
from typing import Any

from optimizer._programs.nodes import (
    CAST,
    Node,
    Use,
    cast,
    constant,
    contracted,
    fill_of,
    folded,
    mapped,
    masked,
    sizes_of,
    whole_number,
)
from optimizer._programs.rewriting import Rewriter, Way, axes_of, guarded, is_product, semiring_of
from optimizer._programs.rules.fuse import factors_of

# Distributing can cancel digits, so it has to win clearly.
_DISTRIBUTION_HANDICAP = 1.5


def distribute(search: Rewriter, node: Node) -> Iterator[Way]:
    sums = node.op == "contract" or (node.op == "fold" and node.kind != "filled")
    if search.careful or not (sums and is_product(node) and semiring_of(node) == "plus_times"):
        return
    factors = factors_of(search, node, nested=True)[0]
    scalars, arrays = [f for f in factors if not f.axes], [f for f in factors if f.axes]
    if scalars and arrays and node.kind != "filled":
        # Kept inside, a scalar would be repeated in every term, and would keep equal terms from merging.
        if node.kind == "dense":
            total = _sum(search, node, arrays, sizes_of(arrays))
        else:
            total = search.best(contracted(arrays, node.whole.axes, node.dtype, kind=node.kind))
        for scalar in scalars:
            pair = [total, search.add(cast(search.best(scalar), node.dtype))]
            total = search.add(mapped("multiply", pair, node.dtype, axes_of(node), node.kind == "dense"))
        yield guarded(total, True), 1.0
        return
    for position, factor in enumerate(factors):
        if search.has_budget and factor.node not in [f.node for f in factors[:position]]:
            yield from _distributed(search, node, factor, factors[:position] + factors[position + 1 :])


def _distributed(search: Rewriter, node: Node, factor: Use, rest: list[Use]) -> Iterator[Way]:
    inner, dtype = factor.node, node.dtype
    if inner.op == "map" and inner.name in ("add", "subtract") and inner.dtype == dtype and inner.ndim:
        if inner in search.barriers:
            return
        name, terms = inner.name, [arg.renamed(factor.axes) for arg in inner.args]
    elif inner.kind == "filled" and dtype.kind != "b" and rest:
        # A tensor with the fill value f is f, plus a sparse tensor.
        whole = factor if inner.dtype == dtype else search.add(mapped(CAST, [factor], dtype))
        fill = search.add(fill_of(whole))
        name, terms = "add", [fill, search.add(masked(whole, "subtract", [whole, fill], dtype))]
    else:
        return
    sizes = sizes_of([factor, *rest])
    sums = [_sum(search, node, [term, *rest], sizes) for term in terms]
    total = mapped(name, sums, dtype, axes_of(node), node.kind == "dense")
    yield guarded(search.add(total), True), _DISTRIBUTION_HANDICAP if rest and dtype.kind in "fc" else 1.0


def _sum(search: Rewriter, node: Node, factors: list[Use], sizes: dict[Any, int]) -> Use:
    """One term of a distributed sum. A summed index that the term lacks only repeats it."""
    present = sizes_of(factors)
    kept = tuple(index for index in range(node.ndim) if index in present)
    if len(factors) == 1 and len(set(factors[0].axes)) == len(factors[0].axes):
        total = search.best(folded("sum", factors[0], present.keys() - kept, node.dtype))
    else:
        total = search.best(contracted(factors, kept, node.dtype))
    repeats = math.prod(size for index, size in sizes.items() if index >= node.ndim and index not in present)
    if repeats == 1:
        return total
    return search.add(mapped("multiply", [total, search.add(constant(whole_number(repeats, node.dtype)))]))
