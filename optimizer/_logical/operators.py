"""The table of operators. Types, fill values, rewrites, costs and both executors read an operator's one row."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from optimizer._errors import DTypeError
from optimizer._logical.semirings import OR_AND, PLUS_TIMES, SEMIRINGS, Semiring, extreme_of

_ALL = 1 << 62


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    name: str
    # A ufunc, which also gives the types; or a function of arrays that already have the result's type.
    function: Callable[..., Any]
    # For some kinds of dtype: an LLVM instruction, an intrinsic ("llvm.sqrt") or a routine of ours ("@exp").
    # A step with any other kind runs on the reference executor.
    lowering: Mapping[str, str] = field(default_factory=dict)
    symbol: str = ""  # in text, between two arguments
    spelling: str = ""  # in text, before parentheses
    aggregate: str = ""  # in text, before the indices that it folds
    cost: float = 1.0  # in additions, from the throughput of its vector code
    commutative: bool = False
    idempotent: bool = False  # folding n equal values gives that value, and otherwise n times it
    identity: float | None = None
    annihilator: float = 0
    absorbing: int = 0  # where one of so many first arguments stores nothing, neither does the result
    distributes_over: tuple[str, ...] = ()
    rises: tuple[bool, ...] = ()  # if it is monotone: for each argument, whether it rises with it or falls

    @property
    def arity(self) -> int:
        return self.function.nin if isinstance(self.function, np.ufunc) else self.function.__code__.co_argcount


def _arithmetic(name: str, on_bools: str = "") -> dict[str, str]:
    return {"iu": name, "f": "f" + name, "c": "@complex_multiply" if name == "mul" else "f" + name} | (
        {"b": on_bools} if on_bools else {}
    )


def _extreme(name: str) -> dict[str, str]:
    return {"i": f"llvm.s{name[:3]}", "ub": f"llvm.u{name[:3]}", "f": f"llvm.{name}"}


def _comparison(ufunc: np.ufunc, symbol: str, test: str) -> Operator:
    """Every comparison with NaN is false, but for `!=`."""
    ordering = test not in ("eq", "ne")
    lowering = {
        "i": f"icmp {'s' * ordering}{test}",
        "ub": f"icmp {'u' * ordering}{test}",
        "f": f"fcmp {'u' if test == 'ne' else 'o'}{test}",
    }
    return Operator(ufunc.__name__, ufunc, lowering, symbol, commutative=not ordering)


_ROWS = (
    Operator(
        "add", np.add, _arithmetic("add", "or"), "+", aggregate="sum", commutative=True, identity=0, rises=(True, True)
    ),
    Operator("subtract", np.subtract, _arithmetic("sub"), "-", rises=(True, False)),
    Operator(
        "multiply",
        np.multiply,
        _arithmetic("mul", "and"),
        "*",
        commutative=True,
        absorbing=_ALL,
        distributes_over=("add", "subtract"),
    ),
    Operator("divide", np.divide, {"f": "fdiv"}, "/", cost=5, absorbing=1),
    Operator("power", np.power, {"f": "llvm.pow"}, "^", cost=200),
    Operator("negative", np.negative, {"iu": "@negate", "fc": "fneg"}, rises=(False,)),
    Operator("absolute", np.absolute, {"i": "@magnitude", "ub": "@same", "f": "llvm.fabs"}, spelling="abs"),
    Operator("exp", np.exp, {"f": "@exp"}, spelling="exp", cost=16, rises=(True,)),
    Operator("log", np.log, {"f": "@log"}, spelling="log", cost=22),
    Operator("sqrt", np.sqrt, {"f": "llvm.sqrt"}, spelling="sqrt", cost=9),
    *(
        Operator(
            ufunc.__name__,
            ufunc,
            _extreme(ufunc.__name__),
            spelling=ufunc.__name__,
            aggregate=ufunc.__name__[:3],
            cost=2,
            commutative=True,
            idempotent=True,
            identity=identity,
            rises=(True, True),
        )
        for ufunc, identity in ((np.maximum, -math.inf), (np.minimum, math.inf))
    ),
    _comparison(np.less, "<", "lt"),
    _comparison(np.less_equal, "<=", "le"),
    _comparison(np.greater, ">", "gt"),
    _comparison(np.greater_equal, ">=", "ge"),
    _comparison(np.equal, "==", "eq"),
    _comparison(np.not_equal, "!=", "ne"),
    # It also broadcasts, and gives a tensor another kind.
    Operator("cast", lambda x: x, {"biufc": "@same"}, cost=0),
    # The rest are written only by rewrites.
    Operator("where", lambda condition, x, y: np.where(condition, x, y), {"biufc": "select"}),
    # These three ask where their first argument stores entries, so a nest spells them with `where`.
    Operator("stored", lambda x: True, cost=0, absorbing=1),
    Operator("mask", lambda pattern, x: x, cost=0, absorbing=1),
    Operator("otherwise", lambda x, fill: x),
    # In its semiring's product, what a factor does not store is that semiring's zero.
    *(
        Operator(s.name, s.multiply, commutative=True, annihilator=s.zero, absorbing=_ALL)
        for s in SEMIRINGS.values()
        if s not in (PLUS_TIMES, OR_AND)
    ),
)
OPERATORS = {row.name: row for row in _ROWS}
ADD, SUBTRACT, MULTIPLY, CAST, WHERE = map(OPERATORS.__getitem__, ("add", "subtract", "multiply", "cast", "where"))
STORED, MASK, OTHERWISE = map(OPERATORS.__getitem__, ("stored", "mask", "otherwise"))

# What users may write.
UFUNCS = {name: row for name, row in OPERATORS.items() if getattr(np, name, None) is row.function}
SYMBOLS = {row.symbol: row for row in _ROWS if row.symbol}
AGGREGATES = {row.aggregate: row for row in _ROWS if row.aggregate}


def product_in(semiring: Semiring) -> Operator:
    """Or-and is how bools add and multiply, so it needs no row."""
    return OPERATORS.get(semiring.name, MULTIPLY)


def sum_in(semiring: Semiring) -> Operator:
    return OPERATORS.get(semiring.add.__name__, ADD)


def semiring_with(product: Operator) -> Semiring | None:
    return PLUS_TIMES if product is MULTIPLY else SEMIRINGS.get(product.name)


def identity_of(operator: Operator, dtype: np.dtype) -> Any:
    """The aggregate of no values."""
    assert operator.identity is not None
    return extreme_of(dtype, highest=operator.identity > 0) if operator.identity else 0


def loop_dtypes(operator: Operator, dtypes: Sequence[Any]) -> tuple[np.dtype, ...]:
    """The types that NumPy converts a ufunc's arguments to, then that of the result."""
    assert isinstance(operator.function, np.ufunc)
    try:
        return operator.function.resolve_dtypes((*dtypes, None))
    except TypeError as error:
        raise DTypeError(f"{operator.name} cannot take these types: {error}") from None


def lowering_of(operator: Operator, dtype: np.dtype) -> str | None:
    return next((code for kinds, code in operator.lowering.items() if dtype.kind in kinds), None)


def converted(value: Any, dtype: np.dtype) -> np.ndarray:
    value = np.asarray(value)
    return (value.real if value.dtype.kind == "c" and dtype.kind in "iuf" else value).astype(dtype, copy=False)


def apply(operator: Operator, dtype: np.dtype, values: Sequence[Any]) -> np.ndarray:
    """The operator by NumPy. A product takes any number of values."""
    with np.errstate(all="ignore"):
        if semiring_with(operator):
            return functools.reduce(operator.function, [converted(value, dtype) for value in values])
        return converted(operator.function(*values), dtype)
