"""The cotangents that a transform sends to its arguments."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

from optimizer._logical.gradients.cells import Cell, conjugate, selected
from optimizer._logical.gradients.cotangents import Term, one_hot, product, selection, sent, untied
from optimizer._logical.nodes import (
    How,
    Node,
    Transform,
    Use,
    cast,
    contracted,
    densified,
    folded,
    mapped,
    read_as,
    sizes_of,
)
from optimizer._logical.operators import ADD, CAST, MASK
from optimizer._logical.transforms import POSITION, arange, by_rows, moved, transformed

_FROM = object()  # the label of an axis before it is shifted


def through_transform(
    node: Transform, term: Term, active: Container[Node], reach: Callable[[Node], Use | None], is_last: bool
) -> Iterator[tuple[Node, Term]]:
    """`reach` gives the cells in which a node can change. If it `is_last`, no term is differentiated again."""
    name, names, first = node.how.name, term.names(node), node.args[0]
    made = [axis for axis in range(node.ndim) if axis not in first.axes]
    taken = sorted([index for index in first.axes if index >= node.ndim])

    def by(arg: Use, *slopes: Use) -> tuple[Node, Term]:
        factors = [term.value, *[read_as(slope, names) for slope in slopes]]
        sizes = dict(zip(term.labels, node.shape, strict=True))
        return arg.node, sent(factors, sizes, arg.renamed(names).axes, node.dtype)

    if name == "concat":
        start, (axis,) = 0, made
        for arg in node.args:
            own = [index for index in arg.axes if index >= node.ndim]
            length = node.sizes[own[0]] if own else 1
            if arg.node in active:
                picked = selection(own[0] if own else _FROM, length, axis, node.sizes[axis], start)
                yield by(arg, picked if own else contracted([picked], (axis,), picked.node.dtype, sparse=True))
            start += length
    elif first.node not in active:
        return
    elif name == "slice":
        yield by(first, selection(made[0], node.sizes[made[0]], taken[0], node.sizes[taken[0]], *node.how.numbers))
    elif name == "top_k":
        # The values are in the second half of the axis, and each one's position is in the first.
        k = node.sizes[made[0]] // 2
        positions = cast(_shifted(node.whole, made[0], k), POSITION)
        is_value = Cell(arange(made[0], 2 * k), POSITION) >= k
        yield by(first, one_hot(is_value.where(Cell(positions, POSITION), -1).use, taken[0], node.sizes[taken[0]]))
    elif name == "prod":
        yield by(first, conjugate(_product_of_others(_whole(first), taken[0], is_last)))
    elif name == "band":
        offsets = Cell(arange(made[1], node.sizes[made[1]]), POSITION) - Cell(
            arange(made[0], node.sizes[made[0]]), POSITION
        )
        inside = (offsets >= node.how.numbers[0]) & (offsets <= node.how.numbers[1])
        same = first.renamed(dict(enumerate(names)) | dict(zip(taken, map(names.__getitem__, made), strict=True)))
        yield first.node, sent([selected(read_as(inside.use, names), term.value)], {}, same.axes, node.dtype)
    else:
        factors, labels = untied(term, node, made)
        value, labels = product(factors, node.dtype), [*labels, *names[node.ndim :]]
        if name != "reshape":
            value = _through_scan(node, value, labels, made[0])
            value = value.renamed({label: taken[0] if label == made[0] else label for label in value.axes})
        elif set(made) & set(value.axes):
            pattern = reach(node)
            value = product([read_as(pattern, labels), value], node.dtype) if pattern else value
            value = _broadcast(value, {axis: node.sizes[axis] for axis in made})
            rows = {label: size for label, size in sizes_of([value]).items() if label not in made}
            value = moved(How("reshape", len(rows)), value, made, rows | {x: node.sizes[x] for x in taken})
        yield first.node, sent([value], {}, first.renamed(labels).axes, node.dtype)


def _broadcast(use: Use, sizes: dict[Any, int]) -> Use:
    return use if sizes.keys() <= set(use.axes) else mapped(CAST, [use], use.node.dtype, sizes_of([use]) | sizes)


def _whole(entries: Use) -> Use:
    """With the fill value that was taken off it for the transform."""
    is_split = entries.node.op is MASK and entries.args[0].node.kind == "filled"
    return entries.args[1] if is_split else entries


def _along(name: str, use: Use, label: Any, *numbers: int) -> Use:
    """A dense transform that keeps the size of the axis."""
    sizes = sizes_of([use])
    return transformed(How(name, use.axes.index(label), numbers), [densified(use)], [[label]], sizes, use.node.dtype)


def _flipped(use: Use, label: Any) -> Use:
    return _along("slice", use, label, sizes_of([use])[label] - 1, -1)


def _shifted(use: Use, label: Any, by: int) -> Use:
    """Each value moves so many places up the axis, and zeros come in."""
    size = sizes_of([use])[label]
    source = use.renamed({x: _FROM if x == label else x for x in use.axes})
    return contracted([source, selection(label, size, _FROM, size, -by)], use.axes, use.node.dtype, sparse=False)


def _products_before(use: Use, label: Any) -> Cell:
    dtype = use.node.dtype
    is_first = Cell((Cell(arange(label, sizes_of([use])[label]), POSITION) == 0).use, dtype)
    return is_first.where(1, Cell(_shifted(_along("cumulative_prod", use, label), label, 1), dtype))


def _product_of_others(use: Use, label: Any, is_last: bool) -> Use:
    dtype = use.node.dtype
    if use.node.kind == "dense" or not is_last:
        after = _flipped(_products_before(_flipped(use, label), label).use, label)
        return (_products_before(use, label) * Cell(after, dtype)).use
    # Counting a row's zeros takes time in proportion to its entries, but has no right derivative at a zero.
    x = Cell(use, dtype)
    zeros, nonzero = Cell(folded(ADD, (x == 0).use, [label], POSITION), dtype), (x == 0).where(1, x)
    return (zeros == (x == 0)).where(Cell(by_rows("prod", nonzero.use, label, {}, dtype), dtype) / nonzero, 0).use


def _through_scan(node: Transform, value: Use, labels: Sequence[Any], axis: int) -> Use:
    """Under the label of the axis that the scan makes."""
    size, dtype = node.sizes[axis], node.dtype
    value = _broadcast(value, {axis: size})
    if node.how.name == "cumulative_sum":
        return _flipped(_along("cumulative_sum", _flipped(value, axis), axis), axis)
    x = conjugate(read_as(node.args[0], [*labels[: node.ndim], axis]))
    # The recurrence r[i] = value[i] + x[i+1] * r[i+1], by doubling, which needs no division by a zero.
    later, gain = Cell(value, dtype), Cell(_shifted(x, axis, -1), dtype)
    for distance in [1 << power for power in range((size - 1).bit_length())]:
        later += gain * Cell(_shifted(later.use, axis, -distance), dtype)
        gain *= Cell(_shifted(gain.use, axis, -distance), dtype)
    return (_products_before(x, axis) * later).use
