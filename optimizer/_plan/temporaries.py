"""Partitions that one kernel can run: it holds a small temporary of the first step, which the others read at once.

Of a sparse product that is a row, the workspace of TACO (Kjolstad et al., CGO 2019). It serves the squared norm of A·B
as it does the row maxima. Of a dense sum over pairs of rows, it is a tile.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from optimizer._logical.semirings import LOG, PLUS_TIMES
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.expression import is_compilable, product_terms
from optimizer._plan.guards import Identities, operand_guards, repeats
from optimizer._plan.schedule import Cut, Guard, Partition, Schedule, Step

# A row is swept whole once it has received a term for every so many cells.
SWEEP_RATIO = 5
# A tile sums at most so many terms. From the second figure on, BLAS multiplies as fast, and takes the time anyway.
MOST_PAIRED = 512
_LONGEST_THIN = 128
_FEWEST_PAIRED = 48
# A row's best cells are kept in order by insertion, which suits only so many.
_MOST_SELECTED = 64
_SELECTIONS = ("argmax", "argmin", "top_k")
_REAL = ("float32", "float64")


class Fusion(NamedTuple):
    copies: tuple[int, ...]  # the step that makes the product, then those that repeat it
    readers: tuple[int, ...]
    # The product is a matrix times its own transpose, so rows stop at the diagonal.
    mirrored: bool
    # For each reader, the step that meets the temporary: itself or, before a selection, one that maps it.
    entrances: tuple[int, ...]


def can_hold_rows(semiring: str, dtype: np.dtype) -> bool:
    """Nothing marks the cells of a row that were reached, so a cell is an entry if it is not zero."""
    return semiring == PLUS_TIMES.name and dtype.char in "bBhHiIlLqQfd"


def is_pairwise(step: Step, sizes: Sequence[int]) -> bool:
    """Whether it sums over pairs of dense rows, enough of each for tiles to pay. Long products are left to BLAS."""
    if (
        step.how
        or step.when is not None
        or len(step.loops) != 3
        or step.output != step.loops[:2]
        or step.assembly != "dense"
        or step.dtype not in _REAL
    ):
        return False
    row, column, summed = step.loops
    sides = [set(access.axes) for access in step.inputs if column in access.axes]
    return (
        not any(access.levels.depth for access in step.inputs)
        and 1 <= len(sides) <= 2
        and all(side == {column, summed} for side in sides)
        and any(row in access.axes for access in step.inputs)
        and (step.kernel == "loops" or all(len(access.axes) == 2 and summed in access.axes for access in step.inputs))
        and min(sizes[row], sizes[column]) >= _FEWEST_PAIRED
        and 0 < sizes[summed] <= (MOST_PAIRED if step.kernel == "loops" else _LONGEST_THIN)
        and _is_real(step)
        and not _is_logarithmic(step)
    )


def fusion_of(schedule: Schedule, flow: Dataflow, numbers: Sequence[int]) -> Fusion | None:
    product = schedule.steps[numbers[0]]
    if product.check or not (_holds_rows(schedule, flow, numbers[0]) or is_pairwise(product, schedule.sizes)):
        return None
    copies = (numbers[0], *(n for n, earlier in repeats(schedule, numbers).items() if earlier == numbers[0]))
    relays = {reader: n for n in numbers if n not in copies and (reader := _relayed_to(flow, n)) in numbers}
    readers = [number for number in numbers if number not in copies and number not in relays.values()]
    entrances = tuple([relays.get(number, number) for number in readers])
    tensors = {flow.first + number for number in copies}
    is_inspected = any(guard.kind == "finite" and tensors.intersection(guard.tensors) for guard in schedule.guards)
    if is_inspected or not readers or flow.outputs(numbers) != readers:
        return None
    for number, entrance in zip(readers, entrances, strict=True):
        step, first = schedule.steps[number], schedule.steps[entrance]
        fits = _selects_at_once(step, first, tensors, schedule.sizes) if step.how else _reads_at_once(step, tensors)
        others = {*flow.producers[number], *flow.producers[entrance]} - {*copies, entrance}
        if not fits or not others.isdisjoint(numbers) or (product.sparse_part and _is_logarithmic(step)):
            return None
    # Half of a row can stand in for a column only in a total. A tile is simply read again, down its other side.
    steps = [schedule.steps[number] for number in readers]
    if product.sparse_part:
        mirrors = all(not step.output and all(a.tensor in tensors for a in step.inputs) for step in steps)
    else:
        mirrors = all(len(step.output) < len(product.output) for step in steps)
    # Down a column, a state would have to be merged for every cell.
    mirrors = mirrors and not any(step.how or _is_logarithmic(step) for step in steps)
    return Fusion(copies, tuple(readers), mirrors and _is_gram(product, Identities(schedule.guards)), entrances)


def fused_readers(schedule: Schedule, fusion: Fusion) -> list[Step]:
    """A selection has taken in the expression of what it selects from. Its last input is still the fill value."""
    steps = []
    for number, entrance in zip(fusion.readers, fusion.entrances, strict=True):
        step, first = schedule.steps[number], schedule.steps[entrance]
        if step.how:
            inputs = step.inputs[:1] if first is step else first.inputs
            source = schedule.steps[fusion.copies[0]] if first is step else first
            terms = first.expression or product_terms(range(len(inputs)), source.dtype, first.semiring)
            step = replace(step, inputs=(*inputs, step.inputs[1]), expression=terms)
        steps.append(step)
    return steps


def _relayed_to(flow: Dataflow, number: int) -> int | None:
    """The selection that alone reads a pointwise step."""
    step, readers = flow.steps[number], flow.readers[number]
    if step.how or step.check or len(step.output) < len(step.loops) or len(readers) != 1:
        return None
    reader = flow.steps[readers[0]]
    is_selected = reader.how and reader.how.name in _SELECTIONS and reader.inputs[0].tensor == flow.first + number
    return readers[0] if is_selected else None


def _selects_at_once(step: Step, first: Step, tensors: set[int], sizes: Sequence[int]) -> bool:
    """Whether it selects along the temporary's rows."""
    assert step.how is not None
    rows, kept = step.inputs[0], sizes[step.output[-1]] // 2 if step.how.name == "top_k" else 1
    if step.how.name not in _SELECTIONS or rows.order != rows.axes or not 0 < kept <= _MOST_SELECTED:
        return False
    if first is step:
        return rows.tensor in tensors
    in_order = all(access.axes == first.output for access in first.inputs if access.tensor in tensors)
    return in_order and np.dtype(first.dtype).kind in "iuf" and _meets_entries(first, tensors)


