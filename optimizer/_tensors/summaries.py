"""Which statistics of a program's operands are worth gathering, and the part of them that decides its plan."""

import itertools
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from optimizer._logical.listing import Listing, outputs_of
from optimizer._logical.nodes import Input, Map, Use, in_order, semiring_of
from optimizer._logical.operators import CAST
from optimizer._logical.program import Program
from optimizer._logical.semirings import SEMIRINGS
from optimizer._stats.facts import facts_of
from optimizer._stats.summary import FILTER_DENSITY, Summary, without_scans
from optimizer._tensors.operand import Operand, count_nonzeros

# A frontier changes size on every iteration, so a sparse vector keeps its plan over a factor of two to this power.
_FRONTIER_BITS = 4
# Gathering a sparse tensor's statistics holds about this many times its size.
_SCANNING_COPIES = 2


class _Frontier(NamedTuple):
    """A dense vector operand that picks fibres of a sparse one, in a product whose semiring has this zero."""

    vector: int
    tensor: int
    axis: int
    zero: float


def looks_at_zeros(operands: Sequence[Operand], zero: float = 0) -> bool:
    """Whether an einsum's dense vectors may be selective filters, in a semiring that has this zero.

    Counting takes too long to be done for each product of a matrix and a vector of numbers. Flags are quick to count,
    and a vector of distances is mostly a search's frontier.
    """
    sparse = flags = False
    for operand in operands:
        sparse |= operand.sparse
        flags |= not operand.sparse and len(operand.shape) == 1 and operand.dtype.kind == "b"
    return sparse and (len(operands) > 2 or flags or zero != 0)


def einsum_buckets(operands: Sequence[Any], zero: float, known: Sequence[Hashable] = ()) -> list[Hashable]:
    """Those that are `known` are kept. A vector beside a single sparse tensor is taken for a frontier."""
    count_zeros = looks_at_zeros(operands, zero)
    has_frontiers = count_zeros and sum([operand.sparse for operand in operands]) == 1
    buckets = []
    for operand, bucket in itertools.zip_longest(operands, known):
        if (
            bucket is None
            and has_frontiers
            and len(operand.shape) == 1
            and not operand.sparse
            and type(operand) is Operand
        ):
            bucket = operand.shape, operand.dtype, _frontier_bucket(operand, zero)
        buckets.append(operand.bucket(count_zeros, zero) if bucket is None else bucket)
    return buckets


def _frontier_bucket(vector: Operand, zero: float) -> int | None:
    values = vector.storage.values
    count = count_nonzeros(values, zero)
    return count.bit_length() // _FRONTIER_BITS if count <= FILTER_DENSITY * len(values) else None


def zero_of(semiring: Any) -> float:
    """A name that is no semiring's is refused elsewhere."""
    return SEMIRINGS[semiring].zero if type(semiring) is str and semiring in SEMIRINGS else 0


def scanning_bytes(operands: Sequence[Operand]) -> float:
    """Roughly, what gathering the statistics that they still lack would hold at once."""
    lacking = [o.storage.nbytes for o in operands if o.sparse and type(o) is Operand and not o.summary().is_gathered]
    return _SCANNING_COPIES * max(lacking, default=0)


def summaries_for(program: Program, operands: Sequence[Operand], scans: bool = True) -> list[Summary]:
    """Without `scans`, only the shapes and counts of sparse operands are known."""
    if not scans:
        return without_scans(summaries_for(program, operands))
    if program.query is not None or program.has_conditions:
        count_zeros = looks_at_zeros(operands, zero := zero_of(program.query and program.semiring))
        return [operand.summary(count_zeros, zero) for operand in operands]
    zeros = _frontier_zeros(_frontiers(program.listing), operands)
    return [operand.summary(number in zeros, zeros.get(number, 0)) for number, operand in enumerate(operands)]


def buckets_for(
    program: Program, operands: Sequence[Operand], frontiers: Sequence[_Frontier] | None = None
) -> list[Hashable]:
    """A caller that keeps the program's `frontiers` spares hashing it."""
    if program.query is not None:
        return einsum_buckets(operands, zero_of(program.semiring))
    if frontiers is None and program.has_conditions:
        return [*[operand.bucket(True) for operand in operands], facts_of(summaries_for(program, operands))]
    zeros = _frontier_zeros(_frontiers(program.listing) if frontiers is None else frontiers, operands)
    buckets: list[Hashable] = []
    for number, operand in enumerate(operands):
        if number in zeros:
            buckets.append(_frontier_bucket(operand, zeros[number]))
        elif len(operand.shape) == 1 and type(operand) is Operand:
            buckets.append(operand.storage.values.size.bit_length() // _FRONTIER_BITS)
        else:
            buckets.append(operand.bucket(False))
    return buckets


def watched_in(program: Program | str, operands: Sequence[Operand]) -> list[tuple[int, float]]:
    """The vectors whose nonzeros are counted for the buckets, each with its zero. An einsum may give its semiring."""
    if isinstance(program, str) or program.query is not None:
        zero = zero_of(program if isinstance(program, str) else program.semiring)
        return [(n, zero) for n, x in enumerate(operands) if len(x.shape) == 1 and looks_at_zeros(operands, zero)]
    return list(_frontier_zeros(frontiers_of(program) or (), operands).items())


def frontiers_of(program: Program) -> Sequence[_Frontier] | None:
    return None if program.has_conditions else _frontiers(program.listing)


def _frontier_zeros(frontiers: Sequence[_Frontier], operands: Sequence[Operand]) -> dict[int, float]:
    """A `Tensor` keeps its transpositions, so any of its axes can be picked from."""
    zeros = {}
    for vector, tensor, axis, zero in frontiers:
        picked = operands[tensor]
        if type(operands[vector]) is type(picked) is Operand and (picked.kept or axis == (picked.order or (0,))[0]):
            zeros[vector] = zero
    return zeros


@lru_cache(maxsize=256)
def _frontiers(listing: Listing) -> list[_Frontier]:
    found = []
    for node in in_order(outputs_of(listing)):
        if isinstance(node, Map) and (semiring := semiring_of(node)):
            inputs = [(x.node, x.axes) for x in map(_uncast, node.args) if isinstance(x.node, Input) and x.axes]
            found += [
                _Frontier(vector.source, tensor.source, axes.index(along[0]), semiring.zero)
                for vector, along in inputs
                for tensor, axes in inputs
                if vector.kind == "dense"
                and vector.ndim == 1 < tensor.ndim
                and tensor.kind == "sparse"
                and along[0] in axes
            ]
    return found


def _uncast(use: Use) -> Use:
    return use.args[0] if isinstance(use.node, Map) and use.node.op is CAST else use
