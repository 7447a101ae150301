"""Conditions on indices. Each is a sparse map of two counting vectors, which is true where it holds.

As a factor of a product it only decides the entries, so it is neutral in every semiring.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from optimizer._logical.nodes import Map, Use, contracted
from optimizer._logical.operators import OPERATORS
from optimizer._logical.semirings import Semiring
from optimizer._logical.transforms import arange


def condition(symbol: str, left: Any, right: Any, sizes: Mapping[Any, int]) -> Use:
    if ">" in symbol:
        return condition(symbol.replace(">", "<"), right, left, sizes)
    shape = sizes[left], sizes[right]
    args = arange(0, shape[0]), arange(1, shape[1])
    node = Map(OPERATORS[f"[{symbol}]"], args, shape, 2, np.dtype(bool), "sparse", frozenset([0, 1]), np.False_)
    return Use(node, (left, right))


def symbol_of(use: Use) -> str:
    """Empty unless it compares the coordinates of its two axes, which a slice of a condition does not."""
    node = use.node
    is_whole = node.op.condition and all([getattr(arg.node, "how", ("",))[0] == "arange" for arg in node.args])
    return node.op.name[1:-1] if is_whole else ""


def compared(use: Use) -> tuple[Any, Any]:
    """A condition's left label and its right one."""
    left, right = use.args
    return left.axes[0], right.axes[0]


def all_distinct(einsum: Use, factors: Sequence[Use], labels: Sequence[Any], semiring: Semiring) -> Use:
    """The einsum of these factors, with only the terms in which the labels differ. Its kind stays."""
    sizes = {label: size for factor in factors for label, size in zip(factor.axes, factor.node.shape, strict=True)}
    unequal = [condition("!=", *pair, sizes) for pair in combinations([x for x in labels if x in sizes], 2)]
    node = einsum.node
    return (
        contracted([*factors, *unequal], einsum.axes, node.dtype, semiring, node.kind != "dense") if unequal else einsum
    )
