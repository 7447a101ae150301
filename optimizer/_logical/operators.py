"""The table of operators. Types, fill values, rewrites, costs, gradients and both executors read an operator's row."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from optimizer._errors import DTypeError, OperandError
from optimizer._logical.semirings import OR_AND, PLUS_TIMES, SEMIRINGS, Semiring, extreme_of

_ALL = 1 << 62
# Takes the operator's result and then its arguments, as the `Cell`s of `gradients/cells.py`.
Slope = Callable[..., Any]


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
    types: Callable[[np.dtype], tuple[np.dtype, np.dtype]] | None = None  # without a ufunc: its argument's and its own
    rises: tuple[bool, ...] = ()  # if it is monotone: for each argument, whether it rises with it or falls
    # The derivative by each argument, which is 0 if there is none. At kinks and ties it is PyTorch's.
    slopes: tuple[Slope | None, ...] = ()
    conjugate_slope: Slope | None = None  # by the conjugate of a complex argument
    condition: str = ""  # the comparison of two indices that decides where it has an entry
    plain: str = ""  # the row that computes the same, if this one differs only in its derivative

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Its functions have no names, so a row of the table is pickled as its own name."""
        return (_row_named, (self.name,)) if OPERATORS.get(self.name) is self else super().__reduce_ex__(protocol)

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


def _function(
    name: str, on_floats: str = "", cost: float = 1.0, *slopes: Slope, rises: bool = False, **others: str
) -> Operator:
    """A ufunc by its name in the Array API. `others` are its lowerings for other kinds of dtype."""
    ufunc, lowering = getattr(np, name), {"f": on_floats} | others if on_floats else others
    return Operator(ufunc.__name__, ufunc, lowering, spelling=name, cost=cost, rises=(True,) * rises, slopes=slopes)


def _one(*_: Any) -> int:
    return 1


def _shared(loses: Any, ties: Any) -> Any:
    """Of `maximum` or `minimum` by one argument."""
    return (~loses).only(ties.where(0.5, 1), is_finite=True)


# In additions: a call of the C library for each value, or a NumPy pass where there is no lowering.
_CALL = 80

DERIVATIVES = ("grad", "jvp", "jacobian")

