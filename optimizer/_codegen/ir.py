"""A small typed loop language: what the lowering writes, `explain` prints and LLVM compiles."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Union

import numpy as np


class Type(NamedTuple):
    name: str  # "index", "flag", or the name of a NumPy dtype
    lanes: int = 1


INDEX = Type("index")
FLAG = Type("flag")
COMPARISONS = ("<", "<=", "==", "!=")
# A product that may be fused with the sum that takes it, but whose factors may not be regrouped with those inside them.
TIMES = "times"
Operand = Union["Expr", int]


class Expr:
    __slots__ = ()

    def __add__(self, other: Operand) -> "Expr":
        return self if other == 0 else binary("+", self, other)

    def __sub__(self, other: Operand) -> "Expr":
        return self if other in (0, Const(0)) else binary("-", self, other)

    def __mul__(self, other: Operand) -> "Expr":
        return self if other == 1 else binary("*", self, other)

    def __lt__(self, other: Operand) -> "Expr":
        return binary("<", self, other)

    def __le__(self, other: Operand) -> "Expr":
        return binary("<=", self, other)

    def __and__(self, other: Operand) -> "Expr":
        return binary("&", self, other)

    def __or__(self, other: Operand) -> "Expr":
        return binary("|", self, other)

    def equals(self, other: Operand) -> "Expr":
        return binary("==", self, other)

    def differs(self, other: Operand) -> "Expr":
        return binary("!=", self, other)


@dataclass(frozen=True, slots=True)
class Buffer:
    """An array parameter. Unless it holds values, its elements are widened to indices when loaded."""

    name: str
    dtype: str
    holds_values: bool = False
    volatile: bool = False  # another thread writes it

    def __getitem__(self, at: Operand) -> "Load":
        return Load(self, lift(at))


@dataclass(frozen=True, slots=True)
class Const(Expr):
    value: complex
    type: Type = INDEX


@dataclass(frozen=True, slots=True)
class Var(Expr):
    name: str
    type: Type = INDEX


@dataclass(frozen=True, slots=True)
class Load(Expr):
    buffer: Buffer
    at: Expr
    lanes: int = 1


@dataclass(frozen=True, slots=True)
class Binary(Expr):
    """An operator on indices and flags, or the name of a NumPy ufunc on values. A scalar is spread over lanes."""

    op: str
    left: Expr
    right: Expr


@dataclass(frozen=True, slots=True)
class Apply(Expr):
    """A row of the operator table, on values. Unlike a `Binary`, it is rounded exactly as written."""

    op: str
    args: tuple[Expr, ...]
    dtype: str


@dataclass(frozen=True, slots=True)
class Select(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True, slots=True)
class Pack(Expr):
    """A vector of scalars."""

    lanes: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Leading(Expr):
    """The first `count` lanes of one vector, and the rest of another."""

    count: Expr
    vector: Expr
    rest: Expr


@dataclass(frozen=True, slots=True)
class Reduce(Expr):
    op: str
    vector: Expr


@dataclass(frozen=True, slots=True)
class Convert(Expr):
    """A flag, an index or a value as another of these, with as many lanes."""

    operand: Expr
    name: str


@dataclass(frozen=True, slots=True)
class Bits(Expr):
    """Of a word: "ctpop" counts its ones, and "cttz" the zeros below the first."""

    op: str
    word: Expr


@dataclass(frozen=True, slots=True)
class Call(Expr):
    function: "Function"
    arguments: tuple[Expr | Buffer, ...]
    address: Expr | None = None  # where it was compiled on its own; otherwise it joins the caller's module


@dataclass(frozen=True, slots=True)
class Assign:
    target: Var
    value: Expr


@dataclass(frozen=True, slots=True)
class Store:
    target: Load
    value: Expr


@dataclass(frozen=True, slots=True)
class Count:
    """Adds to a counter. It has no effect on the result, so listings leave it out."""

    counter: Var
    amount: Expr


@dataclass(frozen=True, slots=True)
class Prefetch:
    target: Load
    cache: int = 1  # the level to bring it to


@dataclass(frozen=True, slots=True)
class For:
    variable: Var
    start: Expr
    stop: Expr
    body: "Block"
    # "vectorise", "unroll", "mask", which vectorises without a scalar loop for the remainder, or "interleave",
    # which vectorises with several running totals. Other loops are left as written, which compiles faster.
    hint: str = ""
    step: int = 1


@dataclass(frozen=True, slots=True)
class While:
    condition: Expr
    body: "Block"


@dataclass(frozen=True, slots=True)
class If:
    condition: Expr
    body: "Block"


@dataclass(frozen=True, slots=True)
class Return:
    value: Expr


Statement = Assign | Store | Count | Prefetch | For | While | If | Return
Block = tuple[Statement, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """Returns an index. No buffer that it writes overlaps another."""

    name: str
    parameters: tuple[Var | Buffer, ...]
    body: Block


def lift(operand: Operand) -> Expr:
    return Const(operand) if isinstance(operand, int) else operand


def binary(op: str, left: Operand, right: Operand) -> Expr:
    return Binary(op, lift(left), lift(right))


def converted(value: Expr, name: str) -> Expr:
    return value if type_of(value).name == name else Convert(value, name)


def combined(op: str, left: Expr, right: Expr) -> Expr:
    """A sum or a product, in the wider type where a long sum is kept in one."""
    name = np.promote_types(type_of(left).name, type_of(right).name).name
    return Binary(op, converted(left, name), converted(right, name))


def type_of(expr: Expr) -> Type:
    match expr:
        case Const(type=found) | Var(type=found):
            return found
        case Convert(operand, name):
            return Type(name, type_of(operand).lanes)
        case Apply(_, args, dtype):
            return Type(dtype, max([type_of(arg).lanes for arg in args]))
        case Load(buffer, _, lanes):
            return Type(buffer.dtype, lanes) if buffer.holds_values else INDEX
        case Binary(op, left, right):
            return FLAG if op in COMPARISONS else max(type_of(left), type_of(right), key=lambda t: t.lanes)
        case Select(then=then) | Leading(vector=then):
            return type_of(then)
        case Pack(lanes):
            return Type(type_of(lanes[0]).name, len(lanes))
        case Reduce(vector=vector):
            return Type(type_of(vector).name)
    return INDEX


def _hoist_counts(body: list[Statement], iterations: Expr) -> list[Statement]:
    """What every iteration counts alike is taken out and counted once, where it cannot slow the loop."""
    alike = [s for s in body if isinstance(s, Count) and isinstance(s.amount, Const)]
    for statement in alike:
        body.remove(statement)
    return [Count(statement.counter, iterations * statement.amount) for statement in alike]


class Builder:
    def __init__(self) -> None:
        self._blocks: list[list[Statement]] = [[]]
        self._names: dict[str, int] = {}

    def emit(self, statement: Statement) -> None:
        self._blocks[-1].append(statement)

    def fresh(self, name: str, type_: Type = INDEX) -> Var:
        self._names[name] = uses = self._names.get(name, 0) + 1
        return Var(name if uses == 1 else f"{name}_{uses}", type_)

    def let(self, name: str, value: Operand) -> Var:
        variable = self.fresh(name, type_of(lift(value)))
        self.set(variable, value)
        return variable

    def set(self, target: Var | Load, value: Operand) -> None:
        value = converted(lift(value), type_of(target).name)
        self.emit(Assign(target, value) if isinstance(target, Var) else Store(target, value))

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        body: list[Statement] = []
        self._blocks.append(body)
        yield body
        self._blocks.pop()

    @contextmanager
    def loop(
        self, name: str, start: Operand, stop: Operand, hint: str = "", step: int = 1, goes_on: Expr | None = None
    ) -> Iterator[Var]:
        """A constant count in the body is made for every number in the range, whatever the step."""
        if goes_on is not None:
            with self.scan(name, lift(start), lift(stop), goes_on) as variable:
                yield variable
            return
        variable = self.fresh(name)
        with self._nested() as body:
            yield variable
        self._blocks[-1] += _hoist_counts(body, lift(stop) - start)
        self.emit(For(variable, lift(start), lift(stop), tuple(body), hint, step))

    @contextmanager
    def scan(self, name: str, start: Expr, stop: Expr | None, condition: Expr) -> Iterator[Var]:
        """A loop that counts up from `start` for as long as the condition holds."""
        variable = self.let(name, start)
        condition = condition if stop is None else (variable < stop) & condition
        with self._nested() as body:
            yield variable
            self.set(variable, variable + 1)
        counts = _hoist_counts(body, variable - start)
        self._blocks[-1] += [While(condition, tuple(body)), *counts]

    @contextmanager
    def repeat(self, condition: Expr) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.emit(While(condition, tuple(body)))

    @contextmanager
    def _when(self, condition: Expr) -> Iterator[None]:
        with self._nested() as body:
            yield
        self.emit(If(condition, tuple(body)))

    def when(self, condition: Expr | None) -> AbstractContextManager[None]:
        """None stands for a condition that always holds."""
        return nullcontext() if condition is None else self._when(condition)

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """What is emitted goes before everything else in the function."""
        with self._nested() as body:
            yield
        self._blocks[0][:0] = body

    def function(self, name: str, parameters: list[Var | Buffer]) -> Function:
        return Function(name, tuple(parameters), tuple(self._blocks[0]))
