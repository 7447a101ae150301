"""An identity matrix in an einsum only renames an index, so a Jacobian in a product is never formed."""

from collections.abc import Iterator

from optimizer._logical.nodes import (
    Aggregate,
    Node,
    Transform,
    Use,
    constant,
    contracted,
    mapped,
    semiring_of,
    sizes_of,
    whole_number,
)
from optimizer._logical.operators import CAST
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.rewriter import Rewriter, Way
from optimizer._planner.rules.flatten import flattened


def drop_identities(search: Rewriter, node: Node) -> Iterator[Way]:
    if not isinstance(node, Aggregate) or semiring_of(node) is not PLUS_TIMES or node.kind == "filled":
        return
    flat = flattened(search, node, nested=True)
    for factor, place in zip(flat.factors, flat.places, strict=True):
        if _is_identity(factor) and max(factor.axes) >= node.ndim:
            # The other sums stay closed, since opening a product of sums needs a guard.
            own = flattened(search, node, nested=True, towards=place)
            if place in own.places:
                yield Way(search.best(_without(node, own.factors, own.places.index(place))), 0.0, own.reassociated)
                return


def _is_identity(factor: Use) -> bool:
    node = factor.node
    if not isinstance(node, Transform) or node.how.name != "one_hot" or node.ndim != 2:
        return False
    positions = node.args[0].node
    return isinstance(positions, Transform) and positions.how.name == "arange" and node.sizes[0] == node.sizes[1]


def _without(node: Node, factors: list[Use], position: int) -> Use:
    identity = factors[position]
    kept, gone = sorted(identity.axes)
    labels = {index: index for index in sizes_of(factors)} | {gone: kept}
    rest = [factor.renamed(labels) for factor in (*factors[:position], *factors[position + 1 :])]
    present = sizes_of(rest)
    repeats = identity.node.sizes[0] if kept >= node.ndim and kept not in present else 1
    if repeats != 1 or not rest:
        rest.append(constant(whole_number(repeats, node.dtype)))
    if kept < node.ndim and kept not in present:
        rest.append(mapped(CAST, [constant(1, node.dtype)], node.dtype, {kept: node.sizes[kept]}))
    return contracted(rest, node.whole.axes, node.dtype, sparse=node.kind != "dense")
