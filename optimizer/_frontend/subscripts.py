"""Reading NumPy's two spellings of an einsum into a hypergraph of indices."""

import operator
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from optimizer._errors import OptionError, ShapeError, SubscriptError
from optimizer._logical.query import Query, spell

ELLIPSIS = "..."
_ASCII_LABELS = frozenset(string.ascii_letters + string.digits)
Term = tuple[str, ...]


class Subscripts(NamedTuple):
    """Labels as written, with `ELLIPSIS` still in place. `output` is None where it is implicit."""

    inputs: tuple[Term, ...]
    output: Term | None
    distinct: Term | bool = False  # the labels that must differ, or whether all must


@lru_cache(maxsize=1024)
def parse(text: str) -> Subscripts:
    left, arrow, right = text.partition("->")
    inputs = tuple(_parse_term(term, text) for term in left.split(","))
    return Subscripts(inputs, _parse_term(right, text) if arrow else None)


def _parse_term(term: str, text: str) -> Term:
    pieces = term.split(ELLIPSIS)
    if len(pieces) > 2:
        raise SubscriptError(f"the term {term!r} has more than one ellipsis")
    labels: list[str] = []
    for number, piece in enumerate(pieces):
        if number:
            labels.append(ELLIPSIS)
        for char in piece:
            # opt_einsum and cotengra continue past the 52 letters with any character from U+00C0 on.
            if char in _ASCII_LABELS or (char >= "\xc0" and (not char.isspace() or _is_generated(text))):
                labels.append(char)
            elif not char.isspace():
                raise SubscriptError(
                    f"invalid character {char!r} in the subscripts {text!r}: "
                    "write letters or digits, with ',' between operands, '...' for the other axes and one '->'"
                )
    return tuple(labels)


@lru_cache(maxsize=1)
def _is_generated(text: str) -> bool:
    """opt_einsum's symbols reach Unicode's spaces after some 5,600. Nobody types the one before the first space."""
    return "\u167f" in text


def split_arguments(first: Any, rest: tuple[Any, ...]) -> tuple[Subscripts, tuple[Any, ...]]:
    """Tell `subscripts, *operands` from `operand, labels, ..., [output labels]`."""
    if isinstance(first, str):
        return parse(first), rest
    if isinstance(first, bytes):
        return parse(first.decode("latin-1")), rest
    if not rest:
        raise SubscriptError("give subscripts and operands, or operands each followed by a list of labels")
    arguments = (first, *rest)
    paired = len(arguments) // 2 * 2
    inputs = tuple(map(_interleaved_term, arguments[1:paired:2]))
    output = _interleaved_term(arguments[-1]) if len(arguments) % 2 else None
    return Subscripts(inputs, output), arguments[:paired:2]


def _interleaved_term(labels: Any) -> Term:
    try:
        numbers = [label if label is Ellipsis else operator.index(label) for label in labels]
    except TypeError:
        raise SubscriptError(
            f"each operand must be followed by a list of integers and at most one Ellipsis, not {labels!r}"
        ) from None
    if numbers.count(Ellipsis) > 1 or any(n is not Ellipsis and n < 0 for n in numbers):
        raise SubscriptError(f"the labels {labels!r} may hold no negative number and at most one Ellipsis")
    return tuple(ELLIPSIS if number is Ellipsis else str(number) for number in numbers)


def with_distinct(subscripts: Subscripts, distinct: Any) -> Subscripts:
    """`distinct` is a bool, or has labels as the subscripts do."""
    if distinct is subscripts.distinct:
        return subscripts
    if distinct is None or isinstance(distinct, bool | np.bool_):
        return subscripts._replace(distinct=bool(distinct))
    try:
        labels = [x for x in distinct if x not in (",", " ")]
        term = tuple(dict.fromkeys([x if isinstance(x, str) else str(operator.index(x)) for x in labels]))
    except TypeError:
        raise OptionError(f"distinct must be True, False or some indices, such as 'ijk', not {distinct!r}") from None
    for label in term:
        if label == ELLIPSIS or not any([label in own for own in subscripts.inputs]):
            raise SubscriptError(
                f"distinct names index {label!r}, which no operand has; it is one flat list of indices"
            )
    if len(term) < len(labels):
        raise SubscriptError("distinct names an index twice, and none can differ from itself")
    return subscripts._replace(distinct=term)


