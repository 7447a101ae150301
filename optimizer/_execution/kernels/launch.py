"""Running a compiled step over slices of its outermost loop."""

import math
from collections.abc import Sequence

import numpy as np

from optimizer._execution.kernels.binding import Binding, ScratchLayout, address, call
from optimizer._execution.kernels.compiler import Kernel
from optimizer._execution.kernels.growing import GrowingOutput
from optimizer._execution.kernels.spec import Spec
from optimizer._execution.ranges import Range, balanced_ranges, count_parts
from optimizer._execution.task import Tally
from optimizer._execution.threads import run_each
from optimizer._fibres import Tree
from optimizer._plan.schedule import Estimate
from optimizer._tensors.storage import Storage, filled

# Slices that add into the same cells each get a copy of the output. Up to this size, copies are free.
_SMALL_OUTPUT = 1 << 12
# Up to this size, scratch is sized by the axes alone, and so is laid out once.
_SMALL_AXIS = 1 << 20


class Launch:
    """A kernel with the inputs that stand behind its factors."""

    def __init__(self, spec: Spec, kernel: Kernel, sources: list[int], estimate: Estimate) -> None:
        self.spec = spec
        self.kernel = kernel
        self.sources = sources
        self.estimate = estimate
        self._rooted = [s for s, f in zip(sources, spec.factors, strict=True) if f.form.levels and f.loops[0] == 0]
        self._zero = None if kernel.lowered.fills_output else spec.arithmetic.semiring.zero
        self._disjoint = 0 in spec.output
        self._grows = spec.assembly not in ("dense", "pattern")
        self._scratch: tuple[Sequence[int], ScratchLayout | None] = (), None
        self.last_entries = 0  # a hint for the next call's capacity

    def run(
        self, storages: Sequence[Storage], bindings: Sequence[Binding], sizes: Sequence[int], threads: int, share: float
    ) -> tuple[Storage, Tally]:
        """`sizes` are the loops'. `share` is the part of the step that these storages make up."""
        spec = self.spec
        inputs = list(sizes)
        for source in self.sources:
            inputs += bindings[source].words
        scratch = self._scratch_for(storages, sizes) if self.kernel.lowered.scratch else None
        shape = tuple([sizes[loop] for loop in spec.output])
        parts = count_parts(self.estimate.seconds * share, threads)
        if parts > threads and not self._disjoint and (spec.sparse_depth or math.prod(shape) > _SMALL_OUTPUT):
            parts = threads
        spans = [(0, sizes[0])] if parts == 1 else self._spans(storages, bindings, sizes[0], parts)
        if self._grows:
            expected = self.last_entries or self.estimate.stored * share / math.prod(shape[spec.sparse_depth :])
            result, tally = GrowingOutput(spec, self.kernel, shape, inputs, scratch).run(spans, threads, expected)
            self.last_entries = len(result.values)
            return result, tally

        tree: Tree = ()
        ordered, cells = True, shape
        if spec.mask >= 0:
            mask = storages[self.sources[spec.mask]]
            tree, ordered, cells = mask.tree, mask.ordered, (len(mask.values), *shape[spec.sparse_depth :])
        dtype = spec.arithmetic.dtype
        if len(spans) == 1:
            values = filled(cells, dtype, self._zero)
            words = call(self.kernel, spans[0], 0, [address(values)], inputs, scratch)[1]
            return Storage(shape, tree, values, ordered), Tally(words[0], words[1], words[2])

        values = filled(cells if self._disjoint else (len(spans), *cells), dtype, self._zero)
        base, stride = address(values), 0 if self._disjoint else values.strides[0]
        tallies = run_each(
            lambda part: call(self.kernel, spans[part], 0, [base + part * stride], inputs, scratch)[1],
            range(len(spans)),
            threads,
        )
        if not self._disjoint:
            with np.errstate(all="ignore"):
                values = np.asarray(spec.arithmetic.semiring.add.reduce(values, axis=0, dtype=dtype))
        return Storage(shape, tree, values, ordered), Tally(*list(map(sum, zip(*tallies, strict=True)))[:3])

    def _spans(self, storages: Sequence[Storage], bindings: Sequence[Binding], size: int, parts: int) -> list[Range]:
        if len(self._rooted) != 1 and len({id(storages[source]) for source in self._rooted}) != 1:
            return balanced_ranges(size, parts, [storages[source] for source in self._rooted])
        known = bindings[self._rooted[0]].ranges
        if parts not in known:
            known[parts] = balanced_ranges(size, parts, [storages[self._rooted[0]]])
        return known[parts]

    def _scratch_for(self, storages: Sequence[Storage], sizes: Sequence[int]) -> ScratchLayout | None:
        known_sizes, layout = self._scratch
        if known_sizes != sizes:
            if max(sizes) > _SMALL_AXIS:
                return ScratchLayout(self.kernel, sizes, max([len(s.values) for s in storages if s.tree], default=0))
            layout = ScratchLayout(self.kernel, sizes, _SMALL_AXIS)
            self._scratch = sizes, layout
        return layout
