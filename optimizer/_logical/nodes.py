"""The logical DAG, in the form of Galley (arXiv 2408.14706): inputs, maps and aggregates, and two more kinds.

A node's shape, type and kind are settled when it is made from the program as written. No rewrite changes them.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from optimizer._errors import ShapeError
from optimizer._logical.operators import (
    ADD,
    CAST,
    MASK,
    MULTIPLY,
    OTHERWISE,
    STORED,
    Operator,
    apply,
    loop_dtypes,
    product_in,
    semiring_with,
    sum_in,
)
from optimizer._logical.semirings import PLUS_TIMES, Semiring

# What a tensor does not store is nothing ("sparse"), or one value that may not be zero ("filled").
Kind = Literal["dense", "sparse", "filled"]
Labels = tuple[Any, ...]
MOST_AXES = 64


class Use(NamedTuple):
    """A node with a label on each axis. Inside a node, labels are positions in its `sizes`."""

    node: "Node"
    axes: Labels

    def renamed(self, labels: Sequence[Any] | Mapping[Any, Any]) -> "Use":
        return Use(self.node, tuple([labels[axis] for axis in self.axes]))

    @property
    def args(self) -> list["Use"]:
        """A map's arguments, under this use's labels."""
        return [arg.renamed(self.axes) for arg in self.node.args]


@dataclass(eq=False, slots=True, repr=False)
class Node:
    op: Operator
    args: tuple[Use, ...]
    sizes: tuple[int, ...]  # the axes of the result, then the indices that are aggregated
    ndim: int
    dtype: np.dtype
    kind: Kind = "dense"
    held: frozenset[int] = frozenset()  # the axes that come from sparse operands
    fill: Any = None  # the value of unstored cells, or of a scalar, if it is known before running
    labels: tuple[str, ...] = ()  # the user's, for each size, if there are any
    # Set by a rewrite that may lose digits or meet inf: cells that come out not finite are computed again as this.
    written: Use | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sizes[: self.ndim]

    @property
    def whole(self) -> Use:
        return Use(self, tuple(range(self.ndim)))


@dataclass(eq=False, slots=True, repr=False)
class Input(Node):
    """An operand, or without a `source` the constant `fill`."""

    source: Any = None
    name: str = ""  # the user's, for a lazy array


@dataclass(eq=False, slots=True, repr=False)
class Map(Node):
    """The operator on its arguments, cell by cell."""


@dataclass(eq=False, slots=True, repr=False)
class Aggregate(Node):
    """The operator folded over the later indices of its one argument. An einsum is an aggregate of a product."""

    stored_only: bool = False  # it leaves out the cells that the argument does not store


class How(NamedTuple):
    """One of the `TRANSFORMS`. The fields are part of the stored JSON format."""

    name: str
    at: int  # the number of axes before those that it works on
    numbers: tuple[int, ...] = ()


@dataclass(eq=False, slots=True, repr=False)
class Transform(Node):
    """It takes some adjacent axes whole, and puts others in their place. Along the rest it works cell by cell."""

    how: How = How("", 0)  # noqa: RUF009


@dataclass(eq=False, slots=True, repr=False)
class Derivative(Node):
    """It stands for the nodes that `gradients/` makes of it, before any is planned."""


def leaf(source: Any, shape: tuple[int, ...], dtype: np.dtype, sparse: bool) -> Input:
    if not sparse or not shape:
        return Input(CAST, (), shape, len(shape), dtype, source=source)
    held = frozenset(range(len(shape)))
    return Input(CAST, (), shape, len(shape), dtype, "sparse", held, dtype.type(0), source=source)


def constant(value: Any, dtype: np.dtype | None = None) -> Use:
    scalar = np.asarray(value, dtype)[()]
    return Use(Input(CAST, (), (), 0, scalar.dtype, fill=scalar), ())


def is_constant(node: Node) -> bool:
    return isinstance(node, Input) and node.source is None


def has_plain_zeros(node: Node) -> bool:
    """Whether its unstored cells hold what a kernel reads in them. Those of `-X` hold a negative zero."""
    return node.kind == "sparse" and math.copysign(1, node.fill.real) == math.copysign(1, node.fill.imag) == 1


def whole_number(count: int, dtype: np.dtype) -> Any:
    """`count` as repeated addition in this type would give it, so wrapped around for integers."""
    if dtype.kind in "iu":
        return np.uint64(count % 2**64).astype(dtype)
    with np.errstate(over="ignore"):
        return dtype.type(float(min(count, 2**1023)))


def sizes_of(args: Iterable[Use]) -> dict[Any, int]:
    sizes: dict[Any, int] = {}
    for node, axes in args:
        for label, size in zip(axes, node.sizes, strict=False):
            if sizes.setdefault(label, size) != size:
                raise ShapeError(f"index {label!r} has size {sizes[label]} in one place but {size} in another")
    return sizes


def _node(
    form: type[Node], op: Operator, args: Sequence[Use], kept: Labels, dtype: np.dtype, sizes: dict[Any, int]
) -> Any:
    numbers = {label: number for number, label in enumerate(dict.fromkeys([*kept, *sizes]))}
    inner = tuple([arg.renamed(numbers) for arg in args])
    held = frozenset([axes[a] for node, axes in inner for a in node.held if axes[a] < len(kept)])
    labels = tuple(numbers) if all([type(label) is str for label in numbers]) else ()
    return form(op, inner, tuple([sizes[label] for label in numbers]), len(kept), dtype, "dense", held, None, labels)


def _settled(node: Node, kind: Kind, fill: Any, kept: Labels) -> Use:
    node.kind = kind
    if kind == "dense":
        node.held, node.fill = frozenset(), None if node.ndim else fill
    else:
        node.fill = node.dtype.type(0) if kind == "sparse" and fill is None else fill
    return Use(node, kept)


def _check_axes(kept: Labels) -> None:
    if len(kept) > MOST_AXES:
        raise ShapeError(f"a tensor has at most {MOST_AXES} axes, but this one would have {len(kept)}")


def absorbing(op: Operator, args: Sequence[Use]) -> list[Use]:
    """The arguments whose unstored cells leave the result unstored, whatever they meet."""
    if op in (STORED, MASK) or op.plain == MASK.name:
        return list(args[:1])
    return [
        arg
        for arg in args[: op.absorbing]
        if arg.node.kind == "sparse"
        or (arg.node.kind == "filled" and op.annihilator and arg.node.fill == op.annihilator)
    ]


def mapped(
    op: Operator, args: Sequence[Use], dtype: np.dtype | None = None, sizes: dict[Any, int] | None = None
) -> Use:
    """`sizes` gives the result's axes, and may add some that no argument has. A ufunc needs no `dtype`."""
    if dtype is None:
        dtype = loop_dtypes(op, [node.dtype for node, _ in args])[-1]
    # Following the largest sparse argument's axes saves transposing it.
    sizes = (sizes or {}) | sizes_of(sorted(args, key=lambda arg: (arg.node.kind == "dense", -len(arg.axes))))
    kept = tuple(sizes)
    _check_axes(kept)
    fills = [node.fill for node, _ in args]
    kinds = [node.kind for node, axes in args if axes]
    kind: Kind = "dense"
    fill = None
    if absorbing(op, args):
        kind = "sparse"
    else:
        if not any([value is None for value in fills]):
            fill = np.asarray(apply(op, dtype, fills[::-1] if op is OTHERWISE else fills))[()]
        if kinds and "dense" not in kinds:
            kind = "sparse" if fill == 0 else "filled"
    return _settled(_node(Map, op, args, kept, dtype, sizes), kind, fill, kept)


