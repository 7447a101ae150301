"""From a spec to a callable kernel, through the caches in memory and on disk."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from optimizer._cache import Cache
from optimizer._codegen.emit import assembly
from optimizer._codegen.ir import Function
from optimizer._codegen.lanes import split_lanes
from optimizer._codegen.lowering import Lowered, lower
from optimizer._codegen.modules import Module, compiled_module, stored_module
from optimizer._codegen.spec import Spec

# ctypes releases the GIL for the length of the call.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class Traits(NamedTuple):
    """What a launch must know of a kernel. It is stored with the code, which spares lowering the spec again."""

    scratch: Sequence[tuple[int, str | int, int, bool]]  # as in `Scratch`, with the size of an element for the buffer
    fills_output: bool
    ordered_rows: bool
    ordered_entries: bool
    routines: Sequence[str]  # their keys


class Kernel(NamedTuple):
    call: Callable[[int], int]  # takes the frame's address, and returns 0, FULL or HALTED
    address: int
    routines: tuple[int, ...]  # their addresses, which are arguments like any other
    traits: Traits
    cached: bool
    is_draft: bool
    owners: tuple[Module, ...]  # keep the machine code alive


KERNELS: Cache[Kernel] = Cache(512)
_ROUTINES: dict[str, Module] = {}


def stored_kernel(spec: Spec) -> Kernel | None:
    """From the disk, if some process has compiled it."""
    if (module := stored_module(repr(spec))) is None:
        return None
    routines = {
        key: found for key in Traits(*module.notes).routines if (found := _ROUTINES.get(key) or stored_module(key))
    }
    _ROUTINES.update(routines)
    return _kernel(spec, module, routines, True) if len(routines) == len(Traits(*module.notes).routines) else None


def compile_kernel(spec: Spec, cache: bool, draft: bool = False) -> Kernel:
    """A `draft` is quicker to make and slower to run. It is kept in memory only, until the real kernel replaces it."""
    if cache and (kernel := KERNELS.get(spec)) and (draft or not kernel.is_draft):
        return kernel
    lowered, routines = lower(spec), {}
    draft &= not lowered.vectorises  # those lose far more
    for routine in lowered.routines:
        key = _key_of(routine)
        found = cache and (_ROUTINES.get(key) or stored_module(key) or (draft and _ROUTINES.get(f"draft {key}")))
        routines[key] = found or compiled_module(
            key if cache and not draft else None, partial(_routine_source, routine, draft)
        )
        if cache:
            _ROUTINES[f"draft {key}" if draft else key] = routines[key]
    module = compiled_module(repr(spec) if cache and not draft else None, partial(_kernel_source, spec, lowered, draft))
    return _kernel(spec, module, routines, cache, draft)


def _kernel(spec: Spec, module: Module, known: dict[str, Module], cache: bool, draft: bool = False) -> Kernel:
    traits, address = Traits(*module.notes), module.code.address
    routines = [known[key] for key in traits.routines]
    addresses = tuple([routine.code.address for routine in routines])
    kernel = Kernel(_SIGNATURE(address), address, addresses, traits, cache, draft, (module, *routines))
    return KERNELS.put(spec, kernel) if cache else kernel


def _key_of(routine: Function) -> str:
    """Routines of one name differ only in their parameters' types."""
    return f"{routine.name}{routine.parameters}"


def _routine_source(routine: Function, draft: bool) -> tuple[str, Any, None]:
    return assembly(routine, False), "draft" if draft else "light", None


def _kernel_source(spec: Spec, lowered: Lowered, draft: bool) -> tuple[str, Any, Traits]:
    function = split_lanes(lowered.function) if spec.lanes.bit_count() > 1 else lowered.function
    effort = "vectorise" if lowered.vectorises else "light" if spec.lanes == 1 and lowered.intersects else "full"
    traits = Traits(
        [(np.dtype(buffer.dtype).itemsize, *rest) for buffer, *rest in lowered.scratch],  # type: ignore[misc]
        *(lowered.fills_output, lowered.ordered_rows, lowered.ordered_entries),
        list(map(_key_of, lowered.routines)),
    )
    return assembly(function, True, bool(spec.sink.terms or spec.readers)), "draft" if draft else effort, traits
