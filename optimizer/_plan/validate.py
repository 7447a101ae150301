"""The invariants of a plan. One that passes is safe to hand to kernels, and an einsum's computes its query."""

import math
from collections import Counter
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from optimizer._logical.checking import check_listing, check_number, check_type, require
from optimizer._logical.nodes import MOST_AXES
from optimizer._logical.program import Signature
from optimizer._logical.query import Indices, Query
from optimizer._logical.semirings import FOLDS, PLUS_TIMES, SEMIRINGS
from optimizer._logical.transforms import gives_sparse, is_well_formed
from optimizer._plan.dataflow import Dataflow
from optimizer._plan.expression import depths_of, input_dtypes, is_well_typed
from optimizer._plan.nest import MOST_LOOPS
from optimizer._plan.schedule import MOST_BLOCKS, Access, Schedule, Step


class _Tensor(NamedTuple):
    signature: Signature
    sparse_axes: int  # how many of its first axes are in the tree


def validate(schedule: Schedule) -> None:
    """The program must have been checked."""
    program = schedule.program
    assert program is not None
    check_type("bool", schedule.sizes)
    require(len(schedule.labels) == len(schedule.sizes), "it needs one label for each index")
    tensors = [_Tensor(operand, len(operand.shape) * operand.sparse) for operand in schedule.operands]
    for number, step in enumerate(schedule.steps):
        _check_step(step, schedule, tensors, f"step {number}")
        depth = {"part": step.levels.depth, "dense": 0, "sparse": len(step.output)}[step.gives]
        tensors.append(_Tensor(Signature(schedule.shape(step.output), step.dtype, depth > 0), depth))
    if program.query is not None:
        _check_einsum(schedule, program.query)
    require(len(schedule.results) == len(program.results), "it needs one tensor for each result")
    for result, (shape, dtype) in zip(schedule.results, program.result_types(), strict=True):
        require(len(schedule.operands) <= result.tensor < len(tensors), "a result must be the output of a step")
        step = schedule.step_of(result)
        fits = sorted(result.placement) == list(range(len(step.output))) and step.gives != "part"
        fits = fits and (schedule.shape(schedule.indices_of(result)), step.dtype) == (shape, dtype.name)
        require(fits and (bool(shape) or not result.sparse), "a result has the wrong shape or type")
    for guard in schedule.guards:
        fits = bool(guard.tensors) and all(0 <= tensor < len(schedule.operands) for tensor in guard.tensors)
        require(fits or guard.kind == "finite", "a guard must name operands")
    for each in schedule.relabellings:
        fits = each.operand in range(len(schedule.operands))
        fits = fits and _is_subset(each.axes, range(len(schedule.operands[each.operand].shape)))
        require(fits, "a relabelling must name an operand and its axes")
    _check_partitions(schedule, Dataflow(schedule))
    _check_estimates(schedule)


def _check_einsum(schedule: Schedule, query: Query) -> None:
    live = dict(enumerate(query.inputs))  # the axes of each tensor that has not been read yet
    holders = Counter(index for axes in (*query.inputs, query.output) for index in set(axes))
    for number, step in enumerate(schedule.steps):
        for access in step.inputs:
            require(live.pop(access.tensor, None) == access.axes, f"step {number} misreads tensor {access.tensor}")
            holders.subtract(set(access.axes))
        for index in set(step.loops) - set(step.output):
            require(not holders[index], f"step {number} sums index {query.labels[index]!r}, which is still needed")
        require(not step.expression and not step.check, f"step {number} of an einsum must be a plain product")
        holders.update(step.output)
        live[len(query.inputs) + number] = step.output
    require(len(live) == 1 and bool(schedule.steps), "its steps must use every tensor exactly once")


def _check_step(step: Step, schedule: Schedule, tensors: list[_Tensor], where: str) -> None:
    check_type(step.dtype)
    require(_is_subset(step.loops, range(len(schedule.sizes))), f"{where}: the loops must name distinct indices")
    require(_is_subset(step.output, step.loops), f"{where}: the output must name distinct loop indices")
    require(len(step.output) == sum(step.levels[:2]) <= MOST_AXES, f"{where}: bad output levels")
    fits = all([_is_subset(indices, step.loops) for indices in (*step.orbits, step.mirror)])
    require(fits and 0 <= step.band < 2**31, f"{where}: bad symmetries or bands")
    for access in step.inputs:
        require(0 <= access.tensor < len(tensors), f"{where} reads tensor {access.tensor}, which is not available")
        _check_access(access, tensors[access.tensor], step, schedule, f"{where}, tensor {access.tensor}")
    if step.how or step.kernel == "transform":
        _check_transform(step, schedule, where)
        return
    (_check_expression if step.expression else _check_product)(step, where)
    require(step.kernel != "loops" or len(step.loops) <= MOST_LOOPS, f"{where} has over {MOST_LOOPS} loops")
    _check_assembly(step, schedule, where)
    if step.check:
        _check_check(step, schedule, tensors, where)


