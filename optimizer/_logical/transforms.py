"""The operations that need an axis whole: slicing, reshaping, scanning and selecting.

Each argument has the axes (before, taken, after), and the result has (before, made, after). An argument may instead be
a scalar or, for `searchsorted`, have only taken axes. The axes before and after can be cut, so a transform runs in a
partition with the product under it, like any other step.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from optimizer._logical.nodes import (
    Derivative,
    How,
    Input,
    Node,
    Transform,
    Use,
    constant,
    densified,
    in_order,
    mapped,
    masked,
    oriented,
    sizes_of,
)
from optimizer._logical.operators import OPERATORS, OTHERWISE
from optimizer._logical.sparsity import split

Shape = tuple[int, ...]
POSITION = np.dtype(np.int64)


class Row(NamedTuple):
    # Whether the sizes that it takes of each argument and those that it makes agree with each other and its numbers.
    fits: Callable[[Sequence[Shape], Shape, Shape], bool]
    cost: float  # in additions, for each value of a dense argument
    moves: bool = False  # it only moves values, so its result is sparse if an argument is
    takes_sparse: bool = True
    marks: bool = False  # its result is true in a few cells, and is sparse if an argument is or it takes no axis


def _is_slice(taken: Sequence[Shape], made: Shape, numbers: Shape) -> bool:
    if len(taken) != 1 or len(taken[0]) != 1 or len(made) > 1 or len(numbers) != 2 or not numbers[1]:
        return False
    ends = numbers[0], numbers[0] + numbers[1] * (math.prod(made) - 1)
    return 0 in made or all(0 <= end < taken[0][0] for end in ends)


def _is_concat(taken: Sequence[Shape], made: Shape, numbers: Shape) -> bool:
    return bool(taken) and max(map(len, taken)) <= 1 and made == (sum(map(math.prod, taken)),)


def _is_along_one(taken: Sequence[Shape]) -> bool:
    """The second argument is the first one's fill value."""
    return list(map(len, taken)) == [1, 0]


_SCAN = Row(lambda taken, made, _: list(map(len, taken)) == [1] and made == taken[0], 8, takes_sparse=False)
_POSITION = Row(lambda taken, made, _: _is_along_one(taken) and taken[0][0] > 0 and not made, 2)
_EXTREMES = Row(
    lambda taken, made, numbers: list(taken) == [made] and len(made) == len(numbers) == 1 <= made[0], 4, marks=True
)

TRANSFORMS = {
    "slice": Row(_is_slice, 0, True),  # its numbers are the start and the step
    "reshape": Row(lambda taken, made, _: len(taken) == 1 and math.prod(taken[0]) == math.prod(made) < 2**63, 1, True),
    "concat": Row(_is_concat, 3, True),
    # It keeps the cells whose column less their row lies between its two numbers.
    "band": Row(lambda taken, made, numbers: list(taken) == [made] and len(made) == len(numbers) == 2, 3, True),
    "arange": Row(lambda taken, made, _: list(taken) == [()] and len(made) == 1, 1, takes_sparse=False),
    "cumulative_sum": _SCAN,
    "cumulative_prod": _SCAN,
    # Its number is 1 to count the values that are equal too.
    "searchsorted": Row(
        lambda taken, made, numbers: list(map(len, taken)) == [0, 1] and not made and len(numbers) == 1,
        100,
        takes_sparse=False,
    ),
    "prod": Row(lambda taken, made, _: _is_along_one(taken) and not made, 3),
    "argmax": _POSITION,
    "argmin": _POSITION,
    # It makes the positions of the k largest values, and then those values.
    "top_k": Row(
        lambda taken, made, _: _is_along_one(taken) and len(made) == 1 and made[0] in range(0, 2 * taken[0][0] + 1, 2),
        8,
    ),
    # Which of a row's entries are its extreme. Their number is 1 to mark only the first of them.
    "is_max": _EXTREMES,
    "is_min": _EXTREMES,
    # It is true at the position that its argument gives, if that lies on the axis which it makes.
    "one_hot": Row(lambda taken, made, _: list(taken) == [()] and len(made) == 1, 20, takes_sparse=False, marks=True),
}
# These have no axes after those that they take.
BY_ROWS = ("prod", "argmax", "argmin", "top_k", "is_max", "is_min", "one_hot")


def gives_sparse(how: How, axes: int, sparse: Sequence[bool]) -> bool:
    row = TRANSFORMS[how.name]
    return axes > 0 and (((row.moves or row.marks) and any(sparse)) or (row.marks and not row.takes_sparse))


def order_of(axes: Sequence[int], output: Sequence[int], at: int) -> tuple[int, ...]:
    """An argument's indices in the order in which the transform reads them."""
    shared, taken = [index for index in output if index in axes], sorted(set(axes).difference(output))
    return (*shared[:at], *taken, *shared[at:])


