"""A kernel's parameters, in the order in which a launch packs them into one array of words:

`start, stop, capacity, tally`, the output's arrays, `halt`, the routines that it calls, the loops' sizes,
 each factor's arrays, and scratch.
"""

from typing import Literal, NamedTuple

from optimizer._codegen.ir import Buffer, Builder, Const, Expr, Function, Load, Select, Type, Var
from optimizer._codegen.spec import Factor, Spec

# The words of `tally`. If a kernel runs out of room, they describe the work before coordinate RESUME.
FLOPS, ITERATIONS, MATCHES, ENTRIES, ROWS, RESUME = range(6)
TALLY_WORDS = 6
# What a kernel returns, unless it finishes and returns 0.
FULL, HALTED = 1, 2


class Scratch(NamedTuple):
    """An array that no other thread uses during a call."""

    buffer: Buffer
    # "axis": a slot for each coordinate of `loop`; "fibre": room for any one fibre on it; or so many elements.
    length: Literal["axis", "fibre"] | int
    loop: int
    zeroed: bool


class Arrays(NamedTuple):
    """One factor's parameters. Each compressed level has a `pos` and a `crd`."""

    levels: list[tuple[Buffer, Buffer] | None]
    values: Buffer
    strides: list[Var]  # one for each axis of the values
    entries: Var | None  # of a sparse factor

    def parameters(self) -> list[Var | Buffer]:
        buffers = [buffer for level in self.levels if level for buffer in level]
        return [*buffers, self.values, *self.strides, *([self.entries] if self.entries else [])]


class Frame:
    """The state that the parts of the lowering share."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.code = Builder()
        self.semiring, dtype = spec.sink.arithmetic
        self.dtype = dtype.name
        self.start, self.stop, self.capacity = Var("start"), Var("stop"), Var("capacity")
        self.tally = Buffer("tally", "int64")
        self.halt = Buffer("halt", "int64", volatile=True)
        self.sizes = [Var(f"size_x{loop}") for loop in range(spec.loops)]
        self.factors = [self._arrays(f"a{number}", factor) for number, factor in enumerate(spec.factors)]
        self.scratch: list[Scratch] = []
        self.coordinates: dict[int, Expr] = {}  # of the loops that are open
        self.positions: list[Expr] = [Const(0)] * len(spec.factors)  # of each factor, in its deepest open level
        self.found: list[Expr | None] = [None] * len(spec.factors)  # whether it is there; None if that is certain
        self.routines: dict[Function, Var] = {}  # with the parameter that holds each one's address
        self.flops, self.iterations, self.matches = (self.code.let(n, 0) for n in ("flops", "iterations", "matches"))
        self.lane = spec.loops - 1 if spec.lanes > 1 else None

    def _arrays(self, name: str, factor: Factor) -> Arrays:
        depth = len(factor.form.levels)
        levels = [
            types and (Buffer(f"{name}_pos{level}", types[0]), Buffer(f"{name}_crd{level}", types[1]))
            for level, types in enumerate(factor.form.levels)
        ]
        axes = len(factor.loops) - depth + bool(depth)
        strides = [Var(f"{name}_stride{axis}") for axis in range(axes)]
        return Arrays(levels, Buffer(name, factor.dtype, True), strides, Var(f"{name}_entries") if depth else None)

    def allocate(
        self, buffer: Buffer, length: Literal["axis", "fibre"] | int, loop: int, zeroed: bool = False
    ) -> Buffer:
        self.scratch.append(Scratch(buffer, length, loop, zeroed))
        return buffer

    def constant(self, value: float, lanes: int = 1) -> Expr:
        return Const(value, Type(self.dtype, lanes))

    def total(self, lanes: int = 1) -> Expr:
        """An empty sum."""
        return Const(self.semiring.zero, Type(self.spec.sink.accumulator, lanes))

    def address_of(self, routine: Function) -> Var:
        return self.routines.setdefault(routine, Var(f"routine{len(self.routines)}"))

    def read(self, number: int) -> Expr:
        """A factor's value where the loops stand. It is 0 where the factor stores nothing."""
        factor, arrays = self.spec.factors[number], self.factors[number]
        position, found = self.positions[factor.leader], self.found[factor.leader]
        depth = len(factor.form.levels)
        subscripts = [position if found is None else Select(found, position, Const(0))] * bool(depth)
        subscripts += [self.coordinates[loop] for loop in factor.loops[depth:] if loop != self.lane]
        strides: list[Expr | int] = list(arrays.strides)
        if factor.form.unit_stride or depth == len(factor.loops) > 0:
            strides[-1] = 1
        terms = [subscript * stride for subscript, stride in zip(subscripts, strides, strict=False)]
        offset = sum(terms[1:], terms[0]) if terms else Const(0)
        value = Load(arrays.values, offset, self.spec.lanes if self.lane in factor.loops else 1)
        return value if found is None else Select(found, value, Const(0, Type(factor.dtype)))

    def parameters(self, output: list[Var | Buffer]) -> list[Var | Buffer]:
        return [
            *(self.start, self.stop, self.capacity, self.tally),
            *output,
            self.halt,
            *self.routines.values(),
            *self.sizes,
            *(parameter for arrays in self.factors for parameter in arrays.parameters()),
            *(scratch.buffer for scratch in self.scratch),
        ]