_ROWS = (
    Operator(
        "add",
        np.add,
        _arithmetic("add", "or"),
        "+",
        aggregate="sum",
        commutative=True,
        identity=0,
        rises=(True, True),
        slopes=(_one, _one),
    ),
    Operator("subtract", np.subtract, _arithmetic("sub"), "-", rises=(True, False), slopes=(_one, lambda y, a, b: -1)),
    Operator(
        "multiply",
        np.multiply,
        _arithmetic("mul", "and"),
        "*",
        commutative=True,
        absorbing=_ALL,
        distributes_over=("add", "subtract"),
        slopes=(lambda y, a, b: b, lambda y, a, b: a),
    ),
    Operator(
        "divide",
        np.divide,
        {"f": "fdiv"},
        "/",
        cost=5,
        absorbing=1,
        slopes=(lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    ),
    Operator(
        "power",
        np.power,
        {"f": "llvm.pow"},
        "^",
        spelling="pow",
        cost=200,
        slopes=(
            lambda y, a, b: (b != 0).only(b * a.power(b - 1)),
            lambda y, a, b: (~((a == 0) & (b >= 0))).only(y * a.log()),
        ),
    ),
    Operator("negative", np.negative, {"iu": "@negate", "fc": "fneg"}, rises=(False,), slopes=(lambda y, x: -1,)),
    Operator(
        "absolute",
        np.absolute,
        {"i": "@magnitude", "ub": "@same", "f": "llvm.fabs"},
        spelling="abs",
        slopes=(lambda y, x: x.sign().conj(),),
    ),
    _function("exp", "@exp", 16, lambda y, x: y, rises=True),
    _function("expm1", "@expm1", 32, lambda y, x: x.exp(), rises=True),
    _function("log", "@log", 22, lambda y, x: 1 / x),
    _function("log1p", "@log1p", 30, lambda y, x: 1 / (1 + x)),
    _function("sqrt", "llvm.sqrt", 9, lambda y, x: 0.5 / y),
    _function("tanh", "@tanh", 40, lambda y, x: 1 - y * y, rises=True),
    Operator(
        "logaddexp",
        np.logaddexp,
        {"f": "@logaddexp"},
        spelling="logaddexp",
        aggregate="logsumexp",
        cost=50,
        commutative=True,
        identity=-math.inf,
        slopes=(lambda y, a, b: 1 / (1 + (b - a).exp()), lambda y, a, b: 1 / (1 + (a - b).exp())),
    ),
    _function("sin", "llvm.sin", _CALL, lambda y, x: x.cos()),
    _function("cos", "llvm.cos", _CALL, lambda y, x: -x.sin()),
    _function("tan", "llvm.tan", _CALL, lambda y, x: 1 + y * y),
    _function("asin", "llvm.asin", _CALL, lambda y, x: 1 / (1 - x * x).sqrt()),
    _function("acos", "llvm.acos", _CALL, lambda y, x: -1 / (1 - x * x).sqrt()),
    _function("atan", "llvm.atan", _CALL, lambda y, x: 1 / (1 + x * x), rises=True),
    _function("sinh", "llvm.sinh", _CALL, lambda y, x: x.cosh(), rises=True),
    _function("cosh", "llvm.cosh", _CALL, lambda y, x: x.sinh()),
    _function("log2", "llvm.log2", _CALL, lambda y, x: 1 / (x * math.log(2))),
    _function("log10", "llvm.log10", _CALL, lambda y, x: 1 / (x * math.log(10))),
    _function("asinh", "", _CALL, lambda y, x: 1 / y.cosh()),
    _function("acosh", "", _CALL, lambda y, x: 1 / ((x - 1).sqrt() * (x + 1).sqrt())),
    _function("atanh", "", _CALL, lambda y, x: 1 / (1 - x * x)),
    _function("atan2", "", _CALL, lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    _function("hypot", "", _CALL, lambda y, a, b: a / y, lambda y, a, b: b / y),
    _function("nextafter", "", _CALL, _one),
    _function("remainder", "", _CALL, _one, lambda y, a, b: -a.floor_divide(b)),
    *(_function(name, cost=_CALL) for name in ("floor_divide", "bitwise_left_shift", "bitwise_right_shift")),
    *(_function(name, f"llvm.{name}", rises=True, biu="@same") for name in ("floor", "ceil", "trunc", "rint")),
    *(_function(name, f"@{name}") for name in ("isnan", "isinf", "isfinite", "signbit")),
    _function("copysign", "llvm.copysign", 1, lambda y, a, b: a.sign() * y.sign()),
    replace(
        _function(
            "sign", "@sign", 3, lambda y, z: (z != 0).only(0.5 / z.absolute()) if z.is_complex else 0, iu="@sign"
        ),
        conjugate_slope=lambda y, z: (z != 0).only(-0.5 * y * y / z.absolute()),
    ),
    _function("reciprocal", "@reciprocal", 5, lambda y, x: -y * y),
    replace(
        _function("conj", "@same", 1, lambda y, z: int(not z.is_complex), iu="@same", c="@conjugate"),
        conjugate_slope=_one,
    ),
    Operator(
        "imag",
        lambda z: np.imag(z),
        spelling="imag",
        types=lambda z: (z, np.zeros(0, z).real.dtype),
        slopes=(lambda y, z: -1j if z.is_complex else 0,),
    ),
    Operator("bitwise_and", np.bitwise_and, {"biu": "and"}, spelling="bitwise_and", commutative=True, absorbing=2),
    _function("bitwise_or", biu="or"),
    _function("bitwise_xor", biu="xor"),
    _function("bitwise_invert", iu="@invert"),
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
            slopes=slopes,
        )
        for ufunc, identity, slopes in (
            (np.maximum, -math.inf, (lambda y, a, b: _shared(a < b, a == b), lambda y, a, b: _shared(b < a, a == b))),
            (np.minimum, math.inf, (lambda y, a, b: _shared(b < a, a == b), lambda y, a, b: _shared(a < b, a == b))),
        )
    ),
    _comparison(np.less, "<", "lt"),
    _comparison(np.less_equal, "<=", "le"),
    _comparison(np.greater, ">", "gt"),
    _comparison(np.greater_equal, ">=", "ge"),
    _comparison(np.equal, "==", "eq"),
    _comparison(np.not_equal, "!=", "ne"),
    *(
        Operator(f"[{symbol}]", lambda i, j: True, cost=0, commutative="<" not in symbol, condition=name)
        for symbol, name in (("<", "less"), ("<=", "less_equal"), ("==", "equal"), ("!=", "not_equal"))
    ),
    # It also broadcasts, and gives a tensor another kind.
    Operator("cast", lambda x: x, {"biufc": "@same"}, cost=0, slopes=(_one,)),
    Operator(
        "where",
        lambda condition, x, y: np.where(condition, x, y),
        {"biufc": "select"},
        slopes=(None, lambda y, c, a, b: c.only(1), lambda y, c, a, b: (~c).only(1)),
    ),
    # They mark a `Transform` or a `Derivative`, and are never applied cell by cell.
    *(Operator(name, lambda x: x) for name in ("transform", *DERIVATIVES)),
    # These three ask where their first argument stores entries, so a nest spells them with `where`.
    Operator("stored", lambda x: True, cost=0, absorbing=1),
    Operator("mask", lambda pattern, x: x, cost=0, absorbing=1, slopes=(None, lambda y, pattern, x: pattern.filter())),
    # As programs are written, it only puts back the fill value that a mask took from its first argument.
    Operator("otherwise", lambda x, fill: x, slopes=(_one,)),
    # In its semiring's product, what a factor does not store is that semiring's zero.
    *(
        Operator(s.product, s.multiply, commutative=True, annihilator=s.zero, absorbing=_ALL)
        for s in SEMIRINGS.values()
        if s not in (PLUS_TIMES, OR_AND)
    ),
)
OPERATORS = {row.name: row for row in _ROWS}
OPERATORS |= {
    name: replace(OPERATORS[plain], name=name, plain=plain, slopes=slopes, spelling="", aggregate="")
    for name, plain, slopes in (
        ("clip_below", "maximum", (lambda y, x, low: (x >= low).only(1), lambda y, x, low: (x < low).only(1))),
        ("clip_above", "minimum", (lambda y, x, high: (x <= high).only(1), lambda y, x, high: (x > high).only(1))),
        ("deviation", "sqrt", (lambda y, x: (y != 0).only(0.5 / y),)),
        ("pattern", "mask", OPERATORS["mask"].slopes),  # as a result, it keeps its zeros
        ("shift", "cast", ()),  # a value that cancels out of the result, and only keeps it from overflowing
    )
}
ADD, SUBTRACT, MULTIPLY, CAST, WHERE = map(OPERATORS.__getitem__, ("add", "subtract", "multiply", "cast", "where"))
STORED, MASK, OTHERWISE = map(OPERATORS.__getitem__, ("stored", "mask", "otherwise"))

