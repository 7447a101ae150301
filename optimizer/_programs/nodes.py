"""The graph of a program, and the rules that give each node its shape, type and kind."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from optimizer._errors import DTypeError, OperandError, ShapeError
from optimizer._logical.semirings import SEMIRINGS

#   input, constant
#   map       a function of its arguments, cell by cell
#   mask      the same of its later arguments, but only where the first stores an entry
#   fold      the sum, max or min of one argument, which sees the cells that are not stored
#   contract  an einsum
#   fill      the value of an argument's unstored cells
Op = Literal["input", "constant", "map", "mask", "fold", "contract", "fill"]
# What a tensor does not store is nothing ("sparse"), or one value that may not be zero ("filled").
Kind = Literal["dense", "sparse", "filled"]
Labels = tuple[Any, ...]

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "power", "negative", "maximum", "minimum")
FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name) for name in (*COMPARISONS, *_ARITHMETIC, "absolute", "exp", "log", "sqrt")
}
CAST = "cast"  # the one map that is no ufunc; it also broadcasts
FOLDS: dict[str, np.ufunc] = {"sum": np.add, "max": np.maximum, "min": np.minimum}
MOST_AXES = 32


class Use(NamedTuple):
    """A node with a label on each axis. Inside a node, labels are positions in its `sizes`."""

    node: "Node"
    axes: Labels

    def renamed(self, labels: Sequence[Any] | Mapping[Any, Any]) -> "Use":
        return Use(self.node, tuple([labels[axis] for axis in self.axes]))


@dataclass(eq=False, slots=True, repr=False)
class Node:
    op: Op
    name: str  # of the function, the fold or the semiring
    args: tuple[Use, ...]
    sizes: tuple[int, ...]  # the axes of the result, then the indices that are aggregated
    ndim: int
    dtype: np.dtype
    kind: Kind
    held: frozenset[int] = frozenset()  # the axes that come from sparse operands
    fill: Any = None  # the value of unstored cells, or of a scalar, if it is known before running
    source: Any = None  # what a leaf stands for
    guarded: bool = False  # it equals what was written only while its values are finite

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sizes[: self.ndim]

    @property
    def whole(self) -> Use:
        return Use(self, tuple(range(self.ndim)))


def leaf(source: Any, shape: tuple[int, ...], dtype: np.dtype, sparse: bool) -> Node:
    if not sparse or not shape:
        return Node("input", "", (), shape, len(shape), dtype, "dense", source=source)
    return Node(
        "input", "", (), shape, len(shape), dtype, "sparse", frozenset(range(len(shape))), dtype.type(0), source
    )


def constant(value: Any) -> Use:
    scalar = np.asarray(value)[()]
    return Use(Node("constant", "", (), (), 0, scalar.dtype, "dense", fill=scalar), ())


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


def _node(op: Op, name: str, args: Sequence[Use], kept: Labels, dtype: np.dtype, sizes: dict[Any, int]) -> Node:
    if len(kept) > MOST_AXES:
        raise ShapeError(f"a tensor in a program has at most {MOST_AXES} axes, but this one would have {len(kept)}")
    numbers = {label: number for number, label in enumerate(dict.fromkeys([*kept, *sizes]))}
    inner = tuple([arg.renamed(numbers) for arg in args])
    held = frozenset([axes[a] for node, axes in inner for a in node.held if axes[a] < len(kept)])
    return Node(op, name, inner, tuple([sizes[label] for label in numbers]), len(kept), dtype, "dense", held)


def _settled(node: Node, kind: Kind, fill: Any, kept: Labels) -> Use:
    node.kind = kind
    if kind == "dense":
        node.held, node.fill = frozenset(), None if node.ndim else fill
    else:
        node.fill = node.dtype.type(0) if kind == "sparse" else fill
    return Use(node, kept)


def absorbing(name: str, args: Sequence[Use]) -> list[Use]:
    """The arguments whose unstored entries leave the result unstored, whatever they meet."""
    factors = args if name == "multiply" else args[:1] if name == "divide" else ()
    return [arg for arg in factors if arg.node.kind == "sparse"]


def has_one_fill(args: Sequence[Use]) -> bool:
    kinds = [node.kind for node, axes in args if axes]
    return bool(kinds) and "dense" not in kinds


def apply(name: str, dtype: np.dtype, values: Sequence[Any]) -> Any:
    with np.errstate(all="ignore"):
        if name != CAST:
            return FUNCTIONS[name](*values)
        value = np.asarray(values[0])
        return (value.real if value.dtype.kind == "c" and dtype.kind in "iuf" else value).astype(dtype)


def loop_dtypes(name: str, dtypes: Sequence[Any]) -> tuple[np.dtype, ...]:
    """The types that NumPy converts the arguments to, then that of the result."""
    try:
        return FUNCTIONS[name].resolve_dtypes((*dtypes, None))
    except TypeError as error:
        raise DTypeError(f"{name} cannot take these types: {error}") from None


def mapped(
    name: str,
    args: Sequence[Use],
    dtype: np.dtype | None = None,
    sizes: dict[Any, int] | None = None,
    dense: bool = False,
) -> Use:
    """`sizes` gives the result's axes, and may add some that no argument has. Only a cast needs `dtype`."""
    if dtype is None:
        dtype = loop_dtypes(name, [node.dtype for node, _ in args])[-1]
    # Following the largest sparse argument's axes saves transposing it.
    sizes = (sizes or {}) | sizes_of(sorted(args, key=lambda arg: (arg.node.kind == "dense", -len(arg.axes))))
    kept = tuple(sizes)
    fills = [node.fill for node, _ in args]
    kind: Kind = "dense"
    fill = None
    if absorbing(name, args):
        kind = "sparse"
    else:
        if not any([value is None for value in fills]):
            fill = np.asarray(apply(name, dtype, fills))[()]
        if has_one_fill(args):
            kind = "sparse" if fill == 0 else "filled"
    return _settled(_node("map", name, args, kept, dtype, sizes), "dense" if dense else kind, fill, kept)


