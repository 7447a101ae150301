"""Writing a result to a file block by block, so that it need not fit in memory."""

import math
import os
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from optimizer._api.call import Call
from optimizer._api.limits import COMPILER_BYTES, compiler_is_loaded, holdings_of
from optimizer._api.trace import Trace
from optimizer._errors import DTypeError, MemoryLimitError
from optimizer._files import check_savable, save
from optimizer._files.blockwise import Block, check_disk, is_dense_format, save_blocks
from optimizer._formats.mapping import release_pages
from optimizer._machine import resident_bytes, spare_bytes, trim_heap
from optimizer._planner.footprint import Footprint
from optimizer._runtime.progress import Meter, Portion
from optimizer._runtime.ranges import Box, even_ranges
from optimizer._tensors.operand import Operand

# A block takes this share of the limit, which leaves the rest to the steps that make it.
_BLOCK_SHARE = 0.125
_COMPUTING_SHARE = 0.9
# Under a smaller limit, the interpreter's own use hides what a block leaves behind.
_WORTH_MEASURING = 16e6
_LARGEST_BLOCK = 256e6
_MOST_BLOCKS = 1 << 20
# A block that does not fit is cut into this many.
_FAN = 4


def checked_path(out: Any) -> str | os.PathLike[str] | None:
    if out is not None:
        if not isinstance(out, str | os.PathLike):
            raise DTypeError(
                f"out must be a path, a NumPy array (for einsum) or a Dask client (not for a program), not {type(out)}"
            )
        check_savable(out)
    return out


def write_result(call: Call, operands: Sequence[Operand], path: str | os.PathLike[str], trace: Trace | None) -> Any:
    """Returns the path, as NumPy returns its `out`."""
    query, schedule = call.query, call.executable.schedule
    shape = query.shape(query.output)
    sparse = call.sparse_result and not is_dense_format(path)
    size = math.prod(shape) * call.request.dtype.itemsize
    if sparse:
        size = int(Footprint(schedule, holdings_of(operands)).result_bytes)
    else:
        check_disk(path, size)
    if not shape or 0 in query.sizes:
        save(path, call.run(operands, trace))
        return path
    started = perf_counter()
    maker = _BlockMaker(call, operands, sparse, traced=trace is not None)
    block_bytes = min((call.settings.limit or spare_bytes()) * _BLOCK_SHARE, _LARGEST_BLOCK)
    parts = int(np.clip(np.ceil(size / block_bytes), 1, _MOST_BLOCKS))
    save_blocks(path, shape, maker.blocks({}, 1.0, parts))
    if trace:
        trace.absorb_blocks(call.shown or schedule, maker.traces, perf_counter() - started)
        trace.notes.append(f"the result was written in {len(maker.traces)} block(s)")
    if maker.meter:
        maker.meter.finish()
    return path


class _BlockMaker:
    """Computes a call's result one block at a time, and cuts again any block that does not fit."""

    def __init__(self, call: Call, operands: Sequence[Operand], sparse: bool, traced: bool) -> None:
        self._call = call
        self._operands = operands
        self._output = "sparse" if sparse else "dense"
        self._traced = traced
        self._cold = not compiler_is_loaded()
        self._resident = resident_bytes()
        self.meter = Meter(call.settings.progress) if call.settings.progress else None
        self.traces: list[Trace] = []

    def blocks(self, box: Box, share: float, parts: int) -> Iterator[Block]:
        """Cuts the first axis that can be cut, so blocks come in row-major order."""
        query = self._call.query
        spans = {index: box.get(index, (0, query.sizes[index])) for index in query.output}
        index = next((index for index, (start, stop) in spans.items() if stop - start > 1), None)
        if parts == 1 or index is None:
            try:
                # Held in a list, so that this frame keeps no reference to a block that it has yielded.
                results = [self._compute(box, share)]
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
            yield from self.blocks(inner, share / len(ranges), math.ceil(parts / len(ranges)))

    def _compute(self, box: Box, share: float) -> Any:
        trim_heap()
        trace = Trace() if self._traced else None
        report = Portion(self.meter, share).advance if self.meter else None
        part = self._call.on_block(box, self._output, report, self._limit())
        result = part.run(self._call.pieces(self._operands, box), trace)
        if trace:
            self.traces.append(trace)
        for operand in self._operands:
            release_pages(operand.storage)
        return result

    def _limit(self) -> float | None:
        """The writer's buffers need a little, and what earlier blocks left resident still counts.

        That is the compiler, and freed memory at the top of the pool threads' heaps, which glibc does not trim.
        """
        limit = self._call.settings.limit
        if limit is None:
            return None
        compiler = COMPILER_BYTES if self._cold and compiler_is_loaded() else 0
        retained = 0.0
        if limit > _WORTH_MEASURING:
            retained = min(max(resident_bytes() - self._resident - compiler, 0), limit / 4)
        return max(limit - compiler - retained, limit / 16) * _COMPUTING_SHARE
