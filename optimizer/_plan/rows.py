"""Partitions that one kernel can run: it holds a row of a sparse product, which the other steps read at once.

The row is the workspace of TACO (Kjolstad et al., CGO 2019). It serves the squared norm of A·B as it does its row maxima.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from optimizer._logical.semirings import PLUS_TIMES
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.expression import is_compilable
from optimizer._plan.guards import Identities, operand_guards, repeats
from optimizer._plan.schedule import Cut, Guard, Partition, Schedule, Step

# A row is swept whole once it has received a term for every so many cells.
SWEEP_RATIO = 5


class RowFusion(NamedTuple):
    copies: tuple[int, ...]  # the step that makes the product, then those that repeat it
    readers: tuple[int, ...]
    # The product is a matrix times its own transpose and only its total is wanted, so rows stop at the diagonal.
    mirrored: bool


def can_hold_rows(semiring: str, dtype: np.dtype) -> bool:
    """Nothing marks the cells of a row that were reached, so a cell is an entry if it is not zero."""
    return semiring == PLUS_TIMES.name and dtype.char in "bBhHiIlLqQfd"


def row_fusion(schedule: Schedule, flow: Dataflow, numbers: Sequence[int]) -> RowFusion | None:
    product = schedule.steps[numbers[0]]
    if product.assembly != "workspace" or product.expression or product.check or len(product.output) < 2:
        return None
    if (
        schedule.strict
        or 0 in schedule.shape(product.loops)
        or not can_hold_rows(product.semiring, np.dtype(product.dtype))
    ):
        return None
    copies = (numbers[0], *(n for n, earlier in repeats(schedule, numbers).items() if earlier == numbers[0]))
    readers = [number for number in numbers if number not in copies]
    tensors = {flow.first + number for number in copies}
    is_guarded = any(guard.kind == "finite" and tensors.intersection(guard.tensors) for guard in schedule.guards)
    if is_guarded or flow.padded[numbers[0]] or not readers or flow.outputs(numbers) != readers:
        return None
    if not all(_reads_rows(schedule.steps[n], tensors) and set(flow.producers[n]).isdisjoint(readers) for n in readers):
        return None
    totals = [schedule.steps[number] for number in readers]
    only_totals = all(not step.output and all(a.tensor in tensors for a in step.inputs) for step in totals)
    return RowFusion(copies, tuple(readers), only_totals and is_gram(product, Identities(schedule.guards)))


def _reads_rows(step: Step, tensors: set[int]) -> bool:
    """Whether it aggregates the product's entries in their order, with nothing else but dense tensors."""
    rows = [access for access in step.inputs if access.tensor in tensors]
    return (
        bool(rows)
        and all(access.axes == step.loops and access.role == "drives" for access in rows)
        and not any(access.levels.depth for access in step.inputs if access not in rows)
        and (step.kernel, step.assembly, step.when) == ("loops", "dense", None)
        and len(step.output) < len(step.loops)
        and (is_compilable(step.expression) if step.expression else can_hold_rows(step.semiring, np.dtype(step.dtype)))
        and all(np.dtype(term.dtype).kind != "c" for term in step.expression)
    )


def is_gram(step: Step, identities: Identities) -> bool:
    """Whether the step multiplies a sparse matrix by its own transpose, row by row."""
    if len(step.inputs) != 2 or len(step.loops) != 3 or step.output != step.loops[::2]:
        return False
    left, right = sorted(step.inputs, key=lambda access: access.order != step.loops[:2])
    if (left.sparse_part, right.sparse_part) != (step.loops[:2], step.loops[1:]) or len(left.axes + right.axes) != 4:
        return False
    return identities.of(left) == identities.of(replace(right, order=right.order[::-1]))


def with_fused_rows(
    schedule: Schedule,
    flow: Dataflow,
    same: Sequence[Sequence[int]],
    symmetric: Sequence[int],
    least_bytes: float = math.inf,
) -> Schedule:
    """A product gets a partition with its readers if they sum a power of it, or if it takes `least_bytes`.

    The facts about its operands become guards if they let the rows stop at the diagonal.
    """
    products = [
        number for number, step in enumerate(schedule.steps) if step.assembly == "workspace" and flow.readers[number]
    ]
    repeated = repeats(schedule, range(len(schedule.steps))) if products else {}
    for number in products:
        step = schedule.steps[number]
        copies = [number, *(copy for copy, earlier in repeated.items() if earlier == number)]
        numbers = tuple(sorted({*copies, *(reader for copy in copies for reader in flow.readers[copy])}))
        taken = [partition.steps for partition in schedule.partitions]
        if numbers not in taken and not all(set(steps).isdisjoint(numbers) for steps in taken):
            continue
        fusion = row_fusion(schedule, flow, numbers)
        if fusion is None or (step.estimate.bytes < least_bytes and not _sums_a_power(schedule, flow, fusion)):
            continue
        if numbers not in taken and flow.can_cut(numbers, step.output[0]) and flow.units([*taken, numbers]):
            partition = Partition(numbers, (Cut(step.output[0], 1),))
            schedule = replace(schedule, partitions=(*schedule.partitions, partition))
        schedule = _mirrored_if_possible(schedule, flow, numbers, operand_guards(same, symmetric))
    return schedule


def _sums_a_power(schedule: Schedule, flow: Dataflow, fusion: RowFusion) -> bool:
    return all(1 < len(schedule.steps[n].inputs) == len(flow.producers[n]) for n in fusion.readers)


def _mirrored_if_possible(
    schedule: Schedule, flow: Dataflow, numbers: Sequence[int], facts: tuple[Guard, ...]
) -> Schedule:
    trusting = replace(schedule, guards=facts + tuple([guard for guard in schedule.guards if guard.kind == "finite"]))
    before, after = (row_fusion(plan, flow, numbers) for plan in (schedule, trusting))
    return trusting if before and after and after.mirrored > before.mirrored else schedule
