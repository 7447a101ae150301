"""Running a kernel that holds a row or a tile at a time, and fills an output for each of its readers."""

import math
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from optimizer._codegen.compiler import Kernel
from optimizer._codegen.selections import NOWHERE
from optimizer._codegen.spec import Selection, Spec
from optimizer._formats import convert
from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage, filled
from optimizer._machine import ALLOWANCE
from optimizer._plan.nest import useful_threads
from optimizer._plan.schedule import Estimate
from optimizer._runtime.kernels.binding import Binding, ScratchLayout, address, call, call_together
from optimizer._runtime.kernels.launch import Launch
from optimizer._runtime.progress import Gauge
from optimizer._runtime.ranges import count_parts
from optimizer._runtime.task import Tally
from optimizer._runtime.threads import run_each

# Slices that add into the same cells each get a copy of them. Together the copies take at most this many bytes.
_COPIED_BYTES = 1 << 22
# Each slice of a tiled kernel packs the whole second side, which takes as long as a few dozen rows do.
_ROWS_PER_PACKING = 1000


class FusedLaunch(Launch):
    def __init__(
        self, spec: Spec, kernel: Kernel, sources: list[int], estimate: Estimate, others: Sequence[int] = ()
    ) -> None:
        """`others` are the places of the readers' own inputs among the storages."""
        super().__init__(spec, kernel, [*sources, *others], estimate)

    def _run(
        self,
        storages: Sequence[Storage],
        bindings: Sequence[Binding],
        sizes: Sequence[int],
        threads: int,
        share: float,
        gauge: Gauge | None,
        scratch: ScratchLayout | None,
        halt: int,
    ) -> tuple[Any, Tally]:
        readers, inputs = self.spec.readers, self.inputs(bindings, sizes, halt)
        shapes = [
            tuple([sizes[loop] for loop in r.output] + ([r.selection.kept + 1] if r.selection else [])) for r in readers
        ]
        shared = [0 not in reader.output or self.spec.mirrored for reader in readers]
        copy_bytes = sum([8 * math.prod(shape) for shape, copied in zip(shapes, shared, strict=True) if copied])
        seconds = self.estimate.seconds * share
        threads = useful_threads(seconds, copy_bytes, threads)
        if allowance := ALLOWANCE.get():
            threads = self._threads_within(allowance, threads, copy_bytes, scratch)
        parts = count_parts(seconds, threads)
        if self.spec.tiled:
            parts = min(parts, threads * max(sizes[0] // threads // _ROWS_PER_PACKING, 1))
        # Mirrored rows grow longer, and the longest are best started first.
        spans = self._spans(storages, bindings, sizes[0], parts)[:: -1 if self.spec.mirrored else 1]
        room = min(_COPIED_BYTES, allowance.room / 8) if allowance else _COPIED_BYTES
        copies = min(max(int(room / (copy_bytes or 1)), threads), len(spans))
        arrays = [
            filled(
                (copies if copied else 1, *shape),
                np.dtype(r.stored),
                None if len(r.output) == len(self.spec.sink.output) else r.arithmetic.semiring.zero,
            )
            for r, shape, copied in zip(readers, shapes, shared, strict=True)
        ]
        positions = [
            filled((1, *shape), np.dtype(np.int64), NOWHERE)
            for r, shape in zip(readers, shapes, strict=True)
            if r.selection
        ]

        def outputs_of(part: int) -> list[int]:
            return [address(each) + part % len(each) * each.strides[0] for each in arrays + positions]

        def run_part(part: int) -> array:
            words = call(self.kernel, spans[part], 0, outputs_of(part), inputs, scratch)[1]
            if gauge:
                gauge.advance(1 / len(spans))
            return words

        tallies = None
        if self._is_brisk(halt, threads) and len(arrays + positions) == 1 < copies == len(spans) and gauge is None:
            own = [outputs_of(part)[0] for part in range(copies)]
            tallies = call_together(self.kernel, spans, own, inputs, scratch, min(threads, copies))
        if tallies is None:
            rounds = [range(first, min(first + copies, len(spans))) for first in range(0, len(spans), copies)]
            tallies = [tally for parts in rounds for tally in run_each(run_part, parts, threads)]
        outputs = []
        with np.errstate(all="ignore"):
            for reader, shape, each in zip(readers, shapes, arrays, strict=True):
                if selection := reader.selection:
                    fill = storages[self.sources[selection.fill]].values
                    outputs.append(_selected(selection, each[0, ..., :-1], positions.pop(0)[0, ..., :-1], fill))
                    continue
                values = (
                    each[0, ...]
                    if len(each) == 1
                    else np.asarray(reader.arithmetic.semiring.add.reduce(each, 0, each.dtype))
                )
                outputs.append(convert.cast(Storage(shape, (), values), reader.arithmetic.dtype))
        return outputs, Tally(*[sum(tally[word] for tally in tallies) for word in range(3)])


def _selected(selection: Selection, values: Array, positions: Array, fill: Array) -> Storage:
    """In the layout of the transform's output. The kernel never came to a row that the operands lack."""
    if (missed := positions[..., 0] == NOWHERE).any():
        values[missed], positions[missed] = fill, np.arange(selection.kept)
    if selection.dtype is None:
        return Storage(positions.shape[:-1], (), convert.contiguous(positions[..., 0]))
    both = filled((*values.shape[:-1], 2 * selection.kept), np.dtype(selection.dtype), None)
    return Storage(both.shape, (), np.concatenate([positions, values], -1, both, casting="unsafe"))
