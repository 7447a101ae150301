"""One planning problem, and the tensors (operands or intermediates) that the search moves about."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from optimizer._formats.levels import SPARSE_VECTOR, Levels, dense_levels
from optimizer._logical.query import Cells, Indices, Query, mask_of
from optimizer._logical.semirings import Semiring, working_dtype
from optimizer._plan.request import Request
from optimizer._plan.schedule import Assembly, Conversion, Kernel
from optimizer._planner.constants import Constants
from optimizer._stats.estimators.base import Estimator, Relation
from optimizer._stats.summary import FILTER_DENSITY, Summary

# A Tensor keeps its conversions and a process its kernels, so their cost is spread over this many calls.
_CALLS_PER_CONVERSION = 64
CALLS_PER_COMPILE = 1000


class Contraction(NamedTuple):
    """An einsum, apart from its operands."""

    query: Query
    dtype: np.dtype
    semiring: Semiring
    sparse: bool  # of the result
    blocks: bool = False  # its readers can take dense blocks under its entries


@dataclass(slots=True, eq=False)
class Node:
    leaves: int  # the set of operands that it is made of
    axes: Indices
    order: Indices
    levels: Levels
    relation: Relation | None  # where it stores values; None if everywhere
    stored: float
    ordered: bool = True
    summary: Summary | None = None  # for an operand
    forced: Conversion | None = None  # needed whatever the loop order
    # Tensors with equal signatures hold equal arrays. None where no operand is repeated.
    signature: Hashable = None
    mask: int = 0
    depth: int = 0
    sparse_mask: int = 0
    symmetric: bool = False  # known only where operands are repeated
    weight: float = 1.0  # the share of a conversion's cost that one call bears
    saving: float = 0.0  # the seconds spared if only a power of it is summed, so that it is never stored
    readings: dict[Indices, "Reading"] = field(default_factory=dict)  # those priced so far

    def __post_init__(self) -> None:
        self.mask = mask_of(self.order)
        self.depth = self.levels.depth
        self.sparse_mask = mask_of(self.order[: self.depth])
        if self.summary is not None and self.summary.kept:
            self.weight = 1 / _CALLS_PER_CONVERSION
        if self.summary is not None and self.signature is not None:
            self.symmetric = self.depth == 2 == len(self.axes) and self.summary.symmetric


class Reading(NamedTuple):
    """The layout in which a step reads a node."""

    order: Indices
    levels: Levels
    conversion: Conversion | None = None
    seconds: float = 0.0


class Choice(NamedTuple):
    """One way to do a step. `seconds` is all that the search charges for it."""

    seconds: float
    inputs: tuple[Node, ...]
    readings: tuple[Reading, ...]
    loops: Indices
    kernel: Kernel
    assembly: Assembly
    result: Node
    cost: "Costed | None" = None
    spared: float = 0.0  # of the seconds charged for the step before, whose rows it takes one at a time

    def flops(self) -> float:
        return 0.0 if self.cost is None else self.cost.flops(self.result.order)


class Costed(Protocol):
    def flops(self, output: Indices) -> float: ...


def lowest_leaf(node: Node) -> int:
    return node.leaves & -node.leaves


class Problem:
    def __init__(
        self,
        contraction: Contraction,
        summaries: Sequence[Summary],
        request: Request,
        estimator: type[Estimator],
        constants: Constants,
    ) -> None:
        self.contraction = contraction
        self.query = query = contraction.query
        self.semiring = contraction.semiring
        self.summaries = summaries = [
            summary if len(set(axes)) == len(axes) else summary.unblocked
            for summary, axes in zip(summaries, query.inputs, strict=True)
        ]
        self.request = request
        self.constants = constants
        self.cells = Cells(query.sizes)
        self.estimator = estimator(self.cells)
        self.dtype = working_dtype(contraction.dtype)
        self.output_mask = mask_of(query.output)
        self.sparse_result = contraction.sparse
        self.uses_blas = self.semiring.is_linear and self.dtype.char in "fdFD"
        self.shares_operands = len(set(summaries)) < len(summaries)
        self.is_reused = all([summary.kept for summary in summaries if summary.sparse])
        self.all_leaves = (1 << len(summaries)) - 1
        self.leaves = tuple(map(self._leaf, range(len(summaries))))
        self.holders = [0] * len(query.sizes)  # the set of operands that have each index
        for number, axes in enumerate(query.inputs):
            for index in axes:
                self.holders[index] |= 1 << number
        self.tuples: dict[Hashable, dict[int, float]] = {}  # for each join, by set of indices
        self.conditions: Sequence[tuple[str, int, int]] = ()  # comparisons of two indices, which a nest may have
        self.work = 0  # counts the search's effort, in units of a few microseconds

    def take(self, constants: Constants) -> None:
        """Price with these from now on, keeping the estimates."""
        self.constants = constants
        for node in self.leaves:
            node.readings.clear()

    def _leaf(self, number: int) -> Node:
        summary, axes = self.summaries[number], self.query.inputs[number]
        order = tuple(dict.fromkeys([axes[axis] for axis in summary.order]))
        levels = summary.levels
        forced: Conversion | None = "sort" if summary.listed else None
        if len(order) < len(axes):
            levels = (
                Levels(len(order), 0, levels.dense_root and len(order) > 1)
                if summary.sparse
                else dense_levels(len(order))
            )
            forced = "diagonal"
        elif self._filters(summary):
            levels, forced = SPARSE_VECTOR, "nonzeros"
        if levels.depth and levels.tail:
            relation, stored = self.estimator.leaf(summary.of_tree, order[: levels.depth]), float(summary.nnz)
        else:
            relation = self.estimator.leaf(summary, axes) if levels.depth else None
            stored = self.cells[mask_of(order)] if relation is None else relation.nnz
        signature = None
        if self.shares_operands:
            signature = summary, tuple([order.index(index) for index in axes])
        return Node(1 << number, axes, order, levels, relation, stored, True, summary, forced, signature)

    def _filters(self, summary: Summary) -> bool:
        return (
            summary.levels == dense_levels(1)
            and summary.nnz <= FILTER_DENSITY * summary.shape[0]
            and self.semiring.zero == summary.zero
            and self.request.scheduler != "default"
            and not self.request.strict
        )

    def share(self, indices: int) -> float:
        """Of the tuples over these indices, those that meet the conditions. For orders, it is exact on a forest."""
        share, below = 1.0, defaultdict[int, set[int]](set)
        for name, left, right in self.conditions:
            if indices >> left & indices >> right & 1:
                share /= max(self.query.sizes[left], self.query.sizes[right], 1) if name == "equal" else 1
                below[right].update([left] * name.startswith("less"))
        for lower in list(below.values()) * len(below).bit_length():
            lower.update(*[below.get(index, ()) for index in lower])
        return share / math.prod([1 + len(lower) for lower in below.values()])

    def kept(self, leaves: int, indices: int) -> int:
        """Of these indices, those that the output or an operand outside `leaves` has."""
        kept = indices & self.output_mask
        rest = indices & ~kept
        while rest:
            bit = rest & -rest
            rest ^= bit
            if self.holders[bit.bit_length() - 1] & ~leaves:
                kept |= bit
        return kept
