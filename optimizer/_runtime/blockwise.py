"""Computing a result block by block, for a file or an array that takes each in turn, so that it need not fit twice."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._codegen.modules import compiler_is_loaded
from optimizer._errors import MemoryLimitError
from optimizer._formats.mapping import release_pages
from optimizer._formats.scipy_arrays import is_scipy_sparse
from optimizer._machine import SLIGHT_BYTES, Allowance, resident_bytes, spare_bytes, trim_heap
from optimizer._plan.schedule import Result, Schedule
from optimizer._plan.sections import Section, Stage, on_block, section, stages, whole_output
from optimizer._runtime.call import Call, Work
from optimizer._runtime.limits import COMPILER_BYTES
from optimizer._runtime.progress import Portion
from optimizer._runtime.ranges import Box, even_ranges
from optimizer._runtime.steps import held_bytes
from optimizer._runtime.task import Recorder, Settings
from optimizer._tensors.operand import Operand
from optimizer._tensors.pieces import pieces_of

# A block takes this share of the limit, which leaves the rest to the steps that make it.
_BLOCK_SHARE = 0.125
_COMPUTING_SHARE = 0.9
# Under a smaller limit, the interpreter's own use hides what a block leaves behind.
_WORTH_MEASURING = 16e6
_LARGEST_BLOCK = 256e6
_MOST_BLOCKS = 1 << 20
# A block that does not fit is cut into this many.
_FAN = 4
# An ndarray or a SciPy sparse array, after the coordinates of its first cell.
Block = tuple[tuple[int, ...], Any]


def blocks_of(
    call: Call, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None, sparse: bool
) -> Iterator[Block]:
    """Of a call's one result, in row-major order. What the last stage reads is made first, and whole."""
    schedule, started = call.admitted(operands).schedule, perf_counter()
    result = replace(schedule.results[0], sparse=sparse)
    maker = _BlockMaker(call, schedule, dict(enumerate(operands)), settings, recorder is not None)
    *earlier, last = stages(schedule, (settings.limit or _LARGEST_BLOCK) * _BLOCK_SHARE / 2)
    for stage in earlier:
        maker.make_whole(stage.steps)
    size = call.planner.result_bytes(replace(schedule, results=(result,)))
    block_bytes = min((settings.limit or spare_bytes()) * _BLOCK_SHARE, _LARGEST_BLOCK)
    yield from maker.blocks(last, result, {}, 1.0, int(np.clip(np.ceil(size / block_bytes), 1, _MOST_BLOCKS)))
    if recorder:
        recorder.starting(schedule).absorb(maker.records, perf_counter() - started)
        recorder.notes.append(f"the result was written in {len(maker.records) - len(earlier)} block(s)")


def fill(
    out: np.ndarray, run: Work, call: Call, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None
) -> None:
    """The caller's array takes the one result. If the limit has no room for a second, that goes block by block."""
    (form,) = call.forms
    is_read = settings.client is not None or any([np.may_share_memory(out, o.storage.values) for o in operands])
    is_large = math.prod(form.shape) * form.dtype.itemsize > (settings.limit or math.inf) / 2
    if is_large and form.shape and not (form.sparse or is_read or 0 in call.schedule.sizes):
        call.attempt(partial(_fill_by_blocks, out), operands, settings, recorder)
        return
    result = run(call, operands, settings, recorder)
    if not form.sparse:
        np.copyto(out, result, casting="unsafe")
        return
    entries = result.tocoo() if is_scipy_sparse(result) else result
    out[...] = form.zero
    out[tuple(entries.coords)] = entries.data


def _fill_by_blocks(
    array: np.ndarray, call: Call, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None
) -> None:
    for corner, block in blocks_of(call, operands, settings, recorder, False):
        array[tuple([slice(start, start + size) for start, size in zip(corner, block.shape, strict=True)])] = block
        del block


