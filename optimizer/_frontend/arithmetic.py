"""Operators as users write them, where a Python number takes the type of the array that it meets."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from optimizer._errors import DTypeError, OperandError
from optimizer._logical.nodes import Use, cast, constant, folded, mapped
from optimizer._logical.operators import ADD, AGGREGATES, MULTIPLY, UFUNCS, loop_dtypes

# Floats are raised this far by multiplying, which can be distributed and rounds at most three times.
_MOST_MULTIPLIED = 4


def pointwise(name: str, operands: Sequence[Use | bool | int | float | complex]) -> Use:
    types = [x.node.dtype if isinstance(x, Use) else np.dtype(bool) if type(x) is bool else type(x) for x in operands]
    *wanted, result = loop_dtypes(UFUNCS[name], types)
    args = [
        operand if isinstance(operand, Use) else constant(_number(operand, dtype, compared=result != dtype))
        for operand, dtype in zip(operands, wanted, strict=True)
    ]
    if name == "divide" and args[1].node.kind == "sparse":
        raise OperandError("cannot divide by a sparse array, whose unstored entries are zeros")
    return mapped(UFUNCS[name], args)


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
    if not isinstance(exponent, int | float | np.integer) or not -(2**63) < exponent < 2**63 or exponent % 1:
        raise DTypeError(f"only whole numbers are supported as exponents, not {exponent!r}; for a root, use sqrt")
    try:
        dtype = (np.ones(1, base.node.dtype) ** exponent).dtype
    except (ValueError, OverflowError) as error:
        raise OperandError(f"cannot raise {base.node.dtype} to the power {exponent}: {error}") from None
    result = base = cast(base, dtype)
    if not 1 <= exponent <= _MOST_MULTIPLIED:
        return mapped(UFUNCS["power"], [base, constant(dtype.type(exponent))])
    for _ in range(int(exponent) - 1):
        result = mapped(MULTIPLY, [result, base])
    return result


def aggregated(name: str, arg: Use, over: Iterable[Any], dtype: np.dtype | None = None) -> Use:
    """`name` may also be "any", which is a sum of bools."""
    return folded(ADD, arg, over, np.dtype(bool)) if name == "any" else folded(AGGREGATES[name], arg, over, dtype)
