"""Derivatives of lazy arrays."""

from typing import Any

import numpy as np

from optimizer._errors import OperandError, ShapeError
from optimizer._frontend.lazy import Lazy, lazy, name_of, squeezed
from optimizer._frontend.tracing import traced
from optimizer._logical.gradients import derivatives
from optimizer._logical.nodes import Use


def grad(y: Any, x: Any, cotangent: Any = None) -> Any:
    """The lazy gradient of the scalar `y` by the lazy operand `x`, or a list of them for a list of operands.

    If `y` is no scalar, it is that of `(y * cotangent).sum()`. The gradient for a sparse operand is sparse, and has
    that operand's entries. Compute the value and its gradients in one call, so that they share their work.
    """
    # Traces tell operands apart, but not two constants of one value.
    are_operands = all([isinstance(own, Lazy) and own._leaves for own in (x if _is_several(x) else [x])])
    results = (_traced_gradients if are_operands else _gradients)(y, tuple(x) if _is_several(x) else x, cotangent)
    return list(results) if _is_several(x) else results[0]


def _gradients(y: Any, x: Any, cotangent: Any) -> tuple[Lazy, ...]:
    y, variables = _checked(y, x)
    weights = None if cotangent is None else _weights(cotangent, y, "cotangent", "y")
    found = derivatives.gradients(y._use, [variable._use for variable in variables], weights)
    return tuple([Lazy(use, variable.ndim) for use, variable in zip(found, variables, strict=True)])


_traced_gradients = traced(_gradients)


def jvp(y: Any, x: Any, tangent: Any) -> Lazy:
    """Lazily, the rate at which `y` changes as the lazy operand `x` moves along `tangent`. Both may be lists.

    A sparse operand moves only in its entries.
    """
    y, variables = _checked(y, x)
    if _is_several(x) and not (_is_several(tangent) and len(tangent) == len(x) > 0):
        raise ShapeError(f"jvp needs a list of one tangent for each of its {len(x)} operands")
    pairs = zip(tangent if _is_several(x) else [tangent], variables, strict=True)
    tangents = [_weights(own, variable, "tangent", _title(variable, "x")) for own, variable in pairs]
    return Lazy(derivatives.directional(y._use, [variable._use for variable in variables], tangents), y.ndim)


def jacobian(y: Any, x: Any) -> Any:
    """The lazy derivative of each cell of `y` by each of the lazy operand `x`, with the axes of `y` first.

    A list of operands gives a list. It is sparse if `y` or `x` is.
    """
    y, variables = _checked(y, x)
    results = [
        Lazy(derivatives.jacobian(y._use, own._use.renamed(range(y.ndim, y.ndim + own.ndim))), y.ndim + own.ndim)
        for own in variables
    ]
    return results if _is_several(x) else results[0]


def _is_several(x: Any) -> bool:
    return isinstance(x, list | tuple)


def _title(array: Any, otherwise: str) -> str:
    return (isinstance(array, Lazy) and name_of(array)) or otherwise


def _checked(y: Any, x: Any) -> tuple[Lazy, list[Lazy]]:
    variables = list(x) if _is_several(x) else [x]
    titles = [_title(own, f"x[{number}]" if _is_several(x) else "x") for number, own in enumerate(variables)]
    for array, title in zip([y, *variables], ["y", *titles], strict=True):
        if not isinstance(array, Lazy):
            raise OperandError(
                f"{title} is not a lazy array; wrap each operand once with optimizer.lazy, and write y with those"
            )
    derivatives.check_variables(y._use, [variable._use for variable in variables], titles)
    return y, variables


def _weights(given: Any, owner: Lazy, title: str, owners_title: str) -> Use:
    """Under the owner's labels."""
    weights = lazy(np.asarray(given, np.result_type(owner.dtype, given)) if np.isscalar(given) else given)
    if weights.shape not in (owner.shape, ()):
        raise ShapeError(f"the {title} has the shape {weights.shape}, but {owners_title} has {owner.shape}")
    return squeezed(weights._use, [label for label in weights._use.axes if label not in owner._use.axes])
