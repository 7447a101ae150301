"""A call that runs on a Dask cluster: the plan is cut into blocks, and each is an ordinary call on a worker."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._api.call import Call
from optimizer._api.limits import ADVICE
from optimizer._api.result import Computed
from optimizer._api.tensor import Tensor, tensor_of
from optimizer._api.trace import Trace
from optimizer._errors import MemoryLimitError
from optimizer._files import save
from optimizer._files.blockwise import Block, check_disk, is_dense_format, save_blocks
from optimizer._formats.export import export_dense, export_sparse
from optimizer._logical.semirings import SEMIRINGS, working_dtype
from optimizer._machine import SLIGHT_BYTES, Allowance, allowing, format_bytes, spare_bytes
from optimizer._plan.blocks import on_block
from optimizer._plan.explain import format_seconds
from optimizer._plan.schedule import Schedule
from optimizer._planner.cluster_grid import Cargo, Cutter, Machines
from optimizer._planner.contraction.problem import Request
from optimizer._planner.footprint import Footprint, Holding
from optimizer._runtime.cluster import tiles
from optimizer._runtime.cluster.graph import Graph, Reading, Recipe, slabs, window_of
from optimizer._runtime.cluster.heap import reusing_freed_memory
from optimizer._runtime.cluster.remote import RemoteOperand
from optimizer._runtime.cluster.workers import Workers
from optimizer._runtime.executable import Executable
from optimizer._runtime.progress import Meter
from optimizer._runtime.ranges import Box
from optimizer._runtime.step_runner import Settings
from optimizer._stats.summary import Summary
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
    """What a worker needs to run any block of one call."""

    schedule: Schedule
    strict: bool
    settings: Settings
    room: float  # the default limit
    traced: bool

    def __call__(self, box: Box, readings: Sequence[Reading], *pieces: Any) -> tiles.Part:
        given = [tiles.operand_of(piece) for piece in pieces]
        for piece, window in readings:
            if window and 0 not in window and given[piece].sparse:
                _ = given[piece].summary().symmetric  # once known, columns are cut as rows
        operands = pieces_of([given[piece] for piece, _ in readings], [window for _, window in readings])
        schedule = on_block(self.schedule, box)
        # Parts are added before they are rounded to float16.
        dtype = working_dtype(np.dtype(schedule.dtype))
        request = Request(dtype, SEMIRINGS[schedule.semiring], schedule.output, "cost", "auto", 1, strict=self.strict)
        settings = self.settings._replace(progress=_stop_when_cancelled())
        if settings.limit is None and schedule.peak_bytes > self.room:
            settings = settings._replace(limit=self.room)
        trace = Trace() if self.traced else None
        call = Call(Executable(schedule, self.strict), request, settings, schedule.query, True)
        with reusing_freed_memory():
            result = call.run(operands, trace)
        return tiles.part_of(result, [trace] if trace else [])


def _stop_when_cancelled() -> Any:
    """Dask cannot stop a running task, so the task looks at its own state whenever it reports progress."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def check(_: float) -> None:
        if task.state == "cancelled":
            raise InterruptedError("the einsum was cancelled")

    return check


def cutter_for(
    schedule: Schedule, summaries: Sequence[Summary], local: Sequence[bool], machines: Machines, fetched: bool
) -> Cutter:
    """`local` says which operands start on the client."""
    cargo = []
    for summary in dict.fromkeys(summaries):
        uses = tuple(axes for axes, other in zip(schedule.query.inputs, summaries, strict=True) if other is summary)
        size = _stored(summary) * (summary.dtype.itemsize + 4 * summary.levels.count("c"))
        cargo.append(Cargo(size, uses, local[summaries.index(summary)]))
    return Cutter(schedule, cargo, machines, _result_bytes(schedule, summaries), fetched)


def _stored(summary: Summary) -> int:
    return summary.nnz if summary.sparse else math.prod(summary.shape)


def _result_bytes(schedule: Schedule, summaries: Sequence[Summary]) -> float:
    return Footprint(schedule, [Holding(_stored(summary)) for summary in summaries]).result_bytes