# What users may write.
UFUNCS = {
    name: row
    for name, row in OPERATORS.items()
    if row.types or (isinstance(row.function, np.ufunc) and row.function.__name__ == name)
}
SYMBOLS = {row.symbol: row for row in _ROWS if row.symbol}
AGGREGATES = {row.aggregate: row for row in _ROWS if row.aggregate}
_OF_PRODUCT = {semiring.product: semiring for semiring in SEMIRINGS.values()}


def product_in(semiring: Semiring) -> Operator:
    """Or-and is how bools add and multiply, so it needs no row."""
    return OPERATORS.get(semiring.product, MULTIPLY)


def sum_in(semiring: Semiring) -> Operator:
    return OPERATORS.get(semiring.add.__name__, ADD)


def semiring_with(product: Operator) -> Semiring | None:
    return PLUS_TIMES if product is MULTIPLY else _OF_PRODUCT.get(product.name)


def identity_of(operator: Operator, dtype: np.dtype) -> Any:
    """The aggregate of no values."""
    assert operator.identity is not None
    return extreme_of(dtype, highest=operator.identity > 0) if operator.identity else 0


def loop_dtypes(operator: Operator, dtypes: Sequence[Any]) -> tuple[np.dtype, ...]:
    """The types that NumPy converts a ufunc's arguments to, then that of the result."""
    if operator.types:
        return operator.types(np.dtype(dtypes[0]))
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
        try:
            return converted(operator.function(*values), dtype)
        except ValueError as error:  # a negative power of an integer
            raise OperandError(f"{operator.name} cannot take these values: {error}") from None


def _row_named(name: str) -> Operator:
    return OPERATORS[name]
