"""Calling a kernel: arrays become addresses in a frame, beside fresh scratch."""

import ctypes
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from optimizer._execution.kernels.compiler import Kernel
from optimizer._execution.kernels.frame import TALLY_WORDS
from optimizer._execution.kernels.spec import Form, form_of
from optimizer._execution.ranges import Range
from optimizer._machine import ALLOWANCE, require_bytes
from optimizer._tensors.storage import Storage

_LINE = 64
_BLANK_TALLY = array("q", [0] * TALLY_WORDS)
_addressof, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


class Binding(NamedTuple):
    form: Form
    words: list[int]
    ranges: dict[int, list[Range]]  # of the outermost level, by number of parts


def address(block: Any) -> int:
    """The buffer protocol is three times quicker than `ctypes.data`, but takes only writable, contiguous arrays."""
    flags = block.flags
    return _addressof(_first_byte(block)) if flags.carray and block.size else block.ctypes.data


def bind(storage: Storage) -> Binding:
    values = storage.values
    words = [address(block) for level in storage.tree if level is not None for block in (level.pos, level.crd)]
    words.append(address(values))
    words += [stride // values.itemsize for stride in values.strides]
    storage.binding = binding = Binding(form_of(storage), words, {})
    return binding


class ScratchLayout:
    """Offsets into two arenas, of which only the first is zeroed."""

    def __init__(self, kernel: Kernel, sizes: Sequence[int], longest_fibre: int) -> None:
        self.totals = [0, 0]
        self.slots = []
        for buffer, length, loop, zeroed in kernel.lowered.scratch:
            if length in ("axis", "fibre"):
                # Branchless writes touch one slot past the end.
                length = 1 + (sizes[loop] if length == "axis" else min(sizes[loop], longest_fibre))
            arena = 0 if zeroed else 1
            self.slots.append((arena, self.totals[arena]))
            self.totals[arena] += -(-int(length) * np.dtype(buffer.dtype).itemsize // _LINE) * _LINE
        if ALLOWANCE.get() is None:  # otherwise each launch counts it
            require_bytes(self.totals[0], "a kernel's workspace")


def call(
    kernel: Kernel, span: Range, capacity: int, outputs: list[int], inputs: list[int], scratch: ScratchLayout | None
) -> tuple[int, array]:
    """Returns the kernel's status and its tally."""
    tally = _BLANK_TALLY[:]
    frame = array("q", [*span, capacity, tally.buffer_info()[0], *outputs, *inputs])
    if scratch is not None:
        arenas = np.zeros(scratch.totals[0] + 1, np.uint8), np.empty(scratch.totals[1] + 1, np.uint8)
        bases = address(arenas[0]), address(arenas[1])
        frame.extend([bases[arena] + offset for arena, offset in scratch.slots])
    return kernel.call(frame.buffer_info()[0]), tally
