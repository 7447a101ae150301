"""What flows back to a node: a sum of terms, in which identities and broadcast axes are kept as labels.

A term's labels are the node's axes, and for a Jacobian also the `Outer` axes of the value. Keeping identities out of
the tensors is from AutoHOOT (Ma, Ye and Solomonik, PACT 2020).
"""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from optimizer._logical.gradients.cells import BOOL, is_one, number
from optimizer._logical.nodes import How, Node, Use, cast, constant, contracted, mapped, sizes_of, whole_number
from optimizer._logical.operators import ADD, MULTIPLY
from optimizer._logical.transforms import POSITION, arange, transformed


@dataclass(frozen=True, slots=True)
class Outer:
    axis: int


class Term(NamedTuple):
    """It is `value` where the axes that have one label agree, and is 0 elsewhere."""

    value: Use  # it is the same along the labels that it lacks
    labels: tuple[Any, ...]  # of each axis: its own number, that of an earlier one, or an `Outer`
    # If the node is a product in log space: the term is then the scalar `value` times `exp(node + outside)`.
    outside: Use | None = None

    def names(self, node: Node) -> list[Any]:
        """The label of each of the node's indices."""
        return [*self.labels, *range(node.ndim, len(node.sizes))]


def product(factors: Iterable[Use], dtype: np.dtype) -> Use:
    factors = [factor for factor in factors if not is_one(factor)] or [number(1, dtype)]
    return reduce(lambda left, right: mapped(MULTIPLY, [left, right], dtype), [cast(x, dtype) for x in factors])


def total(uses: Iterable[Use]) -> Use:
    return reduce(lambda left, right: mapped(ADD, [left, right]), uses)


def sent(
    factors: Sequence[Use], sizes: Mapping[Any, int], labels: Sequence[Any], dtype: np.dtype, formed: bool = False
) -> Term:
    """The term for an argument with these labels: the product of the factors, summed over the rest of `sizes`.

    It is `formed` to be a tensor even if nothing is summed.
    """
    factors = [factor for factor in factors if not is_one(factor)]
    present = sizes_of(factors)
    summed = {label for label in sizes if label not in labels and not isinstance(label, Outer)}
    if (repeats := math.prod([sizes[label] for label in summed.difference(present)])) != 1:
        factors.append(constant(whole_number(repeats, dtype)))
    if summed.isdisjoint(present) and not (formed and len(factors) > 1):
        value = product(factors, dtype)
    else:
        kept = [label for label in dict.fromkeys([*labels, *present]) if label in present and label not in summed]
        value = contracted(factors, tuple(kept), dtype)
    numbers = own_numbers(labels, value.axes)
    return Term(value.renamed(numbers), tuple(map(numbers.__getitem__, labels)))


def own_numbers(labels: Sequence[Any], others: Iterable[Any] = ()) -> dict[Any, Any]:
    """What each label becomes in a term of the node whose axes have these `labels`."""
    return {x: x if isinstance(x, Outer) else labels.index(x) for x in (*labels, *others)}


def merged(terms: Iterable[Term]) -> list[Term]:
    """Terms are added only if they are alike, so that a sparse or a broadcast one stays as cheap as it is."""
    alike: dict[Hashable, list[Term]] = {}
    for term in terms:
        key = term.labels, frozenset(term.value.axes), term.value.node.kind == "sparse", term.outside
        alike.setdefault(key, []).append(term)
    return [group[0]._replace(value=total([term.value for term in group])) for group in alike.values()]


def selection(taken: Any, count: int, among: Any, size: int, start: int = 0, step: int = 1) -> Use:
    """A sparse matrix that is true where `among == start + step * taken`."""
    positions = arange(taken, count)
    if (start, step) != (0, 1):
        scaled = mapped(MULTIPLY, [positions, constant(step, POSITION)])
        positions = mapped(ADD, [scaled, constant(start, POSITION)])
    return one_hot(positions, among, size)


def one_hot(positions: Use, label: Any, size: int) -> Use:
    how = How("one_hot", len(positions.axes))
    return transformed(how, [positions], [[]], sizes_of([positions]) | {label: size}, BOOL)


def untied(term: Term, node: Node, axes: Collection[int]) -> tuple[list[Use], list[Any]]:
    """The term's factors and labels, with an identity matrix for each tie that one of these axes has."""
    labels, factors = list(term.labels), [term.value]
    for axis, label in enumerate(term.labels):
        if label != axis and (axis in axes or label in axes):
            labels[axis] = axis
            factors.append(selection(label, node.sizes[axis], axis, node.sizes[axis]))
    return factors, labels