def _check_access(access: Access, tensor: _Tensor, step: Step, schedule: Schedule, where: str) -> None:
    require(_same_set(access.order, access.axes), f"{where}: the order must list each of its indices once")
    require(set(access.axes) <= set(step.loops), f"{where}: the loops must list each input index")
    require(schedule.shape(access.axes) == tensor.signature.shape, f"{where}: the axes are not the tensor's")
    require(len(access.order) == sum(access.levels[:2]), f"{where}: bad levels")
    made = schedule.producer(access.tensor)
    if made and made.gives == "part":
        fits = (made.dtype, made.semiring, access.axes) == (step.dtype, step.semiring, made.output)
        require(fits and not step.expression, f"{where}: only the next step of its einsum can read a part")
    if access.conversion == "nonzeros":
        fits = not tensor.sparse_axes and len(access.axes) == access.levels.depth == 1 and not step.expression
        require(fits, f"{where}: only a dense vector in a product can be reduced to its nonzeros")
    else:
        fits = set(access.sparse_part) == set(access.axes[: tensor.sparse_axes])
        if made and made.gives == "sparse" and len(access.axes) == len(access.order) and not step.how:
            fits = fits or (
                bool(access.sparse_part) and access.order[access.levels.depth :] == access.axes[made.levels.depth :]
            )
        require(fits, f"{where}: the wrong levels are sparse")
    in_loop_order = tuple(index for index in step.loops if index in access.sparse_part)
    fits = access.sparse_part == in_loop_order or access.role == "probes" or step.how is not None
    require(fits, f"{where}: the sparse levels must follow the loop order")
    fits = access.role == "drives" or (bool(step.expression) and access.levels.depth > 0)
    require(fits, f"{where}: only an expression's sparse inputs can be united or probed")


def _check_product(step: Step, where: str) -> None:
    require(step.semiring in SEMIRINGS, f"the semiring {step.semiring!r} is unknown")
    kinds = SEMIRINGS[step.semiring].kinds
    require(np.dtype(step.dtype).kind in kinds, f"{where}: {step.semiring} cannot work in {step.dtype}")
    require(bool(step.inputs) and step.when is None, f"{where} has no inputs, or a condition without an expression")
    indices = tuple(index for access in step.inputs for index in access.order)
    require(_same_set(step.loops, indices), f"{where}: the loops must list each input index once")
    if step.kernel != "loops":
        dense = not any(levels.depth for levels in (step.levels, *(access.levels for access in step.inputs)))
        fits = len(step.inputs) == 2 and dense and SEMIRINGS[step.semiring].is_linear
        require(fits, f"{where}: {step.kernel} takes two dense inputs to a dense output, in plus_times or log")


def _check_transform(step: Step, schedule: Schedule, where: str) -> None:
    orders, sparse = [a.order for a in step.inputs], [a.levels.depth > 0 for a in step.inputs]
    fits = step.how is not None and is_well_formed(step.how, orders, sparse, step.output, schedule.sizes)
    require(fits and step.kernel == "transform", f"{where}: its transform does not fit its axes")
    assert step.how is not None
    is_sparse = gives_sparse(step.how, len(step.output), sparse)
    form = ("sparse", "append", len(step.output)) if is_sparse else ("dense", "dense", 0)
    fits = (step.gives, step.assembly, step.levels.depth) == form and step.semiring == PLUS_TIMES.name
    fits = fits and not (step.expression or step.check) and step.when is None
    fits = fits and all(len(a.axes) == len(a.order) and a.conversion != "nonzeros" for a in step.inputs)
    fits = fits and all(getattr(schedule.producer(a.tensor), "gives", "") != "part" for a in step.inputs)
    fits = fits and _same_set(step.loops, (*step.output, *(index for order in orders for index in order)))
    require(fits and schedule.noun == "program", f"{where} is not laid out as a transform is")