def cast(arg: Use, dtype: np.dtype) -> Use:
    return arg if arg.node.dtype == dtype else mapped(CAST, [arg], dtype)


def stored(pattern: Use, dtype: np.dtype, sizes: dict[Any, int] | None = None) -> Use:
    """One wherever the pattern stores an entry."""
    return mapped(STORED, [pattern], dtype, sizes)


def masked(pattern: Use, arg: Use) -> Use:
    return mapped(MASK, [pattern, arg], arg.node.dtype)


def densified(arg: Use) -> Use:
    """The same values, as a node that stores every cell."""
    node = arg.node
    if node.kind == "dense":
        return arg
    return Use(Map(CAST, (node.whole,), node.shape, node.ndim, node.dtype, labels=node.labels[: node.ndim]), arg.axes)


def like(model: Node, use: Use) -> Use:
    """`use` has the model's values, under its labels or some of them. This has its axes, type and kind too."""
    node = use.node
    same_fill = node.kind != "filled" or node.fill == model.fill
    if same_fill and (node.ndim, node.dtype, node.kind) == (model.ndim, model.dtype, model.kind):
        return use
    return Map(CAST, (use,), model.shape, model.ndim, model.dtype, model.kind, model.held, model.fill).whole


def folded(op: Operator, arg: Use, over: Iterable[Any], dtype: np.dtype | None = None) -> Use:
    """The aggregate sees the cells that are not stored."""
    sizes, over = sizes_of([arg]), set(over)
    kept = tuple([label for label in arg.axes if label not in over])
    if dtype is None:
        dtype = np.zeros(0, arg.node.dtype).sum().dtype if op is ADD else arg.node.dtype
    if op is not ADD and any(sizes[label] == 0 for label in over):
        raise ShapeError(f"an empty axis has no {op.aggregate}")
    if not over:
        return cast(arg, dtype)
    node, kind = _node(Aggregate, op, [arg], kept, dtype, sizes), arg.node.kind
    squeezed = kept and all(sizes[label] == 1 for label in over)
    if (len(node.held) < 2 and not squeezed) or (kind == "filled" and 0 in node.sizes):
        kind = "dense"
    return _settled(node, kind, arg.node.fill if op.idempotent and kind != "dense" else None, kept)


