"""The data of a plan: a DAG of steps. The fields of these classes are the stored JSON format."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from optimizer._formats.levels import Levels
from optimizer._logical.listing import Listing
from optimizer._logical.nodes import How
from optimizer._logical.program import Program, Signature
from optimizer._logical.query import Indices
from optimizer._plan.expression import Term, read_under

# A "tblis" step runs as "matmul" where TBLIS is not installed.
Kernel = Literal["loops", "matmul", "tblis", "transform"]
# How a step builds its output:
#   dense      adds into a full array
#   pattern    writes values under the entries of one sparse input, whose tree it shares
#   append     emits entries in order, because the output's sparse indices are the outermost loops
#   workspace  collects each row in a dense scratch row, and leaves the row unsorted
#   hash       collects entries in a hash table, then sorts them
Assembly = Literal["dense", "pattern", "append", "workspace", "hash"]
Conversion = Literal["transpose", "sort", "diagonal", "nonzeros"]
# The loops visit the cells that every sparse input which drives them stores, and one of those that they unite.
# Any other sparse input is probed: it is looked up in each of those cells.
Role = Literal["drives", "unites", "probes"]
# A "part" is read by the next step of the same einsum, and may store zeros that are no entries.
Gives = Literal["part", "dense", "sparse"]
Output = Literal["auto", "dense", "sparse"]
MOST_BLOCKS = 1 << 20


@dataclass(frozen=True, slots=True)
class Access:
    """How a step reads a tensor. Tensors are numbered with the operands first, then each step's output."""

    tensor: int
    axes: Indices  # the index on each of the tensor's axes
    order: Indices  # the distinct indices, from the outermost level in
    levels: Levels
    conversion: Conversion | None = None
    role: Role = "drives"

    @property
    def sparse_part(self) -> Indices:
        return self.order[: self.levels.depth]


@dataclass(frozen=True, slots=True)
class Estimate:
    nnz: float = 0.0
    nnz_bound: float = 0.0
    stored: float = 0.0  # values held, zeros included
    bytes: float = 0.0
    flops: float = 0.0
    seconds: float = 0.0  # a warm run of the kernel
    conversion_seconds: float = 0.0  # paid on every call by raw arrays, and once by a Tensor
    compile_seconds: float = 0.0
    reference_seconds: float = 0.0  # the same step on the reference executor


@dataclass(frozen=True, slots=True)
class Check:
    """A rewrite gives NaN in the cells where it loses too many digits. Such cells are computed again as written."""

    written: Listing  # its one output has the axes of the step's
    tensors: tuple[int, ...]  # those that stand for its operands


@dataclass(frozen=True, slots=True)
class Step:
    """`output = aggregate(expression)`, where the aggregate is over every loop index that the output lacks."""

    inputs: tuple[Access, ...]
    loops: Indices
    output: Indices  # the axes of the result, which are also its levels
    levels: Levels
    kernel: Kernel
    assembly: Assembly
    estimate: Estimate = Estimate()
    dtype: str = "float64"
    semiring: str = "plus_times"  # or "max" or "min", which aggregate an expression
    gives: Gives = "part"
    expression: tuple[Term, ...] = ()  # its last term is the value; without any, that is the product of the inputs
    when: int | None = None  # a term that is false in the visited cells which do not count
    check: Check | None = None
    how: How | None = None  # of a transform, which takes the loop indices that the output lacks whole
    orbits: tuple[Indices, ...] = ()  # summed indices that are visited in one order only, as long as the guards hold
    ranked: bool = False  # the coordinates of its symmetric matrix are relabelled in order of degree
    mirror: Indices = ()  # two output indices that can be swapped, so that half of the output is a copy of the other
    band: int = 0  # its matrix is read in bands of so many coordinates of the output, if not by whole fibres

    @property
    def is_view(self) -> bool:
        """Whether its output lies in its input's memory."""
        return self.how is not None and self.how.name == "slice" and not self.inputs[0].levels.depth

    @property
    def uses_symmetry(self) -> bool:
        return bool(self.orbits or self.mirror)

    @property
    def sparse_part(self) -> Indices:
        return self.output[: self.levels.depth]

    @property
    def tested(self) -> set[int]:
        """The indices whose coordinates `when` looks at. Like sparse ones, they are never in a dense block."""
        return {index for place in read_under(self.expression, self.when) for index in self.inputs[place].axes}

    @property
    def padded(self) -> bool:
        """Whether the output may store zeros where no product of stored entries falls."""
        sparse_inputs = 0 if self.expression or self.how else sum([access.levels.depth > 0 for access in self.inputs])
        return sparse_inputs > {"dense": 0, "pattern": 1}.get(self.assembly, sparse_inputs)

    def estimated(self, estimate: Estimate) -> "Step":
        """Planning makes many such copies, and this is three times as quick as `dataclasses.replace`."""
        layout = self.inputs, self.loops, self.output, self.levels, self.kernel, self.assembly
        return Step(
            *layout,
            estimate,
            self.dtype,
            self.semiring,
            self.gives,
            self.expression,
            self.when,
            self.check,
            self.how,
            self.orbits,
            self.ranked,
            self.mirror,
            self.band,
        )

    def bounded(self, bound: float) -> "Step":
        return self.estimated(replace(self.estimate, nnz=min(self.estimate.nnz, bound), nnz_bound=bound))

    def bare(self) -> "Step":
        """Its layouts and loops alone."""
        return Step(self.inputs, self.loops, self.output, self.levels, self.kernel, self.assembly)


