"""The cells that a sparse node's operands can reach. It may store fewer, since a plan may drop a sum that is 0."""

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from optimizer._logical.nodes import (
    Aggregate,
    Derivative,
    Map,
    Node,
    Transform,
    Use,
    absorbing,
    in_order,
    mapped,
    masked,
    over_stored,
    read_as,
    stored,
    with_args,
)
from optimizer._logical.operators import ADD, CAST, MULTIPLY, OPERATORS, semiring_with

_BOOL = np.dtype(bool)


class Reach:
    """Called with a node, it gives a sparse tensor of bools, which may lack axes, or None if any cell is reached.

    If only some nodes are `changing`, it gives the cells that change with them.
    """

    def __init__(self, changing: Container[Node] | None = None) -> None:
        self._changing = changing
        self._found: dict[Node, Use | None] = {}

    def __call__(self, node: Node) -> Use | None:
        for each in in_order([node.whole], self._found, lambda x: x.args if self._is_computed(x) else ()):
            is_plain = each.kind != "dense" and not self._is_computed(each)
            self._found[each] = stored(each.whole, _BOOL) if is_plain else self._of(each)
        return self._found[node]

    def _is_computed(self, node: Node) -> bool:
        return (
            node.kind != "dense"
            and bool(node.args)
            and not node.op.condition
            and (self._changing is None or node in self._changing)
        )

    def _of(self, node: Node) -> Use | None:
        if node.kind == "dense":
            return None
        under = {arg: read_as(own, arg.axes) for arg in node.args if (own := self._found[arg.node])}
        under = {arg: own for arg, own in under.items() if own.node.kind == "sparse"}
        if isinstance(node, Map) and (patterns := [under[x] for x in absorbing(node.op, node.args) if x in under]):
            return reduce(lambda left, right: mapped(MULTIPLY, [left, right]), patterns)
        if not under or any([x not in under and (x.axes or x.node in (self._changing or ())) for x in node.args]):
            return None
        if isinstance(node, Derivative):
            return None
        if isinstance(node, Aggregate):
            pattern = under[node.args[0]]
            kept = tuple([index for index in pattern.axes if index < node.ndim])
            return over_stored(ADD, pattern, kept, _BOOL, "sparse") if kept else None
        if isinstance(node, Transform):
            args = [mapped(CAST, [under[x]], _BOOL, dict(zip(x.axes, x.node.shape, strict=True))) for x in node.args]
            return replace(node, args=tuple(args), dtype=_BOOL, fill=_BOOL.type(0)).whole
        return reduce(lambda left, right: mapped(ADD, [left, right]), under.values())


def on_every_entry(use: Use) -> Use:
    """The same sparse tensor, as a result that keeps its zeros."""
    pattern = Reach()(use.node)
    return mapped(OPERATORS["pattern"], [pattern.renamed(use.axes), use], use.node.dtype) if pattern else use


def with_settled_entries(outputs: Sequence[Use]) -> list[Use]:
    """Where an unstored cell is not 0, as in `min_plus`, a factor's entries must not depend on the plan."""
    reach, made, summed = Reach(), dict[Node, Use](), set[Node]()

    def settled(factor: Use, old: Node) -> Use:
        pattern = reach(factor.node) if old in summed and old.kind == "sparse" else None
        return masked(pattern.renamed(factor.axes), factor) if pattern else factor

    for node in in_order(outputs):
        args = [made[arg].renamed(axes) for arg, axes in node.args]
        if (semiring := semiring_with(node.op)) and semiring.zero:
            args = [settled(arg, old.node) for arg, old in zip(args, node.args, strict=True)]
        if node.kind != "dense" and (isinstance(node, Aggregate) or any([arg.node in summed for arg in node.args])):
            summed.add(node)
        made[node] = node.whole if tuple(args) == node.args else with_args(node, args)
    return [made[node].renamed(axes) for node, axes in outputs]
