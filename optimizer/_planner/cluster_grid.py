"""Choosing the grid along which a plan is cut for a cluster, by the predicted seconds of work and communication.

Every block of the grid runs a whole stage of the plan on pieces of the operands. A step that lacks a cut index is
done again for each range of it, and a cut index that the result lacks leaves parts to be added up.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from optimizer._logical.query import Indices
from optimizer._plan.request import Cargo, Machines
from optimizer._plan.schedule import Schedule, Step

Grid = dict[int, int]  # the number of parts along each index that is cut

# The assumed network: a link carries this many bytes a second, and the scheduler spends this long on a task.
LINK_BYTES = 1e9
TASK_SECONDS = 2e-3
# Reading a byte of a piece once more, adding a dense byte to another, and merging a byte of sparse entries.
_READ_SECONDS = 1e-10
_ADD_SECONDS = 2e-10
_MERGE_SECONDS = 4e-9
# With sparse operands the slowest thread is taken to finish this share of a block after the average one.
_SKEW = 0.5
# The share of a sparse step that goes on its outer loops.
_OUTER_LOOPS = 0.15
_MOST_BLOCKS = 1 << 14
_MOST_CANDIDATES = 12
_BEAM = 3


class Price(NamedTuple):
    """In seconds."""

    computing: float
    sending: float  # operands, to the workers
    collecting: float  # adding up the parts, and fetching the result
    scheduling: float

    @property
    def seconds(self) -> float:
        return sum(self)


class Cutter:
    def __init__(
        self,
        schedule: Schedule,
        indices: Collection[int],
        cargo: Sequence[Cargo],
        machines: Machines,
        result_bytes: float,
        fetched: bool,
    ) -> None:
        """The schedule's seconds are for one thread. A result that is not `fetched` stays on the cluster."""
        self._indices = indices  # those that can be cut
        self._output = schedule.indices_of(schedule.results[0])
        self._schedule = schedule
        self._cargo = cargo
        self._machines = machines
        self._result_bytes = result_bytes
        self._fetched = fetched
        self._skewed = any(operand.sparse for operand in schedule.operands)
        self._models = [_model_of(step, schedule.steps) for step in schedule.steps]

    def choose(self) -> Grid:
        """A beam search that multiplies one index's parts at a time."""
        best: Grid = {}
        if any(0 in self._schedule.shape(step.loops) for step in self._schedule.steps):
            return best
        indices, beam = self._candidates(), [best]
        while beam:
            finer = {frozenset(grid.items()): grid for coarse in beam for grid in self._finer(coarse, indices)}
            beam = sorted(finer.values(), key=self._rank)[:_BEAM]
            if beam and self._rank(beam[0]) < self._rank(best):
                best = beam[0]
            elif beam and math.prod(beam[0].values()) > 4 * max(self._machines.threads, math.prod(best.values())):
                break
        return best

    def price(self, grid: Grid) -> Price:
        machines, output = self._machines, self._output
        blocks, tiles = math.prod(grid.values()), _parts(grid, output)
        busy = min(machines.workers, blocks)
        block = self._piece_bytes(grid) * _READ_SECONDS
        for step, model in zip(self._schedule.steps, self._models, strict=True):
            alike = step is not model and all(
                a == b or not grid.keys() & {a, b} for a, b in zip(step.loops, model.loops, strict=True)
            )
            block += 0.0 if alike else model.estimate.seconds * self._work_share(grid, step)
        rounds: float = math.ceil(blocks / machines.threads)
        if self._skewed and min(blocks, machines.threads) > 1:
            rounds += _SKEW

        # The client sends each piece once, and workers pass on to each other those that several need.
        uploaded = received = 0.0
        for cargo in self._cargo:
            pieces = [_parts(grid, axes) for axes in cargo.uses]
            if min(pieces) == 1:
                pieces = [1]
            uploaded += cargo.bytes * len(pieces) * cargo.on_client
            needed = sum(min(math.ceil(blocks / busy) / count, 1.0) for count in pieces)
            received += cargo.bytes * max(needed - len(pieces) / busy * cargo.on_client, 0.0) * (1 - 1 / busy)

        part = self._result_bytes / tiles
        adding = _MERGE_SECONDS if self._schedule.steps[-1].sparse_part else _ADD_SECONDS
        additions = (blocks - tiles) / machines.threads + math.log2(blocks / tiles)
        collecting = additions * part * (adding + 1 / LINK_BYTES) + self._fetched * self._result_bytes / LINK_BYTES
        return Price(rounds * block, (uploaded + received) / LINK_BYTES, collecting, blocks * TASK_SECONDS)

    def _work_share(self, grid: Grid, step: Step) -> float:
        """Cutting an inner loop over sparse tensors leaves every block to walk the loops outside it."""
        outer, inner = self._share(grid, step.loops[:1]), self._share(grid, step.loops[1:])
        if any(access.sparse_part for access in step.inputs):
            inner += _OUTER_LOOPS * (1 - inner)
        return outer * inner

    def _rank(self, grid: Grid) -> tuple[float, float]:
        """Fitting comes before speed."""
        machines = self._machines
        part = self._result_bytes * self._share(grid, self._output)
        excess = max(self._piece_bytes(grid) / machines.piece_bytes, 1.0) + max(part / machines.part_bytes, 1.0)
        return excess, self.price(grid).seconds

    def _piece_bytes(self, grid: Grid) -> float:
        return sum(cargo.bytes * min(sum(self._share(grid, axes) for axes in cargo.uses), 1.0) for cargo in self._cargo)

    def _share(self, grid: Grid, indices: Indices) -> float:
        """Of the largest block."""
        sizes = self._schedule.sizes
        return math.prod(
            [-(-sizes[index] // parts) / sizes[index] for index, parts in grid.items() if index in indices]
        )

    def _candidates(self) -> list[int]:
        """The indices that run through the most work. Ties go to outer loops, whose ranges are the cheapest to cut."""
        sizes = self._schedule.sizes
        work = dict.fromkeys(self._output[:1], 0.0)
        for step in self._schedule.steps:
            for index in step.loops:
                work[index] = work.get(index, 0.0) + step.estimate.seconds
        ranked = sorted(
            (index for index in work if sizes[index] > 1 and index in self._indices), key=lambda index: -work[index]
        )
        return list(
            dict.fromkeys(
                [*ranked[:_MOST_CANDIDATES], *[x for x in self._output if x in self._indices][:_MOST_CANDIDATES]]
            )
        )

    def _finer(self, grid: Grid, indices: Sequence[int]) -> Iterator[Grid]:
        blocks, threads = math.prod(grid.values()), self._machines.threads
        # Prime factors of the thread count lead to grids that keep every thread equally busy.
        missing = threads // math.gcd(blocks, threads)
        factor = next((prime for prime in range(2, missing + 1) if missing % prime == 0), 2)
        for index in indices:
            parts = min(grid.get(index, 1) * factor, self._schedule.sizes[index])
            if parts > grid.get(index, 1) and blocks * factor <= _MOST_BLOCKS:
                yield grid | {index: parts}


def _model_of(step: Step, steps: Sequence[Step]) -> Step:
    """A step that repeats another is priced at nothing, which holds only while the two are cut alike."""
    if step.estimate.seconds:
        return step
    shape = len(step.loops), step.estimate.nnz
    return next((s for s in steps if s.estimate.seconds and (len(s.loops), s.estimate.nnz) == shape), step)


def _parts(grid: Grid, indices: Indices) -> int:
    return math.prod([parts for index, parts in grid.items() if index in indices])
