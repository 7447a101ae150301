"""A node as one product, with the products and sums under it opened."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimizer._logical.nodes import (
    Aggregate,
    Node,
    Use,
    constant,
    factors_of,
    is_times,
    mapped,
    semiring_of,
    whole_number,
)
from optimizer._logical.operators import CAST, UFUNCS
from optimizer._logical.semirings import PLUS_TIMES
from optimizer._planner.rewriter import Rewriter

_MOST_FACTORS = 16
_DIVIDE, _NEGATIVE = UFUNCS["divide"], UFUNCS["negative"]
# Where a factor lies under the node: its position in each product on the way down.
Place = tuple[int, ...]


class Flat(NamedTuple):
    factors: list[Use]
    places: list[Place]
    sums: list[Place]  # of the sums that were opened
    reassociated: bool  # a sum has moved
    regrouped: bool  # a product of dense tensors has been opened

    @property
    def innermost(self) -> list[Place]:
        """The opened sums that have no other under them. Several are multiplied by each other."""
        return [own for own in self.sums if not any([other != own and is_under(other, own) for other in self.sums])]


def is_under(place: Place, above: Place) -> bool:
    return place[: len(above)] == above


def is_einsum(node: Node) -> bool:
    """Or one could stand for it: what it does not store is its semiring's zero."""
    semiring = semiring_of(node)
    return semiring is not None and (node.kind != "filled" or bool(semiring.zero))


def flattened(
    search: Rewriter, node: Node, nested: bool, towards: Place | None = None, most: int = _MOST_FACTORS
) -> Flat:
    """Without `nested`, inner sums stay factors. With `towards`, all do that are not on the way to that place."""
    factors: list[Use] = []
    places: list[Place] = []
    sums: list[Place] = []
    waiting: list[tuple[Place, Use]] = [((n,), factor) for n, factor in reversed(list(enumerate(factors_of(node))))]
    fresh, reassociated, regrouped, opened = len(node.sizes), False, False, 0
    while waiting:
        place, factor = waiting.pop()
        inner = factor.node
        aggregates = len(inner.sizes) > inner.ndim
        opens = not aggregates or (nested and (towards is None or is_under(towards, place)))
        parts = _parts(search, node, inner, nested) if opens and opened < 4 * most else None
        if parts is None or len(factors) + len(waiting) + len(parts) > most:
            factors.append(factor)
            places.append(place)
            continue
        labels = [*factor.axes, *range(fresh, fresh := fresh + len(inner.sizes) - inner.ndim)]
        waiting += [((*place, n), part.renamed(labels)) for n, part in enumerate(parts)][::-1]
        sums += [place] * aggregates
        reassociated |= aggregates or inner.op is _DIVIDE
        regrouped |= inner.kind == "dense" and len([part for part in parts if part.axes]) > 1
        opened += 1
    return Flat(factors, places, sums, reassociated, regrouped)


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
    if semiring_of(inner) is semiring_of(outer) and (is_einsum(inner) or is_times(inner)):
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
        and inner.args[1].node.kind == "dense"
        and len(inner.args[1].axes) < len(inner.args[0].axes)
    ):
        return [inner.args[0], search.add(mapped(_DIVIDE, [constant(1, outer.dtype), inner.args[1]]))]
    return None
