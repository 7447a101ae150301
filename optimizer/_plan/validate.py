"""The invariants of a plan. One that passes computes its query, and is safe to hand to a kernel."""

import math
from collections import Counter
from dataclasses import astuple

from optimizer._errors import PlanError
from optimizer._formats.levels import is_valid
from optimizer._logical.query import Indices, Query
from optimizer._logical.semirings import PLUS_TIMES, SEMIRINGS, numeric_dtype
from optimizer._plan.nest import MOST_LOOPS
from optimizer._plan.schedule import MOST_BLOCKS, Access, Schedule, Slicing, Step


def validate(schedule: Schedule) -> None:
    query = schedule.query
    _check_query(query)
    _require(len(schedule.operands) == len(query.inputs), "it needs one type for each operand")
    _require(schedule.semiring in SEMIRINGS, f"the semiring {schedule.semiring!r} is unknown")
    for dtype in (schedule.dtype, *(operand.dtype for operand in schedule.operands)):
        try:
            numeric_dtype(dtype, "a type in it")
        except TypeError as error:
            raise PlanError(f"the plan is invalid: {error}") from None
    _check_steps(schedule)
    _check_grids(schedule)
    _check_estimates(schedule)


def _check_steps(schedule: Schedule) -> None:
    query = schedule.query
    # For each tensor not yet consumed: its axes, and those that are in its sparse part.
    live = {
        number: (axes, axes if operand.sparse else ())
        for number, (axes, operand) in enumerate(zip(query.inputs, schedule.operands, strict=True))
    }
    holders = Counter(index for axes in (*query.inputs, query.output) for index in set(axes))
    for number, step in enumerate(schedule.steps):
        where = f"step {number}"
        for access in step.inputs:
            _require(access.tensor in live, f"{where} reads tensor {access.tensor}, which is not available")
            _check_access(access, *live.pop(access.tensor), step, where, access.tensor < len(query.inputs))
            holders.subtract(set(access.axes))
        _check_step(step, schedule, where)
        for index in set(step.loops) - set(step.output):
            _require(not holders[index], f"{where} sums index {query.labels[index]!r}, which is still needed")
        holders.update(step.output)
        live[len(query.inputs) + number] = step.output, step.sparse_part
    _require(len(live) == 1 and bool(schedule.steps), "its steps must use every tensor exactly once")
    _require(_same_set(schedule.steps[-1].output, query.output), "its last step must produce the output")


def _check_grids(schedule: Schedule) -> None:
    grids = {slicing.steps for slicing in schedule.slicings}
    sliced = [number for steps in grids for number in steps]
    _require(len(sliced) == len(set(sliced)), "a step belongs to two slicings")
    for steps in grids:
        cuts = [slicing for slicing in schedule.slicings if slicing.steps == steps]
        _require(len({cut.index for cut in cuts}) == len(cuts), "a grid cuts an index twice")
        _require(math.prod(cut.parts for cut in cuts) <= MOST_BLOCKS, f"a grid has over {MOST_BLOCKS} blocks")
    for slicing in schedule.slicings:
        _check_slicing(slicing, schedule)


def _check_estimates(schedule: Schedule) -> None:
    figures = [schedule.seconds, schedule.peak_bytes, *(n for s in schedule.steps for n in astuple(s.estimate))]
    figures += [n for rejected in schedule.rejected for n in (rejected.flops, rejected.seconds)]
    figures += [slicing.bytes for slicing in schedule.slicings]
    _require(all(0 <= figure <= 1e300 for figure in figures), "its estimates must be finite and not negative")


def _check_query(query: Query) -> None:
    used = list(dict.fromkeys(index for axes in query.inputs for index in axes))
    _require(
        used == list(range(len(query.sizes))) and len(query.labels) == len(used),
        "its indices must be numbered in order of first appearance, each with a size and a label",
    )
    _require(all(0 <= size < 2**63 for size in query.sizes), "a size is negative, or not below 2**63")
    _require(all(len(axes) <= 64 for axes in (*query.inputs, query.output)), "a tensor has over 64 axes")
    _require(_is_subset(query.output, tuple(used)), "its output must name distinct indices of the operands")


