"""A program as it was written, whether as text or with lazy arrays, apart from the values of its operands."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from optimizer._api.options import Options
from optimizer._errors import OptionError
from optimizer._logical.semirings import SEMIRINGS
from optimizer._programs import nodes
from optimizer._programs.lazy import fitted, lazy, use_of
from optimizer._programs.listing import Listing, flatten, name_of
from optimizer._programs.nodes import Node, Use
from optimizer._programs.text import build, parse_program


class Signature(NamedTuple):
    """All that a program's graph depends on of one operand."""

    shape: tuple[int, ...]
    dtype: str
    sparse: bool


class Program(NamedTuple):
    """The fields are part of the stored JSON format."""

    listing: Listing
    operands: tuple[str, ...]
    signatures: tuple[Signature, ...]
    results: tuple[str, ...]
    sparse_results: tuple[bool, ...]
    several: bool  # the results come as a tuple
    text: str | None = None
    semiring: str = "plus_times"
    dtype: str | None = None


def from_text(text: str, signatures: Sequence[Signature], options: Options) -> Program:
    parse_program(text).check_count(len(signatures))
    request = options.request([np.dtype(signature.dtype) for signature in signatures])
    _refuse_path(options)
    dtype = None if options.dtype is None else request.dtype.name
    return _built(text, tuple(signatures), request.semiring.name, dtype)


@lru_cache(maxsize=128)
def _built(text: str, signatures: tuple[Signature, ...], semiring: str, dtype: str | None) -> Program:
    parsed = parse_program(text)
    inputs = [nodes.leaf(n, s.shape, np.dtype(s.dtype), s.sparse).whole for n, s in enumerate(signatures)]
    if dtype is not None:
        inputs = [nodes.cast(use, np.dtype(dtype)) for use in inputs]
    outputs = build(parsed, inputs, SEMIRINGS[semiring])
    results = tuple(output.name for output in parsed.outputs)
    sparse = _sparse_results(outputs)
    return Program(
        flatten(outputs), tuple(parsed.operands), signatures, results, sparse, len(outputs) > 1, text, semiring, dtype
    )


def from_lazy(expressions: Any, options: Options, lift_numbers: bool) -> tuple[Program, list[Any]]:
    """The program, and its operands in order of first appearance.

    With `lift_numbers`, its numbers become operands too, so that a loop which changes one keeps its plan.
    """
    if options.dtype is not None or options.semiring != "plus_times":
        raise OptionError("lazy arrays already have their types; give dtype or semiring to the einsum that needs it")
    _refuse_path(options)
    several = isinstance(expressions, list | tuple)
    outputs = [use_of(lazy(expression)) for expression in (expressions if several else [expressions])]
    numbers: dict[Hashable, int] = {}
    arrays: list[Any] = []
    signatures: list[Signature] = []

    def operand_of(leaf: Node) -> int | None:
        is_number = leaf.op == "constant"
        if is_number and not lift_numbers:
            return None
        identity = (leaf.dtype, leaf.fill.tobytes()) if is_number else id(leaf.source)
        if identity not in numbers:
            numbers[identity] = len(arrays)
            arrays.append(np.asarray(leaf.fill) if is_number else fitted(leaf.source, leaf.shape))
            signatures.append(Signature(leaf.shape, name_of(leaf.dtype), leaf.kind == "sparse"))
        return numbers[identity]

    listing = flatten(outputs, operand_of)
    operands = tuple([f"x{number}" for number in range(len(arrays))])
    results = tuple([f"out{number}" for number in range(len(outputs))]) if several else ("out",)
    return Program(listing, operands, tuple(signatures), results, _sparse_results(outputs), several), arrays


def _sparse_results(outputs: Sequence[Use]) -> tuple[bool, ...]:
    return tuple([node.kind == "sparse" and len(node.held) >= 2 for node, _ in outputs])


def _refuse_path(options: Options) -> None:
    if not (options.optimize is None or isinstance(options.optimize, bool | np.bool_ | str)):
        raise OptionError("a path orders one einsum, so a program cannot follow it; leave optimize out")
