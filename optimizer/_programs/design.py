"""The data of a program's plan, whose fields are the stored JSON format, and how it is made from statistics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from optimizer._api.options import Options
from optimizer._api.planning import decide, described
from optimizer._errors import MemoryLimitError
from optimizer._machine import format_bytes
from optimizer._plan.schedule import Schedule
from optimizer._programs.choosing import choose
from optimizer._programs.costs import Costs, cells, query_of, spread
from optimizer._programs.listing import Listing, flatten
from optimizer._programs.nodes import Node, Use, absorbing, enters_sparse, in_order, last_reads
from optimizer._programs.program import Program
from optimizer._stats.summary import Summary

_COORDINATE_BYTES = 4


class Stage(NamedTuple):
    """What is expected of one node. Only a contraction has a schedule."""

    nnz: float
    nnz_bound: float
    flops: float
    seconds: float
    schedule: Schedule | None = None


class Design(NamedTuple):
    program: Program
    chosen: Listing
    stages: tuple[Stage, ...]  # one for each record of `chosen`
    scheduler: str
    output: Literal["auto", "dense", "sparse"]
    peak_bytes: float


def design(program: Program, summaries: Sequence[Summary], options: Options) -> Design:
    costs = Costs(summaries, options)
    outputs = choose(program.listing, costs)
    stages: dict[Node, Stage] = {}
    for node in in_order(outputs):
        if node.op == "contract":
            stages[node] = _contraction(node, costs)
        else:
            cost = costs.of(node)
            bound = _bound(node, stages) if node.args else cost.nnz
            stages[node] = Stage(min(cost.nnz, bound), bound, cost.flops, cost.seconds)
    dense = [not sparse if options.output == "auto" else options.output == "dense" for sparse in program.sparse_results]
    peak = _peak_bytes(outputs, dense, stages)
    if options.memory_limit_bytes is not None and peak > options.memory_limit_bytes:
        raise MemoryLimitError(
            f"the program does not fit in {format_bytes(options.memory_limit_bytes)} of memory: "
            f"its plan needs about {format_bytes(peak)}; raise memory_limit_bytes"
        )
    return Design(program, flatten(outputs), tuple(stages.values()), options.scheduler, options.output, peak)


def _contraction(node: Node, costs: Costs) -> Stage:
    query, summaries, request = query_of(node), costs.summaries(node), costs.request(node)
    schedule = described(query, summaries, request, *decide(query, summaries, request, bool(costs.options.cache)))
    if any(arg.args and enters_sparse(arg, node.name) for arg, _ in node.args):
        # The count of a computed factor is an estimate, so no bound follows from it.
        steps = [
            replace(step, estimate=replace(step.estimate, nnz_bound=cells(query.shape(step.output))))
            for step in schedule.steps
        ]
        schedule = replace(schedule, steps=tuple(steps))
    last = schedule.steps[-1].estimate
    return Stage(last.nnz, last.nnz_bound, schedule.flops, schedule.seconds, schedule)


def _bound(node: Node, stages: Mapping[Node, Stage]) -> float:
    """The most values that a map or a fold can store."""
    full = cells(node.shape)
    if node.kind == "dense":
        return full
    reached = {arg: spread(node, arg, stages[arg.node].nnz_bound) for arg in node.args if arg.axes}
    patterns = node.args[:1] if node.op == "mask" else absorbing(node.name, node.args)
    return min(full, min(reached[arg] for arg in patterns) if patterns else sum(reached.values()))


def _peak_bytes(outputs: Sequence[Use], dense_results: Sequence[bool], stages: Mapping[Node, Stage]) -> float:
    def size(node: Node) -> float:
        if not node.args:
            return 0.0
        if node.kind == "dense":
            return cells(node.shape) * node.dtype.itemsize
        return stages[node].nnz * (node.dtype.itemsize + _COORDINATE_BYTES * node.ndim)

    held = peak = 0.0
    released = last_reads(list(stages), outputs)
    for node, stage in stages.items():
        passing = size(node)
        if stage.schedule is not None:
            densified = {arg for arg, _ in node.args if arg.kind == "filled" and not enters_sparse(arg, node.name)}
            passing = stage.schedule.peak_bytes + sum(cells(arg.shape) * arg.dtype.itemsize for arg in densified)
        peak = max(peak, held + passing)
        held = max(held + size(node) - math.fsum(map(size, released[node])), 0.0)
    for (node, _), dense in zip(outputs, dense_results, strict=True):
        if dense and node.kind != "dense":
            held += cells(node.shape) * node.dtype.itemsize
    return max(peak, held)