class Cut(NamedTuple):
    along: int
    parts: int


@dataclass(frozen=True, slots=True)
class Partition:
    """These steps run together on one block of a grid at a time, so what only they read never exists whole.

    A step that lacks a cut index is done again for each of its ranges.
    """

    steps: tuple[int, ...]
    cuts: tuple[Cut, ...]
    bytes: float = 0.0  # that one block is predicted to hold, where the plan was fitted to a limit


@dataclass(frozen=True, slots=True)
class Guard:
    """What a plan assumes beyond shapes. But for "finite", it is about operands.

    A keyed tensor has at most one entry for each coordinate of its first axis. A loopless matrix stores nothing on its
    diagonal. A binary tensor holds only 0 and 1. Disjoint vectors have no nonzero in the same place.
    """

    kind: Literal["same", "symmetric", "keyed", "finite", "loopless", "binary", "disjoint"]
    tensors: tuple[int, ...]
    vital: bool = False  # a rewrite relies on it, so the steps are wrong without it


@dataclass(frozen=True, slots=True)
class Result:
    """How a tensor becomes an array that the caller gets."""

    tensor: int
    placement: tuple[int, ...]  # the level that holds each axis of the result
    sparse: bool
    keeps_zeros: bool = False  # it has every entry of an operand, whatever its value


@dataclass(frozen=True, slots=True)
class Relabelling:
    """Before any step, an operand's axes take the names, or the range of ids, that it shares with the others."""

    operand: int
    axes: tuple[int, ...]
    entries: float
    seconds: float  # paid on every call by raw arrays, and once by a Tensor


@dataclass(frozen=True, slots=True)
class Rejected:
    summary: str
    flops: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Schedule:
    program: Program | None  # None for a section of another plan, which cannot be planned again
    operands: tuple[Signature, ...]
    sizes: tuple[int, ...]  # of each index
    labels: tuple[str, ...]
    steps: tuple[Step, ...]
    results: tuple[Result, ...]
    output: Output = "auto"
    partitions: tuple[Partition, ...] = ()
    guards: tuple[Guard, ...] = ()
    strict: bool = False  # no part stores a zero for a missing entry, so inf and NaN need no guard
    scheduler: str = "cost"
    estimator: str = "uniform"
    seconds: float = 0.0
    peak_bytes: float = 0.0
    rejected: tuple[Rejected, ...] = ()
    relabellings: tuple[Relabelling, ...] = ()  # of the operands that it was made for

    @property
    def flops(self) -> float:
        return sum(step.estimate.flops for step in self.steps)

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """The tensors that each step takes."""
        return tuple(tuple(access.tensor for access in step.inputs) for step in self.steps)

    @property
    def noun(self) -> str:
        """What messages call it."""
        return "program" if self.program and self.program.query is None else "einsum"

    def shape(self, indices: Indices) -> tuple[int, ...]:
        return tuple([self.sizes[index] for index in indices])

    def producer(self, tensor: int) -> Step | None:
        return self.steps[tensor - len(self.operands)] if tensor >= len(self.operands) else None

    def step_of(self, result: Result) -> Step:
        return self.steps[result.tensor - len(self.operands)]

    def indices_of(self, result: Result) -> Indices:
        output = self.step_of(result).output
        return tuple([output[level] for level in result.placement])


def blocks_at_once(block_bytes: float, room: float, threads: int) -> int:
    """Blocks run side by side as far as they fit with room to spare. The other threads work within them."""
    return threads if not block_bytes else int(max(min(threads, 0.7 * room / block_bytes), 1))
