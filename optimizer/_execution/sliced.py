"""Running several steps together over ranges of one index, and joining or adding the parts."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from optimizer._execution.pieces import join_rows, join_unordered, piece_of
from optimizer._execution.ranges import Range, balanced_ranges
from optimizer._execution.task import Arithmetic
from optimizer._execution.threads import run_each
from optimizer._plan.schedule import Step
from optimizer._tensors import convert
from optimizer._tensors.storage import Storage, filled

# The steps' inputs that come from outside, by (step, input), each with its level order.
Outside = dict[tuple[int, int], tuple[Storage, tuple[int, ...]]]


def run_sliced(
    index: int,
    parts: int,
    last: Step,
    outside: Outside,
    sizes: Sequence[int],
    run_part: Callable[[dict[tuple[int, int], Storage], list[int], float], Storage],
    arithmetic: Arithmetic,
    threads: int,
) -> Storage:
    rooted = [storage for storage, order in outside.values() if storage.tree and order[0] == index]
    spans = balanced_ranges(sizes[index], parts, rooted)
    joiner = _Joiner(last, index, sizes, arithmetic, spans)

    def run(part: int) -> None:
        start, stop = spans[part]
        narrowed: dict[tuple[int, int], Storage] = {}
        inputs = {}
        for place, (storage, order) in outside.items():
            if index in order:
                key = id(storage), order.index(index)
                if key not in narrowed:
                    narrowed[key] = convert.narrow(storage, key[1], start, stop)
                storage = narrowed[key]
            inputs[place] = storage
        joiner.add(part, run_part(inputs, [*sizes[:index], stop - start, *sizes[index + 1 :]], 1 / len(spans)))

    run_each(run, range(len(spans)), threads)
    return joiner.result(threads)


class _Joiner:
    def __init__(
        self, last: Step, index: int, sizes: Sequence[int], arithmetic: Arithmetic, spans: list[Range]
    ) -> None:
        self.shape = tuple(sizes[x] for x in last.output)
        self.axis = last.output.index(index) if index in last.output else None
        self.depth = len(last.sparse_part)
        self.semiring = arithmetic.semiring
        self.spans = spans
        self.waiting: dict[int, Storage] = {}
        self.added = 0
        self.lock = threading.Lock()
        if not self.depth:
            self.dense = filled(self.shape, arithmetic.dtype, self.semiring.zero if self.axis is None else None)

    def add(self, part: int, storage: Storage) -> None:
        if not self.depth and self.axis is not None:
            self.dense[(slice(None),) * self.axis + (slice(*self.spans[part]),)] = storage.values
            return
        with self.lock, np.errstate(all="ignore"):
            self.waiting[part] = storage
            # Adding in order makes the rounding the same on every run.
            while not self.depth and self.added in self.waiting:
                self.semiring.add(self.dense, self.waiting.pop(self.added).values, out=self.dense)
                self.added += 1

    def result(self, threads: int) -> Storage:
        if not self.depth:
            return Storage(self.shape, (), self.dense)
        parts = [self.waiting[part] for part in range(len(self.spans))]
        if self.axis is not None and self.axis >= self.depth:
            parts = [self._widened(part, span) for part, span in zip(parts, self.spans, strict=True)]
        moved = self.axis is not None and self.axis < self.depth
        pieces = [piece_of(part, self.axis or 0, span[0] * moved) for part, span in zip(parts, self.spans, strict=True)]
        if self.axis == 0:
            return join_rows(self.shape, pieces, None, all(part.ordered for part in parts), threads)
        return join_unordered(self.shape, pieces, self.semiring.add)

    def _widened(self, part: Storage, span: Range) -> Storage:
        """A slice of the tail, set into blocks of the full size."""
        assert self.axis is not None
        values = filled((len(part.values), *self.shape[self.depth :]), part.values.dtype, self.semiring.zero)
        values[(slice(None),) * (self.axis - self.depth + 1) + (slice(*span),)] = part.values
        return Storage(self.shape, part.tree, values, part.ordered)
