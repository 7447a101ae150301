"""LLVM's names for types and constants, and a list of instructions that numbers their values."""

import struct

import numpy as np

from optimizer._codegen.ir import FLAG, INDEX, Type


def scalar_type(name: str) -> str:
    if name in (INDEX.name, FLAG.name):
        return "i64" if name == INDEX.name else "i1"
    dtype = np.dtype(name)
    if dtype.kind == "c":
        return "<2 x float>" if dtype.itemsize == 8 else "<2 x double>"
    return {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def llvm_type(type_: Type) -> str:
    return scalar_type(type_.name) if type_.lanes == 1 else f"<{type_.lanes} x {scalar_type(type_.name)}>"


def kind_of(type_: Type) -> str:
    """As NumPy has it."""
    return {INDEX.name: "i", FLAG.name: "b"}.get(type_.name) or np.dtype(type_.name).kind


def suffix(type_: Type) -> str:
    """Of an intrinsic's name."""
    element = {"float": "f32", "double": "f64"}.get(scalar_type(type_.name), scalar_type(type_.name))
    return element if type_.lanes == 1 else f"v{type_.lanes}{element}"


def constant(value: complex, type_: Type) -> str:
    kind = kind_of(type_)
    if kind == "c":
        part = Type(np.finfo(type_.name).dtype.name)
        return f"<{', '.join(f'{llvm_type(part)} {constant(x, part)}' for x in (value.real, value.imag))}>"
    text = "0x" + struct.pack(">d", np.dtype(type_.name).type(value)).hex() if kind == "f" else str(int(value.real))
    return text if type_.lanes == 1 else f"<{', '.join([f'{scalar_type(type_.name)} {text}'] * type_.lanes)}>"


class Instructions:
    def __init__(self, declarations: set[str]) -> None:
        self.lines: list[str] = []
        self.declarations = declarations
        self.serial = 0

    def value(self, instruction: str) -> str:
        self.serial += 1
        self.lines.append(f"%v{self.serial} = {instruction}")
        return f"%v{self.serial}"

    def intrinsic(self, name: str, result: str, arguments: list[tuple[str, str]], flags: str = "") -> str:
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in arguments)})")
        return self.value(f"call {flags} {result} @llvm.{name}({', '.join(map(' '.join, arguments))})")


class Typed:
    """Instructions whose operands all have one type. An operand is a value's name, or a number."""

    def __init__(self, code: Instructions, type_: Type) -> None:
        self.code = code
        self.type = type_
        self.llvm = llvm_type(type_)

    def _named(self, operands: tuple[str | float, ...]) -> list[str]:
        return [operand if isinstance(operand, str) else constant(operand, self.type) for operand in operands]

    def do(self, instruction: str, *operands: str | float) -> str:
        """An instruction, or an intrinsic if its name starts with "llvm."."""
        if instruction.startswith("llvm."):
            arguments = [(self.llvm, operand) for operand in self._named(operands)]
            return self.code.intrinsic(f"{instruction[5:]}.{suffix(self.type)}", self.llvm, arguments)
        return self.code.value(f"{instruction} {self.llvm} {', '.join(self._named(operands))}")

    def select(self, flag: str, then: str | float, otherwise: str | float) -> str:
        choices = ", ".join(f"{self.llvm} {operand}" for operand in self._named((then, otherwise)))
        return self.code.value(f"select {llvm_type(FLAG._replace(lanes=self.type.lanes))} {flag}, {choices}")

    def to(self, instruction: str, operand: str, name: str) -> str:
        return self.code.value(f"{instruction} {self.llvm} {operand} to {llvm_type(Type(name, self.type.lanes))}")
