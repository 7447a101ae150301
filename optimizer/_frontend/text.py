"""From a parsed program in index notation to the logical DAG."""

from collections.abc import Sequence
from typing import Any

from optimizer._errors import SubscriptError
from optimizer._frontend.arithmetic import FUNCTIONS, arity_of, pointwise
from optimizer._frontend.extents import with_sizes
from optimizer._frontend.reductions import REDUCTIONS, softmax, top_k
from optimizer._frontend.syntax import Text, access_in
from optimizer._logical import nodes
from optimizer._logical.conditions import condition
from optimizer._logical.gradients import derivatives
from optimizer._logical.nodes import Use
from optimizer._logical.operators import DERIVATIVES, SYMBOLS
from optimizer._logical.semirings import PLUS_TIMES, Semiring, result_dtype

_DERIVATIVE_FORMS = {
    "grad": "grad(loss, x[i]), or with a cotangent under the value's indices, grad(y[k], x[i], c[k])",
    "jvp": "jvp(y[k], x[i], t[i]), with each tangent under its operand's indices",
    "jacobian": "jacobian(y[k], x[i]), where the two have no index in common",
}


def build(text: Text, inputs: Sequence[Use], semiring: Semiring) -> list[Use]:
    """The outputs, labelled by position. `sum` and `*` are the semiring's."""
    scope = dict(zip(text.operands, inputs, strict=True))
    for (name, labels), _, tree in text.statements:
        use = _as_use(_evaluate(with_sizes(tree, scope, {}, None), scope, semiring))
        if sorted(use.axes) != sorted(labels):
            raise SubscriptError(
                f"{name} has the indices [{','.join(labels)}], but its right side has [{','.join(use.axes)}]; "
                "name each once on the left, or aggregate it, as in sum[j]"
            )
        scope[name] = use.renamed({label: position for position, label in enumerate(labels)})
    return [scope[output.name] for output in text.outputs]


def _as_use(value: Any) -> Use:
    return value if isinstance(value, Use) else pointwise("multiply", [value, 1])


def _number(token: str) -> int | float:
    return int(token) if token.isdigit() else float(token)


def _pointwise(name: str, operands: Sequence[Any]) -> Any:
    """Arithmetic on numbers alone gives a number, which still takes the type of the array that it meets."""
    if any(isinstance(operand, Use) for operand in operands):
        return pointwise(name, operands)
    if name.endswith(("_shift", "_and", "_or", "_xor", "invert")):  # these take no floats
        return pointwise(name, operands).node.fill.item()
    rounded = pointwise(name, list(map(float, operands))).node.fill.item()
    fits = all(abs(number) < 2**62 for number in (rounded, *operands))
    return pointwise(name, operands).node.fill.item() if fits else rounded


def _evaluate(tree: Any, scope: dict[str, Use], semiring: Semiring) -> Any:
    parts = tree.children
    match tree.data:
        case "number":
            return _number(parts[0])
        case "access":
            name, labels = access_in(tree)
            if len(labels) != len(scope[name].axes):
                raise SubscriptError(f"{name} has {len(scope[name].axes)} axes, but is used with {len(labels)} indices")
            use, distinct = scope[name].renamed(labels), tuple(dict.fromkeys(labels))
            return use if distinct == labels else nodes.contracted([use], distinct, use.node.dtype)
        case "condition":
            return condition(str(parts[1]), str(parts[0]), str(parts[2]), parts[3])
        case "negative":
            return _pointwise("negative", _as_counts([_evaluate(parts[1], scope, semiring)], tree))
        case "power":
            base, exponent = _evaluate(parts[0], scope, semiring), _evaluate(parts[2], scope, semiring)
            exponent = _pointwise("negative", [exponent]) if parts[1] else exponent
            is_fraction = type(base) is int and not isinstance(exponent, Use) and exponent < 0
            return _pointwise("power", [float(base) if is_fraction else base, exponent])
        case "call":
            if parts[0] in DERIVATIVES:
                return _derivative(
                    str(parts[0]), parts[1:], [_as_use(_evaluate(x, scope, semiring)) for x in parts[1:]]
                )
            if parts[0] in ("softmax", "top_k", "argtop_k"):
                return _along(str(parts[0]), (), [0] * 3)
            if (function := FUNCTIONS.get(parts[0])) is None:
                import difflib

                near = difflib.get_close_matches(parts[0], FUNCTIONS)
                raise SubscriptError(
                    f"there is no function {parts[0]}" + f"; the nearest are {', '.join(near)}" * bool(near)
                )
            if len(parts) - 1 != arity_of(function):
                raise SubscriptError(f"{parts[0]} takes {arity_of(function)} argument(s)")
            return _pointwise(function, [_evaluate(part, scope, semiring) for part in parts[1:]])
        case "fold":
            labels, use = tuple(map(str, parts[1].children)), _as_use(_evaluate(parts[2], scope, semiring))
            if len(set(labels) & set(use.axes)) < len(labels):
                raise SubscriptError(
                    f"{parts[0]}[{','.join(labels)}] must name distinct indices of the product after it, "
                    f"which has [{','.join(use.axes)}]"
                )
            if parts[0] == "sum" and semiring is not PLUS_TIMES:
                return _in_semiring([use], labels, semiring)
            return REDUCTIONS[parts[0]](use, labels)
        case "along":
            arguments = [_evaluate(part, scope, semiring) for part in parts[2:]]
            return _along(str(parts[0]), tuple(map(str, parts[1].children)), arguments)
    value = _evaluate(parts[0], scope, semiring)
    for operator, operand in zip(parts[1::2], parts[2::2], strict=True):
        pair = [value, _evaluate(operand, scope, semiring)]
        if operator == "*" and semiring is not PLUS_TIMES:
            value = _in_semiring(list(map(_as_use, pair)), (), semiring)
        else:
            value = _pointwise(SYMBOLS[operator].name, _as_counts(pair, tree) if operator in ("+", "-") else pair)
    return value


