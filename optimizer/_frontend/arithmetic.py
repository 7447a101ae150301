"""Operators as users write them, where a Python number takes the type of the array that it meets."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from optimizer._errors import DTypeError, OperandError
from optimizer._logical.nodes import Use, cast, constant, is_constant, mapped, masked
from optimizer._logical.operators import MULTIPLY, OPERATORS, UFUNCS, WHERE, Operator, loop_dtypes

# Floats are raised this far by multiplying, which can be distributed and rounds at most three times.
_MOST_MULTIPLIED = 4


Value = Use | bool | int | float | complex


def pointwise(name: str, operands: Sequence[Value]) -> Use:
    """`name` is one of the `UFUNCS` or the `COMPOSED`."""
    if name in COMPOSED:
        return COMPOSED[name](*operands)
    return _ufunc(name, operands)


def as_use(value: Value) -> Use:
    return (
        value
        if isinstance(value, Use)
        else constant(value if type(value) is not int else _number(value, np.dtype(int), False))
    )


def _ufunc(name: str, operands: Sequence[Value]) -> Use:
    types = [x.node.dtype if isinstance(x, Use) else np.dtype(bool) if type(x) is bool else type(x) for x in operands]
    *wanted, result = loop_dtypes(OPERATORS[name], types)
    args = [
        operand if isinstance(operand, Use) else constant(_number(operand, dtype, compared=result != dtype))
        for operand, dtype in zip(operands, wanted, strict=True)
    ]
    return mapped(OPERATORS[name], args)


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


def power(base: Value, exponent: Value) -> Use:
    if isinstance(exponent, Use) and is_constant(exponent.node) and exponent.node.dtype.kind in "iu":
        exponent = exponent.node.fill
    if not isinstance(base, Use) or not isinstance(exponent, int | float | np.integer):
        return _ufunc("power", [base, exponent])
    if exponent == 0.5:
        return _ufunc("sqrt", [cast(base, np.result_type(base.node.dtype, 0.5))])
    if not -(2**63) < exponent < 2**63 or exponent % 1:
        return _ufunc("power", [base, exponent])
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


def where(condition: Value, x: Value, y: Value) -> Use:
    """It is sparse if the condition is and `y` is 0."""
    dtype = np.result_type(*[value.node.dtype if isinstance(value, Use) else value for value in (x, y)])
    test = _truth(condition)
    then, otherwise = [value if isinstance(value, Use) else constant(_number(value, dtype, False)) for value in (x, y)]
    chosen = mapped(WHERE, [test, then, otherwise], dtype)
    is_masked = test.node.kind == "sparse" and is_constant(otherwise.node) and otherwise.node.fill == 0
    return masked(test, chosen) if is_masked and chosen.node.kind != "sparse" else chosen


def _clip(x: Value, low: Value | None, high: Value | None) -> Use:
    use = as_use(x)
    for name, bound in (("clip_below", low), ("clip_above", high)):
        if type(bound) is int and use.node.dtype.kind in "iu":  # as in NumPy, one beyond the type's range does nothing
            limits = np.iinfo(use.node.dtype)
            bound = max(bound, limits.min) if name == "clip_below" else min(bound, limits.max)
        use = use if bound is None else _ufunc(name, [use, bound])
    return use


def _truth(value: Value) -> Use:
    return cast(as_use(value), np.dtype(bool))


def _real(z: Value) -> Use:
    return cast(as_use(z), np.zeros(0, as_use(z).node.dtype).real.dtype)


def _bitwise(name: str, on_bools: str) -> Callable[..., Use]:
    """Sums and products of bools are what the rewrites know."""

    def function(*operands: Value) -> Use:
        is_logic = all([x.node.dtype == bool if isinstance(x, Use) else type(x) is bool for x in operands])
        return pointwise(on_bools, operands) if is_logic else _ufunc(name, operands)

    return function


def _in_type_of(name: str, x: Value) -> Use:
    return cast(as_use(x), loop_dtypes(Operator(name, getattr(np, name)), [as_use(x).node.dtype])[-1])


# The functions that are written with rows of the operator table, by their NumPy names.
COMPOSED: dict[str, Callable[..., Use]] = {
    "power": power,
    "square": lambda x: power(_in_type_of("square", x), 2),
    "positive": lambda x: _in_type_of("positive", x),
    "where": where,
    "clip": _clip,
    "real": _real,
    "round": lambda x: as_use(x) if as_use(x).node.dtype.kind in "iu" else _ufunc("rint", [x]),
    "logical_and": lambda x, y: _ufunc("multiply", [_truth(x), _truth(y)]),
    "logical_or": lambda x, y: _ufunc("add", [_truth(x), _truth(y)]),
    "logical_xor": lambda x, y: _ufunc("not_equal", [_truth(x), _truth(y)]),
    "logical_not": lambda x: _ufunc("equal", [_truth(x), False]),
    "bitwise_and": _bitwise("bitwise_and", "logical_and"),
    "bitwise_or": _bitwise("bitwise_or", "logical_or"),
    "bitwise_xor": _bitwise("bitwise_xor", "logical_xor"),
    "invert": _bitwise("invert", "logical_not"),
}
# Each elementwise function's NumPy name, by that name and by the Array API's.
FUNCTIONS = {name: name for name in (*UFUNCS, *COMPOSED)} | {x.spelling: x.name for x in UFUNCS.values() if x.spelling}


def arity_of(name: str) -> int:
    return {"where": 3, "clip": 3, "real": 1, "imag": 1, "round": 1}.get(name) or getattr(np, name).nin