def over_stored(op: Operator, arg: Use, kept: Labels, dtype: np.dtype, kind: Kind) -> Use:
    """The aggregate of the entries alone. If it is dense, a cell without any holds the operator's identity."""
    node = _node(Aggregate, op, [arg], kept, dtype, sizes_of([arg]))
    node.stored_only = op is not ADD
    return _settled(node, kind if kept else "dense", None, kept)


def contracted(
    factors: Sequence[Use], kept: Labels, dtype: np.dtype, semiring: Semiring = PLUS_TIMES, sparse: bool | None = None
) -> Use:
    """An einsum. Unless `sparse` says, it is sparse if two of its indices come from sparse factors."""
    _check_axes(kept)
    sizes, times = sizes_of(factors), product_in(semiring)
    labels, patterns = tuple(sizes), absorbing(times, factors)
    unstored: Kind = "filled" if semiring.zero else "sparse"
    product = _node(Map, times, factors, labels, dtype, sizes)
    product.held = frozenset([axes[a] for node, axes in absorbing(times, product.args) for a in node.held])
    zero = dtype.type(semiring.zero)
    _settled(product, unstored if patterns else "dense", zero if patterns else None, labels)
    node = _node(Aggregate, sum_in(semiring), [Use(product, labels)], kept, dtype, sizes)
    if kept and (len(node.held) >= 2 if sparse is None else sparse):
        return _settled(node, unstored, zero, kept)
    return _settled(node, "dense", None, kept)


def read_as(use: Use, labels: Sequence[Any] | Mapping[Any, Any]) -> Use:
    """Renamed, which may take a diagonal."""
    use = use.renamed(labels)
    distinct = tuple(dict.fromkeys(use.axes))
    return use if distinct == use.axes else contracted([use], distinct, use.node.dtype)


def semiring_of(node: Node) -> Semiring | None:
    """The semiring in which the node is a product, or a sum of products. A plain sum has one factor."""
    if isinstance(node, Map):
        return semiring_with(node.op)
    if not isinstance(node, Aggregate):
        return None
    inner = node.args[0].node
    semiring = semiring_with(inner.op) if isinstance(inner, Map) else None
    if semiring is not None and sum_in(semiring) is node.op:
        return semiring
    return PLUS_TIMES if node.op is ADD else None


def factors_of(node: Node) -> list[Use]:
    """Of a node that has a semiring, under its own labels."""
    if isinstance(node, Map):
        return list(node.args)
    inner = node.args[0]
    is_product = isinstance(inner.node, Map) and semiring_of(inner.node) is semiring_of(node)
    return inner.args if is_product and inner.node.dtype == node.dtype and not inner.node.written else [inner]


def arguments_of(node: Node) -> list[Use]:
    """The product under an einsum is no value of its own, so an einsum's arguments are its factors."""
    return factors_of(node) if isinstance(node, Aggregate) and semiring_of(node) else list(node.args)


def is_times(node: Node) -> bool:
    return isinstance(node, Map) and node.op is MULTIPLY


def is_sum(node: Node) -> bool:
    """Or a difference."""
    return isinstance(node, Map) and node.op.name in MULTIPLY.distributes_over


def with_args(node: Node, args: Iterable[Use]) -> Use:
    return replace(node, args=tuple(args)).whole


def in_order(
    outputs: Iterable[Use], known: Container[Node] = (), needs: Callable[[Node], Sequence[Use]] | None = None
) -> list[Node]:
    """Every node that the outputs need and that is not `known`, each after its arguments, from left to right."""
    done: dict[Node, None] = {}
    stack = [(output.node, False) for output in outputs][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done and node not in known:
            stack.append((node, True))
            stack += [(arg.node, False) for arg in (needs(node) if needs else node.args)[::-1]]
    return list(done)


def oriented(use: Use) -> Use:
    """The same values from a node whose axes are in the order of the labels, which must be 0, 1 and so on."""
    node = use.node
    if use.axes == node.whole.axes or not isinstance(node, Map | Aggregate):
        return use
    labels = [*use.axes, *range(node.ndim, len(node.sizes))]
    places = sorted(range(len(labels)), key=labels.__getitem__)
    return replace(
        node,
        args=tuple([arg.renamed(labels) for arg in node.args]),
        sizes=tuple([node.sizes[place] for place in places]),
        held=frozenset([labels[axis] for axis in node.held]),
        labels=tuple([node.labels[place] for place in places if node.labels]),
        written=node.written and node.written.renamed(labels),
    ).whole
