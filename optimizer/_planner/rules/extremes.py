"""max and min move through maps that keep or reverse an order. They and logsumexp join a map in a semiring."""

from collections.abc import Iterator

from optimizer._logical.nodes import Aggregate, Map, Node, contracted, folded, like, mapped, semiring_of
from optimizer._logical.operators import ADD, AGGREGATES
from optimizer._logical.semirings import SEMIRINGS
from optimizer._planner.rewriter import Rewriter, Way, axes_of

_OPPOSITE = {AGGREGATES["max"]: AGGREGATES["min"], AGGREGATES["min"]: AGGREGATES["max"]}


def move_extremes(search: Rewriter, node: Node) -> Iterator[Way]:
    if not isinstance(node, Aggregate) or node.op is ADD or node.stored_only or semiring_of(node):
        return
    inner = node.args[0].node
    if not isinstance(inner, Map) or inner in search.barriers or any(x.dtype != node.dtype for x, _ in inner.args):
        return
    args = node.args[0].args
    over = [{index for index in arg.axes if index >= node.ndim} for arg in args]
    apart = len(args) == 1 or not over[0] & over[1]
    real = node.dtype.kind == "f"
    if inner.op.idempotent:
        moves, exact = (inner.op is node.op or apart) and node.dtype.kind != "c", True
    else:
        # Integers wrap around, which breaks their order, and inf - inf is NaN.
        exact = len(args) == 1
        moves = bool(inner.op.rises) and real and apart and (exact or (not search.as_written and node.kind != "filled"))
    if moves and node.op in _OPPOSITE:
        ops = [node.op if rises else _OPPOSITE[node.op] for rises in inner.op.rises]
        parts = [search.best(folded(op, arg, own)) for op, arg, own in zip(ops, args, over, strict=True)]
        moved = mapped(inner.op, parts, node.dtype, axes_of(node))
        if node.kind == "dense" or moved.node.kind != "dense":
            yield Way(search.add(like(node, moved)), checked=not exact)
    for semiring in SEMIRINGS.values():
        joins = (semiring.add, semiring.multiply, semiring.domain) == (node.op.function, inner.op.function, "floats")
        if joins and real and over[0] == over[1] and all(arg.node.kind == "dense" for arg in args):
            yield Way(search.best(contracted(args, node.whole.axes, node.dtype, semiring)))
