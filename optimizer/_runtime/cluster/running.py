"""A call that runs on a Dask cluster. Each stage is cut into blocks, and each block is an ordinary call on a worker."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._errors import MemoryLimitError
from optimizer._formats.export import export_dense, export_sparse
from optimizer._logical.semirings import arithmetic_of, working_dtype
from optimizer._machine import SLIGHT_BYTES, Allowance, allowing, format_bytes, spare_bytes
from optimizer._plan.explain import format_seconds
from optimizer._plan.request import Machines, Request
from optimizer._plan.schedule import Result
from optimizer._plan.sections import Section, Stage, on_block, section, whole_output
from optimizer._runtime.blockwise import Block
from optimizer._runtime.call import Call
from optimizer._runtime.cluster import tiles
from optimizer._runtime.cluster.graph import Graph, Reading, Recipe, Space, slabs, window_of
from optimizer._runtime.cluster.heap import reusing_freed_memory
from optimizer._runtime.cluster.remote import RemoteOperand
from optimizer._runtime.cluster.staging import cargo_of, staged
from optimizer._runtime.cluster.workers import Workers
from optimizer._runtime.limits import ADVICE
from optimizer._runtime.planner import Planner
from optimizer._runtime.ranges import Box
from optimizer._runtime.results import style_for
from optimizer._runtime.task import Measured, Recorder, Settings
from optimizer._stats.tensor_stats import TensorStats
from optimizer._tensors.operand import Operand
from optimizer._tensors.pieces import pieces_of

# Shares of the memory that a worker has for each thread. Dask starts to spill at 0.6.
_RUNNING_SHARE = 0.4
_PIECES_SHARE = 0.2
# A block's part of the result takes this share of the block's limit, and no more than one message should.
_PART_SHARE = 0.125
_LARGEST_PART = 256e6
_SMALL_PARTS = 64e6


@dataclass(frozen=True)
class _BlockTask:
    """What a worker needs to run any block of one stage."""

    planner: Planner
    part: Section
    request: Request
    settings: Settings
    room: float  # the default limit
    traced: bool

    def __call__(self, box: Box, readings: Sequence[Reading], *pieces: Any) -> tiles.Part:
        given = [tiles.operand_of(piece) for piece in pieces]
        for piece, window in readings:
            if window and 0 not in window and given[piece].sparse:
                _ = given[piece].summary().symmetric  # once known, columns are cut as rows
        operands = pieces_of([given[piece] for piece, _ in readings], [window for _, window in readings])
        schedule = on_block(self.part, box)
        settings = self.settings._replace(progress=_stop_when_cancelled())
        if settings.limit is None and schedule.peak_bytes > self.room:
            settings = settings._replace(limit=self.room)
        recorder = Recorder() if self.traced else None
        with reusing_freed_memory():
            made = Call(self.planner, schedule, self.request, given=True).tensor(operands, settings, recorder)
        return tiles.Part(tiles.in_axis_order(made), [recorder.of_section(self.part.numbers)] if recorder else [])


def _stop_when_cancelled() -> Any:
    """Dask cannot stop a running task, so the task looks at its own state whenever it reports progress."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def check(_: float) -> None:
        if task.state == "cancelled":
            raise InterruptedError("the einsum was cancelled")

    return check


