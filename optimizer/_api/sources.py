"""Telling apart the three ways in which the verbs are given a program: subscripts, text and lazy arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from optimizer._errors import ShapeError
from optimizer._frontend.lazy import Lazy, contract, substitute
from optimizer._frontend.meaning import Meaning
from optimizer._frontend.programs import from_lazy, from_subscripts, from_text
from optimizer._frontend.subscripts import Subscripts, split_arguments
from optimizer._frontend.text import is_program
from optimizer._logical.program import Program, Signature


class Source(NamedTuple):
    arrays: Sequence[Any]
    # From the operands' signatures, the meaning, and the type of the array that takes the result.
    program: Callable[[Sequence[Signature], Meaning, np.dtype | None], Program]
    is_lazy: bool = False


def is_lazy(first: Any, rest: Sequence[Any]) -> bool:
    return type(first) is Lazy or Lazy in map(type, rest)


def lazily(subscripts: Any, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    """`einsum` of lazy arrays."""
    if is_program(subscripts):
        return substitute(subscripts, operands, options)
    return contract(*split_arguments(subscripts, tuple(operands)), options)


def source_of(first: Any, rest: Sequence[Any], options: dict[str, Any], lift_numbers: bool) -> Source:
    """The options that a lazy einsum takes are removed from `options`."""
    if not rest and (type(first) is Lazy or (isinstance(first, list | tuple) and Lazy in map(type, first))):
        return of_lazy(
            first, Meaning(**{name: options[name] for name in Meaning._fields if name in options}), lift_numbers
        )
    if is_lazy(first, rest):
        own = {name: options.pop(name) for name in Meaning._fields if name in options}
        return of_lazy(lazily(first, rest, own), Meaning(), lift_numbers)
    if is_program(first):
        return Source(rest, lambda signatures, meaning, _: from_text(first, signatures, meaning))
    subscripts, arrays = (first, rest) if type(first) is Subscripts else split_arguments(first, tuple(rest))
    return Source(arrays, partial(from_subscripts, subscripts))


def of_lazy(expressions: Any, meaning: Meaning, lift_numbers: bool) -> Source:
    program, arrays = from_lazy(expressions, meaning, lift_numbers)

    def unchanged(signatures: Sequence[Signature], *_: Any) -> Program:
        if tuple(signatures) != program.signatures:
            raise ShapeError("an array has changed its shape or type since it was made lazy")
        return program

    return Source(arrays, unchanged, True)