def _holds_rows(schedule: Schedule, flow: Dataflow, number: int) -> bool:
    step = schedule.steps[number]
    return (
        step.assembly == "workspace"
        and step.levels.depth == len(step.output) > 1
        and not (step.expression or schedule.strict or flow.padded[number] or 0 in schedule.shape(step.loops))
        and can_hold_rows(step.semiring, np.dtype(step.dtype))
    )


def _reads_at_once(step: Step, tensors: set[int]) -> bool:
    is_dense = not any(access.levels.depth for access in step.inputs)
    return (
        step.assembly == "dense" and (len(step.output) < len(step.loops) or is_dense) and _meets_entries(step, tensors)
    )


def _meets_entries(step: Step, tensors: set[int]) -> bool:
    """Whether it visits the temporary's entries and no other cells, with nothing else but dense tensors."""
    own = [access for access in step.inputs if access.tensor in tensors]
    return (
        bool(own)
        and all(access.axes == own[0].axes and access.role == "drives" for access in own)
        and sorted(own[0].axes) == sorted(step.loops)
        and not any(access.levels.depth for access in step.inputs if access not in own)
        and (step.kernel, step.when) == ("loops", None)
        and _is_real(step)
        and (bool(step.expression) or can_hold_rows(step.semiring, np.dtype(step.dtype)))
    )


def _is_real(step: Step) -> bool:
    return is_compilable(step.expression) and all(np.dtype(term.dtype).kind != "c" for term in step.expression)


def _is_logarithmic(step: Step) -> bool:
    return step.semiring in (LOG.name, "logsumexp")


def _is_gram(step: Step, identities: Identities) -> bool:
    """Whether the step multiplies a matrix by its own transpose."""
    summed = [index for index in step.loops if index not in step.output]
    if step.expression or len(step.inputs) != 2 or len(step.output) != 2 or len(summed) != 1:
        return False
    if {frozenset(access.axes) for access in step.inputs} != {frozenset([index, *summed]) for index in step.output}:
        return False
    # Each is taken to be read with the summed index last.
    left, right = (replace(a, order=tuple(sorted(a.order, key=summed.__contains__))) for a in step.inputs)
    return len(left.axes) == len(right.axes) == 2 and identities.of(left) == identities.of(right)


def with_fusions(
    schedule: Schedule,
    flow: Dataflow,
    same: Sequence[Sequence[int]],
    symmetric: Sequence[int],
    least_rows: float = math.inf,
    least_tiles: float = math.inf,
) -> Schedule:
    """A product gets a partition with its readers if they sum a power of it, or if it takes enough bytes.

    Enough is `least_rows` for a sparse product and `least_tiles` for a dense one. The facts about its operands become
    guards if they let the rows stop at the diagonal.
    """
    products = [
        number
        for number, step in enumerate(schedule.steps)
        if flow.readers[number] and (step.assembly == "workspace" or step.estimate.bytes >= least_tiles)
    ]
    repeated = repeats(schedule, range(len(schedule.steps))) if products else {}
    for number in products:
        step = schedule.steps[number]
        copies = [number, *(copy for copy, earlier in repeated.items() if earlier == number)]
        readers = {reader for copy in copies for reader in flow.readers[copy]}
        readers |= {selection for reader in readers if (selection := _relayed_to(flow, reader)) is not None}
        numbers = tuple(sorted({*copies, *readers}))
        taken = [partition.steps for partition in schedule.partitions]
        if numbers not in taken and not all(set(steps).isdisjoint(numbers) for steps in taken):
            continue
        fusion = fusion_of(schedule, flow, numbers)
        least = least_rows if step.sparse_part else least_tiles
        if fusion is None or (step.estimate.bytes < least and not _sums_a_power(schedule, flow, fusion)):
            continue
        if numbers not in taken and flow.can_cut(numbers, step.output[0]) and flow.units([*taken, numbers]):
            partition = Partition(numbers, (Cut(step.output[0], 1),))
            schedule = replace(schedule, partitions=(*schedule.partitions, partition))
        if not fusion.mirrored and _is_gram(step, Identities(facts := operand_guards(same, symmetric))):
            schedule = _mirrored_if_possible(schedule, flow, numbers, facts)
    return schedule


def _sums_a_power(schedule: Schedule, flow: Dataflow, fusion: Fusion) -> bool:
    steps = schedule.steps
    return all(1 < len(steps[n].inputs) == len(flow.producers[n]) and not steps[n].how for n in fusion.readers)


def _mirrored_if_possible(
    schedule: Schedule, flow: Dataflow, numbers: Sequence[int], facts: tuple[Guard, ...]
) -> Schedule:
    trusting = replace(schedule, guards=facts + tuple([guard for guard in schedule.guards if guard.kind == "finite"]))
    fusion = fusion_of(trusting, flow, numbers)
    return trusting if fusion and fusion.mirrored else schedule
