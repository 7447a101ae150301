"""One planning problem, and the tensors (operands or intermediates) that the search moves about."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from optimizer._formats.levels import sparse_depth
from optimizer._logical.query import Cells, Indices, Query, mask_of
from optimizer._logical.semirings import PLUS_TIMES, Semiring, working_dtype
from optimizer._plan.schedule import Assembly, Conversion, Kernel, has_sparse_result
from optimizer._planner.constants import Constants
from optimizer._stats.estimators.base import Estimator, Relation
from optimizer._stats.summary import Summary

# A Tensor keeps its conversions and a process its kernels, so their cost is spread over this many calls.
_CALLS_PER_CONVERSION = 64
CALLS_PER_COMPILE = 1000
# A dense vector with at most this share of nonzeros is read as a sparse one, so that it filters.
_FILTER_DENSITY = 0.25


class Request(NamedTuple):
    """Everything but the query and the statistics that decides a plan."""

    dtype: np.dtype
    semiring: Semiring
    output: Literal["auto", "dense", "sparse"]
    scheduler: str
    estimator: str
    threads: int
    groups: tuple[tuple[int, ...], ...] | None = None  # a given path, as the tensors that each step takes
    # No intermediate may store a zero for a missing entry, since it might meet an inf or a NaN.
    strict: bool = False
    # Outputs beyond this many bytes are charged many times over, so that the search avoids them if it can.
    roomy_bytes: float = 2e9


@dataclass(slots=True, eq=False)
class Node:
    leaves: int  # the set of operands that it is made of
    axes: Indices
    order: Indices
    levels: str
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
    weight: float = 1.0  # the share of a conversion's cost that one call bears
    saving: float = 0.0  # the seconds spared if only a power of it is summed, so that it is never stored

    def __post_init__(self) -> None:
        self.mask = mask_of(self.order)
        self.depth = sparse_depth(self.levels)
        self.sparse_mask = mask_of(self.order[: self.depth])
        if self.summary is not None and self.summary.kept:
            self.weight = 1 / _CALLS_PER_CONVERSION


class Reading(NamedTuple):
    """The layout in which a step reads a node."""

    order: Indices
    levels: str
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

    def flops(self) -> float:
        return 0.0 if self.cost is None else self.cost.flops(self.result.order)


class Costed(Protocol):
    def flops(self, output: Indices) -> float: ...


def lowest_leaf(node: Node) -> int:
    return node.leaves & -node.leaves


class Problem:
    def __init__(
        self,
        query: Query,
        summaries: Sequence[Summary],
        request: Request,
        estimator: type[Estimator],
        constants: Constants,
    ) -> None:
        self.query = query
        self.summaries = summaries
        self.request = request
        self.constants = constants
        self.cells = Cells(query.sizes)
        self.estimator = estimator(self.cells)
        self.dtype = working_dtype(request.dtype)
        self.output_mask = mask_of(query.output)
        self.sparse_result = has_sparse_result(query, [s.sparse for s in summaries], request.output)
        self.uses_blas = request.semiring is PLUS_TIMES and self.dtype.char in "fdFD"
        self.shares_operands = len(set(summaries)) < len(summaries)
        self.is_reused = all([summary.kept for summary in summaries if summary.sparse])
        self.all_leaves = (1 << len(summaries)) - 1
        self.leaves = tuple(map(self._leaf, range(len(summaries))))
        self.holders = [0] * len(query.sizes)  # the set of operands that have each index
        for number, axes in enumerate(query.inputs):
            for index in axes:
                self.holders[index] |= 1 << number
        self.tuples: dict[Hashable, dict[int, float]] = {}  # for each join, by set of indices
        self.work = 0  # counts the search's effort, in units of a few microseconds

    def _leaf(self, number: int) -> Node:
        summary, axes = self.summaries[number], self.query.inputs[number]
        order = tuple(dict.fromkeys([axes[axis] for axis in summary.order]))
        levels = summary.levels
        forced: Conversion | None = "sort" if summary.listed else None
        if len(order) < len(axes):
            levels = (levels[: len(order) - 1] + "c") if summary.sparse else levels[: len(order)]
            forced = "diagonal"
        elif self._filters(summary):
            levels, forced = "c", "nonzeros"
        relation = self.estimator.leaf(summary, axes) if "c" in levels else None
        stored = self.cells[mask_of(order)] if relation is None else relation.nnz
        signature = None
        if self.shares_operands:
            signature = summary, tuple([order.index(index) for index in axes])
        return Node(1 << number, axes, order, levels, relation, stored, True, summary, forced, signature)

    def _filters(self, summary: Summary) -> bool:
        return (
            summary.levels == "d"
            and summary.nnz <= _FILTER_DENSITY * summary.shape[0]
            and self.request.semiring.zero == 0
            and self.request.scheduler != "default"
            and not self.request.strict
        )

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
