"""Calling a kernel: arrays become addresses in a frame, beside scratch."""

import ctypes
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimizer._codegen.compiler import Kernel
from optimizer._codegen.frame import HALTED, TALLY_WORDS
from optimizer._codegen.spec import Form, form_of
from optimizer._errors import MemoryLimitError
from optimizer._formats.fibres import Array
from optimizer._formats.storage import Storage
from optimizer._machine import ALLOWANCE, Allowance, require_bytes
from optimizer._runtime.kernels.team import run_parts
from optimizer._runtime.ranges import Range

_LINE = 64
_KEPT_SCRATCH = 1 << 14
_LATEST_SCRATCH = 1 << 22
_BLANK_TALLY = array("q", [0] * TALLY_WORDS)
# Stands for every empty array, since a kernel may read the first element of one and ignore it.
_NOTHING = array("q", [0, 0])
_word_at, _HEADER = ctypes.c_size_t.from_address, object.__basicsize__


class Binding(NamedTuple):
    form: Form
    words: list[int]
    ranges: dict[int, list[Range]]  # of the outermost level, by number of parts


def address(block: Array) -> int:
    """That of its data, which NumPy's ABI keeps first after the object's header. `ctypes.data` takes 2 microseconds."""
    return _word_at(id(block) + _HEADER).value if block.size else _NOTHING.buffer_info()[0]


def words_of(storage: Storage) -> list[int]:
    values = storage.values
    words: list[int] = []
    for level in storage.tree:
        if level is not None:
            words += address(level.pos), address(level.crd)
    words.append(address(values))
    for stride in values.strides:
        words.append(stride // values.itemsize)
    if storage.tree:
        words.append(len(values))
    return words


def bind(storage: Storage) -> Binding:
    storage.binding = binding = Binding(form_of(storage), words_of(storage), {})
    return binding


class WorkspaceTooLarge(MemoryLimitError):
    """Cutting the loop at `depth` shrinks it most."""

    depth = 0


class _Arenas(NamedTuple):
    blocks: tuple[Array, Array]
    addresses: list[int]


class ScratchLayout:
    """Offsets into two arenas, of which only the first is zeroed. A kernel leaves them fit for its next call."""

    _latest: "ScratchLayout | None" = None

    def __init__(self, kernel: Kernel, sizes: Sequence[int], longest_fibre: int) -> None:
        self.totals = [0, 0]
        self.slots = []
        self.by_loop: Counter[int] = Counter()  # the bytes that grow with each loop's size
        for itemsize, length, loop, zeroed in kernel.traits.scratch:
            if length in ("axis", "fibre"):
                # Branchless writes touch one slot past the end.
                length = 1 + (sizes[loop] if length == "axis" else min(sizes[loop], longest_fibre))
                self.by_loop[loop] += length * itemsize
            arena = 0 if zeroed else 1
            self.slots.append((arena, self.totals[arena]))
            self.totals[arena] += -(-int(length) * itemsize // _LINE) * _LINE
        if ALLOWANCE.get() is None:  # otherwise each launch counts it
            require_bytes(self.totals[0], "a kernel's workspace")
        self.idle: list[_Arenas] = []

    def count_against(self, allowance: Allowance, copies: int) -> None:
        needed = copies * sum(self.totals)
        try:
            allowance.take(needed, "a kernel's workspace")
        except MemoryLimitError as error:
            if 2 * self.by_loop.total() < allowance.limit:  # other things take most of the room
                raise
            refusal = WorkspaceTooLarge(str(error))
            [(refusal.depth, _)] = self.by_loop.most_common(1)
            raise refusal from None

    def take(self) -> _Arenas:
        try:
            return self.idle.pop()
        except IndexError:
            blocks = np.zeros(self.totals[0] + _LINE, np.uint8), np.empty(self.totals[1] + _LINE, np.uint8)
            starts = [-(-address(block) // _LINE) * _LINE for block in blocks]
            return _Arenas(blocks, [starts[arena] + offset for arena, offset in self.slots])

    def release(self) -> None:
        """Called after a launch. Cached plans keep only small scratch, but the latest may be a little larger."""
        size = self.totals[0] + self.totals[1]
        if size * len(self.idle) > _LATEST_SCRATCH:
            self.idle.clear()
        elif size > _KEPT_SCRATCH and ScratchLayout._latest is not self:
            ScratchLayout.drop_latest()
            ScratchLayout._latest = self

    @staticmethod
    def drop_latest() -> None:
        if latest := ScratchLayout._latest:
            latest.idle.clear()


def call(
    kernel: Kernel, span: Range, capacity: int, outputs: list[int], inputs: list[int], scratch: ScratchLayout | None
) -> tuple[int, array]:
    """Returns whether the output is full, and the kernel's tally."""
    tally = _BLANK_TALLY[:]
    words = [*span, capacity, tally.buffer_info()[0], *outputs, *inputs]
    arenas = scratch and scratch.take()
    frame = array("q", words + arenas.addresses if arenas else words)
    status = kernel.call(frame.buffer_info()[0])
    if status == HALTED:
        raise KeyboardInterrupt
    if scratch and arenas:
        scratch.idle.append(arenas)
    return status, tally


def call_together(
    kernel: Kernel,
    spans: Sequence[Range],
    outputs: Sequence[int],
    inputs: list[int],
    scratch: ScratchLayout | None,
    threads: int,
) -> list[array] | None:
    """The tallies of a short kernel with one array as each span's output. None if the team cannot take it."""
    tallies = [_BLANK_TALLY[:] for _ in spans]
    parts: list[int] = []
    for span, tally, output in zip(spans, tallies, outputs, strict=True):
        parts += *span, 0, tally.buffer_info()[0], output
    arenas = [scratch.take() for _ in range(threads)] if scratch else []
    ran = run_parts(kernel.address, parts, [inputs + each.addresses for each in arenas] or [inputs] * threads)
    if scratch:
        scratch.idle += arenas
    return tallies if ran else None
