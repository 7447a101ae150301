"""The arithmetic of a query: its semiring, and the type that it is computed in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from optimizer._errors import DTypeError, OptionError


@dataclass(frozen=True, slots=True, eq=False)
class Semiring:
    name: str
    add: np.ufunc
    multiply: np.ufunc
    zero: float
    one: float
    domain: Literal["numbers", "floats", "nonnegative", "bools"]

    @property
    def product(self) -> str:
        """The name of its product among the operators, where "log" is taken."""
        return "log_times" if self is LOG else self.name

    @property
    def is_linear(self) -> bool:
        """Whether its steps can run as ordinary sums of products, and so on BLAS."""
        return self is PLUS_TIMES or self is LOG

    @property
    def rounds(self) -> bool:
        """Whether each term of a sum of floats adds to its error."""
        return self.add in (np.add, np.logaddexp)

    @property
    def kinds(self) -> str:
        """Of the dtypes that it works in."""
        return {"numbers": "biufc", "floats": "f", "nonnegative": "biuf", "bools": "b"}[self.domain]


PLUS_TIMES = Semiring("plus_times", np.add, np.multiply, 0, 1, "numbers")
OR_AND = Semiring("or_and", np.logical_or, np.logical_and, 0, 1, "bools")
LOG = Semiring("log", np.logaddexp, np.add, -math.inf, 0, "floats")
SEMIRINGS = {
    semiring.name: semiring
    for semiring in (
        PLUS_TIMES,
        Semiring("min_plus", np.minimum, np.add, math.inf, 0, "floats"),
        Semiring("max_plus", np.maximum, np.add, -math.inf, 0, "floats"),
        Semiring("max_times", np.maximum, np.multiply, 0, 1, "nonnegative"),
        Semiring("max_min", np.maximum, np.minimum, -math.inf, math.inf, "floats"),
        OR_AND,
        LOG,
    )
}
# These aggregate an expression, and have no product.
FOLDS = {"max": np.maximum, "min": np.minimum, "logsumexp": np.logaddexp}
CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")


def numeric_dtype(dtype: Any, what: str) -> np.dtype:
    try:
        parsed = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{what} is {dtype!r}, which NumPy does not know as a type") from None
    if parsed.kind not in "biufc":
        raise DTypeError(f"{what} is {parsed}; only bool, integer, float and complex types are supported")
    return parsed if parsed.isnative else parsed.newbyteorder("=")


def result_dtype(
    operands: Sequence[np.dtype], semiring: Semiring, dtype: Any, casting: Any, out: np.dtype | None = None
) -> np.dtype:
    """NumPy's rule: every operand is promoted before any arithmetic, and `out` joins the promotion."""
    if casting not in CASTINGS:
        raise OptionError(f"casting must be one of {', '.join(CASTINGS)}, not {casting!r}")
    if dtype is not None:
        result = numeric_dtype(dtype, "dtype")
    else:
        result = np.result_type(*set(operands), *([] if out is None else [out]))
    for number, given in enumerate(operands):
        if not np.can_cast(given, result, casting):
            raise DTypeError(f"operand {number} cannot be cast from {given} to {result} with {casting=}")

    if result.kind not in semiring.kinds:
        if dtype is not None or (result.kind == "c" and semiring.domain != "bools"):
            raise DTypeError(f"the {semiring.name} semiring cannot work in {result}")
        result = np.dtype(bool if semiring.domain == "bools" else np.float64)
    if out is not None and not np.can_cast(result, out, casting):
        raise DTypeError(f"the result cannot be cast from {result} to out's {out} with {casting=}")
    return result


def working_dtype(result: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if result.char == "e" else result


class Arithmetic(NamedTuple):
    """What a step computes in."""

    semiring: Semiring
    dtype: np.dtype


@cache
def arithmetic_of(name: str, dtype_name: str) -> Arithmetic:
    dtype = np.dtype(dtype_name)
    if name in FOLDS:
        semiring = Semiring(name, FOLDS[name], np.multiply, extreme_of(dtype, highest=name == "min"), 1, "numbers")
    else:
        semiring = OR_AND if dtype.kind == "b" and SEMIRINGS[name].zero == 0 else SEMIRINGS[name]
    return Arithmetic(semiring, working_dtype(dtype))


def extreme_of(dtype: np.dtype, highest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    bound = math.inf if highest else -math.inf
    return highest if dtype.kind == "b" else complex(bound, bound) if dtype.kind == "c" else bound
