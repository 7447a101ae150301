"""The nodes that ask for a derivative. Their shapes, types and kinds are known without working it out.

The arguments of "grad" are a value, a variable and any cotangent. Those of "jacobian" are the first two. Those of
"jvp" are a value, and then pairs of a variable and its tangent. A cotangent or a tangent may lack axes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from optimizer._errors import DTypeError, OperandError, ShapeError
from optimizer._logical.nodes import MOST_AXES, Derivative, Input, Node, Use, cast, in_order, sizes_of
from optimizer._logical.operators import CAST, DERIVATIVES, OPERATORS


def is_inexact(node: Node) -> bool:
    return node.dtype.kind in "fc"


def is_operand(node: Node) -> bool:
    """In text, `dtype=` puts a cast before each."""
    return isinstance(node.args[0].node if node.op is CAST and node.args else node, Input)


def check_variables(value: Use, variables: Sequence[Use], titles: Sequence[str]) -> None:
    sources = set(in_order([value]))
    for (node, _), title in zip(variables, titles, strict=True):
        if not is_operand(node):
            raise OperandError(f"{title} is computed from other arrays; a derivative is taken by an operand")
        if not is_inexact(node):
            raise DTypeError(f"{title} is {node.dtype}, which has no derivative; convert it to floats beforehand")
        if node not in sources:
            raise OperandError(f"the value does not come from {title}, so it has no derivative by it")
    if not is_inexact(value.node):
        raise DTypeError(f"a value of type {value.node.dtype} has no derivative; only floats and complex numbers do")


def gradients(value: Use, variables: Sequence[Use], cotangent: Use | None) -> list[Use]:
    """The cotangent is under the value's labels, and each gradient comes under its variable's."""
    node = value.node
    if cotangent is None and (any([size != 1 for size in node.shape]) or node.dtype.kind == "c"):
        shape = tuple([size for _, size in sorted(sizes_of([value]).items())])
        what = "complex" if node.dtype.kind == "c" else f"of shape {shape}"
        raise ShapeError(f"the value is {what}, and not a real scalar; give a cotangent like it, or use jacobian")
    weights = [_typed(cotangent, node, "cotangent").renamed(_apart(value, "y"))] if cotangent else []
    value = value.renamed(_apart(value, "y"))
    return [_derivative("grad", [value, x, *weights], x.axes, x.node.dtype, x.node.kind == "sparse") for x in variables]


def directional(value: Use, variables: Sequence[Use], tangents: Sequence[Use]) -> Use:
    """Each tangent is under its variable's labels."""
    args = [value]
    for number, (x, tangent) in enumerate(zip(variables, tangents, strict=True)):
        args += [use.renamed(_apart(x, number)) for use in (x, _typed(tangent, x.node, "tangent"))]
    return _derivative("jvp", args, value.axes, value.node.dtype, _is_sparse(value.node))


def jacobian(value: Use, variable: Use) -> Use:
    """They have no label in common."""
    if len(axes := (*value.axes, *variable.axes)) > MOST_AXES:
        raise ShapeError(f"a tensor has at most {MOST_AXES} axes, but this Jacobian would have {len(axes)}")
    is_sparse = _is_sparse(value.node) or variable.node.kind == "sparse"
    return _derivative("jacobian", [value, variable], axes, variable.node.dtype, is_sparse)


def _is_sparse(node: Node) -> bool:
    return node.kind == "sparse"


def _apart(use: Use, tag: Any) -> Mapping[Any, Any]:
    return {label: (tag, label) for label in use.axes}


def _typed(weights: Use, model: Node, title: str) -> Use:
    if weights.node.dtype.kind == "c" and model.dtype.kind != "c":
        raise DTypeError(f"the {title} is complex, but what it belongs to is {model.dtype}")
    return cast(weights, model.dtype)


def _derivative(name: str, args: Sequence[Use], kept: tuple[Any, ...], dtype: Any, is_sparse: bool) -> Use:
    sizes = sizes_of(args)
    numbers = {label: number for number, label in enumerate(dict.fromkeys([*kept, *sizes]))}
    inner = tuple([arg.renamed(numbers) for arg in args])
    node = Derivative(OPERATORS[name], inner, tuple(map(sizes.__getitem__, numbers)), len(kept), dtype)
    if is_sparse:
        node.kind, node.held, node.fill = "sparse", frozenset(range(len(kept))), dtype.type(0)
    return Use(node, kept)


def variables_of(node: Node) -> Sequence[Use]:
    return node.args[1::2]


def is_derivative(node: Node) -> bool:
    """Whether a node that was read from a file is as this module makes them."""
    name, args = node.op.name, node.args
    fits = {"grad": len(args) in (2, 3), "jacobian": len(args) == 2}.get(name, len(args) > 1 and len(args) % 2)
    if name not in DERIVATIVES or not fits or node.kind == "filled" or node.ndim > MOST_AXES:
        return False
    value, variables = args[0], variables_of(node)
    labels = [label for use in (value, *variables) for label in use.axes]
    models = {"grad": variables[:1], "jvp": [value], "jacobian": [value, *variables]}[name]
    weighed = zip([value] if name == "grad" else variables, args[2::2], strict=False)
    return (
        sorted(labels) == list(range(len(node.sizes)))
        and sorted([label for use in models for label in use.axes]) == list(range(node.ndim))
        and (node.dtype, _is_sparse(node)) == (models[-1].node.dtype, any([_is_sparse(use.node) for use in models]))
        and all([is_inexact(use.node) for use in args])
        and all([is_operand(use.node) for use in variables])
        and all([own.node.dtype == x.node.dtype and set(own.axes) <= set(x.axes) for x, own in weighed])
        and all([len(set(use.axes)) == len(use.axes) for use in args])
    )