def distinct_in(subscripts: Subscripts, terms: Sequence[Term]) -> Term:
    """`terms` are its expanded inputs. The axes of an ellipsis are a batch, and are not compared."""
    if subscripts.distinct is True:
        return tuple(dict.fromkeys([label for term in terms for label in term if label[0] != "."]))
    return subscripts.distinct or ()


def expand(subscripts: Subscripts, orders: Sequence[int]) -> tuple[tuple[Term, ...], Term]:
    """One label for each axis of each operand and of the output. Ellipsis axes are '.1', '.2', from the right."""
    if len(subscripts.inputs) != len(orders):
        raise SubscriptError(f"the subscripts name {len(subscripts.inputs)} operand(s), but {len(orders)} were given")
    inputs = []
    widest = 0
    for number, (term, order) in enumerate(zip(subscripts.inputs, orders, strict=True)):
        spare = order - len(term) + (ELLIPSIS in term)
        if spare < 0 or (spare and ELLIPSIS not in term):
            raise SubscriptError(
                f"operand {number} has {order} axes, but its subscripts {spell(term)!r} name {order - spare}"
            )
        widest = max(widest, spare)
        inputs.append(_fill_ellipsis(term, spare))

    counts = Counter(label for term in subscripts.inputs for label in term if label != ELLIPSIS)
    output = subscripts.output
    if output is None:
        # Sorting by length first puts interleaved labels in numeric order.
        once = sorted((label for label, n in counts.items() if n == 1), key=lambda s: (len(s), s))
        output = (ELLIPSIS, *once)
    if widest and ELLIPSIS not in output:
        raise SubscriptError(f"the operands' '...' stands for {widest} axes, so the output needs '...' too")
    for label, repeats in Counter(output).items():
        if repeats > 1:
            raise SubscriptError(f"the output names index {label!r} more than once")
        if label != ELLIPSIS and label not in counts:
            raise SubscriptError(f"the output names index {label!r}, which no operand has")
    return tuple(inputs), _fill_ellipsis(output, widest)


def _fill_ellipsis(term: Term, axes: int) -> Term:
    if ELLIPSIS not in term:
        return term
    at = term.index(ELLIPSIS)
    return (*term[:at], *(f".{n}" for n in range(axes, 0, -1)), *term[at + 1 :])


def build_query(subscripts: Subscripts, shapes: Sequence[tuple[int, ...]], names: Sequence[str] = ()) -> Query:
    """`names` are the user's, where the operands have any."""
    return _query(subscripts, tuple(shapes), tuple(names))


@lru_cache(maxsize=256)
def _query(subscripts: Subscripts, shapes: tuple[tuple[int, ...], ...], names: tuple[str, ...]) -> Query:
    terms, output = expand(subscripts, [len(shape) for shape in shapes])
    sizes: dict[str, tuple[int, int]] = {}
    for number, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        own: dict[str, int] = {}
        for label, size in zip(term, shape, strict=True):
            if own.setdefault(label, size) != size:
                raise ShapeError(
                    f"operand {number} repeats index {label!r} on axes of sizes {own[label]} and {size}; "
                    "a diagonal needs them equal"
                )
            known, source = sizes.setdefault(label, (size, number))
            if known == 1:
                sizes[label] = size, number
            elif size not in (1, known):
                name = f"axis -{label[1:]} of '...'" if label[0] == "." else f"index {label!r}"
                first, second = [(names and names[n]) or f"operand {n}" for n in (source, number)]
                raise ShapeError(
                    f"{name} has size {known} in {first} but {size} in {second}; "
                    "the sizes must be equal, or one of them 1"
                )

    # A broadcast axis becomes an index of its own, of size 1, which is summed like any other.
    numbers: dict[tuple[str, int], int] = {}
    inputs = tuple(
        tuple(numbers.setdefault(axis, len(numbers)) for axis in zip(term, shape, strict=True))
        for term, shape in zip(terms, shapes, strict=True)
    )
    distinct = sorted([numbers[label, sizes[label][0]] for label in distinct_in(subscripts, terms)])
    return Query(
        inputs,
        tuple(numbers[label, sizes[label][0]] for label in output),
        tuple(size for _, size in numbers),
        tuple(label if size == sizes[label][0] else label + "'" for label, size in numbers),
        tuple(distinct) if len(distinct) > 1 else (),
    )
