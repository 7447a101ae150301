"""exp, log and their kin without branches or calls, so that they work on vectors.

exp and log are within two units in the last place, and the others within four.

LLVM would call the C library once for each lane. The argument reductions are Cody and Waite's (Software Manual for the
Elementary Functions, 1980), and the series are Taylor's.
"""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from optimizer._codegen.instructions import Typed

_LN2 = Decimal(2).ln()
# The last power in each series, by the type. The next would add less than a tenth of a unit in the last place.
_EXP_DEGREE = {"float32": 7, "float64": 13}
_EXPM1_DEGREE = {"float32": 10, "float64": 17}
_TANH_IS_ONE = 20.0
_LOG_TERMS = {"float32": 4, "float64": 10}


def exp(real: Typed, x: str) -> str:
    """With x = k ln 2 + r, it is 2^k exp(r)."""
    info, whole = np.finfo(real.type.name), _whole(real)
    # Just beyond these, the result is already inf or 0. A NaN fails both comparisons, and stays.
    highest, lowest = (info.maxexp + 1) * math.log(2), (info.minexp - info.nmant - 2) * math.log(2)
    x = real.select(real.do("fcmp ogt", x, highest), highest, x)
    x = real.select(real.do("fcmp olt", x, lowest), lowest, x)
    # Adding this leaves the nearest whole number in the lowest bits.
    rounder = 1.5 * 2.0**info.nmant
    shifted = real.do("llvm.fmuladd", x, 1 / math.log(2), rounder)
    k = real.do("fsub", shifted, rounder)
    for part in _ln2_parts(info):
        x = real.do("llvm.fmuladd", k, -part, x)
    value = _polynomial(real, x, [1 / math.factorial(n) for n in range(_EXP_DEGREE[real.type.name] + 1)])
    # 2^k is applied in two halves, since it may itself overflow or be subnormal.
    power = whole.do("sub", real.to("bitcast", shifted, whole.type.name), _bits(rounder, info))
    half = whole.do("ashr", power, 1)
    for exponent in (half, whole.do("sub", power, half)):
        scale = whole.do("shl", whole.do("add", exponent, info.maxexp - 1), info.nmant)
        value = real.do("fmul", value, whole.to("bitcast", scale, real.type.name))
    return value


def log(real: Typed, x: str) -> str:
    """With x = 2^k (1 + f) and s = f / (2 + f), it is k ln 2 + 2 atanh(s)."""
    info, whole = np.finfo(real.type.name), _whole(real)
    subnormal, boost = real.do("fcmp olt", x, float(info.smallest_normal)), info.nmant + 1
    bits = real.to("bitcast", real.select(subnormal, real.do("fmul", x, 2.0**boost), x), whole.type.name)
    # Counting from the root of a half puts 1 + f between that and twice as much.
    bits = whole.do("add", bits, _bits(1, info) - _bits(math.sqrt(0.5), info))
    mantissa = whole.do("add", whole.do("and", bits, 2**info.nmant - 1), _bits(math.sqrt(0.5), info))
    f = real.do("fsub", whole.to("bitcast", mantissa, real.type.name), 1)
    # Not every processor converts a vector of integers, but the exponent can be placed in the lowest bits of a float.
    placed = whole.do("or", whole.do("lshr", bits, info.nmant), _bits(2.0**info.nmant, info))
    bias = 2.0**info.nmant + info.maxexp - 1
    k = real.do("fsub", whole.to("bitcast", placed, real.type.name), real.select(subnormal, bias + boost, bias))

    s = real.do("fdiv", f, real.do("fadd", f, 2))
    square = real.do("fmul", s, s)
    series = _polynomial(real, square, [2 / (2 * n + 3) for n in range(_LOG_TERMS[real.type.name])])
    # 2s = f - sf, and starting from the exact f keeps the rounding of s out of the leading digits.
    high, low = _ln2_parts(info)
    small = real.do("llvm.fmuladd", s, real.do("fsub", real.do("fmul", series, square), f), real.do("fmul", k, low))
    value = real.do("llvm.fmuladd", k, high, real.do("fadd", f, small))

    value = real.select(real.do("fcmp oeq", x, math.inf), math.inf, value)
    return real.select(real.do("fcmp ogt", x, 0), value, real.select(real.do("fcmp oeq", x, 0), -math.inf, math.nan))


def expm1(real: Typed, x: str) -> str:
    """Beyond the series' reach, subtracting 1 loses at most a bit."""
    terms = [1 / math.factorial(n) for n in range(1, _EXPM1_DEGREE[real.type.name] + 1)]
    near = real.do("fcmp olt", real.do("llvm.fabs", x), math.log(2))
    return real.select(near, real.do("fmul", x, _polynomial(real, x, terms)), real.do("fsub", exp(real, x), 1))


def log1p(real: Typed, x: str) -> str:
    """The rounding of 1 + x is divided out again (Goldberg, Computing Surveys 1991, theorem 4)."""
    rounded = real.do("fadd", x, 1)
    value = real.do("fmul", log(real, rounded), real.do("fdiv", x, real.do("fsub", rounded, 1)))
    return real.select(real.do("fcmp oeq", rounded, 1), x, real.select(real.do("fcmp oeq", x, math.inf), x, value))


def tanh(real: Typed, x: str) -> str:
    size = real.do("llvm.fabs", x)
    size = real.select(real.do("fcmp ogt", size, _TANH_IS_ONE), _TANH_IS_ONE, size)
    grown = expm1(real, real.do("fadd", size, size))
    return real.do("llvm.copysign", real.do("fdiv", grown, real.do("fadd", grown, 2)), x)


def logaddexp(real: Typed, x: str, y: str) -> str:
    """Equal infinities have no difference, so it is taken as 0."""
    gap = real.select(real.do("fcmp oeq", x, y), 0, real.do("llvm.fabs", real.do("fsub", x, y)))
    larger = real.select(real.do("fcmp ogt", x, y), x, y)
    return real.do("fadd", larger, log1p(real, exp(real, real.do("fneg", gap))))


def _whole(real: Typed) -> Typed:
    return Typed(real.code, real.type._replace(name=real.type.name.replace("float", "int")))


def _bits(value: float, info: np.finfo) -> int:
    return int(np.array(value, info.dtype).view(f"i{info.dtype.itemsize}"))


def _ln2_parts(info: np.finfo) -> tuple[float, float]:
    """The first has so few bits that its product with any exponent is exact."""
    scale = 2 ** (info.nmant - info.nexp - 1)
    high = round(_LN2 * scale) / scale
    return high, float(_LN2 - Decimal(high))


def _polynomial(real: Typed, x: str, coefficients: Sequence[float]) -> str:
    value = real.do("llvm.fmuladd", x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        value = real.do("llvm.fmuladd", value, x, coefficient)
    return value
