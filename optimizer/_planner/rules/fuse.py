"""Making one einsum of nested products and sums."""

from collections.abc import Iterator, Sequence

import numpy as np

from optimizer._logical.nodes import (
    Aggregate,
    Map,
    Node,
    Use,
    absorbing,
    constant,
    contracted,
    factors_of,
    is_times,
    mapped,
    semiring_of,
    whole_number,
)
from optimizer._logical.operators import CAST, UFUNCS
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.rewriter import Rewriter, Way
from optimizer._planner.rules.restrict import under

_MOST_FACTORS = 16
_DIVIDE, _NEGATIVE = UFUNCS["divide"], UFUNCS["negative"]


def fuse(search: Rewriter, node: Node) -> Iterator[Way]:
    if not _is_einsum(node):
        return
    seen: list[list[Use]] = []
    for nested in (False,) if search.as_written else (True, False):
        factors, reassociated = flattened(search, node, nested)
        patterns = [factor for factor in factors if factor.node.kind == "sparse"]
        if factors in seen or (isinstance(node, Map) and not (patterns and (reassociated or _joins(node)))):
            continue
        seen.append(factors)
        plain = list(map(search.best, factors))
        if len(factors) > 1 or factors != factors_of(node):
            # On a near tie one einsum is better, since its planner sees all of it.
            yield Way(_einsum_of(search, node, plain), 0.9, reassociated)
        if patterns and (restricted := [under(search, patterns, factor) for factor in factors]) != plain:
            yield Way(_einsum_of(search, node, restricted), 1.0, reassociated)


def fuse_as_written(search: Rewriter, node: Node) -> Iterator[Way]:
    """A sum takes in the product under it, and no sum moves."""
    if _is_einsum(node) and (isinstance(node, Aggregate) or _joins(node)):
        factors = flattened(search, node, nested=False)[0]
        yield Way(_einsum_of(search, node, list(map(search.best, factors))))


def _is_einsum(node: Node) -> bool:
    """Or one could stand for it: what it does not store is its semiring's zero."""
    semiring = semiring_of(node)
    return semiring is not None and (node.kind != "filled" or bool(semiring.zero))


def flattened(search: Rewriter, node: Node, nested: bool) -> tuple[list[Use], bool]:
    """The node as one product, and whether that moved a sum. Without `nested`, inner sums stay factors."""
    factors: list[Use] = []
    waiting = factors_of(node)[::-1]
    fresh, reassociated, opened = len(node.sizes), False, 0
    while waiting:
        factor = waiting.pop()
        inner = factor.node
        aggregates = len(inner.sizes) > inner.ndim
        parts = (
            _parts(search, node, inner, nested) if (nested or not aggregates) and opened < 4 * _MOST_FACTORS else None
        )
        if parts is None or len(factors) + len(waiting) + len(parts) > _MOST_FACTORS:
            factors.append(factor)
            continue
        labels = [*factor.axes, *range(fresh, fresh := fresh + len(inner.sizes) - inner.ndim)]
        waiting += [part.renamed(labels) for part in parts[::-1]]
        reassociated |= aggregates or inner.op is _DIVIDE
        opened += 1
    return factors, reassociated


def _parts(search: Rewriter, outer: Node, inner: Node, nested: bool) -> Sequence[Use] | None:
    """The factors of `inner`, if multiplying them in the arithmetic of `outer` gives the same."""
    if inner in search.barriers or inner.written or not inner.args or 0 in inner.sizes:
        return None
    if inner.op is CAST:
        (arg, _), same = inner.args[0], inner.dtype == outer.dtype
        is_plain = (arg.ndim, arg.kind) == (inner.ndim, inner.kind) and inner.kind != "filled"
        return (
            inner.args
            if is_plain and (same or (arg.dtype.kind == "f" and np.can_cast(arg.dtype, inner.dtype)))
            else None
        )
    # Floats may as well be multiplied and added in a wider type.
    widens = inner.dtype.kind in "fc" and outer.dtype.kind in "fc" and np.can_cast(inner.dtype, outer.dtype)
    if semiring_of(inner) is semiring_of(outer) and (_is_einsum(inner) or is_times(inner)):
        parts = factors_of(inner)
        if inner.dtype == outer.dtype or (widens and all(np.can_cast(part.node.dtype, inner.dtype) for part in parts)):
            return parts
        # Any other type would wrap around or round on the way, but a conjunction is a product of 0s and 1s.
        return parts if is_times(inner) and all(x.dtype == bool for x in (inner, *(p.node for p in parts))) else None
    if semiring_of(outer) is not PLUS_TIMES or not (inner.dtype == outer.dtype or widens):
        return None
    if inner.op is _NEGATIVE:
        return [search.add(constant(whole_number(-1, inner.dtype))), *inner.args]
    if (
        inner.op is _DIVIDE
        and nested
        and isinstance(outer, Aggregate)
        and len(inner.args[1].axes) < len(inner.args[0].axes)
    ):
        return [inner.args[0], search.add(mapped(_DIVIDE, [constant(1, outer.dtype), inner.args[1]]))]
    return None


def _einsum_of(search: Rewriter, node: Node, factors: Sequence[Use]) -> Use:
    semiring = semiring_of(node)
    assert semiring is not None
    return search.add(contracted(factors, node.whole.axes, node.dtype, semiring, node.kind != "dense"))


def _joins(node: Node) -> bool:
    """Whether a product has sparse factors, and none of them has all of its indices."""
    patterns = absorbing(node.op, node.args)
    return len(patterns) > 1 and all(len(pattern.axes) < node.ndim for pattern in patterns)