def _check_expression(step: Step, where: str) -> None:
    terms = step.expression
    for number, term in enumerate(terms):
        check_type(term.dtype)
        fits = is_well_typed(term, terms[:number]) and term.input in (None, *range(len(step.inputs)))
        require(fits, f"{where}: term {number} is not well formed")
        if term.op == "constant":
            check_number(term.value, term.dtype, f"{where}: term {number}")
    dtypes = input_dtypes(terms)
    require(
        all(dtypes[t.input or 0] == t.dtype for t in terms if t.op == "read"), f"{where} reads an input in two types"
    )
    fits = step.when is None or (step.when in range(len(terms)) and terms[step.when].dtype == "bool")
    under = depths_of(terms, [access.levels.tail > 0 and len(access.axes) > 1 for access in step.inputs])
    fits = fits and (step.when is None or under[step.when] < 1)
    fits = fits and all(access.role == "drives" or not access.levels.tail for access in step.inputs)
    require(fits and terms[-1].dtype == step.dtype, f"{where}: the expression has the wrong type")
    require(step.kernel == "loops" and step.gives != "part", f"{where}: an expression is a nest of its own")
    fits = step.semiring in SEMIRINGS and np.dtype(step.dtype).kind in SEMIRINGS[step.semiring].kinds
    fits = fits or (step.semiring in FOLDS and (step.semiring != "logsumexp" or np.dtype(step.dtype).kind == "f"))
    require(fits, f"{where} cannot aggregate by {step.semiring!r}")


def _check_assembly(step: Step, schedule: Schedule, where: str) -> None:
    sparse, depth = step.sparse_part, step.levels.depth
    tail = step.output[depth:]
    match step.assembly:
        case "dense":
            fits = True
        case "pattern":
            fits = any(access.sparse_part == sparse and access.role == "drives" for access in step.inputs)
        case "append":
            fits = step.loops[:depth] == sparse
        case "workspace":
            fits = step.loops[: depth - 1] == sparse[:-1] and (not tail or depth > 1)
            fits = fits and math.prod(schedule.shape(sparse[-1:])) < 2**31
        case "hash":
            fits = not tail
    held = {index for access in step.inputs for index in access.sparse_part} | step.tested
    fits = fits and (step.assembly == "dense") != bool(sparse) and not (sparse and held.intersection(tail))
    require(fits, f"{where}: its output cannot be built by {step.assembly!r} in this loop order")
    fits = bool(step.output) if step.gives == "sparse" else step.gives == "part" or not sparse
    require(fits or schedule.noun == "einsum", f"{where} does not give a {step.gives} tensor")


def _check_check(step: Step, schedule: Schedule, tensors: list[_Tensor], where: str) -> None:
    assert step.check is not None
    written, read = step.check.written, step.check.tensors
    makers = [schedule.producer(tensor) if 0 <= tensor < len(tensors) else step for tensor in read]
    fits = step.gives != "part" and all(made is None or (made is not step and made.gives != "part") for made in makers)
    require(fits and len(written.outputs) == 1, f"{where}: its check reads a tensor that is not available")
    check_listing(written, [tensors[tensor].signature for tensor in read])
    fits = written.result_types() == [(schedule.shape(step.output), np.dtype(step.dtype))]
    require(fits and np.dtype(step.dtype).kind in "fc", f"{where}: its check gives another shape or type")


def _check_partitions(schedule: Schedule, flow: Dataflow) -> None:
    for number, step in enumerate(schedule.steps):
        readers = sum(producers.count(number) for producers in flow.producers)
        require(step.gives != "part" or readers == 1, f"step {number} is a part, so it must be read exactly once")
    sliced = [number for partition in schedule.partitions for number in partition.steps]
    require(_is_subset(tuple(sliced), range(len(schedule.steps))), "a step belongs to two slicings, or does not exist")
    for partition in schedule.partitions:
        steps, cuts = partition.steps, partition.cuts
        require(bool(steps) and list(steps) == sorted(steps), "a slicing must list its steps in order")
        require(len({cut.along for cut in cuts}) == len(cuts), "a grid cuts an index twice")
        require(math.prod(cut.parts for cut in cuts) <= MOST_BLOCKS, f"a grid has over {MOST_BLOCKS} blocks")
        for index, parts in cuts:
            fits = any(index in schedule.steps[number].loops for number in steps) and flow.can_cut(steps, index)
            require(fits and bool(flow.outputs(steps)), "a slicing's steps cannot be cut along its index")
            require(1 <= parts <= schedule.sizes[index], "a slicing has bad parts")
    require(flow.units(p.steps for p in schedule.partitions) is not None, "its slicings wait for each other")


def _check_estimates(schedule: Schedule) -> None:
    figures = [schedule.seconds, schedule.peak_bytes, *(n for s in schedule.steps for n in astuple(s.estimate))]
    figures += [n for rejected in schedule.rejected for n in (rejected.flops, rejected.seconds)]
    figures += [n for each in schedule.relabellings for n in (each.entries, each.seconds)]
    figures += [partition.bytes for partition in schedule.partitions]
    require(all(0 <= figure <= 1e300 for figure in figures), "its estimates must be finite and not negative")


def _is_subset(distinct: Indices, of: Indices | range) -> bool:
    return len(set(distinct)) == len(distinct) and all(index in of for index in distinct)


def _same_set(distinct: Indices, as_: Indices) -> bool:
    return sorted(distinct) == sorted(set(as_))
