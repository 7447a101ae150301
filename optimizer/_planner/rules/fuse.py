"""Making one einsum of nested products and sums."""

from collections.abc import Iterator, Sequence

from optimizer._logical.nodes import (
    Aggregate,
    Map,
    Node,
    Use,
    absorbing,
    contracted,
    factors_of,
    semiring_of,
)
from optimizer._planner.rewriter import Rewriter, Way
from optimizer._planner.rules.flatten import flattened, is_einsum
from optimizer._planner.rules.products_of_sums import guarded_product, may_cancel
from optimizer._planner.rules.restrict import under


def fuse(search: Rewriter, node: Node) -> Iterator[Way]:
    if not is_einsum(node):
        return
    flats = [flattened(search, node, nested) for nested in ((False,) if search.as_written else (True, False))]
    if may_cancel(search, node, flats[0]):
        yield from guarded_product(search, node, flats[0])
        flats[:1] = [flattened(search, node, True, towards=own) for own in flats[0].innermost]
    seen: list[list[Use]] = []
    for factors, _, _, reassociated, regrouped in flats:
        patterns = [factor for factor in factors if factor.node.kind == "sparse"]
        if factors in seen or (isinstance(node, Map) and not (patterns and (reassociated or _joins(node)))):
            continue
        # An einsum would form a dense map, which its reader can otherwise evaluate in passing.
        if isinstance(node, Map) and node.kind == "dense" and any([_is_full_map(x, node) for x in factors]):
            continue
        seen.append(factors)
        # Three dense factors in another order may overflow where those written did not.
        checked = reassociated or (regrouped and (search.as_written or not patterns) and node.dtype.kind in "fc")
        if checked and search.as_written:
            continue
        plain = list(map(search.best, factors))
        if len(factors) > 1 or factors != factors_of(node):
            # On a near tie one einsum is better, since its planner sees all of it.
            yield Way(_einsum_of(search, node, plain), 0.9, checked)
        if patterns and (restricted := [under(search, patterns, factor) for factor in factors]) != plain:
            yield Way(_einsum_of(search, node, restricted), 1.0, checked)


def fuse_as_written(search: Rewriter, node: Node) -> Iterator[Way]:
    """A sum takes in the product under it, and no sum moves."""
    if is_einsum(node) and (isinstance(node, Aggregate) or _joins(node)):
        factors = flattened(search, node, nested=False).factors
        yield Way(_einsum_of(search, node, list(map(search.best, factors))))


def _einsum_of(search: Rewriter, node: Node, factors: Sequence[Use]) -> Use:
    semiring = semiring_of(node)
    assert semiring is not None
    return search.add(contracted(factors, node.whole.axes, node.dtype, semiring, node.kind != "dense"))


def _is_full_map(factor: Use, node: Node) -> bool:
    return isinstance(factor.node, Map) and set(factor.axes) == set(range(node.ndim))


def _joins(node: Node) -> bool:
    """Whether a product has sparse factors, and none of them has all of its indices."""
    patterns = absorbing(node.op, node.args)
    return len(patterns) > 1 and all(len(pattern.axes) < node.ndim for pattern in patterns)
