"""Where an expression differs from its fill value: an intersection under an annihilator, and otherwise a union.

These are the merge lattices of TACO (Kjolstad et al., OOPSLA 2017), with fill values as in Finch (Ahrens et al.,
OOPSLA 2025). Here a fill value may be an expression of fewer indices, which is called the background.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from optimizer._logical.nodes import Map, Node, Use, absorbing, cast, constant, in_order, is_constant, mapped, stored
from optimizer._logical.operators import ADD, OTHERWISE, SUBTRACT

_BOOL = np.dtype(bool)


class Split(NamedTuple):
    """The expression equals `background` wherever `support` stores nothing."""

    support: Use | None
    background: Use


class Cover(NamedTuple):
    """The cells that every one of `drivers` stores, and one of `united` if there are any."""

    drivers: tuple[Use, ...] = ()
    united: tuple[Use, ...] = ()
    exact: bool = True  # otherwise they are more than the expression stores


def split(use: Use) -> Split | None:
    """None if it reads a tensor whose fill value is not known until the program runs."""

    def opened(node: Node) -> Sequence[Use]:
        known = node.kind != "dense" and node.fill is not None
        return node.args if isinstance(node, Map) and not known and not node.written else ()

    splits: dict[Node, Split] = {}
    for node in in_order([use], needs=opened):
        if opened(node):
            splits[node] = _through(node, [_renamed(splits[arg], axes) for arg, axes in node.args])
        elif node.kind == "dense":
            splits[node] = Split(None, node.whole)
        elif node.fill is None:
            return None
        else:
            splits[node] = Split(node.whole, constant(node.fill))
    return _renamed(splits[use.node], use.axes)


def _renamed(found: Split, labels: Sequence[object]) -> Split:
    return Split(found.support and found.support.renamed(labels), found.background.renamed(labels))


def _through(node: Node, args: Sequence[Split]) -> Split:
    supports = list(dict.fromkeys(arg.support for arg in args if arg.support))
    if not supports:
        return Split(None, node.whole)
    support = supports[0] if node.kind == "dense" else node.whole
    for other in supports[1:] if node.kind == "dense" else ():
        support = mapped(ADD, [stored(support, _BOOL), stored(other, _BOOL)])
    behind = [arg.background for arg in args]
    if node.op is OTHERWISE or (node.op is ADD and _is_zero(behind[0])):
        return Split(support, cast(behind[1], node.dtype))
    if node.op in (ADD, SUBTRACT) and _is_zero(behind[1]):
        return Split(support, cast(behind[0], node.dtype))
    background = mapped(node.op, behind, node.dtype)
    known = not background.axes and background.node.fill is not None
    return Split(support, constant(background.node.fill) if known else background)


def _is_zero(use: Use) -> bool:
    return is_constant(use.node) and use.node.fill == 0


def deciding(use: Use) -> tuple[list[Use], bool]:
    """The arguments that decide where a map stores entries, and whether all must store one or any may."""
    args = use.args
    if patterns := absorbing(use.node.op, args):
        return patterns, True
    return [arg for arg in args if arg.node.kind != "dense"], False


def cover(use: Use, is_leaf: Callable[[Node], bool]) -> Cover:
    """What loops must visit of the tensors under an expression that is not dense, to meet each of its entries."""

    def needs(node: Node) -> Sequence[Use]:
        return () if is_leaf(node) else deciding(node.whole)[0]

    covers: dict[Node, Cover] = {}

    def under(arg: Use) -> Cover:
        drivers, united, exact = covers[arg.node]
        drivers, united = (_distinct([x.renamed(arg.axes) for x in uses]) for uses in (drivers, united))
        return Cover(drivers, united, exact)

    for node in in_order([use], needs=needs):
        if is_leaf(node):
            covers[node] = Cover((node.whole,))
            continue
        if node.op.condition:
            covers[node] = Cover(exact=False)
            continue
        args, every = deciding(node.whole)
        covers[node] = (_intersection if every else _union)(list(dict.fromkeys(map(under, args))))
    return under(use)


def _intersection(covers: Sequence[Cover]) -> Cover:
    drivers = _distinct([driver for each in covers for driver in each.drivers])
    unions = [each.united for each in covers if each.united and not set(each.united) & set(drivers)]
    united = min(unions, key=len, default=())
    return Cover(drivers, united, all(each.exact for each in covers) and len(unions) + bool(drivers) <= 1)


def _union(covers: Sequence[Cover]) -> Cover:
    if len(covers) == 1:
        return covers[0]
    common = tuple([x for x in covers[0].drivers if all(x in each.drivers for each in covers)])
    if Cover(common) in covers:
        return Cover(common)
    united: list[Use] = []
    exact = not common
    for drivers, own, own_exact in covers:
        rest = [driver for driver in drivers if driver not in common]
        if not rest and not own:
            return Cover(common, (), False)
        # One factor of a product stands for it, and the others are looked up.
        united += [max(rest, key=lambda driver: len(driver.axes))] if rest else own
        exact &= own_exact and len(rest) + bool(own) == 1
    return Cover(common, _distinct(united), exact)


def _distinct(uses: Sequence[Use]) -> tuple[Use, ...]:
    return tuple(dict.fromkeys(uses))
