"""The cotangents that a sum of products sends to its factors, in each semiring."""

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import numpy as np

from optimizer._logical.gradients.cells import Cell, conjugate, number
from optimizer._logical.gradients.cotangents import Term, sent
from optimizer._logical.gradients.extremes import first_extreme
from optimizer._logical.nodes import Aggregate, Node, Use, contracted, mapped, read_as, semiring_of, sizes_of
from optimizer._logical.operators import OPERATORS
from optimizer._logical.semirings import LOG, PLUS_TIMES, Semiring

Sent = Iterator[tuple[Node, Term]]


def through_einsum(node: Node, term: Term, factors: Sequence[Use], active: Container[Node], formed: bool) -> Sent:
    semiring, names = semiring_of(node), term.names(node)
    assert semiring is not None
    sizes = dict(zip(names, node.sizes, strict=True))
    if semiring is LOG and not term.value.axes and term.labels == node.whole.axes:
        yield from _outwards(node, term, factors, active)
        return
    shared = [term.value]
    if semiring is LOG:
        shared.append(read_as(_exp(_product([*factors, _inverse(node)], node.dtype, LOG)), names))
    elif semiring is not PLUS_TIMES:
        summed = range(node.ndim, len(node.sizes))
        shared.append(read_as(first_extreme(node.op, _product(factors, node.dtype, semiring), summed), names))
        if semiring.zero:  # it then marks a value that no assignment has
            shared.append(read_as((Cell(node.whole, node.dtype) != semiring.zero).use, names))
    # Equal factors get equal terms, unless one of them is picked.
    counts = Counter(factors) if semiring.multiply is not np.minimum else None
    for place, factor in enumerate(factors):
        if factor.node in active and (counts is None or factors.index(factor) == place):
            slopes = [read_as(slope, names) for slope in _slopes(semiring, factors, place, node.dtype)]
            slopes += [number(counts[factor], node.dtype)] if counts else []
            yield factor.node, sent([*shared, *slopes], sizes, factor.renamed(names).axes, node.dtype, formed)


def _slopes(semiring: Semiring, factors: Sequence[Use], place: int, dtype: np.dtype) -> list[Use]:
    """Of the product by one factor."""
    others = [*factors[:place], *factors[place + 1 :]]
    if semiring.multiply is np.multiply:
        return list(map(conjugate, others))
    if semiring.multiply is np.add:
        return []
    own, *rest = [Cell(read_as(x, {n: n for n in x.axes}), dtype) for x in (factors[place], *others)]
    return [
        (own < other if before < place else own <= other).use
        for before, other in enumerate(rest)
        if not other.use.node.op.condition
    ]


def _product(factors: Sequence[Use], dtype: np.dtype, semiring: Semiring) -> Use:
    """As a map, which is not formed unless it has to be."""
    factors = [read_as(factor, {label: label for label in factor.axes}) for factor in factors]
    node, labels = contracted(factors, tuple(sorted(sizes_of(factors))), dtype, semiring)
    return node.args[0].renamed(labels)


def _exp(use: Use) -> Use:
    return mapped(OPERATORS["exp"], [use])


def _inverse(node: Node) -> Use:
    """In log space. A cell that cannot happen sends nothing back."""
    value = Cell(node.whole, node.dtype)
    return (value == -math.inf).where(value, -value).use


def is_logarithmic(node: Node) -> bool:
    return isinstance(node, Aggregate) and semiring_of(node) is LOG


def _outwards(node: Node, term: Term, factors: Sequence[Use], active: Container[Node]) -> Sent:
    """The outside pass of the inside-outside algorithm, which stays in log space and so runs as fast as the sum."""
    outside = term.outside or _inverse(node)
    sizes = dict(enumerate(node.sizes))
    for place, factor in enumerate(factors):
        if factor.node not in active:
            continue
        labels, others = tuple(dict.fromkeys(factor.axes)), [outside, *factors[:place], *factors[place + 1 :]]
        if is_logarithmic(factor.node) and labels == factor.axes and factor.node.dtype == node.dtype:
            present = sizes_of(others)
            onward = contracted(others, tuple([x for x in labels if x in present]), node.dtype, LOG)
            numbers = {label: number for number, label in enumerate(labels)}
            yield factor.node, Term(term.value, factor.node.whole.axes, onward.renamed(numbers))
        else:
            marginal = _exp(contracted([factor, *others], labels, node.dtype, LOG))
            yield factor.node, sent([term.value, marginal], {x: sizes[x] for x in labels}, factor.axes, node.dtype)
