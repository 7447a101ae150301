"""The cost model's constants, in seconds on one thread. `einplan calibrate` replaces them for a machine."""

import json
import math
import os
import warnings
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from optimizer._machine import cache_folder
from optimizer._plan.nest import COPY_BYTE_SECONDS, THREAD_SECONDS

_FORMAT_VERSION = 1
# Threads rarely scale perfectly: slices are uneven and share the memory bus.
_THREAD_EFFICIENCY = 0.88
# Memory is this many times slower if a tensor's rows are taken out of order (timed on 36,692 × 4 × 16, head by head).
SKIPPING = 2


@dataclass(frozen=True, slots=True)
class Constants:
    step: float = 9e-6  # calling one kernel
    factor: float = 2e-6  # passing it one input
    dispatch: float = 140e-6  # running on two threads in place of one
    fibre: float = 3.5e-9  # entering a loop over a fibre, which mispredicts a branch
    entry: float = 0.27e-9  # one scalar iteration
    value: float = 0.33e-9  # reading and multiplying one scalar
    lane: float = 0.045e-9  # the same for 8 bytes of a vector
    near: float = 1.2e-9  # a cache line from the shared cache
    far: float = 5e-9  # a cache line from memory
    meet: float = 16e-9  # starting an intersection
    probe: float = 0.85e-9  # looking one coordinate up in a scattered fibre
    search: float = 2.5e-9  # one halving in a galloping search, or one step of a merge
    touch: float = 1.5e-9  # adding into a row workspace
    emit: float = 1.5e-9  # appending one entry
    hashed: float = 15e-9  # adding into a hash table
    fresh_byte: float = 0.08e-9  # first use of newly allocated memory
    transpose: float = 11e-9  # one entry of a sparse matrix
    sort: float = 55e-9  # one entry, in any other reordering
    copy: float = 1.8e-9  # 8 bytes of a dense transposition
    gemm: float = 0.024e-9  # one float64 flop in BLAS
    gemm_byte: float = 0.04e-9  # one byte through BLAS
    gemm_call: float = 60e-9  # one matrix of a batch
    compile: float = 6e-3  # a kernel, before its loops
    compile_loop: float = 7e-3
    reference_step: float = 90e-6
    reference_tuple: float = 80e-9  # one partial tuple of a NumPy join, for each sparse input
    reference_cell: float = 1e-9  # one dense value under such a tuple, for each input

    @property
    def handover(self) -> float:
        """Checking an intermediate and binding it to the step that reads it."""
        return 2 * self.step

    def on_threads(self, serial: float, threads: float, copy_bytes: float = 0.0) -> float:
        """The seconds on the best number of threads, if each needs its own copy of so many bytes."""
        each = max(self.dispatch / 2, THREAD_SECONDS) + copy_bytes * COPY_BYTE_SECONDS
        threads = int(min(threads, max(math.sqrt(serial / each), 2)))
        return min(serial, serial / (1 + max(threads - 1, 0) * _THREAD_EFFICIENCY) + each * threads)


def calibration_file() -> Path:
    return cache_folder() / "calibration.json"


@cache
def current() -> Constants:
    file = calibration_file()
    try:
        stored = json.loads(file.read_bytes())
        if stored["version"] != _FORMAT_VERSION or not all(0 < v < math.inf for v in stored["seconds"].values()):
            raise ValueError("it has another format version, or a constant that is not positive")
        return Constants(**stored["seconds"])
    except (FileNotFoundError, NotADirectoryError):
        return Constants()
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        warnings.warn(f"ignoring {file} ({error}); run `einplan calibrate` to replace it", stacklevel=2)
        return Constants()


def store(constants: Constants) -> Path:
    file = calibration_file()
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}.tmp")
    draft.write_text(json.dumps({"version": _FORMAT_VERSION, "seconds": asdict(constants)}, indent=1))
    draft.replace(file)
    current.cache_clear()
    return file
