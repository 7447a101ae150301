"""The cost model's constants, in seconds on one thread. `einplan calibrate` replaces them for a machine."""

import json
import math
import os
import warnings
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

_FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Constants:
    step: float = 14e-6  # calling one kernel
    factor: float = 1.5e-6  # passing it one input
    dispatch: float = 70e-6  # waking the other threads and waiting for them
    fibre: float = 4e-9  # entering a loop over a fibre, which mispredicts a branch
    entry: float = 0.35e-9  # one scalar iteration
    value: float = 0.25e-9  # reading and multiplying one scalar
    lane: float = 0.09e-9  # the same for 8 bytes of a vector
    near: float = 1.2e-9  # a cache line from the shared cache
    far: float = 4e-9  # a cache line from memory
    meet: float = 12e-9  # starting an intersection
    probe: float = 0.7e-9  # looking one coordinate up in a scattered fibre
    search: float = 3e-9  # one halving in a galloping search, or one step of a merge
    touch: float = 1.0e-9  # adding into a row workspace
    emit: float = 2e-9  # appending one entry
    hashed: float = 25e-9  # adding into a hash table
    fresh_byte: float = 0.12e-9  # first use of newly allocated memory
    transpose: float = 9e-9  # one entry of a sparse matrix
    sort: float = 45e-9  # one entry, in any other reordering
    copy: float = 1.8e-9  # 8 bytes of a dense transposition
    gemm: float = 0.024e-9  # one float64 flop in BLAS
    gemm_byte: float = 0.07e-9  # one byte through BLAS
    gemm_call: float = 80e-9  # one matrix of a batch
    compile: float = 12e-3  # a kernel, before its loops
    compile_loop: float = 4e-3
    reference_step: float = 120e-6
    reference_tuple: float = 25e-9  # one partial tuple of a NumPy join, for each sparse input
    reference_cell: float = 2e-9  # one dense value under such a tuple, for each input


def calibration_file() -> Path:
    if folder := os.environ.get("EINPLAN_CACHE_DIR"):
        return Path(folder, "calibration.json")
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "einplan", "calibration.json")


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
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}.tmp")
    draft.write_text(json.dumps({"version": _FORMAT_VERSION, "seconds": asdict(constants)}, indent=1))
    draft.replace(file)
    current.cache_clear()
    return file
