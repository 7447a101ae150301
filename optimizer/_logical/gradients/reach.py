"""The cells in which a sparse node can change. They are more than it stores, since a sum that is 0 may be dropped."""

from collections.abc import Container
from dataclasses import replace

from optimizer._logical.gradients.cells import BOOL
from optimizer._logical.gradients.cotangents import read_as, total
from optimizer._logical.nodes import Aggregate, Map, Node, Transform, Use, absorbing, folded, in_order, mapped, stored
from optimizer._logical.operators import ADD, CAST, MULTIPLY


class Reach:
    """Called with a node, it gives a sparse tensor of bools, or None if any cell may change."""

    def __init__(self, active: Container[Node]) -> None:
        self._active = active
        self._found: dict[Node, Use | None] = {}

    def __call__(self, node: Node) -> Use | None:
        for each in in_order([node.whole], self._found, lambda x: x.args if self._is_computed(x) else ()):
            found = (
                None
                if each.kind == "dense"
                else self._of(each)
                if self._is_computed(each)
                else stored(each.whole, BOOL)
            )
            self._found[each] = found if found and found.node.kind == "sparse" else None
        return self._found[node]

    def _is_computed(self, node: Node) -> bool:
        return node.kind != "dense" and node in self._active and bool(node.args)

    def _of(self, node: Node) -> Use | None:
        under = {arg: read_as(own, arg.axes) for arg in node.args if (own := self._found[arg.node])}
        if isinstance(node, Map) and (patterns := [under[x] for x in absorbing(node.op, node.args) if x in under]):
            found = patterns[0]
            for other in patterns[1:]:
                found = mapped(MULTIPLY, [found, other])
        elif any([arg not in under and (arg.axes or arg.node in self._active) for arg in node.args]):
            return None
        elif isinstance(node, Aggregate):
            return folded(ADD, under[node.args[0]], range(node.ndim, len(node.sizes)), BOOL)
        elif isinstance(node, Transform):
            args = tuple([under[arg] for arg in node.args])
            return replace(node, args=args, dtype=BOOL, fill=BOOL.type(0)).whole
        else:
            found = total(under.values())
        return mapped(CAST, [found], BOOL, dict(enumerate(node.shape)))