def _check_access(
    access: Access, axes: Indices, sparse_axes: Indices, step: Step, where: str, is_operand: bool
) -> None:
    where = f"{where}, tensor {access.tensor}"
    _require(access.axes == axes, f"{where}: the axes are not the tensor's")
    _require(_same_set(access.order, axes), f"{where}: the order must list each of its indices once")
    _require(is_valid(access.levels) and len(access.levels) == len(access.order), f"{where}: bad levels")
    if access.conversion == "nonzeros":
        fits = is_operand and not sparse_axes and len(axes) == 1 and access.levels == "c"
        _require(fits, f"{where}: only a dense vector operand can be reduced to its nonzeros")
    else:
        _require(set(access.sparse_part) == set(sparse_axes), f"{where}: the wrong levels are sparse")
    in_loop_order = tuple(index for index in step.loops if index in access.sparse_part)
    _require(access.sparse_part == in_loop_order, f"{where}: the sparse levels must follow the loop order")


def _check_step(step: Step, schedule: Schedule, where: str) -> None:
    indices = tuple(index for access in step.inputs for index in access.order)
    _require(bool(step.inputs), f"{where} has no inputs")
    _require(_same_set(step.loops, indices), f"{where}: the loops must list each input index once")
    _require(_is_subset(step.output, indices), f"{where}: the output must name distinct input indices")
    _require(is_valid(step.levels) and len(step.levels) == len(step.output), f"{where}: bad output levels")
    _require(len(step.output) <= 64, f"{where}: the output has over 64 axes")
    held = {index for access in step.inputs for index in access.sparse_part}
    sparse, depth = step.sparse_part, len(step.sparse_part)
    if step.kernel != "loops":
        fits = len(step.inputs) == 2 and not held and not sparse and schedule.semiring == PLUS_TIMES.name
        _require(fits, f"{where}: {step.kernel} takes two dense inputs to a dense output, in plus_times")
    else:
        _require(len(step.loops) <= MOST_LOOPS, f"{where} has over {MOST_LOOPS} loops")
    if any(access.conversion == "nonzeros" for access in step.inputs):
        _require(SEMIRINGS[schedule.semiring].zero == 0, f"{where}: 0 is an ordinary value in this semiring")

    tail = step.output[depth:]
    match step.assembly:
        case "dense":
            fits = True
        case "pattern":
            fits = any(access.sparse_part == sparse for access in step.inputs)
        case "append":
            fits = step.loops[:depth] == sparse
        case "workspace":
            fits = not tail and step.loops[: depth - 1] == sparse[:-1]
            fits = fits and math.prod(schedule.query.shape(sparse[-1:])) < 2**31
        case "hash":
            fits = not tail
    fits = fits and (step.assembly == "dense") != bool(sparse) and not (sparse and held.intersection(tail))
    _require(fits, f"{where}: its output cannot be built by {step.assembly!r} in this loop order")


def _check_slicing(slicing: Slicing, schedule: Schedule) -> None:
    numbers = list(slicing.steps)
    _require(
        bool(numbers) and numbers == sorted(numbers) and numbers[0] >= 0 and numbers[-1] < len(schedule.steps),
        "a slicing must list existing steps in order",
    )
    steps = [schedule.steps[number] for number in numbers]
    read = {access.tensor - len(schedule.operands) for step in steps for access in step.inputs}
    _require(read.issuperset(numbers[:-1]), "only a slicing's last step may be read outside it")
    _require(any(slicing.index in step.loops for step in steps), "a sliced index must be a loop of one of its steps")
    _require(1 <= slicing.parts <= schedule.query.sizes[slicing.index], "a slicing has bad parts")


def _is_subset(distinct: Indices, of: Indices) -> bool:
    return len(set(distinct)) == len(distinct) and set(distinct) <= set(of)


def _same_set(distinct: Indices, as_: Indices) -> bool:
    return sorted(distinct) == sorted(set(as_))


def _require(holds: bool, reason: str) -> None:
    if not holds:
        raise PlanError(f"the plan is invalid: {reason}")
