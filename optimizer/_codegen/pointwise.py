"""The rows of the operator table, and conversions between types, as LLVM instructions."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from optimizer._codegen.elementary import exp, expm1, log, log1p, logaddexp, tanh
from optimizer._codegen.instructions import Instructions, Typed, kind_of, scalar_type
from optimizer._codegen.ir import FLAG, Type
from optimizer._logical.operators import OPERATORS, lowering_of


def applied(code: Instructions, op: str, values: Sequence[str], taken: Type, result: Type) -> str:
    """`taken` is the type of the last argument."""
    lowering, typed = lowering_of(OPERATORS[op], np.dtype(taken.name)), Typed(code, taken)
    assert lowering is not None
    if lowering.startswith("@"):
        return _ROUTINES[lowering](typed, *values)
    if lowering == "select":
        return typed.select(
            cast(code, values[0], taken._replace(name="bool"), FLAG._replace(lanes=taken.lanes)), *values[1:]
        )
    value = typed.do(lowering, *values)
    return cast(code, value, FLAG._replace(lanes=taken.lanes), result) if "cmp " in lowering else value


def _complex_multiply(typed: Typed, left: str, right: str) -> str:
    def shuffle(a: str, b: str, first: int, second: int) -> str:
        return typed.code.value(
            f"shufflevector {typed.llvm} {a}, {typed.llvm} {b}, <2 x i32> <i32 {first}, i32 {second}>"
        )

    by_real = typed.do("fmul", shuffle(left, left, 0, 0), right)
    by_imaginary = typed.do("fmul", shuffle(left, left, 1, 1), shuffle(right, right, 1, 0))
    return shuffle(typed.do("fsub", by_real, by_imaginary), typed.do("fadd", by_real, by_imaginary), 0, 3)


def _conjugate(typed: Typed, z: str) -> str:
    negated = typed.do("fneg", z)
    return typed.code.value(f"shufflevector {typed.llvm} {z}, {typed.llvm} {negated}, <2 x i32> <i32 0, i32 3>")


def _sign(typed: Typed, x: str) -> str:
    """That of NaN is NaN."""
    if (kind := kind_of(typed.type)) == "f":
        zero = typed.select(typed.do("fcmp oeq", x, 0), 0, x)
        return typed.select(typed.do("fcmp one", x, 0), typed.do("llvm.copysign", 1, x), zero)
    return typed.do("llvm.umin", x, 1) if kind == "u" else typed.do("llvm.smax", typed.do("llvm.smin", x, 1), -1)


def _truth(typed: Typed, flag: str) -> str:
    return cast(typed.code, flag, typed.type._replace(name=FLAG.name), typed.type._replace(name="bool"))


_ROUTINES: dict[str, Callable[..., str]] = {
    "@same": lambda typed, x: x,
    "@negate": lambda typed, x: typed.do("sub", 0, x),
    "@magnitude": lambda typed, x: typed.do("llvm.smax", x, typed.do("sub", 0, x)),
    "@complex_multiply": _complex_multiply,
    "@exp": exp,
    "@log": log,
    "@expm1": expm1,
    "@log1p": log1p,
    "@tanh": tanh,
    "@logaddexp": logaddexp,
    "@conjugate": _conjugate,
    "@sign": _sign,
    "@reciprocal": lambda typed, x: typed.do("fdiv", 1, x),
    "@invert": lambda typed, x: typed.do("xor", x, -1),
    "@isnan": lambda typed, x: _truth(typed, typed.do("fcmp uno", x, x)),
    "@isinf": lambda typed, x: _truth(typed, typed.do("fcmp oeq", typed.do("llvm.fabs", x), math.inf)),
    "@isfinite": lambda typed, x: _truth(typed, typed.do("fcmp olt", typed.do("llvm.fabs", x), math.inf)),
    "@signbit": lambda typed, x: _truth(typed, typed.do("fcmp olt", typed.do("llvm.copysign", 1, x), 0)),
}


def cast(code: Instructions, value: str, source: Type, target: Type) -> str:
    """As NumPy's `astype`, which takes the real part of a complex number."""
    typed, given, wanted = Typed(code, source), kind_of(source), kind_of(target)
    if source == target:
        return value
    if "c" in (given, wanted):
        return _cast_complex(code, value, source, target)
    if wanted == "b":
        flag = value if source.name == FLAG.name else typed.do("fcmp une" if given == "f" else "icmp ne", value, 0)
        return (
            flag if target.name == FLAG.name else Typed(code, source._replace(name=FLAG.name)).to("zext", flag, "bool")
        )
    if given == "f" and wanted != "f":
        # Out of range, LLVM's result is poison. Frozen, it is whatever the processor gives, as NumPy's is.
        whole = Typed(code, source._replace(name="int64"))
        number = whole.do("freeze", typed.to("fptosi", value, "int64"))
        if target.name == "uint64":
            large = whole.do("freeze", typed.to("fptoui", value, "int64"))
            number = whole.select(typed.do("fcmp oge", value, 2.0**63), large, number)
        return cast(code, number, whole.type, target)
    if wanted == "f" and given != "f":
        return typed.to("sitofp" if given == "i" else "uitofp", value, target.name)
    bits = [
        {"float": 32, "double": 64}.get(x) or int(x[1:]) for x in (scalar_type(source.name), scalar_type(target.name))
    ]
    if bits[0] == bits[1]:
        return value
    widening, narrowing = ("fpext", "fptrunc") if given == "f" else ("sext" if given == "i" else "zext", "trunc")
    return typed.to(widening if bits[0] < bits[1] else narrowing, value, target.name)


def _cast_complex(code: Instructions, value: str, source: Type, target: Type) -> str:
    typed = Typed(code, source)
    if kind_of(source) != "c":
        part = Type(np.finfo(target.name).dtype.name)
        real = f"{scalar_type(part.name)} {cast(code, value, source, part)}"
        return code.value(f"insertelement {scalar_type(target.name)} zeroinitializer, {real}, i64 0")
    if kind_of(target) == "c":
        return typed.to("fpext" if target.name == "complex128" else "fptrunc", value, target.name)
    part = Type(np.finfo(source.name).dtype.name)
    real, imaginary = (
        cast(code, code.value(f"extractelement {typed.llvm} {value}, i64 {n}"), part, target) for n in (0, 1)
    )
    return Typed(code, target).do("or", real, imaginary) if kind_of(target) == "b" else real
