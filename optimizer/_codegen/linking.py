"""Loading object code without LLVM, which takes longer to import than most kernels take to run.

It knows what LLVM writes for a just-in-time compiler on x86-64 Linux: an ELF file whose only relocations are whole
addresses. The layouts are those of the System V ABI.
"""

import ctypes
import mmap
import struct
import sys
from functools import cache
from typing import Any, NamedTuple

_IDENTITY = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<18xH20xQ12xH")  # the machine, where the sections are listed, and their number
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")  # where its name starts, its section, and its place in that
_RELOCATION = struct.Struct("<QIIq")  # where it applies, its kind, its symbol, and what is added to that
_X86_64, _WHOLE_ADDRESS = 62, 1
_SYMBOL_TABLE, _RELOCATIONS, _ZEROS, _UNWINDING = 2, 4, 8, 0x70000001
_WRITABLE, _LOADED = 1, 2


class MachineCode(NamedTuple):
    address: int  # of the function `entry`
    owner: Any  # of the memory there


class _Section(NamedTuple):
    kind: int
    flags: int
    start: int
    size: int
    link: int  # of a symbol table, the section with its names
    target: int  # of relocations, the section that they change
    alignment: int

    def within(self, code: bytes) -> bytes:
        return bytes(self.size) if self.kind == _ZEROS else code[self.start : self.start + self.size]


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def linked(code: bytes) -> MachineCode | None:
    """None if the code is of another kind, or the system forbids running it so."""
    if sys.platform != "linux" or not code.startswith(_IDENTITY):
        return None
    machine, listed_at, count = _HEADER.unpack_from(code)
    sections = [_Section._make(_SECTION.unpack_from(code, listed_at + n * _SECTION.size)) for n in range(count)]
    if machine != _X86_64 or any([section.flags & _WRITABLE and section.size for section in sections]):
        return None
    image, places = bytearray(), {}
    for number, section in enumerate(sections):
        if section.flags & _LOADED and section.kind != _UNWINDING:  # no exception passes through a kernel
            image += bytes(-len(image) % max(section.alignment, 1))
            places[number] = len(image)
            image += section.within(code)
    memory = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    names, symbols = sections[table.link].within(code), []
    for start, home, place in _SYMBOL.iter_unpack(table.within(code)):
        name = names[start : names.index(0, start)].decode()
        symbols.append((name, base + places[home] + place if home in places else None))
    for section in sections:
        if section.kind == _RELOCATIONS and section.target in places:
            for place, kind, symbol, addend in _RELOCATION.iter_unpack(section.within(code)):
                address = symbols[symbol][1] or _outside(symbols[symbol][0])
                if kind != _WHOLE_ADDRESS or address is None:
                    return None
                struct.pack_into("<Q", image, places[section.target] + place, address + addend)
    memory.write(image)
    if _c_library().mprotect(ctypes.c_void_p(base), ctypes.c_size_t(len(image)), mmap.PROT_READ | mmap.PROT_EXEC):
        return None
    return MachineCode(dict(symbols)["entry"] or 0, memory)


def _outside(name: str) -> int | None:
    """A function of the C library, such as `memset` or `pow`."""
    function = getattr(_c_library(), name, None)
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value
