"""Telling apart the ways in which the verbs are given a program and its operands."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from optimizer._api.alignment import Alignment, align
from optimizer._errors import OperandError, OptionError, ShapeError, SubscriptError
from optimizer._frontend.indices import indices_of, operand_names
from optimizer._frontend.lazy import Lazy, contract, substitute
from optimizer._frontend.meaning import Meaning
from optimizer._frontend.programs import array_of, from_lazy, from_subscripts, from_text
from optimizer._frontend.subscripts import Subscripts, split_arguments, with_distinct
from optimizer._frontend.syntax import hint_for, is_program, parse_program
from optimizer._logical.nodes import Input
from optimizer._logical.program import Program, Signature
from optimizer._logical.query import Query
from optimizer._names.labelled import Labelled

_WRAPPERS = frozenset([Lazy, Labelled])


class Source(NamedTuple):
    arrays: Sequence[Any]
    # From the operands' signatures, the meaning, and the type of the array that takes the result.
    program: Callable[[Sequence[Signature], Meaning, np.dtype | None], Program]
    written: str | Subscripts | Query | None  # None for lazy arrays
    titles: Sequence[str] = ()  # what messages call the operands, if not by their numbers
    alignment: Alignment | None = None
    leaves: Sequence[Input] = ()  # behind the operands of lazy arrays

    def aligned(self, limit: float | None) -> "Source":
        """With arrays in place of `Labelled` operands."""
        alignment = alignment_of(self.written, self.arrays, self.titles, limit)
        return self._replace(arrays=alignment.arrays, alignment=alignment) if alignment else self


def alignment_of(
    written: str | Subscripts | Query | None, arrays: Sequence[Any], titles: Sequence[str], limit: float | None
) -> Alignment | None:
    if Labelled not in map(type, arrays):
        return None
    if written is None:
        raise OperandError("a plan of lazy arrays takes its operands' axes by position; pass each Labelled's .array")
    indices = indices_of(written, [len(np.shape(array)) for array in arrays])
    if len(indices.operands) != len(arrays):
        raise ShapeError(f"the plan takes {len(indices.operands)} operands, but {len(arrays)} were given")
    return align(indices, arrays, titles or [f"operand {number}" for number in range(len(arrays))], limit)


def is_plain(first: Any, rest: Sequence[Any]) -> bool:
    """Whether this is an einsum of arrays, given by position."""
    return _WRAPPERS.isdisjoint(map(type, rest)) and not (
        type(first) in _WRAPPERS or is_program(first) or _are_named(rest)
    )


def is_lazy(first: Any, rest: Sequence[Any]) -> bool:
    return type(first) is Lazy or Lazy in map(type, rest)


def _are_named(operands: Sequence[Any]) -> bool:
    """SciPy's `dok_array` is a mapping too."""
    return len(operands) == 1 and not hasattr(operands[0], "shape") and isinstance(operands[0], Mapping)


def by_position(first: Any, rest: Sequence[Any]) -> Sequence[Any]:
    return in_order_of(operand_names(first), rest) if isinstance(first, str) and _are_named(rest) else rest


def in_order_of(wanted: Sequence[str], operands: Sequence[Any]) -> Sequence[Any]:
    """The operands, which may be one mapping from these names."""
    if not _are_named(operands):
        return operands
    (named,), found, faults = operands, [], []
    for name in wanted:
        try:
            found.append(named[name])
        except KeyError:
            faults.append(f"{name} is missing")
    faults += [f"{str(name)[:64]!r} is unknown" for name in named if name not in wanted]
    if faults:
        hint = hint_for([name for name in wanted if name not in named])
        raise SubscriptError(f"{', '.join(faults[:5])}; the operands are {', '.join(wanted)}{hint}")
    return found


def lazily(subscripts: Any, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    """`einsum` of lazy arrays."""
    distinct = _distinct_for(subscripts, options)
    if is_program(subscripts):
        return substitute(subscripts, operands, options)
    parsed, arrays = split_arguments(subscripts, tuple(operands))
    return contract(with_distinct(parsed, distinct), arrays, options)


def _distinct_for(subscripts: Any, options: dict[str, Any]) -> Any:
    """It is removed from the options."""
    distinct = options.pop("distinct", False)
    if distinct is not False and distinct is not None and is_program(subscripts):
        raise OptionError("distinct is for subscripts; in a program, multiply by conditions such as [i != j]")
    return distinct


def source_of(first: Any, rest: Sequence[Any], options: dict[str, Any], lift_numbers: bool) -> Source:
    """`distinct`, and the options that a lazy einsum takes, are removed from `options`."""
    if not rest and (type(first) is Lazy or (isinstance(first, list | tuple) and Lazy in map(type, first))):
        return of_lazy(
            first, Meaning(**{name: options[name] for name in Meaning._fields if name in options}), lift_numbers
        )
    rest = by_position(first, rest)
    if is_lazy(first, rest):
        own = {name: options.pop(name) for name in (*Meaning._fields, "distinct") if name in options}
        return of_lazy(lazily(first, rest, own), Meaning(), lift_numbers)
    distinct = _distinct_for(first, options)
    if is_program(first):
        (parsed := parse_program(first)).check_count(len(rest))
        return Source(
            rest, lambda signatures, meaning, _: from_text(first, signatures, meaning), first, parsed.operands
        )
    subscripts, arrays = (first, rest) if type(first) is Subscripts else split_arguments(first, tuple(rest))
    subscripts = with_distinct(subscripts, distinct)
    return Source(arrays, partial(from_subscripts, subscripts), subscripts)


def of_lazy(expressions: Any, meaning: Meaning, lift_numbers: bool) -> Source:
    program, leaves = from_lazy(expressions, meaning, lift_numbers)

    def unchanged(signatures: Sequence[Signature], *_: Any) -> Program:
        for name, now, before in zip(program.operands, signatures, program.signatures, strict=True):
            if now != before:
                raise ShapeError(f"the array {name} has changed its shape or type since it was made lazy")
        return program

    return Source(list(map(array_of, leaves)), unchanged, None, program.operands, leaves=leaves)
