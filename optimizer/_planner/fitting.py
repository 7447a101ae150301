"""Slicing a plan until it is predicted to fit in a memory limit.

As in cotengra (Gray and Kourtis, Quantum 5, 410), indices are cut greedily. Here an index is halved at a time,
and only the steps that hold it are sliced, so separate peaks of a plan get separate grids.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from optimizer._plan.schedule import MOST_BLOCKS, Schedule, Slicing, blocks_at_once
from optimizer._planner.footprint import Footprint, Grid, Holding, Load, repeats

# Blocks aim at this share of the room, since the allocator keeps some of what is freed.
_AIM = 0.5
# A plan that fits is not made slower by more than this share for the sake of that aim.
_AIM_PRICE = 0.25
# Slicing that would take longer than this, and this many times the whole plan, is no answer.
_PATIENCE_SECONDS = 20
_PATIENCE = 1000


class Limit(float):
    """A `Request.roomy_bytes` that is to be kept, where a plain float is only preferred."""


def fit(schedule: Schedule, holdings: Sequence[Holding], limit: float, threads: int) -> Schedule:
    """The plan, sliced as far as helps. Its `peak_bytes` shows whether that is enough."""
    footprint = Footprint(schedule, holdings)
    given: dict[tuple[int, ...], dict[int, int]] = {}
    for slicing in schedule.slicings:
        given.setdefault(slicing.steps, {})[slicing.index] = slicing.parts
    grids = _cut(footprint, [Grid(frozenset(steps), parts) for steps, parts in given.items()], limit)
    loads = footprint.loads(grids)
    if _peak(loads) > limit and any(holding.mapped is not None for holding in holdings):
        # The system can take a file's pages back, so they are no reason to refuse.
        return fit(schedule, [holding._replace(mapped=None) for holding in holdings], limit, threads)

    peak, steps = _peak(loads), list(schedule.steps)
    slicings = []
    for grid in sorted(grids, key=lambda grid: max(grid.steps)):
        shared, block = (
            max(column) for column in zip(*(x[1:] for x in loads[:-1] if x.step in grid.steps), strict=True)
        )
        at_once = blocks_at_once(block, limit - shared, min(threads, math.prod(grid.parts.values())))
        peak = max(peak, shared + at_once * block)
        slicings += [Slicing(tuple(sorted(grid.steps)), index, parts, block) for index, parts in grid.parts.items()]
        for number in grid.steps:
            earlier = Grid(grid.steps, next((parts for run, parts in given.items() if number in run), {}))
            times, estimate = repeats(steps[number], grid) / repeats(steps[number], earlier), steps[number].estimate
            steps[number] = replace(steps[number], estimate=replace(estimate, flops=estimate.flops * times))
    added = footprint.seconds(grids) - footprint.seconds([Grid(frozenset(s), p) for s, p in given.items()])
    seconds = schedule.seconds + max(added, 0.0)
    return replace(schedule, steps=tuple(steps), slicings=tuple(slicings), seconds=seconds, peak_bytes=peak)


def patience_seconds(unlimited: float) -> float:
    return _PATIENCE_SECONDS + _PATIENCE * unlimited


def _cut(footprint: Footprint, grids: list[Grid], limit: float) -> list[Grid]:
    base, result = footprint.schedule.seconds, footprint.result_bytes
    if result > limit or 0 in footprint.schedule.query.sizes:
        return grids
    aim = result + _AIM * (limit - result)
    loads, seconds = footprint.loads(grids), footprint.seconds(grids)
    dearest = patience_seconds(base)
    while excess := _excess(loads, aim):
        if _peak(loads) <= limit:
            dearest = min(dearest, seconds + _AIM_PRICE * (base + seconds))
        options = []
        for finer in _finer(footprint.schedule, grids, loads):
            finer_seconds = footprint.seconds(finer)
            if finer_seconds <= dearest:
                finer_loads = footprint.loads(finer)
                gain = excess - _excess(finer_loads, aim)
                if gain > 1e-3 * excess:
                    options.append((gain / max(finer_seconds - seconds, 1e-6), finer, finer_loads, finer_seconds))
        if not options:
            break
        _, grids, loads, seconds = max(options, key=lambda option: option[0])
    return grids


def _finer(schedule: Schedule, grids: list[Grid], loads: list[Load]) -> Iterator[list[Grid]]:
    """Each way to cut further an index of the fullest steps."""
    fullest = sorted(loads[:-1], key=lambda load: -load.shared - load.block)[:2]
    for index in dict.fromkeys(index for load in fullest for index in schedule.steps[load.step].loops):
        steps = frozenset(number for number, step in enumerate(schedule.steps) if index in step.loops)
        joined = [grid for grid in grids if grid.steps & steps]
        parts: dict[int, int] = {}
        for grid in joined:
            parts |= {cut: max(count, parts.get(cut, 1)) for cut, count in grid.parts.items()}
        size, now = schedule.query.sizes[index], parts.get(index, 1)
        # A block is held beside the whole output, so a first halving may gain nothing where a finer cut does.
        for count in {min(factor * now, size) for factor in ((2, 8) if now == 1 else (2,))}:
            finer = Grid(steps.union(*(grid.steps for grid in joined)), parts | {index: count})
            if count > now and math.prod(finer.parts.values()) <= MOST_BLOCKS:
                yield [*(grid for grid in grids if grid not in joined), finer]


def _peak(loads: list[Load]) -> float:
    return max(load.shared + load.block for load in loads)


def _excess(loads: list[Load], aim: float) -> float:
    return sum([max(load.shared + load.block - aim, 0.0) for load in loads[:-1]])
