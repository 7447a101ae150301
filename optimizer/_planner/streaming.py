"""Partitions for speed: readers take a large tensor's rows or tiles while they are in cache, and it is never whole."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from optimizer._plan.dataflow import Dataflow
from optimizer._plan.schedule import Cut, Partition, Schedule, Step
from optimizer._plan.temporaries import with_fusions

# In bytes. Blocks cost Python's time, so they pay only for tensors that would leave the shared cache.
_WORTH_STREAMING = 24e6
# Rows that one kernel consumes cost no blocks, and spare assembling the product, so they pay much sooner.
_WORTH_FUSING = 250e3
_SLICE_BYTES = 3e6
_TILE_BYTES = 2e6
# A slice is this many times the outputs that it adds to, which keeps the adding to a quarter of the traffic. Fewer such
# slices than the second figure would spare too little memory.
_SLICE_PER_SUM, _FEWEST_PARTS = 4, 8
_MOST_PARTS = 1 << 16
# BLAS packs one side again for each tile, which is wasted on fewer rows than this.
_FEWEST_ROWS = 256


def streamed(schedule: Schedule, same: Sequence[Sequence[int]], symmetric: Sequence[int]) -> Schedule:
    """`same` and `symmetric` are what is known of the operands."""
    if len(schedule.steps) == 1:
        return schedule
    flow = Dataflow(schedule)
    schedule = with_fusions(schedule, flow, same, symmetric, _WORTH_FUSING, _WORTH_STREAMING)
    if not schedule.partitions and sum([step.estimate.bytes for step in schedule.steps[:-1]]) <= _WORTH_STREAMING:
        return schedule
    fused = {number for partition in schedule.partitions for number in partition.steps}
    groups = {frozenset(partition.steps): partition.cuts[0].along for partition in schedule.partitions}
    for number in reversed(range(len(schedule.steps))):
        if number in flow.results or not _streams(flow, number):
            continue
        index = flow.steps[number].output[0]
        members = flow.with_paths({number, *flow.readers[number]})
        # A slight group along another index gives way.
        firm = {
            group: along
            for group, along in groups.items()
            if along == index or group.isdisjoint(members) or not fused.isdisjoint(group) or _is_large(flow, group)
        }
        met = [group for group in firm if not group.isdisjoint(members)]
        members = flow.with_paths(members.union(*met))
        others = {group: along for group, along in firm.items() if group not in met}
        fits = fused.isdisjoint(members) and all(groups[group] == index for group in met)
        if fits and all(group.isdisjoint(members) for group in others) and _joins_cheaply(flow, members, index):
            groups = others | {members: index} if flow.units([*others, members]) else groups
    partitions = [_partition(schedule, flow, group, index) for group, index in groups.items()]
    kept = [p for p in partitions if p.steps[0] in fused or math.prod([cut.parts for cut in p.cuts]) > 1]
    kept.sort(key=lambda partition: partition.steps)
    return replace(schedule, partitions=tuple(kept)) if partitions else schedule


def _streams(flow: Dataflow, number: int) -> bool:
    """Whether the step makes its output row by row, and its readers all take it so."""
    step = flow.steps[number]
    if not step.output or step.loops[0] != (index := step.output[0]) or not flow.readers[number]:
        return False
    if step.gives != "part" and step.estimate.bytes < _SLICE_BYTES:
        return False
    if any(index in access.sparse_part[1:] or access.axes.count(index) > 1 for access in step.inputs):
        return False
    return all(_takes_rows(flow.steps[reader], flow.first + number, step) for reader in flow.readers[number])


def _takes_rows(reader: Step, tensor: int, producer: Step) -> bool:
    rows = producer.output[:1]
    if reader.kernel != "loops":
        return producer.gives != "part"
    return reader.loops[:1] == rows and all(a.order[:1] == rows for a in reader.inputs if a.tensor == tensor)


def _summed(flow: Dataflow, members: Collection[int], index: int) -> list[Step]:
    """The large outputs that are added up once for each slice."""
    outputs = [flow.steps[number] for number in flow.outputs(members)]
    terms = [step for step in outputs if index not in step.output[: 1 if step.sparse_part else None]]
    return [step for step in terms if step.estimate.bytes > _SLICE_BYTES / 8]


def _inner(flow: Dataflow, members: Collection[int]) -> list[Step]:
    return [flow.steps[number] for number in set(members).difference(flow.outputs(members))]


def _is_large(flow: Dataflow, members: Collection[int]) -> bool:
    return sum([step.estimate.bytes for step in _inner(flow, members)]) > _WORTH_STREAMING


def _joins_cheaply(flow: Dataflow, members: Collection[int], index: int) -> bool:
    summed, spared = _summed(flow, members, index), sum([step.estimate.bytes for step in _inner(flow, members)])
    is_slight = _FEWEST_PARTS * _SLICE_PER_SUM * sum([step.estimate.bytes for step in summed]) <= spared
    return is_slight and not any([step.sparse_part for step in summed]) and flow.can_cut(members, index)


def _partition(schedule: Schedule, flow: Dataflow, members: Collection[int], index: int) -> Partition:
    inner, summed = _inner(flow, members), sum([step.estimate.bytes for step in _summed(flow, members, index)])
    size, rows = sum(step.estimate.bytes for step in inner), schedule.sizes[index]
    parts = (
        min(math.ceil(min(size / max(_SLICE_BYTES, _SLICE_PER_SUM * summed), _MOST_PARTS)), rows)
        if size > _WORTH_STREAMING
        else 1
    )
    cuts = [Cut(index, parts)]
    largest = max(inner, key=lambda step: step.estimate.bytes, default=None)
    if largest and largest.kernel in ("matmul", "tblis") and len(largest.output) > 1 < parts:
        if (height := _height(schedule, largest, index)) >= _FEWEST_ROWS * parts:
            return Partition(tuple(sorted(members)), tuple(cuts))
        across = largest.output[-1]
        if across != index and flow.can_cut(members, across) and not any(flow.steps[n].sparse_part for n in members):
            down = min(math.ceil(height / _FEWEST_ROWS), rows, 1 << 10)
            tiles = math.ceil(min(size / _TILE_BYTES / down, schedule.sizes[across], 1 << 10))
            cuts = [Cut(index, down), Cut(across, tiles)]
    return Partition(tuple(sorted(members)), tuple(cuts))


def _height(schedule: Schedule, product: Step, index: int) -> int:
    """The rows of a dense product as BLAS sees them: along this index, and the others that only its operand has."""
    own, other = sorted([set(access.axes) for access in product.inputs], key=lambda axes: index not in axes)
    return math.prod([schedule.sizes[x] for x in {index, *(own - other).intersection(product.output)}])
