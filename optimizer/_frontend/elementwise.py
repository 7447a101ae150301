"""The Array API's elementwise functions on lazy arrays, one for each row of the operator table."""

from collections.abc import Callable
from typing import Any

from optimizer._frontend.arithmetic import FUNCTIONS, arity_of
from optimizer._frontend.lazy import Lazy, apply_ufunc


def where(condition: Any, x1: Any, x2: Any, /) -> Lazy:
    """Lazily, `x1` where the condition holds and otherwise `x2`. It is sparse if the condition is and `x2` is 0."""
    return apply_ufunc("where", [condition, x1, x2])


def clip(x: Any, /, min: Any = None, max: Any = None) -> Lazy:
    """Lazily, `x` kept between these bounds."""
    return apply_ufunc("clip", [x, min, max])


def _function(name: str) -> Callable[..., Lazy]:
    def unary(x: Any, /) -> Lazy:
        return apply_ufunc(name, [x])

    def binary(x1: Any, x2: Any, /) -> Lazy:
        return apply_ufunc(name, [x1, x2])

    function: Callable[..., Lazy] = unary if arity_of(FUNCTIONS[name]) == 1 else binary
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The lazy `numpy.{FUNCTIONS[name]}`. It sees the cells that are not stored as zeros."
    return function


ELEMENTWISE: dict[str, Callable[..., Lazy]] = {name: _function(name) for name in FUNCTIONS}
ELEMENTWISE |= {"where": where, "clip": clip}
abs, exp, log, sqrt = map(ELEMENTWISE.__getitem__, ("abs", "exp", "log", "sqrt"))
maximum, minimum = ELEMENTWISE["maximum"], ELEMENTWISE["minimum"]