def pointwise(name: str, operands: Sequence[Use | bool | int | float | complex]) -> Use:
    """A map as users write it, where a Python number takes the type of the array that it meets."""
    types = [x.node.dtype if isinstance(x, Use) else np.dtype(bool) if type(x) is bool else type(x) for x in operands]
    args = []
    for operand, dtype in zip(operands, loop_dtypes(name, types), strict=False):
        args.append(operand if isinstance(operand, Use) else constant(_number(operand, dtype, name in COMPARISONS)))
    if name == "divide" and args[1].node.kind == "sparse":
        raise OperandError("cannot divide by a sparse array, whose unstored entries are zeros")
    return mapped(name, args)


def _number(value: Any, dtype: np.dtype, compared: bool) -> Any:
    try:
        with np.errstate(over="ignore"):
            return dtype.type(value)
    except OverflowError:
        if not compared:
            raise DTypeError(
                f"the number {value} does not fit in {dtype}, the type of the array that it meets"
            ) from None
        return np.float64(math.inf if value > 0 else -math.inf)


def power(base: Use, exponent: Any) -> Use:
    """Small powers are products, so that they can be distributed."""
    if not isinstance(exponent, int | float | np.integer) or not -(2**63) < exponent < 2**63 or exponent % 1:
        raise DTypeError(f"only whole numbers are supported as exponents, not {exponent!r}; for a root, use sqrt")
    try:
        dtype = (np.ones(1, base.node.dtype) ** exponent).dtype
    except (ValueError, OverflowError) as error:
        raise OperandError(f"cannot raise {base.node.dtype} to the power {exponent}: {error}") from None
    result = base = cast(base, dtype)
    if not 1 <= exponent <= 4:
        return mapped("power", [base, constant(dtype.type(exponent))])
    for _ in range(int(exponent) - 1):
        result = mapped("multiply", [result, base])
    return result


def cast(arg: Use, dtype: np.dtype) -> Use:
    return arg if arg.node.dtype == dtype else mapped(CAST, [arg], dtype)


def masked(pattern: Use, name: str, args: Sequence[Use], dtype: np.dtype) -> Use:
    every = [pattern, *args]
    return _settled(_node("mask", name, every, pattern.axes, dtype, sizes_of(every)), "sparse", None, pattern.axes)


def fill_of(arg: Use) -> Use:
    return Use(_node("fill", "", [arg], (), arg.node.dtype, sizes_of([arg])), ())


def folded(name: str, arg: Use, over: Iterable[Any], dtype: np.dtype | None = None) -> Use:
    """`name` may also be "any", which is a sum of bools."""
    sizes, over = sizes_of([arg]), set(over)
    kept = tuple([label for label in arg.axes if label not in over])
    if name == "any":
        name, dtype = "sum", np.dtype(bool)
    if dtype is None:
        dtype = np.zeros(0, arg.node.dtype).sum().dtype if name == "sum" else arg.node.dtype
    if name != "sum" and any(sizes[label] == 0 for label in over):
        raise ShapeError(f"an empty axis has no {name}")
    if not over:
        return cast(arg, dtype)
    squeezed = all(sizes[label] == 1 for label in over)
    kind = arg.node.kind if len(kept) > 1 or (kept and squeezed) else "dense"
    if name == "sum" and arg.node.kind == "sparse":
        return contracted([arg], kept, dtype, kind=kind)
    fill = arg.node.fill if name != "sum" and kind != "dense" else None
    return _settled(_node("fold", name, [arg], kept, dtype, sizes), kind, fill, kept)


def enters_sparse(node: Node, semiring: str) -> bool:
    """Whether a contraction can take the stored entries alone."""
    return node.kind == "sparse" or (node.kind == "filled" and node.fill == SEMIRINGS[semiring].zero)


def contracted(
    factors: Sequence[Use], kept: Labels, dtype: np.dtype, semiring: str = "plus_times", kind: Kind | None = None
) -> Use:
    if SEMIRINGS[semiring].domain == "bools":  # or-and is how bools add and multiply
        semiring = "plus_times"
    node = _node("contract", semiring, factors, kept, dtype, sizes_of(factors))
    node.held = frozenset([x for arg, axes in node.args if enters_sparse(arg, semiring) for x in axes if x < len(kept)])
    zero = SEMIRINGS[semiring].zero
    if kind == "dense" or not kept or (kind is None and len(node.held) < 2):
        return _settled(node, "dense", None, kept)
    return _settled(node, "filled" if zero else "sparse", dtype.type(zero), kept)


def in_order(outputs: Iterable[Use], known: Container[Node] = ()) -> list[Node]:
    """Every node that the outputs need and that is not `known`, each after its arguments, from left to right."""
    done: dict[Node, None] = {}
    stack = [(output.node, False) for output in outputs][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[node] = None
        elif node not in done and node not in known:
            stack.append((node, True))
            stack += [(arg.node, False) for arg in node.args[::-1]]
    return list(done)


def last_reads(ordered: Sequence[Node], outputs: Iterable[Use]) -> dict[Node, list[Node]]:
    """For each node, those that are not needed once it is computed."""
    readers = {arg.node: node for node in ordered for arg in node.args}
    for output in outputs:
        readers.pop(output.node, None)
    released: dict[Node, list[Node]] = {node: [] for node in ordered}
    for node, reader in readers.items():
        released[reader].append(node)
    return released
