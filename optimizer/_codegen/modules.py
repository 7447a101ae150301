"""Machine code by its key: from this process's memory, from the cache on disk, or from the compiler."""

import ctypes
import hashlib
import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from optimizer._codegen import store
from optimizer._codegen.linking import MachineCode, linked
from optimizer._interrupts import holding
from optimizer._machine import hold_across_forks

if TYPE_CHECKING:
    from optimizer._codegen.llvm import Effort

# The packages whose source decides what code a key stands for.
_SOURCES = ("_codegen", "_logical", "_plan")
# The lines of /proc/cpuinfo that tell processors apart, on x86 and on Arm.
_PROCESSOR_FIELDS = (b"vendor_id", b"cpu family", b"model", b"flags", b"Features", b"CPU ")


class Module(NamedTuple):
    code: MachineCode
    notes: Any  # what its caller must know of it, as JSON values


class _Compiler:
    """LLVM is used by one thread at a time. A fork waits for that thread, or the child would inherit LLVM's locks."""

    lock = threading.RLock()

    @classmethod
    def renew(cls) -> None:
        cls.lock = threading.RLock()


hold_across_forks(lambda: _Compiler.lock, _Compiler.renew)


@cache
def has_compiler() -> bool:
    """llvmlite is installed only on the platforms for which it has wheels."""
    return find_spec("llvmlite") is not None


def compiler_is_loaded() -> bool:
    return "llvmlite.binding" in sys.modules


def stored_module(key: str) -> Module | None:
    if (contents := store.read(_origin() + key)) is None:
        return None
    notes, _, code = contents.partition(b"\n")
    return Module(_loaded(code), json.loads(notes))


def compiled_module(key: str | None, write: Callable[[], tuple[str, "Effort", Any]]) -> Module:
    """`write` gives the assembly, the effort that it deserves, and the notes. Without a key, the disk is left alone."""
    with holding(_Compiler.lock):
        if key is not None and (module := stored_module(key)):  # while this thread waited, another may have made it
            return module
        _load_library()
        from optimizer._codegen import llvm

        text, effort, notes = write()
        code = llvm.object_code(text, effort)
        if key is not None:
            store.write(_origin() + key, json.dumps(notes).encode() + b"\n" + code)
        return Module(_loaded(code), notes)


@cache
def _load_library() -> None:
    """Importing llvmlite would hold the GIL for the 10 ms that its library takes to load. This call does not."""
    for folder in _compiler_folders() if sys.platform == "linux" else ():
        ctypes.CDLL(None).dlopen(os.fsencode(os.path.join(folder, "binding", "libllvmlite.so")), os.RTLD_NOW)


def _compiler_folders() -> list[str]:
    found = find_spec("llvmlite")
    return list((found and found.submodule_search_locations) or [])


def _loaded(code: bytes) -> MachineCode:
    if (loaded := linked(code)) is not None:
        return loaded
    with holding(_Compiler.lock):
        from optimizer._codegen import llvm

        return llvm.linked(code)


def _installation() -> list[object]:
    root = os.path.dirname(os.path.dirname(__file__))
    folders = [os.path.join(root, package) for package in _SOURCES] + _compiler_folders()
    facts: list[object] = [sys.platform, folders]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as listing:  # an archive has no folders
            # These two tell a changed file, as they do for Python's own bytecode.
            facts += sorted([(x.name, x.stat().st_size, x.stat().st_mtime_ns) for x in listing if x.is_file()])
    return facts


# Taken on import, so that a process which outlives an upgrade does not store its kernels as the new version's.
_INSTALLATION = _installation()


@cache
def _origin() -> str:
    """All that machine code depends on beside its key: the processor, and the installed einplan and llvmlite."""
    return hashlib.blake2b(repr(_INSTALLATION).encode() + _processor()).hexdigest()


def _processor() -> bytes:
    """Asking LLVM would mean importing it."""
    with suppress(OSError), open("/proc/cpuinfo", "rb", buffering=0) as file:
        first = file.read(4096).partition(b"\n\n")[0]
        if b"\nflags" in first or b"\nFeatures" in first:
            return b"".join([line for line in first.splitlines() if line.startswith(_PROCESSOR_FIELDS)])
    with holding(_Compiler.lock):
        from optimizer._codegen import llvm

        return llvm.processor().encode()