def laid_out(
    run: Work, call: Call, operands: Sequence[Operand], settings: Settings, recorder: Recorder | None, order: Any
) -> Any:
    """The results, with the dense ones in this memory order. One that could not be copied is filled block by block."""
    sizes = [
        math.prod(form.shape) * form.dtype.itemsize for form in call.forms if len(form.shape) > 1 and not form.sparse
    ]
    limit, total = settings.limit or math.inf, call.planner.result_bytes(call.schedule)
    if len(call.forms) == 1 and settings.client is None and total < limit < total + sum(sizes):
        array = np.empty(call.forms[0].shape, call.forms[0].dtype, order)
        call.attempt(partial(_fill_by_blocks, array), operands, settings._replace(limit=limit - total), recorder)
        return (array,) if call.several else array
    made = run(call, operands, settings, recorder)
    results, made = list(made) if call.several else [made], None
    for place, result in enumerate(results):
        if isinstance(result, np.ndarray) and not result.flags[order]:
            Allowance(limit + SLIGHT_BYTES, total).take(result.nbytes, f"a copy of a result in the order {order!r}")
            results[place] = np.asarray(result, order=order)
    return tuple(results) if call.several else results[0]


class _BlockMaker:
    def __init__(
        self, call: Call, schedule: Schedule, tensors: dict[int, Operand], settings: Settings, traced: bool
    ) -> None:
        self._call = call
        self._schedule = schedule
        self._tensors = tensors
        self._settings = settings
        self._traced = traced
        self._cold = not compiler_is_loaded()
        self._resident = resident_bytes()
        self.records: list[Recorder] = []

    def make_whole(self, steps: Sequence[int]) -> None:
        result = whole_output(self._schedule, steps[-1])
        self._tensors[result.tensor] = self._compute(section(self._schedule, steps, result, ()), {}, 1.0, Call.tensor)

    def blocks(self, stage: Stage, result: Result, box: Box, share: float, parts: int) -> Iterator[Block]:
        """Cuts the first axis that is still long, and cuts again any block that does not fit."""
        schedule = self._schedule
        spans = {index: box.get(index, (0, schedule.sizes[index])) for index in schedule.indices_of(result)}
        index = next((index for index, (start, stop) in spans.items() if stop - start > 1), None)
        index = index if index in stage.indices else None
        if parts == 1 or index is None:
            try:
                # Held in a list, so that this frame keeps no reference to a block that it has yielded.
                results = [self._compute(section(schedule, stage.steps, result, box), box, share, Call.run)]
            except MemoryLimitError:
                if index is None:
                    raise
                parts = _FAN
            else:
                yield tuple(start for start, _ in spans.values()), results.pop()
                return
        start, stop = spans[index]
        ranges = even_ranges(stop - start, parts)
        for low, high in ranges:
            inner = box | {index: (start + low, start + high)}
            yield from self.blocks(stage, result, inner, share / len(ranges), math.ceil(parts / len(ranges)))

    def _compute(self, part: Section, box: Box, share: float, run: Any) -> Any:
        trim_heap()
        operands = [self._tensors[source.tensor] for source in part.sources]
        windows = [{a: box[index] for a, index in enumerate(source.axes) if index in box} for source in part.sources]
        weight = share * sum([step.estimate.seconds for step in part.schedule.steps]) / (self._schedule.seconds or 1)
        settings = self._settings._replace(
            limit=self._limit(), gauge=self._settings.gauge and Portion(self._settings.gauge, weight), lean=True
        )
        recorder = Recorder() if self._traced else None
        call = Call(self._call.planner, on_block(part, box), self._call.request, given=True)
        made = run(call, pieces_of(operands, windows), settings, recorder)
        if recorder:
            self.records.append(recorder.of_section(part.numbers))
        for operand in operands:
            release_pages(operand.storage)
        return made

    def _limit(self) -> float | None:
        """The writer's buffers need a little, and what earlier blocks left resident still counts.

        That is the compiler, and freed memory at the top of the pool threads' heaps, which glibc does not trim.
        """
        limit = self._settings.limit
        if limit is None:
            return None
        compiler = COMPILER_BYTES if self._cold and compiler_is_loaded() else 0
        held = held_bytes([made for tensor, made in self._tensors.items() if tensor >= len(self._schedule.operands)])
        retained = 0.0
        if limit > _WORTH_MEASURING:
            retained = min(max(resident_bytes() - self._resident - compiler - held, 0), limit / 4)
        return max(limit - compiler - retained - held, limit / 16) * _COMPUTING_SHARE