class ClusterCall(Call):
    @classmethod
    def of(cls, call: Call) -> "ClusterCall":
        made = cls(call.executable, call.request, call.settings, call.query, call.given)
        made.shown = call.shown
        return made

    def run(self, operands: Sequence[Operand], trace: Trace | None = None) -> Any:
        """The result is fetched tile by tile, into memory that is counted against the limit."""
        shape, limit = self.query.shape(self.query.output), min(self.settings.limit or math.inf, spare_bytes())
        allowance = Allowance(limit + SLIGHT_BYTES)
        dtype = working_dtype(self.request.dtype)
        try:
            with allowing(allowance):
                joiner = tiles.joiner_for(shape, dtype, self.sparse_result)
            for box, _, part in self._tiles(operands, self.sparse_result, True, trace):
                joiner.add(box, part.storage)
            with allowing(allowance):
                whole = Computed(joiner.result(1), tuple(range(len(shape))), False, False)
                return self._result.export(whole, operands, trace)
        except MemoryLimitError as error:
            if ADVICE in str(error):  # a worker's refusal, which is complete
                raise
            raise MemoryLimitError(
                f"the result does not fit in the {format_bytes(limit)} available on the client: {error}; "
                "raise memory_limit_bytes, keep the result on the cluster with out=client, or write it with out=path"
            ) from None

    def keep(self, operands: Sequence[Operand], trace: Trace | None) -> Tensor:
        return tensor_of(self._kept(operands, self.sparse_result, trace))

    def write(self, operands: Sequence[Operand], path: str | os.PathLike[str], trace: Trace | None) -> Any:
        shape = self.query.shape(self.query.output)
        if not shape or 0 in shape:
            save(path, self.run(operands, trace))
        elif self.sparse_result and not is_dense_format(path):
            save_blocks(path, shape, self._sparse_blocks(operands, trace))
        else:
            check_disk(path, math.prod(shape) * self.request.dtype.itemsize)
            save_blocks(path, shape, self._dense_blocks(self._kept(operands, False, trace)))
        return path

    def _sparse_blocks(self, operands: Sequence[Operand], trace: Trace | None) -> Iterator[Block]:
        axes = tuple(range(len(self.query.output)))
        for box, _, part in self._tiles(operands, True, True, trace):
            yield _corner(box, len(axes)), export_sparse(part.storage, axes, self.request.semiring.zero, False)

    def _dense_blocks(self, result: RemoteOperand) -> Iterator[Block]:
        workers, axes = Workers(result.client), tuple(range(len(result.shape)))
        room = min((self.settings.limit or spare_bytes()) * _PART_SHARE, _LARGEST_PART)
        for window in slabs(result.shape, max(room / result.dtype.itemsize, 1)):
            slab = tiles.operand_of(workers.fetch(window_of(workers, result, window, None)))
            yield _corner(window, len(axes)), export_dense(slab.storage, axes, 0)

    def _kept(self, operands: Sequence[Operand], sparse: bool, trace: Trace | None) -> RemoteOperand:
        shape = self.query.shape(self.query.output)
        made = list(self._tiles(operands, sparse, False, trace))
        spans = [sorted({box.get(axis, (0, size)) for box, _, _ in made}) for axis, size in enumerate(shape)]
        futures = {
            tuple(ranges.index(box[axis]) if axis in box else 0 for axis, ranges in enumerate(spans)): future
            for box, future, _ in made
        }
        if sparse:
            stats = TensorStats(shape, sum(entries for _, _, entries in made), working_dtype(self.request.dtype))
        else:
            stats = TensorStats(shape, None, self.request.dtype)
        return RemoteOperand(self.settings.client, stats, spans, futures, sparse and any(o.pydata for o in operands))

    def _tiles(
        self, operands: Sequence[Operand], sparse: bool, fetched: bool, trace: Trace | None
    ) -> Iterator[tuple[Box, Any, Any]]:
        """Each tile's window and future, with the tile itself if it is `fetched`, and else its number of entries."""
        started = perf_counter()
        graph, note = self._graph(operands, sparse, fetched, trace is not None)
        meter, shown, records = Meter(self.settings.progress or (lambda _: None)), 0.0, []

        def report(fraction: float) -> None:
            nonlocal shown
            meter.advance(fraction - shown)
            shown = fraction

        try:
            for place, future, answer in graph.results(None if fetched else tiles.report, report):
                records += answer.records if fetched else answer[1]
                yield graph.box_of(place), future, answer if fetched else answer[0]
        finally:
            graph.close()
        meter.finish()
        if trace:
            trace.absorb_blocks(self.shown or self.executable.schedule, records, perf_counter() - started)
            trace.notes.append(note)

    def _graph(self, operands: Sequence[Operand], sparse: bool, fetched: bool, traced: bool) -> tuple[Graph, str]:
        workers, request = Workers(self.settings.client), self.request
        schedule = replace(self.executable.schedule, output="sparse" if sparse else "dense")
        memory = workers.thread_bytes()
        limit = self.settings.limit and self.settings.limit / workers.widest
        room = limit or memory * _RUNNING_SHARE
        machines = Machines(
            workers.count, workers.threads, memory * _PIECES_SHARE, min(room * _PART_SHARE, _LARGEST_PART)
        )
        summaries = [operand.summary() for operand in operands]
        local = [not isinstance(operand, RemoteOperand) for operand in operands]
        cutter = cutter_for(schedule, summaries, local, machines, fetched)
        grid = cutter.choose()

        settings = Settings(self.settings.backend, 1, self.settings.cache, limit)
        task = _BlockTask(schedule, request.strict, settings, room, traced)
        rounded = request.dtype if request.dtype == np.float16 and not sparse and not fetched else None
        terms = math.prod([parts for index, parts in grid.items() if index not in self.query.output])
        small = _result_bytes(schedule, summaries) * terms <= min(_SMALL_PARTS, room)
        recipe = Recipe(task, self.executable.arithmetic.semiring.name, rounded, small)
        graph = Graph(workers, self.query, operands, grid, recipe)
        cuts = " by ".join(f"{parts} along {self.query.labels[index]}" for index, parts in grid.items()) or "not cut"
        predicted = format_seconds(cutter.price(grid).seconds)
        return graph, f"ran on {workers.count} worker(s) in {graph.blocks} block(s), {cuts}; predicted {predicted}"


def _corner(box: Box, axes: int) -> tuple[int, ...]:
    return tuple(box.get(axis, (0, 0))[0] for axis in range(axes))
