"""Making one contraction of nested products and sums."""

from collections.abc import Iterator, Sequence

import numpy as np

from optimizer._programs.nodes import Node, Use, absorbing, constant, contracted, mapped, whole_number
from optimizer._programs.rewriting import Rewriter, Way, guarded, is_product, semiring_of
from optimizer._programs.rules.restrict import under

_MOST_FACTORS = 16


def fuse(search: Rewriter, node: Node) -> Iterator[Way]:
    if not is_product(node) or (node.kind == "filled" and node.op != "contract"):
        return
    seen: list[list[Use]] = []
    for nested in (False,) if search.careful else (True, False):
        factors, reassociated = factors_of(search, node, nested)
        patterns = [factor for factor in factors if factor.node.kind == "sparse"]
        if factors in seen or (node.op == "map" and not (patterns and (reassociated or _joins(node)))):
            continue
        seen.append(factors)
        if len(factors) > 1:
            # On a near tie one einsum is better, since its planner sees all of it when it runs.
            yield guarded(contraction_of(search, node, list(map(search.best, factors))), reassociated), 0.9
        if patterns and semiring_of(node) == "plus_times":
            restricted = [under(search, patterns, factor) for factor in factors]
            yield guarded(contraction_of(search, node, restricted), reassociated), 1.0


def fuse_as_written(search: Rewriter, node: Node) -> Iterator[Way]:
    """A sum takes in the product under it, and no sum moves."""
    if is_product(node) and (node.op != "map" or _joins(node)) and (node.kind != "filled" or node.op == "contract"):
        factors = factors_of(search, node, nested=False)[0]
        if len(factors) > 1 and all(factor.node.kind != "filled" for factor in factors):
            yield contraction_of(search, node, list(map(search.best, factors))), 1.0


def factors_of(search: Rewriter, node: Node, nested: bool) -> tuple[list[Use], bool]:
    """The node as one product, and whether that moved a sum. Without `nested`, inner sums stay factors."""
    factors: list[Use] = []
    waiting = list(node.args[::-1])
    fresh, reassociated, opened = len(node.sizes), False, 0
    while waiting:
        factor = waiting.pop()
        inner = factor.node
        aggregates = len(inner.sizes) > inner.ndim
        parts = None
        if len(factors) + len(waiting) + len(inner.args) <= _MOST_FACTORS and opened < 4 * _MOST_FACTORS:
            parts = _parts(search, node, inner, nested) if nested or not aggregates else None
        if parts is None:
            factors.append(factor)
            continue
        labels = [*factor.axes, *range(fresh, fresh := fresh + len(inner.sizes) - inner.ndim)]
        waiting += [part.renamed(labels) for part in parts[::-1]]
        reassociated |= aggregates or inner.name == "divide"
        opened += 1
    return factors, reassociated


def _parts(search: Rewriter, outer: Node, inner: Node, nested: bool) -> Sequence[Use] | None:
    """The factors of `inner`, if multiplying them in the arithmetic of `outer` gives the same."""
    if inner in search.barriers or semiring_of(inner) != semiring_of(outer) or 0 in inner.sizes:
        return None
    # How a sum of floats rounds is open anyway, so it may as well be done in a wider type.
    widens = inner.dtype.kind in "fc" and len(inner.sizes) > inner.ndim and outer.dtype.kind in "fc"
    if inner.dtype != outer.dtype and not (widens and np.can_cast(inner.dtype, outer.dtype)):
        # Any other type would wrap around or round on the way, but a conjunction is a product of 0s and 1s.
        return inner.args if (inner.op, inner.name, inner.dtype.kind) == ("map", "multiply", "b") else None
    if is_product(inner):
        return inner.args
    if inner.op == "map" and inner.name == "negative":
        return [search.add(constant(whole_number(-1, inner.dtype))), *inner.args]
    if inner.op == "map" and inner.name == "divide" and inner.args[0].axes and nested and outer.op != "map":
        one = search.add(constant(inner.dtype.type(1)))
        return [inner.args[0], search.add(mapped("divide", [one, inner.args[1]]))]
    return None


def contraction_of(search: Rewriter, node: Node, factors: Sequence[Use]) -> Use:
    return search.add(contracted(factors, node.whole.axes, node.dtype, semiring_of(node), node.kind))


def _joins(node: Node) -> bool:
    """Whether a product has sparse factors, and none of them has all of its indices."""
    patterns = absorbing(node.name, node.args)
    return bool(patterns) and all(len(pattern.axes) < node.ndim for pattern in patterns)