def _as_counts(operands: list[Any], tree: Any) -> list[Any]:
    """Conditions add as ones do, where NumPy would take the `or` of two booleans and refuse their difference."""
    if all([isinstance(x, Use) and x.node.dtype.kind == "b" for x in operands]) and any(tree.find_data("condition")):
        return [pointwise("multiply", [operand, 1]) for operand in operands]
    return operands


def _along(name: str, labels: tuple[str, ...], arguments: Sequence[Any]) -> Use:
    use = _as_use(arguments[0])
    if name == "softmax":
        mask = _as_use(arguments[1]) if len(arguments) > 1 else None
        if len(arguments) > 2 or len(set(labels) & {*use.axes, *(mask.axes if mask else ())}) < len(labels):
            raise SubscriptError(
                "softmax is written softmax[j](x[i,j]) or softmax[j](x[i,j], mask[i,j]), where j is an index of those"
            )
        return softmax(use, labels, mask)
    if (
        len(labels) != 2
        or labels[0] not in use.axes
        or labels[1] in use.axes
        or list(map(type, arguments[1:])) != [int]
    ):
        raise SubscriptError(
            f"{name} is written {name}[j,r](x[i,j], 5), where r is a new index that counts the 5 largest along j"
        )
    return top_k(use, labels[0], arguments[1], labels[1])[name == "argtop_k"]


def _derivative(name: str, trees: Sequence[Any], args: Sequence[Use]) -> Use:
    value, variables, weights = args[0], args[1::2], args[2::2]
    if name == "jacobian":
        fits = len(args) == 2 and set(value.axes).isdisjoint(args[1].axes)
    else:
        fits = len(args) in (2, 3) if name == "grad" else len(variables) == len(weights) > 0
        owners = zip(weights, [value] if name == "grad" else variables, strict=False)
        fits = fits and all([set(own.axes) <= set(owner.axes) for own, owner in owners])
    if not fits or not all(map(_names_an_operand, trees[1::2], variables)):
        raise SubscriptError(f"{name} is written {_DERIVATIVE_FORMS[name]}; x is an operand with distinct indices")
    derivatives.check_variables(value, variables, [access_in(tree).name for tree in trees[1::2]])
    if name == "grad":
        return derivatives.gradients(value, variables, weights[0] if weights else None)[0]
    return derivatives.directional(value, variables, weights) if name == "jvp" else derivatives.jacobian(*args)


def _names_an_operand(tree: Any, use: Use) -> bool:
    return tree.data == "access" and access_in(tree).labels == use.axes


def _in_semiring(factors: Sequence[Use], summed: Sequence[str], semiring: Semiring) -> Use:
    dtype = result_dtype([factor.node.dtype for factor in factors], semiring, None, "safe")
    kept = tuple(label for label in nodes.sizes_of(factors) if label not in summed)
    return nodes.contracted(factors, kept, dtype, semiring)
