"""The arithmetic in which derivatives are written: that of one cell, which builds maps over all of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from optimizer._logical.gradients.derivatives import is_operand
from optimizer._logical.nodes import Use, cast, constant, mapped, masked, stored
from optimizer._logical.operators import OPERATORS, WHERE, loop_dtypes

BOOL = np.dtype(bool)
_ONES = {dtype: constant(1, dtype).node for dtype in map(np.dtype, "?qefdgFDG")}


class Only(NamedTuple):
    """A slope that is 0 where the condition fails, even against an infinite cotangent."""

    condition: Use
    slope: Any
    is_singular: bool  # it may not be finite there


def _operator(name: str, backward: bool = False) -> Callable[..., Any]:
    return lambda *cells: cells[0].applied(name, cells[::-1] if backward else cells)


class Cell:
    """Every operator of the table is a method. Numbers take the type `dtype`, in which the derivative is worked out."""

    def __init__(self, use: Use, dtype: np.dtype) -> None:
        self.use, self.dtype = use, dtype

    @property
    def is_complex(self) -> bool:
        return self.use.node.dtype.kind == "c"

    def applied(self, name: str, operands: Any) -> "Cell":
        args = [self.typed(operand) for operand in operands]
        dtype = loop_dtypes(OPERATORS[name], [self.dtype] * len(args))[-1]
        return Cell(mapped(OPERATORS[name], args, dtype), self.dtype)

    def typed(self, operand: Any) -> Use:
        return cast(operand.use, self.dtype) if isinstance(operand, Cell) else number(operand, self.dtype)

    def __getattr__(self, name: str) -> Callable[..., "Cell"]:
        return lambda *others: self.applied(name, (self, *others))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __neg__ = _operator("negative")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")

    def __invert__(self) -> "Cell":
        return Cell(mapped(OPERATORS["equal"], [self.use, constant(False)]), self.dtype)

    def __and__(self, other: "Cell") -> "Cell":
        return Cell(mapped(OPERATORS["multiply"], [self.use, other.use]), self.dtype)

    def __or__(self, other: "Cell") -> "Cell":
        return Cell(mapped(OPERATORS["add"], [self.use, other.use]), self.dtype)

    def conj(self) -> "Cell":
        return Cell(conjugate(self.use), self.dtype)

    def where(self, then: Any, otherwise: Any) -> "Cell":
        return Cell(mapped(WHERE, [self.use, self.typed(then), self.typed(otherwise)], self.dtype), self.dtype)

    def only(self, slope: Any, is_finite: bool = False) -> Only:
        return Only(self.use, slope, isinstance(slope, Cell) and not is_finite)

    def filter(self) -> Any:
        """The slope of a mask with this pattern. A computed pattern may have lost entries that came out as 0, but it
        is only ever put on what is 0 elsewhere, or on what gets its fill value back.
        """
        node = self.use.node
        return Cell(stored(self.use, self.dtype), self.dtype) if is_operand(node) and node.kind == "sparse" else 1


def conjugate(use: Use) -> Use:
    return mapped(OPERATORS["conjugate"], [use]) if use.node.dtype.kind == "c" else use


def is_one(use: Use) -> bool:
    """A 1 that the user wrote does not count, since it may be a variable."""
    return use.node in _ONES.values()


def number(value: Any, dtype: np.dtype) -> Use:
    return _ONES[dtype].whole if value == 1 else constant(value, dtype)


def selected(condition: Use, use: Use) -> Use:
    """It is sparse if either is."""
    chosen = mapped(WHERE, [condition, use, constant(0, use.node.dtype)], use.node.dtype)
    pattern = next((x for x in (condition, use) if x.node.kind == "sparse"), None)
    return masked(pattern, chosen) if pattern and chosen.node.kind != "sparse" else chosen
