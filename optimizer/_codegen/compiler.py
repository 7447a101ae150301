"""From a spec to a callable kernel, through the kernel cache."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from optimizer._cache import Cache
from optimizer._codegen.emit import assembly
from optimizer._codegen.ir import Function
from optimizer._codegen.lanes import split_lanes
from optimizer._codegen.lowering import Lowered, lower
from optimizer._codegen.spec import Spec

# ctypes releases the GIL for the length of the call.
_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class Kernel(NamedTuple):
    call: Callable[[int], int]  # takes the frame's address, and returns 0, FULL or HALTED
    address: int
    routines: tuple[int, ...]  # their addresses, which are arguments like any other
    lowered: Lowered
    owners: tuple[Any, ...]  # keep the machine code alive


KERNELS: Cache[Kernel] = Cache(512)
_ROUTINES: dict[Function, Any] = {}


def compile_kernel(spec: Spec, cache: bool) -> Kernel:
    from optimizer._codegen.llvm import Effort, compile_assembly

    lowered, known = lower(spec), _ROUTINES if cache else {}
    for routine in lowered.routines:
        if routine not in known:
            known.setdefault(routine, compile_assembly(assembly(routine, False), "light"))
    function = split_lanes(lowered.function) if spec.lanes.bit_count() > 1 else lowered.function
    only_joins = spec.lanes == 1 and lowered.intersects
    effort: Effort = "vectorise" if lowered.vectorises else "light" if only_joins else "full"
    code = compile_assembly(assembly(function, True, bool(spec.sink.terms or spec.readers)), effort)
    routines = tuple([known[routine].address for routine in lowered.routines])
    kernel = Kernel(_SIGNATURE(code.address), code.address, routines, lowered, (code, known))
    return KERNELS.put(spec, kernel) if cache else kernel
