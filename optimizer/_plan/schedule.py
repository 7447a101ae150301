"""The data of a plan. The fields of these classes are the stored JSON format."""

from dataclasses import dataclass
from typing import Literal

from optimizer._formats.levels import sparse_depth
from optimizer._logical.query import Indices, Query

# A "tblis" step runs as "matmul" where TBLIS is not installed.
Kernel = Literal["loops", "matmul", "tblis"]
# How a step builds its output:
#   dense      adds into a full array
#   pattern    writes values under the entries of one sparse input, whose tree it shares
#   append     emits entries in order, because the output's sparse indices are the outermost loops
#   workspace  collects each row in a dense scratch row, and leaves the row unsorted
#   hash       collects entries in a hash table, then sorts them
Assembly = Literal["dense", "pattern", "append", "workspace", "hash"]
Conversion = Literal["transpose", "sort", "diagonal", "nonzeros"]


@dataclass(frozen=True, slots=True)
class Access:
    """How a step reads a tensor. Tensors are numbered with the operands first, then each step's output."""

    tensor: int
    axes: Indices  # the index on each of the tensor's axes
    order: Indices  # the distinct indices, from the outermost level in
    levels: str
    conversion: Conversion | None = None

    @property
    def sparse_part(self) -> Indices:
        return self.order[: sparse_depth(self.levels)]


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
class Step:
    """`output = aggregate(product of inputs)`, where every loop index that the output lacks is summed."""

    inputs: tuple[Access, ...]
    loops: Indices
    output: Indices  # the axes of the result, which are also its levels
    levels: str
    kernel: Kernel
    assembly: Assembly
    estimate: Estimate = Estimate()

    @property
    def sparse_part(self) -> Indices:
        return self.output[: sparse_depth(self.levels)]

    @property
    def padded(self) -> bool:
        """Whether the output may store zeros where no product of stored entries falls."""
        sparse_inputs = sum("c" in access.levels for access in self.inputs)
        return sparse_inputs > {"dense": 0, "pattern": 1}.get(self.assembly, sparse_inputs)


@dataclass(frozen=True, slots=True)
class Slicing:
    """These steps run together on one range of `index` at a time. Only the last one's output is ever whole.

    Slicings of the same steps form a grid. A step that lacks the index is done again for each range.
    """

    steps: tuple[int, ...]
    index: int
    parts: int
    bytes: float = 0.0  # that one block of the grid is predicted to hold, where the plan was fitted to a limit


MOST_BLOCKS = 1 << 20


def blocks_at_once(block_bytes: float, room: float, threads: int) -> int:
    """Blocks run side by side as far as they fit with room to spare. The other threads work within them."""
    return threads if not block_bytes else int(max(min(threads, 0.7 * room / block_bytes), 1))


@dataclass(frozen=True, slots=True)
class OperandType:
    dtype: str
    sparse: bool


@dataclass(frozen=True, slots=True)
class Rejected:
    summary: str
    flops: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Schedule:
    query: Query
    operands: tuple[OperandType, ...]
    dtype: str
    semiring: str
    output: Literal["auto", "dense", "sparse"]
    steps: tuple[Step, ...]
    slicings: tuple[Slicing, ...] = ()
    scheduler: str = "cost"
    estimator: str = "uniform"
    seconds: float = 0.0
    peak_bytes: float = 0.0
    rejected: tuple[Rejected, ...] = ()
    dtype_is_fixed: bool = False  # by the user; otherwise it follows the operands that the plan is run on

    @property
    def flops(self) -> float:
        return sum(step.estimate.flops for step in self.steps)

    @property
    def groups(self) -> list[tuple[int, ...]]:
        """The tensors that each step takes."""
        return [tuple(access.tensor for access in step.inputs) for step in self.steps]

    @property
    def path(self) -> list[tuple[int, ...]]:
        """opt_einsum's form: positions in a list that loses each step's inputs and gains its output at the end."""
        live = list(range(len(self.operands)))
        path = []
        for number, group in enumerate(self.groups, len(live)):
            path.append(tuple(sorted(live.index(tensor) for tensor in group)))
            live = [tensor for tensor in live if tensor not in group] + [number]
        return path


def has_sparse_result(query: Query, sparse_operands: list[bool], output: str) -> bool:
    if output != "auto":
        return output == "sparse" and bool(query.output)
    held = {x for axes, sparse in zip(query.inputs, sparse_operands, strict=True) if sparse for x in axes}
    return len(held.intersection(query.output)) >= 2