class ClusterRun:
    """What one stage makes for the next stays on the cluster."""

    def __init__(self, call: Call, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None) -> None:
        self._call = call
        self._settings = settings
        schedule = call.admitted(operands).schedule
        self._recorder = recorder and recorder.starting(schedule)
        machines = self._machines(Workers(settings.client))[0]
        schedule, found = staged(schedule, operands, partial(call.planner.grid, machines=machines, fetched=False))
        self._schedule = schedule
        self._tensors = dict(enumerate(operands))
        self._style = style_for(operands, settings)
        self._stages = {len(operands) + stage.steps[-1]: stage for stage in found}
        read = {
            a.tensor
            for s in self._stages.values()
            for n in s.steps
            for a in schedule.steps[n].inputs
            if a.tensor - len(operands) not in s.steps
        }
        self._handed_on = sorted(read.intersection(self._stages))
        self._seconds = sum(map(self._seconds_of, self._stages.values())) or 1.0

    def arrays(self) -> Any:
        """Each result is fetched tile by tile, into memory that is counted against the limit."""
        schedule, limit = self._schedule, min(self._settings.limit or math.inf, spare_bytes())
        allowance, arrays = Allowance(limit + SLIGHT_BYTES), []
        try:
            for result, form in zip(schedule.results, self._call.forms, strict=True):
                with allowing(allowance):
                    joiner = tiles.joiner_for(form.shape, working_dtype(form.dtype), form.sparse)
                for box, _, part in self._tiles(result, True):
                    joiner.add(box, part.storage)
                with allowing(allowance):
                    arrays.append(form.array(joiner.result(1), tuple(range(len(form.shape))), self._style, own=True))
        except MemoryLimitError as error:
            if ADVICE in str(error):  # a worker's refusal, which is complete
                raise
            raise MemoryLimitError(
                f"the result does not fit in the {format_bytes(limit)} available on the client: {error}; "
                "raise memory_limit_bytes, keep the result on the cluster with out=client, or write it with out=path"
            ) from None
        return tuple(arrays) if self._call.several else arrays[0]

    def kept(self) -> list[RemoteOperand]:
        return [self._kept(result, rounded=True) for result in self._schedule.results]

    def blocks(self, sparse: bool) -> Iterator[Block]:
        """Of the one result, in row-major order."""
        result, form = replace(self._schedule.results[0], sparse=sparse), self._call.forms[0]
        axes = tuple(range(len(form.shape)))
        if sparse:
            for box, _, part in self._tiles(result, True):
                yield _corner(box, len(axes)), export_sparse(part.storage, axes, form.zero, "lean")
            return
        whole, workers = self._kept(result, rounded=True), Workers(self._settings.client)
        room = min((self._settings.limit or spare_bytes()) * _PART_SHARE, _LARGEST_PART)
        for window in slabs(whole.shape, max(room / whole.dtype.itemsize, 1)):
            slab = tiles.operand_of(workers.fetch(window_of(workers, whole, window, None)))
            yield _corner(window, len(axes)), export_dense(slab.storage, axes, 0)

    def _kept(self, result: Result, rounded: bool) -> RemoteOperand:
        shape, dtype = (
            self._schedule.shape(self._schedule.indices_of(result)),
            np.dtype(self._schedule.step_of(result).dtype),
        )
        dtype = dtype if rounded and not result.sparse else working_dtype(dtype)
        made = list(self._tiles(result, False, dtype))
        spans = [sorted({box.get(axis, (0, size)) for box, _, _ in made}) for axis, size in enumerate(shape)]
        futures = {
            tuple(ranges.index(box[axis]) if axis in box else 0 for axis, ranges in enumerate(spans)): future
            for box, future, _ in made
        }
        stats = TensorStats(shape, sum(entries for _, _, entries in made) if result.sparse else None, dtype)
        return RemoteOperand(self._settings.client, stats, spans, futures, result.sparse and self._style == "pydata")

    def _tensor(self, tensor: int) -> Operand:
        """Those before it are made first, which keeps the recursion shallow."""
        for other in self._handed_on if tensor not in self._tensors else ():
            if other <= tensor and other not in self._tensors:
                self._tensors[other] = self._kept(
                    whole_output(self._schedule, self._stages[other].steps[-1]), rounded=False
                )
        return self._tensors[tensor]

    def _tiles(self, result: Result, fetched: bool, dtype: np.dtype | None = None) -> Iterator[tuple[Box, Any, Any]]:
        """Each tile's window and future, with the tile itself if it is `fetched`, and else its number of entries."""
        stage, gauge = self._stages[result.tensor], self._settings.gauge
        graph, note = self._graph(stage, result, fetched, dtype)
        started, shown, records = perf_counter(), 0.0, []

        def report(fraction: float) -> None:
            nonlocal shown
            if gauge:
                gauge.advance((fraction - shown) * self._seconds_of(stage) / self._seconds)
            shown = fraction

        try:
            for place, future, answer in graph.results(None if fetched else tiles.report, report):
                records += answer.records if fetched else answer[1]
                yield graph.box_of(place), future, answer if fetched else answer[0]
        finally:
            graph.close()
        if self._recorder:
            self._recorder.absorb(records, perf_counter() - started)
            self._recorder.steps |= {n: Measured("reused") for n in stage.steps if n not in self._recorder.steps}
            self._recorder.notes.append(note)

    def _graph(self, stage: Stage, result: Result, fetched: bool, dtype: np.dtype | None) -> tuple[Graph, str]:
        schedule, planner, given = self._schedule, self._call.planner, self._settings
        # Told apart along every index that may be cut, the steps show what each grid would cost.
        part = section(schedule, stage.steps, result, stage.indices)
        operands = [self._tensor(source.tensor) for source in part.sources]
        workers = Workers(given.client)
        machines, limit, room = self._machines(workers)
        local = [not isinstance(operand, RemoteOperand) for operand in operands]
        cargo = cargo_of(part, [operand.summary() for operand in operands], local)
        grid, seconds = planner.grid(part.schedule, stage.indices, cargo, machines, fetched)

        part, step = section(schedule, stage.steps, result, grid), schedule.step_of(result)
        settings = Settings(given.backend, 1, given.cache, limit)
        task = _BlockTask(planner, part, self._call.request, settings, room, self._recorder is not None)
        terms = math.prod([parts for index, parts in grid.items() if index not in step.output])
        small = planner.result_bytes(part.schedule) * terms <= min(_SMALL_PARTS, room)
        add = arithmetic_of(step.semiring, step.dtype).semiring.add
        recipe = Recipe(task, add, dtype if dtype == np.float16 else None, bool(step.check) and terms > 1, small)
        space = Space([source.axes for source in part.sources], schedule.indices_of(result), schedule.sizes)
        graph = Graph(workers, space, [self._tensor(source.tensor) for source in part.sources], grid, recipe)
        cuts = " by ".join(f"{parts} along {schedule.labels[index]}" for index, parts in grid.items()) or "not cut"
        return (
            graph,
            f"ran on {workers.count} worker(s) in {graph.blocks} block(s), {cuts}; predicted {format_seconds(seconds)}",
        )

    def _machines(self, workers: Workers) -> tuple[Machines, float | None, float]:
        """With a block's limit, if the caller gave one, and the room that a block has either way."""
        memory, limit = workers.thread_bytes, self._settings.limit and self._settings.limit / workers.widest
        room = limit or memory * _RUNNING_SHARE
        parts = min(room * _PART_SHARE, _LARGEST_PART)
        return Machines(workers.count, workers.threads, memory * _PIECES_SHARE, parts), limit, room

    def _seconds_of(self, stage: Stage) -> float:
        return sum([self._schedule.steps[number].estimate.seconds for number in stage.steps])


def _corner(box: Box, axes: int) -> tuple[int, ...]:
    return tuple(box.get(axis, (0, 0))[0] for axis in range(axes))