def is_well_formed(
    how: How, orders: Sequence[Sequence[int]], sparse: Sequence[bool], output: Sequence[int], sizes: Sequence[int]
) -> bool:
    """`orders` has each argument's indices as they are read, and `sparse` says which of them are so."""
    if how.name not in TRANSFORMS or not orders or any(len(set(order)) < len(order) for order in orders):
        return False
    row, shared = TRANSFORMS[how.name], [index for index in output if index in orders[0]]
    made = [index for index in output if index not in shared]
    taken = [[index for index in order if index not in output] for order in orders]

    def around(own: Sequence[int]) -> list[int]:
        return [*shared[: how.at], *own, *shared[how.at :]]

    alike = len(orders) if row.moves else 1
    return (
        how.at in ([len(shared)] if how.name in BY_ROWS else range(len(shared) + 1))
        and list(output) == around(made)
        and all(
            list(order) == (around(own) if n < alike else own)
            for n, (order, own) in enumerate(zip(orders, taken, strict=True))
        )
        and len({index for own in taken for index in own}) == sum(map(len, taken))
        and (row.takes_sparse or not any(sparse))
        and row.fits([tuple([sizes[x] for x in own]) for own in taken], tuple([sizes[x] for x in made]), how.numbers)
    )


def transformed(
    how: How, args: Sequence[Use], taken: Sequence[Sequence[Any]], output: Mapping[Any, int], dtype: np.dtype
) -> Use:
    """`taken` has the labels that it takes of each argument, which the `output` may use anew. No argument is filled."""
    sizes, numbers, inner = list(output.values()), {label: n for n, label in enumerate(output)}, []
    for arg, own in zip(args, taken, strict=True):
        inner.append(arg.renamed(numbers | {label: number for number, label in enumerate(own, len(sizes))}))
        sizes += map(sizes_of([arg]).__getitem__, own)
    node = Transform(OPERATORS["transform"], tuple(inner), tuple(sizes), len(output), dtype, how=how)
    if gives_sparse(how, len(output), [arg.node.kind == "sparse" for arg in args]):
        node.kind, node.held, node.fill = "sparse", frozenset(range(len(output))), dtype.type(0)
    return Use(node, tuple(output))


def arange(label: Any, size: int) -> Use:
    return transformed(How("arange", 0), [constant(0, POSITION)], [[]], {label: size}, POSITION)


def entries_and_fill(use: Use) -> tuple[Use, Use | None]:
    """A tensor that is not filled and, if the given one was, the value of the cells that it does not store."""
    if use.node.kind != "filled":
        return use, None
    found = split(use)
    if found is None or found.support is None or found.background.axes:
        return densified(use), None
    return masked(found.support, use), found.background


def by_rows(name: str, use: Use, label: Any, made: dict[Any, int], dtype: np.dtype) -> Use:
    """A transform that reduces each row, and counts the cells that are not stored."""
    rows = {x: size for x, size in sizes_of([use]).items() if x != label}
    order = [*rows, label]
    if use.node.kind == "dense":  # a product then tends to be made row by row
        use = oriented(use.renamed({x: n for n, x in enumerate(order)})).renamed(order)
    entries, fill = entries_and_fill(use)
    fill = fill or constant(0, use.node.dtype)
    return transformed(How(name, len(rows)), [entries, fill], [[label], []], rows | made, dtype)


def moved(how: How, use: Use, taken: Sequence[Any], output: Mapping[Any, int]) -> Use:
    """A slice or a reshape, which keeps a fill value."""
    entries, fill = entries_and_fill(use) if output else (densified(use) if use.node.kind == "filled" else use, None)
    result = transformed(how, [entries], [taken], output, use.node.dtype)
    return result if fill is None else mapped(OTHERWISE, [result, fill], use.node.dtype, dict(output))


def sliced(use: Use, label: Any, picked: range) -> Use:
    """The slice is taken of the operands, so that the rest of the tensor is never computed."""
    root = use.node, use.axes.index(label)
    done: dict[tuple[Node, int], Use] = {}

    def passes(node: Node, axis: int) -> bool:
        return not isinstance(node, Input | Derivative) and not (
            isinstance(node, Transform) and axis not in node.args[0].axes
        )

    wanted: dict[Node, set[int]] = {use.node: {root[1]}}
    listed = in_order([use])
    for node in reversed(listed):
        for axis in [axis for axis in wanted.get(node, ()) if passes(node, axis)]:
            for arg, axes in node.args:
                wanted.setdefault(arg, set()).update(
                    [place for place, x in enumerate(axes) if x == axis and axes.count(x) == 1]
                )
    for node in listed:
        for axis in wanted.get(node, ()):
            if passes(node, axis) and all([arg.axes.count(axis) < 2 for arg in node.args]) and len(picked):
                args = [
                    done[arg, axes.index(axis)].renamed(axes) if axis in axes else Use(arg, axes)
                    for arg, axes in node.args
                ]
                sizes = (*node.sizes[:axis], len(picked), *node.sizes[axis + 1 :])
                done[node, axis] = replace(node, args=tuple(args), sizes=sizes).whole
            else:
                how, output = How("slice", axis, (picked.start, picked.step)), dict(enumerate(node.shape))
                done[node, axis] = moved(how, node.whole, [axis], output | {axis: len(picked)})
    return done[root].renamed(use.axes)
