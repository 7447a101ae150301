"""A grid of blocks: reading the inputs of each, running them side by side, and splitting those that prove too large."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence

from optimizer._errors import MemoryLimitError
from optimizer._formats import convert
from optimizer._formats.mapping import release_pages
from optimizer._formats.storage import Storage
from optimizer._logical.query import Indices
from optimizer._machine import ALLOWANCE, SLIGHT_BYTES, Allowance, allowing, forget
from optimizer._plan.schedule import Access
from optimizer._runtime.joining import DenseJoiner, SparseJoiner
from optimizer._runtime.ranges import Box, balanced_ranges, even_ranges
from optimizer._runtime.threads import interruptibly, run_each
from optimizer._tensors.operand import Operand, View

# A block that does not fit is cut into this many. Each failure wastes about one block's work.
_FAN = 4
_MOST_SPLITS = 2000
# A part of more bytes than this is not left waiting for those before it; its thread waits instead.
_PATIENT_BYTES = 256
# Under a limit, an input of sliced steps is converted once and for all if that takes at most this share of the room.
_WHOLE_SHARE = 0.2
# What one block gives for each output. None has no entries.
Parts = list[Storage | None]


class Crowded(MemoryLimitError):
    """A block ran out of room. Cutting `index` should help most, if anything can."""

    def __init__(self, message: str, index: int | None) -> None:
        super().__init__(message)
        self.index = index


class Source:
    """An input that comes from outside the sliced steps, converted whole or else block by block."""

    def __init__(self, operand: Operand, access: Access, view: View, whole: Storage | None) -> None:
        self.view = view if whole is None else None
        self.storage = operand.storage if whole is None else whole
        self.order = operand.order
        self.indices: Indices = access.order
        if whole is None:
            self.indices = access.axes if self.order is None else tuple(access.axes[axis] for axis in self.order)

    def read(self, box: Box, known: dict[object, Storage]) -> Storage:
        """`known` lets the inputs of one block that are the same tensor stay the same object."""
        windows = tuple([(level, *box[index]) for level, index in enumerate(self.indices) if index in box])
        key = id(self.storage), windows, self.view, self.view and self.order
        if key not in known:
            storage = self.storage
            for window in windows:
                storage = convert.narrow(storage, *window)
            known[key] = storage if self.view is None else Operand(storage, self.order).read(self.view)
        return known[key]


def read_whole(operand: Operand, view: View) -> Storage | None:
    """The operand as a step reads it, unless converting all of it would take too much of the room."""
    allowance = ALLOWANCE.get()
    if allowance is None:
        return operand.read(view)
    before = operand.converted_bytes()
    try:
        with allowing(Allowance(allowance.room * _WHOLE_SHARE)):
            return operand.read(view)
    except MemoryLimitError:
        return None
    finally:
        allowance.held += operand.converted_bytes() - before


def grid_of(cuts: Sequence[tuple[int, int]], sizes: Sequence[int], sources: Sequence[Source]) -> list[Box]:
    """The blocks, for these numbers of parts along these indices."""
    spans = [
        balanced_ranges(sizes[index], parts, [s.storage for s in sources if s.storage.tree and s.indices[0] == index])
        for index, parts in cuts
    ]
    return [dict(zip([index for index, _ in cuts], block, strict=True)) for block in itertools.product(*spans)]


class Blocks:
    """`run_block` is given a box and its share of the work. Parts join in order, so every run rounds alike."""

    def __init__(
        self,
        sizes: Sequence[int],
        sources: Sequence[Source],
        run_block: Callable[[Box, float], Parts],
        joiners: Sequence[DenseJoiner | SparseJoiner],
    ) -> None:
        self._sizes = sizes
        self._sources = sources
        self._run_block = run_block
        self._joiners = joiners
        self._overlapping = any([joiner.overlapping for joiner in joiners])
        self._allowance = ALLOWANCE.get()
        self._changed = threading.Condition()
        self._waiting: dict[int, list[tuple[Box, Parts]]] = {}
        self._finished: set[int] = set()
        self._turn = self._splits = 0
        self._failed = False

    def run(self, boxes: Sequence[Box], at_once: int) -> None:
        # A sparse output grows while the blocks run, by up to what they hold.
        shares = at_once * (2 if SparseJoiner in map(type, self._joiners) else 1)

        def run_one(number: int) -> None:
            try:
                for box, part in self._parts(boxes[number], 1 / len(boxes), shares):
                    self._deliver(number, box, part)
                    del part
                with self._changed:
                    self._finished.add(number)
                    self._join_waiting()
            except BaseException:
                with self._changed:
                    self._failed = True
                    self._changed.notify_all()
                raise

        if at_once == 1:
            run_each(run_one, range(len(boxes)), 1)
        else:  # blocks wait for each other, so none may run where an interrupt can break in
            interruptibly(lambda _: run_each(run_one, range(len(boxes)), at_once))

    def _parts(self, box: Box, share: float, shares: int) -> Iterator[tuple[Box, Parts]]:
        if self._allowance is None:
            yield box, self._run_block(box, share)
            return
        pending = [(box, share)]
        while pending and not self._failed:
            box, share = pending.pop()
            self._allowance.tidy()
            try:
                with allowing(Allowance(self._allowance.room / shares + SLIGHT_BYTES)):
                    parts = [self._run_block(box, share)]
            except Crowded as crowded:
                self._splits += 1
                if crowded.index is None or self._splits > _MOST_SPLITS:
                    raise
                forget(crowded)
                start, stop = box.get(crowded.index, (0, self._sizes[crowded.index]))
                spans = even_ranges(stop - start, _FAN)[::-1]
                pending += [(box | {crowded.index: (start + a, start + b)}, share / len(spans)) for a, b in spans]
                continue
            finally:
                for source in self._sources:
                    release_pages(source.storage)
            yield box, parts.pop()

    def _deliver(self, number: int, box: Box, part: Parts) -> None:
        if not self._overlapping:
            self._join(box, part)
            return
        with self._changed:
            if self._allowance is not None and sum([each.nbytes for each in part if each]) > _PATIENT_BYTES:
                self._changed.wait_for(lambda: self._turn == number or self._failed)
            self._waiting.setdefault(number, []).append((box, part))
            self._join_waiting()

    def _join_waiting(self) -> None:
        while not self._failed:
            for box, part in self._waiting.pop(self._turn, ()):
                self._join(box, part)
            if self._turn not in self._finished:
                break
            self._finished.remove(self._turn)
            self._turn += 1
        self._changed.notify_all()

    def _join(self, box: Box, parts: Parts) -> None:
        for joiner, part in zip(self._joiners, parts, strict=True):
            if part is not None:
                joiner.add(box, part)
