"""Each of the three ways to write a program, as a `Program`."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from optimizer._errors import OptionError
from optimizer._frontend.lazy import fitted, lazy, use_of
from optimizer._frontend.meaning import Meaning
from optimizer._frontend.subscripts import Subscripts, build_query
from optimizer._frontend.syntax import parse_program
from optimizer._frontend.text import build
from optimizer._logical import nodes
from optimizer._logical.listing import flatten, name_of
from optimizer._logical.program import Program, Signature, inputs_for, is_sparse_result, numbered, of_query
from optimizer._logical.query import Query
from optimizer._logical.semirings import SEMIRINGS


def from_subscripts(
    subscripts: Subscripts, signatures: Sequence[Signature], meaning: Meaning, out: np.dtype | None
) -> Program:
    """`out` is the type of the array that takes the result, which joins the promotion as in NumPy."""
    return _from_query(build_query(subscripts, [signature.shape for signature in signatures]), signatures, meaning, out)


def _from_query(
    query: Query, signatures: Sequence[Signature], meaning: Meaning, out: np.dtype | None = None
) -> Program:
    dtype, semiring = meaning.arithmetic([np.dtype(signature.dtype) for signature in signatures], out)
    return _einsum(query, query.labels, tuple(signatures), dtype, semiring.name, meaning.dtype is not None)


@lru_cache(maxsize=128)
def _einsum(
    query: Query,
    labels: tuple[str, ...],
    signatures: tuple[Signature, ...],
    dtype: np.dtype,
    semiring: str,
    fixed: bool,
) -> Program:
    """`labels` is there for the cache, since queries that differ only in them are equal."""
    return of_query(query, signatures, dtype, SEMIRINGS[semiring], fixed)


def from_text(text: str, signatures: Sequence[Signature], meaning: Meaning) -> Program:
    parse_program(text).check_count(len(signatures))
    dtype, semiring = meaning.arithmetic([np.dtype(signature.dtype) for signature in signatures])
    meaning.refuse_path()
    return _built(text, tuple(signatures), semiring.name, None if meaning.dtype is None else dtype.name)


@lru_cache(maxsize=128)
def _built(text: str, signatures: tuple[Signature, ...], semiring: str, dtype: str | None) -> Program:
    parsed, inputs = parse_program(text), inputs_for(signatures)
    if dtype is not None:
        inputs = [nodes.cast(use, np.dtype(dtype)) for use in inputs]
    outputs = build(parsed, inputs, SEMIRINGS[semiring])
    return Program(
        flatten(outputs),
        tuple(parsed.operands),
        signatures,
        tuple(output.name for output in parsed.outputs),
        tuple(map(is_sparse_result, outputs)),
        len(outputs) > 1,
        semiring,
        dtype,
        text,
        labels=tuple(node.labels for node in nodes.in_order(outputs)),
    )


def from_lazy(expressions: Any, meaning: Meaning, lift_numbers: bool) -> tuple[Program, list[nodes.Input]]:
    """The program, and the leaf behind each of its operands, in order of first appearance.

    With `lift_numbers`, its numbers become operands too, so that a loop which changes one keeps its plan.
    """
    if meaning.dtype is not None or meaning.semiring != "plus_times":
        raise OptionError("lazy arrays already have their types; give dtype or semiring to the einsum that needs it")
    meaning.refuse_path()
    several = isinstance(expressions, list | tuple)
    outputs = [use_of(lazy(expression)) for expression in (expressions if several else [expressions])]
    numbers: dict[Hashable, int] = {}
    leaves: list[nodes.Input] = []
    signatures: list[Signature] = []
    names: dict[str, int] = {}

    def operand_of(leaf: nodes.Input) -> int | None:
        is_number = leaf.source is None
        if is_number and not lift_numbers:
            return None
        identity = (leaf.dtype, leaf.fill.tobytes()) if is_number else id(leaf.source)
        if identity not in numbers:
            numbers[identity] = len(leaves)
            leaves.append(leaf)
            signatures.append(Signature(leaf.shape, name_of(leaf.dtype), leaf.kind == "sparse"))
        if leaf.name and names.setdefault(leaf.name, numbers[identity]) != numbers[identity]:
            raise OptionError(f"two different arrays are both named {leaf.name}")
        return numbers[identity]

    listing = flatten(outputs, operand_of)
    results = numbered("out", len(outputs)) if several else ("out",)
    sparse = tuple(map(is_sparse_result, outputs))
    operands = list(numbered("x", len(leaves)))
    if names:
        operands = [name + "_" * (name in names) for name in operands]
        for name, number in reversed(names.items()):
            operands[number] = name
    return Program(listing, tuple(operands), tuple(signatures), results, sparse, several), leaves


def array_of(leaf: nodes.Input) -> Any:
    return np.asarray(leaf.fill) if leaf.source is None else fitted(leaf.source, leaf.sizes)


def retyped(program: Program, signatures: Sequence[Signature], casting: str) -> Program | None:
    """The same subscripts or text, on operands of other types. None if it was made from lazy arrays."""
    meaning = Meaning(program.dtype, casting, program.semiring)
    if (query := program.query or program.origin) is not None:
        return _from_query(query, signatures, meaning)
    return None if program.text is None else from_text(program.text, signatures, meaning)
