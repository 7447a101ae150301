"""The invariants of a program's plan. One that passes is well typed, and its schedules are safe to hand to kernels."""

from collections.abc import Sequence

import numpy as np

from optimizer._errors import EinplanError, PlanError
from optimizer._logical.semirings import SEMIRINGS, numeric_dtype
from optimizer._plan.validate import validate
from optimizer._planner.contraction.planner import SCHEDULERS
from optimizer._programs.costs import options_of, query_of
from optimizer._programs.design import Design, Stage
from optimizer._programs.listing import Listing, Record, Reference, fill_in, nodes_of
from optimizer._programs.nodes import (
    CAST,
    FOLDS,
    FUNCTIONS,
    MOST_AXES,
    Node,
    absorbing,
    enters_sparse,
    has_one_fill,
    loop_dtypes,
)
from optimizer._programs.program import Program, Signature


def check(design: Design) -> None:
    try:
        _check(design)
    except EinplanError as error:
        raise PlanError(f"the plan is invalid: {str(error).removeprefix('the plan is invalid: ')}") from None


def _check(design: Design) -> None:
    program = design.program
    _require(design.scheduler in SCHEDULERS and program.semiring in SEMIRINGS, "an option in it is unknown")
    _require(len(program.operands) == len(program.signatures), "it needs one name for each operand")
    for signature in program.signatures:
        _check_type(signature.dtype, signature.shape)
    count = len(program.results)
    _require(count == len(program.sparse_results) and (program.several or count == 1), "its results do not add up")
    written, chosen = _checked_nodes(program.listing, program), _checked_nodes(design.chosen, program)
    for wanted, made in zip(program.listing.outputs, design.chosen.outputs, strict=True):
        _require(_result_type(written, wanted) == _result_type(chosen, made), "a result has the wrong shape or type")
    _require(len(design.stages) == len(chosen), "it needs one stage for each record")
    for node, stage in zip(chosen, design.stages, strict=True):
        _check_stage(node, stage)
    figures = [design.peak_bytes, *(figure for stage in design.stages for figure in stage[:4])]
    _require(all(0 <= figure <= 1e300 for figure in figures), "its estimates must be finite and not negative")


def _result_type(nodes: Sequence[Node], output: Reference) -> object:
    node = nodes[output.record]
    return node.dtype, sorted(zip(output.axes, node.shape, strict=True))


def _check_type(dtype: str, sizes: Sequence[int]) -> None:
    _require(numeric_dtype(dtype, "a type in it").name == dtype, f"{dtype!r} is not NumPy's own name for the type")
    _require(all(0 <= size < 2**63 for size in sizes), "a size is negative, or not below 2**63")


def _checked_nodes(listing: Listing, program: Program) -> list[Node]:
    for number, record in enumerate(listing.records):
        _check_record(record, listing.records[:number], f"record {number}")
    nodes = nodes_of(listing)
    for number, node in enumerate(nodes):
        _require(_fits(node, program), f"record {number} is not a well-formed {node.op}")
    _require(len(listing.outputs) == len(program.results), "it needs one output for each result")
    for number, axes in listing.outputs:
        fits = 0 <= number < len(nodes) and sorted(axes) == list(range(nodes[number].ndim))
        _require(fits, "an output must name a record, and each of its axes once")
    read = {arg.record for record in listing.records for arg in record.args} | {out.record for out in listing.outputs}
    _require(len(read) == len(nodes), "a record is never read")
    return nodes


def _check_record(record: Record, earlier: Sequence[Record], where: str) -> None:
    _check_type(record.dtype, record.sizes)
    _require(0 <= record.ndim <= min(len(record.sizes), MOST_AXES), f"{where} has a bad number of axes")
    _require(record.ndim > 0 or record.kind == "dense", f"{where}: a scalar cannot be sparse")
    for number, axes in record.args:
        _require(0 <= number < len(earlier), f"{where} reads record {number}, which is not available")
        _require(all(0 <= index < len(record.sizes) for index in axes), f"{where} has an index without a size")
        shape = earlier[number].sizes[: earlier[number].ndim]
        _require(tuple(record.sizes[index] for index in axes) == shape, f"{where} does not fit record {number}'s shape")
    try:
        with np.errstate(over="raise"):
            fill_in(record)
    except (ValueError, TypeError, ArithmeticError):
        raise PlanError(f"{where} has the value {record.value!r}, which is no {record.dtype}") from None


def _fits(node: Node, program: Program) -> bool:
    every = list(range(len(node.sizes)))
    spans = bool(node.args) and sorted(node.args[0].axes) == every
    whole = node.ndim == len(every)
    match node.op:
        case "input":
            signature = Signature(node.sizes, node.dtype.name, node.kind == "sparse")
            listed = node.source in range(len(program.signatures)) and program.signatures[node.source] == signature
            return listed and whole and not node.args and node.kind != "filled" and not node.fill
        case "constant":
            return not node.args and not every and node.fill is not None
        case "fill":
            return len(node.args) == 1 and not node.ndim and node.args[0].node.kind != "dense"
        case "fold":
            if node.name not in FOLDS or len(node.args) != 1 or not spans:
                return False
            has_value = node.name == "sum" or 0 not in node.sizes[node.ndim :]
            return has_value and (node.kind == "dense" or node.args[0].node.kind != "dense")
        case "contract":
            covered = sorted({index for arg in node.args for index in arg.axes}) == every
            if node.name not in SEMIRINGS or not node.args or not covered:
                return False
            return node.kind in ("dense", "filled" if SEMIRINGS[node.name].zero else "sparse")
        case "mask":
            return whole and spans and node.args[0].node.kind != "dense" and _applies(node, 1)
        case "map":
            sparse = bool(absorbing(node.name, node.args)) or has_one_fill(node.args)
            return whole and _applies(node, 0) and (sparse or node.kind == "dense")


def _applies(node: Node, first: int) -> bool:
    """Whether the node's function takes its arguments from `first` on, and gives its type."""
    args = node.args[first:]
    if any(len(set(arg.axes)) < len(arg.axes) for arg in args):
        return False
    if node.name == CAST:
        return len(args) == 1
    if node.name not in FUNCTIONS or len(args) != FUNCTIONS[node.name].nin:
        return False
    return loop_dtypes(node.name, [arg.node.dtype for arg in args])[-1] == node.dtype


def _check_stage(node: Node, stage: Stage) -> None:
    schedule = stage.schedule
    _require((schedule is not None) == (node.op == "contract"), "each contraction, and nothing else, has a schedule")
    if schedule is not None:
        validate(schedule)
        options, query = options_of(node), query_of(node)
        wanted = query, query.labels, node.dtype.name, options["semiring"], options["output"]
        found = schedule.query, schedule.query.labels, schedule.dtype, schedule.semiring, schedule.output
        sparse = [enters_sparse(arg, node.name) for arg, _ in node.args]
        _require(
            found == wanted and [operand.sparse for operand in schedule.operands] == sparse,
            "a schedule does not compute its contraction",
        )


def _require(holds: bool, reason: str) -> None:
    if not holds:
        raise PlanError(reason)
