"""max and min move through maps that keep or reverse the order of values, or join them in a semiring."""

from collections.abc import Iterator

from optimizer._programs.nodes import Node, contracted, folded, mapped
from optimizer._programs.rewriting import Rewriter, Way, axes_of, guarded

_SEMIRINGS = {("min", "add"): "min_plus", ("max", "add"): "max_plus", ("max", "minimum"): "max_min"}
# For each argument, whether the function rises with it or falls.
_MONOTONE = {
    "add": (True, True),
    "subtract": (True, False),
    "maximum": (True, True),
    "minimum": (True, True),
    "negative": (False,),
    "exp": (True,),
}
_OPPOSITE = {"max": "min", "min": "max"}


def move_extremes(search: Rewriter, node: Node) -> Iterator[Way]:
    if node.op != "fold" or node.name == "sum":
        return
    inner, axes = node.args[0]
    if inner.op != "map" or inner in search.barriers or any(arg.node.dtype != node.dtype for arg in inner.args):
        return
    args = [arg.renamed(axes) for arg in inner.args]
    over = [{index for index in arg.axes if index >= node.ndim} for arg in args]
    apart = len(args) == 1 or not over[0] & over[1]
    real = node.dtype.kind == "f"
    if inner.name in ("maximum", "minimum"):
        moves = (inner.name.startswith(node.name) or apart) and node.dtype.kind != "c"
    else:
        # Integers wrap around, which breaks their order, and inf - inf is NaN.
        moves = inner.name in _MONOTONE and real and apart and (len(args) == 1 or not search.careful)
    if moves:
        names = [node.name if rises else _OPPOSITE[node.name] for rises in _MONOTONE[inner.name]]
        parts = [search.best(folded(name, arg, own)) for name, arg, own in zip(names, args, over, strict=True)]
        moved = search.add(mapped(inner.name, parts, node.dtype, axes_of(node), node.kind == "dense"))
        yield guarded(moved, inner.name in ("add", "subtract")), 1.0
    semiring = _SEMIRINGS.get((node.name, inner.name))
    if semiring and real and over[0] == over[1] and all(arg.node.kind == "dense" for arg in args):
        yield search.add(contracted([search.best(arg) for arg in args], node.whole.axes, node.dtype, semiring)), 1.0
