"""Partitioning a plan until it is predicted to fit in a memory limit.

As in cotengra (Gray and Kourtis, Quantum 5, 410), indices are cut greedily. Here an index is halved at a time,
and only the steps that hold it are cut, so separate peaks of a plan get separate grids.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from optimizer._plan.dataflow import Dataflow
from optimizer._plan.request import Holding
from optimizer._plan.schedule import MOST_BLOCKS, Cut, Partition, Schedule
from optimizer._planner.footprint import Footprint, Load, times_done

# Blocks aim at this share of the room, since the allocator keeps some of what is freed.
_AIM = 0.5
# A plan that fits is not made slower by more than this share for the sake of that aim.
_AIM_PRICE = 0.25
# Cutting that would take longer than this, and this many times the whole plan, is no answer.
_PATIENCE_SECONDS = 20
_PATIENCE = 1000
# No grid has so many blocks, so none can make a peak this many times smaller.
_HOPELESS = 4 * MOST_BLOCKS


def fit(schedule: Schedule, holdings: Sequence[Holding], limit: float, threads: int) -> Schedule:
    """The plan, cut as far as helps. Its `peak_bytes` shows whether that is enough."""
    footprint = Footprint(schedule, holdings)
    partitions = sorted(_cut(footprint, list(schedule.partitions), limit), key=lambda partition: partition.steps[-1])
    if _peak(footprint.loads(partitions)) > limit and any(holding.mapped is not None for holding in holdings):
        # The system can take a file's pages back, so they are no reason to refuse.
        return fit(schedule, [holding._replace(mapped=None) for holding in holdings], limit, threads)

    peak, blocks = footprint.peak(partitions, limit, threads)
    before = {number: times_done(schedule.steps[number], p) for p in schedule.partitions for number in p.steps}
    steps = list(schedule.steps)
    for partition in partitions:
        for number in partition.steps:
            times, estimate = times_done(steps[number], partition) / before.get(number, 1), steps[number].estimate
            steps[number] = replace(steps[number], estimate=replace(estimate, flops=estimate.flops * times))
    return replace(
        schedule,
        steps=tuple(steps),
        partitions=tuple(
            [replace(partition, bytes=block) for partition, block in zip(partitions, blocks, strict=True)]
        ),
        seconds=schedule.seconds + max(footprint.seconds(partitions) - footprint.seconds(schedule.partitions), 0.0),
        peak_bytes=peak,
    )


def patience_seconds(unlimited: float) -> float:
    return _PATIENCE_SECONDS + _PATIENCE * unlimited


def _cut(footprint: Footprint, partitions: list[Partition], limit: float) -> list[Partition]:
    base, result = footprint.schedule.seconds, footprint.result_bytes
    if result > limit:
        return partitions
    aim = result + _AIM * (limit - result)
    loads, seconds = footprint.loads(partitions), footprint.seconds(partitions)
    if _peak(loads) > _HOPELESS * limit:
        return partitions
    dearest = patience_seconds(base)
    while excess := _excess(loads, aim):
        if _peak(loads) <= limit:
            dearest = min(dearest, seconds + _AIM_PRICE * (base + seconds))
        options = []
        for finer in _finer(footprint, partitions, loads):
            finer_seconds = footprint.seconds(finer)
            if finer_seconds <= dearest:
                finer_loads = footprint.loads(finer)
                gain = excess - _excess(finer_loads, aim)
                if gain > 1e-3 * excess:
                    options.append((gain / max(finer_seconds - seconds, 1e-6), finer, finer_loads, finer_seconds))
        if not options:
            break
        _, partitions, loads, seconds = max(options, key=lambda option: option[0])
    return partitions


def _finer(footprint: Footprint, partitions: list[Partition], loads: list[Load]) -> Iterator[list[Partition]]:
    """Each way to cut further an index of the fullest steps."""
    schedule, flow = footprint.schedule, footprint.flow
    fullest = sorted(loads[:-1], key=lambda load: -load.shared - load.block)[:2]
    seeds = {index: load.step for load in fullest[::-1] for index in schedule.steps[load.step].loops}
    for index, seed in seeds.items():
        for grown in _grown(flow, partitions, seed, index):
            (*others, merged), size = grown, schedule.sizes[index]
            now = dict(merged.cuts)[index]
            if any(0 in schedule.shape(schedule.steps[number].loops) for number in merged.steps):
                continue
            # A block is held beside the whole output, so a first halving may gain nothing where a finer cut does.
            is_new = not any(partition.steps == merged.steps for partition in partitions)
            for count in {min(factor * now, size) for factor in ((2, 8) if now == 1 else (1, 2) if is_new else (2,))}:
                cuts = dict(merged.cuts) | {index: count}
                if count > 1 and (count > now or is_new) and math.prod(cuts.values()) <= MOST_BLOCKS:
                    yield [*others, Partition(merged.steps, tuple(map(Cut._make, cuts.items())))]


def _grown(flow: Dataflow, partitions: list[Partition], seed: int, index: int) -> Iterator[list[Partition]]:
    """Partitions of which the last has the seed and cuts the index: with all the steps that share it, if possible."""
    if any(seed in partition.steps and partition.cuts[0].along == index for partition in partitions):
        # One kernel may be running these steps, which it could not if others joined them.
        yield from filter(None, [_merged(flow, partitions, {seed}, index)])
    sharing = [seed]
    for number in sharing:
        beside = flow.producers[number] + flow.readers[number]
        nearby = [n for n in dict.fromkeys(beside) if n not in sharing and index in flow.steps[min(n, number)].output]
        sharing += [n for n in nearby if index in flow.steps[n].loops]
    if whole := _merged(flow, partitions, set(sharing), index):
        yield whole
        return
    # Some tensor has to be whole first, so the steps are taken in by the size of the tensors that they make or read.
    members, best = {seed}, _merged(flow, partitions, {seed}, index)
    for number in sorted(sharing, key=lambda number: -flow.steps[number].estimate.bytes):
        more = {number, *flow.readers[number]}
        if not members.isdisjoint(more) and (found := _merged(flow, partitions, members | more, index)):
            members, best = set(found[-1].steps), found
    if best:
        yield best


def _merged(flow: Dataflow, partitions: list[Partition], steps: set[int], index: int) -> list[Partition] | None:
    """The other partitions, then one of these steps and the partitions that they are in. None if it cannot run."""
    others, parts = list(partitions), {index: 1}
    members = flow.with_paths(steps)
    while met := [partition for partition in others if not members.isdisjoint(partition.steps)]:
        for partition in met:
            others.remove(partition)
            parts |= {along: max(count, parts.get(along, 1)) for along, count in partition.cuts if count > 1}
            members = flow.with_paths(members.union(partition.steps))
    if not all(flow.can_cut(members, along) for along in parts) or not flow.units(
        [*(p.steps for p in others), members]
    ):
        return None
    return [*others, Partition(tuple(sorted(members)), tuple(map(Cut._make, parts.items())))]


def _peak(loads: list[Load]) -> float:
    return max(load.shared + load.block for load in loads)


def _excess(loads: list[Load], aim: float) -> float:
    return sum([max(load.shared + load.block - aim, 0.0) for load in loads[:-1]])
